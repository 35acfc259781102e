"""Put each participant's rows in trial order, and find their blocks and gaps."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.source import Source
from kfjax.errors import DataError

# Gaps may add this many missed trials to a participant, or this many for each of their rows if that is more.
_MAX_GAPS, _MAX_GAPS_PER_ROW = 1000, 10
_IGNORE = 'If the column also counts other events, pass `gaps="ignore"`.'


class Rows(NamedTuple):
    """What decides the order of the table's rows."""

    participant: np.ndarray  # an index into `labels`
    block: np.ndarray | None  # the rank of the block's label
    trial: np.ndarray | None
    labels: list[Any]


class Places(NamedTuple):
    """Where each row falls among its participant's trials, counting from 0 and counting gaps."""

    trial: np.ndarray
    block: np.ndarray
    trial_in_block: np.ndarray


def arrange(source: Source, rows: Rows, *, fill_gaps: bool) -> Places:
    """Place every row, refusing trial numbers that give no single order."""
    order = np.argsort(rows.participant, kind="stable")
    block = np.zeros_like(order) if rows.block is None else rows.block
    if rows.trial is not None and not _increasing(rows.trial[order], _starts(rows.participant[order])):
        order, block = _sort(source, rows, rows.trial, block, order)
    new_participant = _starts(rows.participant[order])
    first = new_participant | _starts(block[order])
    step = np.ones_like(order)
    if rows.trial is not None and fill_gaps:
        step = _steps(source, rows, order, np.where(first, 1, np.diff(rows.trial[order], prepend=0)))
    count = np.cumsum(step)
    places = np.empty((3, len(order)), dtype=np.intp)
    places[:, order] = (
        count - _at_start(count, new_participant),
        np.cumsum(first) - _at_start(np.cumsum(first), new_participant),
        count - _at_start(count, first),
    )
    return Places(*places)


def _starts(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


def _at_start(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each element, the value at the start of its run."""
    return values[starts][np.cumsum(starts) - 1]


def _increasing(values: np.ndarray, starts: np.ndarray) -> bool:
    return bool((starts[1:] | (np.diff(values) > 0)).all())


def _sort(
    source: Source, rows: Rows, trial: np.ndarray, block: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' order, and labels that change with the block, when trials are shuffled or restart.

    A participant's trial numbers may run through the session, or restart with each block. In the second case
    blocks keep the order of the rows where those are in order, and otherwise go by label.
    """
    keys = pd.DataFrame({"participant": rows.participant, "block": block, "trial": trial})
    restarts = _whole_participant(rows, keys.duplicated(["participant", "trial"]).to_numpy())
    run, disordered = _runs(keys, order)
    repeated = keys.duplicated().to_numpy() & disordered
    if repeated.any():
        raise _repeat_error(source, rows, keys, repeated)
    block = np.where(restarts & ~disordered, run, block)
    return np.lexsort((trial, np.where(restarts, block, 0), rows.participant)), block


def _runs(keys: pd.DataFrame, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the runs of one block label, and mark the participants whose runs are not whole blocks."""
    participant, block, trial = (keys[name].to_numpy()[order] for name in keys)
    starts = _starts(participant) | _starts(block)
    broken = ~starts & (np.diff(trial, prepend=0) <= 0)
    heads = keys.iloc[order[starts]]
    earlier = heads.groupby(["participant", "block"])["trial"].shift().to_numpy()
    # A label that comes back as a new block counts from the start again, and so repeats a trial number.
    repeats = np.isin(participant[starts], keys["participant"][keys.duplicated()])
    broken[starts] = ~np.isnan(earlier) & ((trial[starts] > earlier) | ~repeats)
    run = np.empty_like(order)
    run[order] = np.cumsum(starts)
    return run, np.isin(keys["participant"].to_numpy(), participant[broken])


def _whole_participant(rows: Rows, marked: np.ndarray) -> np.ndarray:
    return np.isin(rows.participant, rows.participant[marked])


def _repeat_error(source: Source, rows: Rows, keys: pd.DataFrame, repeated: np.ndarray) -> DataError:
    row = int(repeated.argmax())
    twin = int((keys == keys.iloc[row]).all(axis=1).to_numpy().argmax())
    own = rows.participant == rows.participant[row]
    problem = (
        f"Participant {rows.labels[rows.participant[row]]!r} has trial {keys['trial'].iloc[row]:.15g} on "
        f"{source.place(twin)} and again on {source.place(row)}."
    )
    if repeated[own].sum() == 1:
        return DataError(
            f"{problem} Remove or renumber the repeated trial, or use `block` if a new block starts there."
        )
    blocks = "name the column of blocks as `block`" if rows.block is None else "add its column to `block`"
    return DataError(
        f"{problem} If trial numbers restart with each block or session, {blocks}. If two people share this "
        "label, give `participant` the columns that tell them apart. Otherwise remove the repeated rows."
    )


def _steps(source: Source, rows: Rows, order: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Check how far each row is from the one before, where more than 1 leaves missed trials between."""
    if (step == 1).all():
        return step.astype(np.intp)
    participant = rows.participant[order]

    def describe(position: int) -> str:
        return (
            f"participant {rows.labels[participant[position]]!r} jumps by {step[position]:,.15g} on "
            f"{source.place(order[position])}"
        )

    allowed = np.maximum(_MAX_GAPS, _MAX_GAPS_PER_ROW * np.bincount(participant))
    absurd = (np.bincount(participant, step - 1) > allowed)[participant] | (step % 1 != 0)
    if absurd.any():
        raise DataError(
            f"The trial column does not seem to count trials: {describe(int((step * absurd).argmax()))}. "
            "Correct the number or name another column as `trial`. "
            'If it only gives the order, as a time does, pass `gaps="ignore"`.'
        )
    total = int((step - 1).sum())
    warnings.warn(
        f"Gaps in the trial numbers count as {total:,} missed trial{'s' * (total > 1)}. "
        f"In the first gap, {describe(int((step > 1).argmax()))}. {_IGNORE}",
        stacklevel=5,
    )
    return step.astype(np.intp)
