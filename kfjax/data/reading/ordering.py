"""Put each participant's rows in order of time, gather their contexts, and find their blocks and gaps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.source import Source
from kfjax.errors import DataError

# Gaps may add this many missed trials to a participant, or this many for each of their rows if that is more.
_MAX_GAPS, _MAX_GAPS_PER_ROW = 1000, 10

# How many trial numbers between each earlier and later row are on rows that `where` left out. The last
# argument says whether each context counts its own trials.
LeftOut = Callable[[np.ndarray, np.ndarray, bool], Any]


class Rows(NamedTuple):
    """What decides the order of the table's rows. Each array is all zeros if no column gives it."""

    participant: np.ndarray  # an index into `labels`
    labels: list[Any]
    session: np.ndarray  # the rank in time of the session or run, across which beliefs carry on
    block: np.ndarray  # the rank of the block's label
    context: np.ndarray
    trial: np.ndarray | None


class Order(NamedTuple):
    """The rows' order, one participant after another, and the runs that they fall into."""

    in_time: np.ndarray  # the rows in order of time
    gathered: np.ndarray  # the same, but with each block's contexts one after another
    block: np.ndarray  # for each row, a number that rises with each participant and each block
    beliefs: np.ndarray  # for each row, a number that rises wherever beliefs reset in `gathered`


class Gaps(NamedTuple):
    """The trial numbers that are skipped, and that neither another context nor `where` accounts for."""

    step: np.ndarray  # for each row: 1, and 1 more for each such number before it; 0 where a count starts
    unowned: np.ndarray  # for each row, whether the gap before it could be any context's


class Places(NamedTuple):
    """Where each row falls among its participant's trials, counting from 0."""

    trial: np.ndarray  # in the gathered order, counting gaps
    trial_in_block: np.ndarray
    block: np.ndarray
    time: np.ndarray


def order_rows(source: Source, rows: Rows) -> Order:
    """Order the rows, refusing trial numbers that give no single order."""
    session_id = rows.participant * (rows.session.max() + 1) + rows.session
    order = np.argsort(session_id, kind="stable")
    if rows.trial is not None and not _is_increasing(rows.trial[order], run_starts(session_id[order])):
        keys = pd.DataFrame({"session_id": session_id, "block": rows.block, "trial": rows.trial})
        sort = _sort_contexts if rows.context.any() and keys.duplicated().any() else _sort_trials
        order = sort(source, rows, keys, order)
    block, beliefs = np.empty((2, len(order)), np.intp)
    block[order] = np.cumsum(run_starts(rows.participant[order]) | run_starts(rows.block[order])) - 1
    if not rows.context.any():
        return Order(order, order, block, block)
    beliefs[order] = pd.factorize((block * (rows.context.max() + 1) + rows.context)[order])[0]
    return Order(order, order[np.argsort(beliefs[order], kind="stable")], block, beliefs)


def find_gaps(rows: Rows, order: Order, left_out: LeftOut) -> Gaps:
    """Compare each row's trial number with the one before it, in its context or else in time."""
    assert rows.trial is not None
    trial = rows.trial

    def steps(sequence: np.ndarray, run: np.ndarray, own_counter: bool) -> np.ndarray:
        first = run_starts(run[sequence]) | run_starts(rows.session[sequence])
        step = np.where(first, 0, np.maximum(np.diff(trial[sequence], prepend=0), 0))
        jumps = np.flatnonzero(step > 1)
        if jumps.size:
            step[jumps] -= left_out(sequence[jumps - 1], sequence[jumps], own_counter)
        by_row = np.empty_like(step)
        by_row[sequence] = step
        return by_row

    step, unowned = steps(order.gathered, order.beliefs, True), np.zeros(len(trial), bool)
    if not rows.context.any() or (step <= 1).all():
        return Gaps(step, unowned)
    if pd.MultiIndex.from_arrays([order.block, rows.session, trial]).has_duplicates:
        return Gaps(step, unowned)  # each context counts its own trials
    step = steps(order.in_time, order.block, False)
    switches = run_starts(order.beliefs[order.in_time])
    unowned[order.in_time] = switches | (switches.mean() > 0.25)
    return Gaps(step, unowned & (step > 1))


def number_trials(source: Source, rows: Rows, order: Order, gaps: Gaps | None) -> Places:
    """Number the trials, with a missed one for each of the `gaps`."""
    gathered = order.gathered
    step = np.ones_like(gathered) if gaps is None else _check_steps(source, rows, gaps.step)[gathered]
    new_participant, first = run_starts(rows.participant[gathered]), run_starts(order.beliefs[gathered])
    counter = np.cumsum(np.where(first, 1, step))
    block, position = order.block[gathered], np.arange(len(gathered))
    places = Places(*np.empty((len(Places._fields), len(gathered)), dtype=np.intp))
    places.trial[gathered] = counter - _value_at_run_start(counter, new_participant)
    places.trial_in_block[gathered] = counter - _value_at_run_start(counter, first)
    places.block[gathered] = block - _value_at_run_start(block, new_participant)
    places.time[order.in_time] = position - _value_at_run_start(position, new_participant)
    return places


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    return np.append(True, values[1:] != values[:-1])


def _value_at_run_start(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each element, the value at the start of its run."""
    return values[starts][np.cumsum(starts) - 1]


def _is_increasing(values: np.ndarray, starts: np.ndarray) -> bool:
    """Whether the values rise strictly within each run."""
    return bool((starts[1:] | (np.diff(values) > 0)).all())


def _sort_trials(source: Source, rows: Rows, keys: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """The rows' order when trials are shuffled or restart.

    A session's trial numbers may run through it, or restart with each block. In the second case blocks keep
    the order of the rows where those are in order, and otherwise go by label.
    """
    session_id = keys["session_id"].to_numpy()
    restarts = np.isin(session_id, session_id[keys.duplicated(["session_id", "trial"]).to_numpy()])
    run, disordered = _find_block_runs(keys, order)
    repeated = keys.duplicated().to_numpy() & disordered
    if repeated.any():
        raise _repeat_error(source, rows, keys, repeated)
    block = np.where(disordered, rows.block, run)
    return np.lexsort((keys["trial"].to_numpy(), np.where(restarts, block, 0), session_id))


def _find_block_runs(keys: pd.DataFrame, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the runs of one block label, and mark the sessions whose runs are not whole blocks."""
    session_id, block, trial = (keys[name].to_numpy()[order] for name in keys)
    first = run_starts(session_id) | run_starts(block)
    broken = ~first & (np.diff(trial, prepend=0) <= 0)
    heads = keys.iloc[order[first]]
    earlier = heads.groupby(["session_id", "block"])["trial"].shift().to_numpy()
    # A label that comes back as a new block counts from the start again, and so repeats a trial number.
    repeats = np.isin(session_id[first], keys["session_id"][keys.duplicated()])
    broken[first] = ~np.isnan(earlier) & ((trial[first] > earlier) | ~repeats)
    run = np.empty_like(order)
    run[order] = np.cumsum(first)
    return run, np.isin(keys["session_id"].to_numpy(), session_id[broken])


def _sort_contexts(source: Source, rows: Rows, keys: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """The rows' order when trial numbers repeat across contexts, and so order only each context's own."""
    session_id, block, trial = (keys[name].to_numpy() for name in keys)
    run = np.cumsum(run_starts(session_id[order]) | run_starts(block[order]))
    gathered = np.lexsort((rows.context[order], run))
    first = run_starts(run[gathered]) | run_starts(rows.context[order][gathered])
    in_order = _is_increasing(trial[order][gathered], first)
    own = keys.assign(context=rows.context)
    repeated = own.duplicated().to_numpy()
    if in_order and (repeated.any() or run[-1] == len(keys.drop_duplicates(["session_id", "block"]))):
        return order
    if repeated.any():
        raise _repeat_error(source, rows, own, repeated)
    if not in_order and len(order) > 20 and np.mean(np.diff(trial[order]) == 1) > 0.8:
        raise _repeat_error(source, rows, keys, keys.duplicated().to_numpy())  # a restart, and not a shuffle
    return np.lexsort((trial, block, session_id))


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
    column = "session"
    for name in source.table:
        before, after = map(str, source.table[name].iloc[[twin, row]])
        if before != after and str(name).casefold() in ("session", "run", "day", "file", "block"):
            column = name
            break
    return DataError(
        f"{problem} If trial numbers restart with each block or session and beliefs carry on, list both "
        f'columns in `trial`, as in `trial=["{column}", "trial"]`; if the arms are new each time, add its '
        "column to `block`. If each pair or cue counts its own trials, name its column as `context`. If two "
        "people share this label, give `participant` the columns that tell them apart. If a trial has "
        "several rows, choose one with `where`. Otherwise remove the repeated rows."
    )


def _check_steps(source: Source, rows: Rows, step: np.ndarray) -> np.ndarray:
    """The steps as whole numbers from 1, if they are few and small enough to be missed trials."""
    step = np.where(step > 0, step, 1)
    allowed = np.maximum(_MAX_GAPS, _MAX_GAPS_PER_ROW * np.bincount(rows.participant))
    absurd = (np.bincount(rows.participant, step - 1) > allowed)[rows.participant] | (step % 1 != 0)
    if absurd.any():
        row = int(np.where(absurd, step, 0).argmax())
        raise DataError(
            "The trial column does not seem to count trials: participant "
            f"{rows.labels[rows.participant[row]]!r} jumps by {step[row]:,.15g} on {source.place(row)}. "
            "Correct the number or name another column as `trial`. "
            'If it only gives the order, as a time does, pass `gaps="ignore"`.'
        )
    return step.astype(np.intp)
