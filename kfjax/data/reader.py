"""`kf.read`: from a file or a data frame to checked `Data`."""

import numbers
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from kfjax.data import cells, choices
from kfjax.data.dataset import Data
from kfjax.data.files import load
from kfjax.data.ordering import Places, Rows, arrange
from kfjax.data.roles import Roles, expected_names, find_roles, listed
from kfjax.data.source import Source
from kfjax.data.study import Study
from kfjax.errors import DataError

MAX_PADDED_TRIALS = 10**9


def read(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame,
    *,
    participant: str | Sequence[str] | None = None,
    choice: str | None = None,
    reward: str | Sequence[str] | None = None,
    trial: str | None = None,
    block: str | Sequence[str] | None = None,
    forced: str | int | None = None,
    scored: str | None = None,
    available: Sequence[str] | None = None,
    schedule: Sequence[str] | None = None,
    arms: Sequence[Any] | None = None,
    missing: Sequence[Any] | None = None,
    gaps: Literal["missed", "ignore"] = "missed",
) -> Data:
    """Read and check a table of bandit choices with one row for each trial.

    Left out, the first four columns are found under their own names or hBayesDM's (`subjID`, `outcome`),
    whatever the letter case. All other columns are kept, for conditions, covariates and output.

    Args:
        source: A delimited UTF-8 text file, an .xlsx workbook or a .parquet file; a list, folder or glob
            pattern of them, whose names label the participants if no column does; or a pandas or Polars
            frame, which is not changed.
        participant: The column, or columns, that tell people apart.
        choice: The column of chosen arms. A blank is a missed trial.
        reward: The column of rewards, or one column for each arm. A blank is a choice without feedback.
        trial: The column of trial numbers. Without one, rows are in trial order.
        block: The column, or columns, at whose every change beliefs reset. It is never guessed.
        forced: A true/false column, or n for the first n trials of each block. They teach but are not scored.
        scored: A true/false column. Choices where it is false teach but are not scored.
        available: One true/false column for each arm, saying whether it was on offer.
        schedule: One column for each arm of payoffs or true means, kept only for simulation.
        arms: The arms' labels in order. The default is those that were chosen, sorted.
        missing: Further codes for a missed trial in the choice column, such as `[0]`.
        gaps: Whether trial numbers that are skipped within a block are `"missed"` trials, or to `"ignore"`.

    Raises:
        DataError: If the table is unusable or ambiguous. The message names the place and the remedy.
    """
    if gaps not in ("missed", "ignore"):
        raise DataError(f'`gaps` must be "missed" or "ignore", not {gaps!r}.')
    forced_column, n_forced = _column_or_count(forced)
    given = {
        "participant": participant,
        "block": block,
        "trial": trial,
        "choice": choice,
        "reward": reward,
        "forced": forced_column,
        "scored": scored,
        "available": available,
        "schedule": schedule,
    }
    given = {role: listed(value) for role, value in given.items()}
    table = load(source, expected_names(given), name_participants=participant is None)
    roles = find_roles(table, given)
    return Data(_study(table, roles, None if arms is None else listed(arms), listed(missing), n_forced, gaps))


def _column_or_count(forced: Any) -> tuple[str | None, int]:
    if not isinstance(forced, numbers.Real):
        return forced, 0
    if isinstance(forced, bool) or forced < 0 or not float(forced).is_integer():
        raise DataError(f"`forced` must be a true/false column or a number of trials, not {forced!r}.")
    return None, int(float(forced))


def _study(
    source: Source, roles: Roles, arms: list[Any] | None, missing: list[Any], n_forced: int, gaps: str
) -> Study:
    choice, labels = choices.encode(source, roles.choice[0], arms, missing)
    _check_per_arm(roles, labels)
    reward = _rewards(source, roles.reward, choice)
    if arms is None:
        choices.check_unlisted(source, roles.choice[0], choice, labels, reward)
    rows = _rows(source, roles)
    places = arrange(source, rows, fill_gaps=gaps == "missed")
    _check_size(rows, places)
    chosen = choice >= 0
    forced = (
        source.flags(roles.forced[0], needed=chosen) if roles.forced else places.trial_in_block < n_forced
    )
    scored = source.flags(roles.scored[0], needed=chosen) if roles.scored else chosen
    table, aliases = _table(source, roles, rows, places, cells.spread(choice, labels), reward)
    return Study(
        table=table,
        file=source.file,
        aliases=aliases,
        participants=rows.labels,
        arms=labels,
        participant=rows.participant,
        trial=places.trial,
        first=places.trial_in_block == 0,
        choice=choice,
        forced=chosen & forced,
        scored=chosen & scored & ~forced,
        available=_available(source, roles.available, choice) if roles.available else None,
        payoffs=_payoffs(source, roles.schedule, chosen) if roles.schedule else None,
    )


def _check_per_arm(roles: Roles, arms: list[Any]) -> None:
    for role, least in ("reward", 2), ("available", 1), ("schedule", 1):
        names = getattr(roles, role)
        if len(names) >= least and len(names) != len(arms):
            raise DataError(
                f"`{role}` names {choices.brief(names)}, but the arms are {choices.brief(arms)}. "
                "Give one column for each arm, and list the arms in `arms` if some were never chosen."
            )
        if len(names) > 1:
            choices.check_order(role, names, arms)


def _check_size(rows: Rows, places: Places) -> None:
    row = places.trial.argmax()
    if len(rows.labels) * (int(places.trial[row]) + 1) > MAX_PADDED_TRIALS:
        raise DataError(
            f"Padding {len(rows.labels):,} participants to the {places.trial[row] + 1:,} trials of "
            f"participant {rows.labels[rows.participant[row]]!r} passes the limit of "
            f"{MAX_PADDED_TRIALS:,} trials. Check `participant`, or read the table in parts."
        )


def _rewards(source: Source, names: list[str], choice: np.ndarray) -> np.ndarray:
    remedy = "A reward must be a finite number. Correct it, or leave it blank for a choice without feedback."
    if len(names) == 1:
        return source.numbers(names[0], needed=choice >= 0, blanks=True, remedy=remedy)
    reward = np.full(len(choice), np.nan)
    for arm, name in enumerate(names):
        chosen = choice == arm
        reward[chosen] = source.numbers(name, needed=chosen, blanks=True, remedy=remedy)[chosen]
    return reward


def _available(source: Source, names: list[str], choice: np.ndarray) -> np.ndarray:
    available = np.column_stack([source.flags(name, needed=choice >= 0) for name in names])
    remedy = "That arm was chosen, so it was on offer. Check that `available` follows the order of `arms`."
    for arm, name in enumerate(names):
        source.refuse(name, (choice == arm) & ~available[:, arm], remedy)
    return available | ~available.any(axis=1, keepdims=True)  # a rule needs an arm even on a missed trial


def _payoffs(source: Source, names: list[str], chosen: np.ndarray) -> np.ndarray:
    remedy = "`schedule` needs a finite number for every arm on every trial with a choice."
    return np.column_stack([source.numbers(name, needed=chosen, remedy=remedy) for name in names])


def _rows(source: Source, roles: Roles) -> Rows:
    participant, labels = _groups(source, roles.participant, "participant")
    block = trial = None
    if roles.block:
        codes, names = _groups(source, roles.block, "block")
        by_label = sorted(range(len(names)), key=lambda code: cells.sort_key(names[code]))
        block = np.argsort(by_label)[codes]
    if roles.trial:
        remedy = "Every row needs a trial number. Correct it, or remove the row if it is not a trial."
        trial = source.numbers(roles.trial[0], needed=np.ones(len(participant), dtype=bool), remedy=remedy)
    return Rows(participant, block, trial, labels)


def _groups(source: Source, names: list[str], role: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's group and the groups' labels, which are tuples if several columns make them."""
    parts = [source.labels(name, role=role) for name in names]
    if len(parts) == 1:
        return parts[0]
    group = parts[0][0]
    for codes, labels in parts[1:]:
        group = pd.factorize(group * len(labels) + codes)[0]
    heads = np.unique(group, return_index=True)[1]
    return group, list(zip(*(cells.objects(labels)[codes[heads]] for codes, labels in parts), strict=True))


def _table(
    source: Source, roles: Roles, rows: Rows, places: Places, choice: pd.Series, reward: np.ndarray
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table under the standard column names, and where each renamed column went."""
    columns = {"participant": cells.spread(rows.participant, rows.labels)}
    if len(roles.block) == 1:
        columns["block"] = cells.spread(*source.labels(roles.block[0], role="block"))
    elif roles.block:
        columns["block"] = places.block + 1
    trial = places.trial + 1 if rows.trial is None else rows.trial
    whole = (trial % 1 == 0).all() and np.abs(trial).max() < 2**53
    columns |= {"trial": trial.astype(np.int64) if whole else trial, "choice": choice, "reward": reward}
    renamed = {getattr(roles, role)[0]: role for role in columns if len(getattr(roles, role)) == 1}
    for name in [name for name in source.table.columns if name not in renamed]:
        free = name
        while free in columns or (free != name and free in source.table.columns):
            free += "_original"
        columns[free], renamed[name] = source.kept(name), free
    table = pd.DataFrame(columns, copy=True).set_axis(source.table.index.copy(deep=True))
    return table, {name: new for name, new in renamed.items() if name != new}
