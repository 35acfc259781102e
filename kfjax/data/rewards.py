"""Work out each trial's payoff from the reward columns, as `reward_as` and `missing_reward` describe them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.ordering import Order, Rows, starts
from kfjax.data.roles import Roles
from kfjax.data.selection import Selection
from kfjax.data.source import Source
from kfjax.errors import DataError
from kfjax.storage.text import count

KINDS = ("payoff", "per_arm", "sum", "running_total", "loss")


def as_written(source: Source, name: str, needed: np.ndarray, codes: Sequence[Any]) -> np.ndarray:
    """A reward column as floats, with NaN where it is blank or holds one of the `codes`."""
    coded = _coded(source, name, codes)
    remedy = "A reward must be a finite number. Correct it, or add it to `missing_reward` if none was shown."
    values = source.numbers(name, needed=needed & ~coded, blanks=True, remedy=remedy)
    return np.where(coded, np.nan, values)


def combine(
    source: Source, names: list[str], choice: np.ndarray, kind: str | None, codes: Sequence[Any]
) -> np.ndarray:
    """What each choice paid, from one column, the sum of several, or the chosen arm's of several."""
    if kind == "sum":
        parts = np.column_stack([as_written(source, name, choice >= 0, codes) for name in names])
        hidden = np.any([_coded(source, name, codes) for name in names], axis=0) | np.isnan(parts).all(axis=1)
        return np.where(hidden, np.nan, np.nansum(parts, axis=1))
    if len(names) == 1:
        reward = as_written(source, names[0], choice >= 0, codes)
    else:
        reward = np.full(len(choice), np.nan)
        for arm, name in enumerate(names):
            chosen = choice == arm
            reward[chosen] = as_written(source, name, chosen, codes)[chosen]
    return 0 - reward if kind == "loss" else reward


def _coded(source: Source, name: str, codes: Sequence[Any]) -> np.ndarray:
    if not codes:
        return np.zeros(len(source.table), bool)
    column, labels = cells.distinct(source.table[name])
    wanted = set(cells.keys([cells.plain(code) for code in codes]))
    return np.array([*(key in wanted for key in cells.keys(labels, source.decimal_comma)), False])[column]


def from_later_rows(selection: Selection, name: str, chosen: np.ndarray) -> Source:
    """The trials, with the rewards of the rows after them if the log has a row of its own for feedback."""
    source, whole, kept = selection
    if kept.all() or not chosen.any() or not cells.as_numbers(source.table[name])[1][chosen].all():
        return source
    filled = np.flatnonzero(~cells.as_numbers(whole.table[name])[1] & ~kept)
    rows, part = np.flatnonzero(kept), whole.part
    later = np.append(filled, len(kept))[np.searchsorted(filled, rows)]
    found = later < np.append(rows[1:], len(kept))
    found[found] = part[later[found]] == part[rows[found]]
    if 2 * (found & chosen).sum() <= chosen.sum():
        return source  # these trials had no feedback
    distance = (later - rows)[found & chosen]
    usual = int(np.bincount(distance).argmax())
    # Rewards written before each choice would also lie between the trials, but none would follow the last.
    last = np.append(starts(source.part)[1:], True) & chosen
    if (distance != usual).any() or 2 * found[last].sum() < last.sum():
        raise DataError(
            f"Column {name!r} is blank on every row that `where` keeps, and its values on the other rows "
            "do not follow the trials at a fixed distance. Keep rows that hold both a choice and its reward."
        )
    column = whole.table[name].astype(object).to_numpy()
    table = source.table.assign(**{name: np.where(found, column[np.where(found, later, 0)], None)})
    note = f"Each reward was taken from {count(usual, 'row')} below its choice."
    return dataclasses.replace(source, table=table).noting(note)


def from_totals(
    selection: Selection, roles: Roles, total: np.ndarray, chosen: np.ndarray, rows: Rows, order: Order
) -> tuple[np.ndarray, list[str]]:
    """The changes in a running total, and notes on those that cannot be known.

    Where a block, session or file starts, the total either carries on or starts again from 0. It is taken to
    do whichever gives payoffs like those within blocks.
    """
    source, time = selection.source, order.in_time
    person, total = rows.participant[time], total[time]
    new_person = starts(person)
    opening = new_person | starts(order.block[time]) | starts(rows.session[time]) | starts(source.part[time])
    # A total that is missing on a missed trial is unchanged. After a choice, it hides two payoffs.
    known = (
        pd.Series(np.where(np.isnan(total) & chosen[time], np.inf, total)).groupby(person).ffill().to_numpy()
    )
    before = np.where(new_person, 0, np.nan_to_num(np.roll(known, 1), posinf=np.nan))
    earlier = _totals_left_out(selection, roles)[time]
    if not np.array_equal(earlier[~np.isnan(earlier)], total[~np.isnan(earlier)]):
        before = np.where(np.isnan(earlier), before, earlier)
    change = total - before
    within = change[~opening & ~np.isnan(change)]
    if not within.size:
        raise DataError(f"Column {roles.reward[0]!r} has no two totals in a row. Check `reward_as`.")

    def excess(values: np.ndarray) -> np.ndarray:
        return np.fmax(0, np.fmax(within.min() - values, values - within.max()))

    for where in new_person, opening & ~new_person:
        if excess(total[where]).sum() < excess(change[where]).sum():
            change[where] = total[where]
    wrong = np.zeros(len(time), bool)
    wrong[time] = ~opening & restarts(total, change)
    source.refuse(
        roles.reward[0],
        wrong,
        "The total only rises elsewhere, so it seems to start again there. Name the column of blocks as "
        '`block`, or, if beliefs carry on, list it in `trial`, as in `trial=["block", "trial"]`.',
    )
    unknown = opening & (excess(change) > max(np.ptp(within), np.abs(within).max()))
    reward = np.empty(len(time))
    reward[time] = np.where(unknown, np.nan, _tidy(change, total))
    note = (
        f"{count(unknown.sum(), 'opening total')} held more than one payoff, such as a starting sum, so "
        "those choices have no feedback."
    )
    return reward, [note] if unknown.any() else []


def restarts(total: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Where a total that nearly always rises falls back to the size of one payoff."""
    rises, falls = change > 0, change < 0
    if not falls.any() or rises.sum() < 4 * falls.sum():
        return np.zeros(len(total), bool)
    largest = change[rises].max()
    again = (total[falls] >= 0) & (total[falls] <= 1.5 * largest)
    return falls & bool(again.all() and np.median(-change[falls]) > 2 * largest)


def _tidy(change: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Differences without the rounding error of the subtraction, so that 0.3 − 0.2 is 0.1."""
    return np.round(change, 13 - int(np.log10(max(np.nanmax(np.abs(total)), 1e-100))))


def _totals_left_out(selection: Selection, roles: Roles) -> np.ndarray:
    """For each trial, the total after a choice that `where` left out since the last trial, as in practice."""
    _, whole, kept = selection
    if kept.all():
        return np.full(len(kept), np.nan)
    total = cells.as_numbers(whole.table[roles.reward[0]], decimal_comma=whole.decimal_comma)[0]
    played = ~kept & (cells.distinct(whole.table[roles.choice[0]])[0] >= 0)
    groups = [np.cumsum(kept) - kept, *(cells.distinct(whole.table[name])[0] for name in roles.participant)]
    return pd.Series(np.where(played, total, np.nan)).groupby(groups).ffill().to_numpy()[kept]
