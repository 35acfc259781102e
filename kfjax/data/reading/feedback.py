"""Full feedback: read what the arms that were not chosen showed.

A table can hold that in three layouts: one reward column for each arm (or for each side of the screen), an
`unchosen` column for the other of two arms, or the `shown_reward_<arm>` columns of simulated data. Each
becomes an array of rows × arms, with NaN for the chosen arm and wherever nothing was shown.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading import choices, doubts, rewards
from kfjax.data.reading.columns import Roles
from kfjax.data.reading.options import Options
from kfjax.data.source import Source
from kfjax.data.study import SHOWN_PREFIX, Study, one_hot_rows, shown_columns
from kfjax.errors import DataError
from kfjax.utils.text import brief, count

_FEEDBACK_WORDS = {"full": True, "complete": True, "partial": False}


def add_unchosen(study: Study, source: Source, roles: Roles, options: Options, *, by_side: bool) -> Study:
    """The `study` with what its unchosen arms showed, and with the schedule if that follows.

    `by_side` says that the reward columns follow those of `offered`, and not the arms.
    """
    unchosen, notes = _read_unchosen(source, roles, options, study, by_side)
    study = dataclasses.replace(study, unchosen=unchosen, notes=(*study.notes, *notes))
    if unchosen is None:
        return study
    if study.payoffs is None:
        return dataclasses.replace(study, payoffs=_infer_schedule(study))
    # A stated schedule may be blank on a missed trial that showed rewards.
    return dataclasses.replace(study, payoffs=np.where(np.isnan(study.payoffs), study.shown, study.payoffs))


def _read_unchosen(
    source: Source, roles: Roles, options: Options, study: Study, by_side: bool
) -> tuple[np.ndarray | None, list[str]]:
    """What each unchosen arm showed, or None if none ever did, and notes for the summary."""
    per_arm = len(roles.reward) > 1 and options.reward_as != "sum"
    _check_arguments(source, roles, options, per_arm=per_arm)
    if options.feedback == "partial":
        return None, []
    rows = _full_feedback_rows(source, roles, study.choice >= 0)
    simulated = [] if roles.unchosen else _simulated_columns(source, study.arms)
    notes: list[str] = []
    if roles.unchosen:
        unchosen, notes = _from_unchosen_column(source, roles, options, study, rows)
    elif per_arm and ("feedback" in options.stated or roles.reward == simulated):
        unchosen = _from_reward_columns(source, roles, options, study, rows, by_side)
    elif simulated and not per_arm:
        unchosen = _from_simulated_columns(source, simulated, roles.reward[0], options, study, rows)
    elif "feedback" in options.stated:
        raise DataError(
            f"`feedback` says when the unchosen arms' rewards were shown, but {brief(roles.reward)} holds "
            "only the chosen arm's. Give `reward` one column for each arm, or name the other arm's as "
            "`unchosen`. If a choice showed no reward at all, leave its cell blank."
        )
    else:
        return None, doubts.feedback.warn_of_unused(source, roles, study.choice, per_arm=per_arm)
    unchosen[one_hot_rows(study.choice, len(study.arms))] = np.nan
    if np.isnan(unchosen).all():
        return None, [*notes, "No unchosen arm's reward is given, so only the chosen arms learn."]
    if "missing_reward" not in options.stated and not simulated:
        doubts.feedback.check_placeholder(source, unchosen, study.reward, options.reward_as)
    if roles.unchosen and options.reward_as is None:
        doubts.feedback.check_arm_labels(roles.unchosen[0], unchosen, study)
    if roles.unchosen and "feedback" not in options.stated:
        doubts.feedback.check_condition(source, roles.unchosen[0], unchosen)
    return unchosen, notes


def _infer_schedule(study: Study) -> np.ndarray | None:
    """The shown rewards, if they say what any other choice would have shown, so that they can be replayed.

    That holds if each trial with a choice showed either every arm on offer or none at all.
    """
    shown, available = study.shown, study.available
    blank = np.isnan(shown)
    lacking = (blank if available is None else blank & available).any(axis=1)
    return None if (lacking & (study.choice >= 0) & ~blank.all(axis=1)).any() else shown


def _check_arguments(source: Source, roles: Roles, options: Options, *, per_arm: bool) -> None:
    if roles.unchosen and options.feedback == "partial":
        raise DataError(
            '`feedback="partial"` says that no unchosen arm was shown, and `unchosen` that some were. '
            "Give only one."
        )
    if roles.unchosen and per_arm:
        raise DataError(
            '`reward` already has a column for each arm. Pass `feedback="full"` in place of `unchosen`.'
        )
    if len(roles.unchosen) > 1 and options.reward_as != "sum":
        raise DataError(
            f"`unchosen` takes one column, not {len(roles.unchosen)}, or the parts to add with "
            '`reward_as="sum"`. If there is one for each arm, give them as `reward`, with `feedback="full"`.'
        )
    if both := [name for name in roles.unchosen if name in (*roles.reward, *roles.choice)]:
        raise DataError(
            f"Column {both[0]!r} holds the choice or its reward, so it cannot also be `unchosen`. Name the "
            "column of what the other arm paid."
        )
    if options.feedback and (namesake := source.find(options.feedback)):
        flags = cells.as_flags(source.table[namesake])
        if (flags == 0).any() and (flags == 1).any():
            raise DataError(
                f'`feedback="{options.feedback}"` could mean every trial, or the true/false column '
                f"{namesake!r}. Rename that column."
            )


def _full_feedback_rows(source: Source, roles: Roles, chosen: np.ndarray) -> np.ndarray:
    """The rows that the `feedback` column marks, or else all. On a missed trial, a blank is false."""
    if not roles.feedback:
        return np.ones(len(chosen), bool)
    codes, labels = cells.factorize(source.table[roles.feedback[0]])
    spelled = [_FEEDBACK_WORDS.get(str(label).casefold(), label) for label in labels]
    flags = np.append(cells.as_flags(pd.Series(cells.as_objects(spelled))), np.nan)[codes]
    remedy = (
        "`feedback` needs true or full where the unchosen arms were shown, and false or partial elsewhere."
    )
    source.check_cells(roles.feedback[0], chosen & np.isnan(flags), remedy)
    return flags == 1


def _from_unchosen_column(
    source: Source, roles: Roles, options: Options, study: Study, rows: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The column's value belongs to the one arm that was on offer and was not chosen."""
    chosen = study.choice >= 0
    used = rows & chosen
    if "missing_reward" not in options.stated:
        for name in roles.unchosen:
            _check_codes(source, name, used, study)
    values = rewards.read_chosen(
        source, roles.unchosen, np.where(used, 0, -1), options.reward_as, options.missing_reward
    )
    filled = rows & ~np.isnan(values)
    other = ~one_hot_rows(study.choice, len(study.arms))
    if study.available is not None:
        other &= study.available
    source.check_cells(
        roles.unchosen[0],
        filled & chosen & (other.sum(axis=1) != 1),
        f"`unchosen` needs exactly two arms on offer, or that reward could be any of {brief(study.arms)}. "
        "Name the columns that say which two were on offer as `offered` or `available`, or give `reward` one "
        'column for each arm, with `feedback="full"`.',
    )
    notes = []
    if unattributed := int((filled & ~chosen).sum()):
        notes.append(
            f"Column {roles.unchosen[0]!r} is not used on {count(unattributed, 'missed trial')}, since "
            "without a choice it belongs to no one arm."
        )
    return np.where(other & used[:, None], values[:, None], np.nan), notes


def _from_reward_columns(
    source: Source, roles: Roles, options: Options, study: Study, rows: np.ndarray, by_side: bool
) -> np.ndarray:
    """Each column's value belongs to its arm, or to the arm that was on its side of the screen."""
    if "missing_reward" not in options.stated:
        for name in roles.reward:
            _check_codes(source, name, rows, study)
    values = _read_columns(source, roles.reward, options, rows)
    if not by_side:
        return values
    shown = np.full((len(rows), len(study.arms)), np.nan)
    for arm, value in zip(choices.read_sides(source, roles.offered, study.arms), values.T, strict=True):
        here = np.flatnonzero((arm >= 0) & ~np.isnan(value))
        shown[here, arm[here]] = value[here]
    return shown


def _from_simulated_columns(
    source: Source, names: list[str], reward: str, options: Options, study: Study, rows: np.ndarray
) -> np.ndarray:
    """Like reward columns for each arm, but they must agree with the single `reward` column."""
    values = _read_columns(source, names, options, np.ones(len(rows), bool))
    repeated = values[np.arange(len(rows)), study.choice]
    source.check_cells(
        reward,
        (study.choice >= 0) & ~np.isclose(repeated, study.reward, rtol=1e-9, atol=0, equal_nan=True),
        f"The columns {brief(names)} give the chosen arm another reward. Change them alike, or pass "
        '`feedback="partial"` to leave them unused.',
    )
    return np.where(rows[:, None], values, np.nan)


def _simulated_columns(source: Source, arms: list[Any]) -> list[str]:
    """The columns in which simulated data give every arm's shown reward, if the table has them."""
    names = shown_columns(arms)
    if not set(names) <= set(source.table):
        return []
    if extra := [name for name in source.table if name.startswith(SHOWN_PREFIX) and name not in names]:
        raise DataError(
            f"Column {extra[0]!r} is for an arm that nobody chose. List all the arms in `arms`, or pass "
            '`feedback="partial"` to leave such columns unused.'
        )
    return names


def _read_columns(source: Source, names: list[str], options: Options, rows: np.ndarray) -> np.ndarray:
    """Rows × columns of payoffs, with NaN outside `rows`."""
    values = np.column_stack(
        [rewards.read_column(source, name, rows, options.missing_reward) for name in names]
    )
    return np.where(rows[:, None], 0 - values if options.reward_as == "loss" else values, np.nan)


def _check_codes(source: Source, name: str, rows: np.ndarray, study: Study) -> None:
    written = np.where(rows, rewards.read_column(source, name, rows, ()), np.nan)
    only_one_value = len(np.unique(written[~np.isnan(written)])) == 1  # so judge it by the chosen rewards
    doubts.rewards.check_codes(source, name, written, study.reward if only_one_value else ())
