"""Work out each trial's payoff from the reward columns, as `reward_as` and `missing_reward` describe them."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kfjax.data import cells
from kfjax.data.reading.columns import Roles, normalize_name
from kfjax.data.reading.ordering import run_starts
from kfjax.data.reading.selection import Selection
from kfjax.data.source import Source
from kfjax.errors import DataError
from kfjax.utils.text import count

LOSS = re.compile(r"\b(loss|losses|lose|lost|penalty|punishment|cost|costs)\b")
_NO_LOSS = re.compile(r"\b(no|not|avoided|saved|refund|refunded)\b")


def read_column(source: Source, name: str, needed: np.ndarray, codes: Sequence[Any]) -> np.ndarray:
    """A reward column as floats, with NaN where it is blank or holds one of the `codes`."""
    hidden = find_codes(source, name, codes)
    remedy = "A reward must be a finite number. Correct it, or add it to `missing_reward` if none was shown."
    values = source.numbers(name, needed=needed & ~hidden, blanks=True, remedy=remedy)
    return np.where(hidden, np.nan, values)


def read_chosen(
    source: Source, names: list[str], choice: np.ndarray, kind: str | None, codes: Sequence[Any]
) -> np.ndarray:
    """What each choice paid, from one column, the sum of several, or the chosen arm's of several."""
    if kind == "sum":
        parts = np.column_stack([read_column(source, name, choice >= 0, codes) for name in names])
        parts[:, np.isin(names, find_positive_losses(source, names, codes))] *= -1
        hidden = np.any([find_codes(source, name, codes) for name in names], axis=0) | np.isnan(parts).all(
            axis=1
        )
        return np.where(hidden, np.nan, np.nansum(parts, axis=1))
    if len(names) == 1:
        reward = read_column(source, names[0], choice >= 0, codes)
    else:
        reward = np.full(len(choice), np.nan)
        for arm, name in enumerate(names):
            chosen = choice == arm
            reward[chosen] = read_column(source, name, chosen, codes)[chosen]
    return 0 - reward if kind == "loss" else reward


def find_positive_losses(source: Source, names: list[str], codes: Sequence[Any]) -> list[str]:
    """Of the parts of a sum, the losses beside a gain that are written without their minus sign."""
    losses = [
        name
        for name in names
        if LOSS.search(normalize_name(name)) and not _NO_LOSS.search(normalize_name(name))
    ]
    no_rows = np.zeros(len(source.table), bool)
    signs = {name: np.sign(np.nan_to_num(read_column(source, name, no_rows, codes))) for name in losses}
    return [name for name, sign in signs.items() if sign.min() >= 0 < sign.max() and losses != names]


def find_codes(source: Source, name: str, codes: Sequence[Any]) -> np.ndarray:
    """The rows on which the column holds one of the `codes`."""
    if not codes:
        return np.zeros(len(source.table), bool)
    column, labels = cells.factorize(source.table[name])
    wanted = set(cells.match_keys([cells.as_label(code) for code in codes]))
    return np.array([*(key in wanted for key in cells.match_keys(labels, source.decimal_comma)), False])[
        column
    ]


def move_up_feedback_rows(selection: Selection, roles: Roles, chosen: np.ndarray) -> Source:
    """The trials, with the rewards of the rows after them if the log has a row of its own for feedback."""
    source, whole, kept = selection
    if kept.all() or not chosen.any() or not _all_blank(source, roles.reward)[chosen].all():
        return source
    filled = np.flatnonzero(~_all_blank(whole, roles.reward) & ~kept)
    rows, part = np.flatnonzero(kept), whole.part
    later = np.append(filled, len(kept))[np.searchsorted(filled, rows)]
    found = later < np.append(rows[1:], len(kept))
    found[found] = part[later[found]] == part[rows[found]]
    if 2 * (found & chosen).sum() <= chosen.sum():
        return source  # these trials had no feedback
    distance = (later - rows)[found & chosen]
    usual = int(np.bincount(distance).argmax())
    # Rewards written before each choice would also lie between the trials, but none would follow the last.
    last = np.append(run_starts(source.part)[1:], True) & chosen
    if (distance != usual).any() or 2 * found[last].sum() < last.sum():
        raise DataError(
            f"Column {roles.reward[0]!r} is blank on every row that `where` keeps, and its values on the "
            "other rows do not follow the trials at a fixed distance. Keep rows that hold both a choice and "
            "its reward."
        )
    table = source.table.copy()
    for name in [*roles.reward, *roles.unchosen, *roles.feedback]:
        if _all_blank(source, [name])[chosen].all():
            column = whole.table[name].astype(object).to_numpy()
            table[name] = np.where(found, column[np.where(found, later, 0)], None)
    note = f"Each reward was taken from {count(usual, 'row')} below its choice."
    return dataclasses.replace(source, table=table).with_notes(note)


def _all_blank(source: Source, names: list[str]) -> np.ndarray:
    """The rows on which all these columns are blank."""
    return np.all([cells.as_numbers(source.table[name])[1] for name in names], axis=0)
