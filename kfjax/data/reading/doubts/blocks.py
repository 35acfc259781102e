"""Are blocks that come back really new blocks, and are skipped trial numbers really missed trials?"""

import re

import numpy as np
import pandas as pd

from kfjax.data.reading.columns import Roles, normalize_name
from kfjax.data.reading.doubts.participants import in_other_sessions
from kfjax.data.reading.ordering import Gaps, Order, Places, Rows, run_starts
from kfjax.data.source import Source, format_argument
from kfjax.errors import DataError

_COUNTER = re.compile(r"\b(blocks?|game|round|run|session)\b")


def _find_block_starts(rows: Rows, order: Order) -> tuple[np.ndarray, np.ndarray]:
    """The first row of every block, and of those whose label the participant has met before."""
    first = order.in_time[run_starts(order.block[order.in_time])]
    labels = pd.DataFrame({"participant": rows.participant[first], "label": rows.block[first]})
    return first, first[labels.duplicated()]


def check_interleaved(source: Source, roles: Roles, rows: Rows, order: Order) -> None:
    """Refuse blocks whose labels alternate every few trials, as contexts do."""
    first, returns = _find_block_starts(rows, order)
    length = len(rows.block) / len(first)
    each_counts_anew = rows.trial is not None and np.ptp(rows.trial[first]) == 0
    if len(returns) > max(2, len(first) / 3) and length < 3.5 and not each_counts_anew:
        block = roles.block[0] if len(roles.block) == 1 else roles.block
        raise DataError(
            f"The average length of a block is only {length:.2g}, and an earlier one comes back on "
            f"{source.place(returns[0])}. If each keeps its own beliefs, pass "
            f"{format_argument('context', block)} in place of `block`. If beliefs really reset at every "
            "change, add `context=[]`."
        )


def check_repeats(
    source: Source, roles: Roles, rows: Rows, order: Order, places: Places, played: dict[str, np.ndarray]
) -> None:
    """Refuse blocks that come back as a copy, or as a second person's. `played` has the choice and reward."""
    if not len(_find_block_starts(rows, order)[1]):
        return
    trial = places.trial_in_block if rows.trial is None else rows.trial
    keys = {"person": rows.participant, "session": rows.session, "label": rows.block}
    keys |= {"context": rows.context, "trial": trial}
    frame = pd.DataFrame(keys | played | {"run": order.block}).iloc[order.in_time].copy()
    frame["again"] = frame.duplicated([*keys])
    frame["copied"] = frame.duplicated([*keys, *played]).groupby(frame["run"]).transform("all")
    repeats, sizes = frame.groupby("person")["again"].any(), np.bincount(rows.participant)
    for person, own in frame[frame["person"].map(repeats)].groupby("person"):
        pasted = _is_pasted(own, numbered=rows.trial is not None)
        row = own["copied" if pasted else "again"].idxmax()
        twin = (own[[*keys]] == own.loc[row, [*keys]]).all(axis=1).idxmax()
        twice_the_others = not repeats.all() and sizes[person] > 1.8 * np.median(sizes[~repeats.to_numpy()])
        if pasted:
            cause = "with the same choices and rewards. If the rows were pasted twice, remove them"
        elif (twice_the_others or _starts_over(own, roles)) and not in_other_sessions(source, twin, row):
            cause = (
                "after other blocks. If two people share this label, name the columns that tell them apart "
            )
            cause += "as `participant`"
        else:
            continue
        raise DataError(
            f"Participant {rows.labels[person]!r} has the block and trial of {source.place(twin)} again on "
            f"{source.place(row)}, {cause}. If one person played every row, in this order, pass `trial=[]`."
        )


def check_doubled(source: Source, rows: Rows, order: Order, played: dict[str, np.ndarray]) -> None:
    """Without trial numbers, refuse a participant whose rows are the same trials twice over."""
    time, sizes = order.in_time, np.bincount(rows.participant)
    person, half = rows.participant[time], (sizes // 2)[rows.participant[time]]
    later = np.flatnonzero(np.arange(len(time)) - (np.cumsum(sizes) - sizes)[person] >= half)
    now, before = time[later], time[later - half[later]]
    same = np.all(
        [np.isclose(each[now], each[before], 0, 0, equal_nan=True) for each in played.values()], axis=0
    )
    doubled = (np.bincount(person[later], ~same, len(sizes)) == 0) & (sizes >= 20)
    for index in np.flatnonzero(doubled):
        own = person[later] == index
        # A design or a habit can repeat too, but then each half repeats within itself.
        pairs = list(zip(*(each[now[own]].tolist() for each in played.values()), strict=True))
        if len(set(zip(pairs, pairs[1:], pairs[2:], pairs[3:], strict=False))) > max(10, len(pairs) / 10):
            raise DataError(
                f"Participant {rows.labels[index]!r} has the choices and rewards from "
                f"{source.place(before[own][0])} again from {source.place(now[own][0])}. If the rows were "
                "pasted twice, remove them. If one person played every row, pass `trial=[]`."
            )


def _is_pasted(own: pd.DataFrame, *, numbered: bool) -> bool:
    """Whether whole blocks recur exactly, with too much variety for chance."""
    copy = own[own["copied"]]
    if len(copy[["choice", "reward"]].drop_duplicates()) < 2 or 2 * len(copy) < own["again"].sum():
        return False
    varied = copy["reward"].nunique() > 2 or len(copy) >= 8 * copy["run"].nunique()
    return 2 * len(copy) == len(own) or (numbered and varied)


def _starts_over(own: pd.DataFrame, roles: Roles) -> bool:
    """Whether a participant's rows read as a whole session that begins a second time, unlike A, B, A."""
    first, second = own.iloc[: own["again"].argmax()], own.iloc[own["again"].argmax() :]
    labels = first["label"][run_starts(first["run"].to_numpy())]
    if len(labels) < 2 or second["label"].iloc[0] != labels.iloc[0]:
        return False
    trials_ran_through = (np.diff(first["trial"]) > 0).all()
    blocks_counted_up = len(labels) > 2 and labels.is_monotonic_increasing and second["run"].nunique() > 2
    after_other_people = run_starts(own.index - np.arange(len(own))).nonzero()[0][:2].tolist() == [
        0,
        len(first),
    ]
    return bool(
        trials_ran_through
        or (blocks_counted_up and any(_COUNTER.search(normalize_name(name)) for name in roles.block))
        or (after_other_people and second["run"].nunique() > 1)
    )


def check_steps(source: Source, name: str, gaps: Gaps, participant: np.ndarray) -> None:
    """Refuse skipped trial numbers that are too many, or too hard to place, to be missed trials."""
    step = gaps.step[gaps.step > 0]
    skips = np.bincount(participant, gaps.step > 1) > np.maximum(
        10, 0.9 * np.bincount(participant, gaps.step > 0)
    )
    all_skip = (step > 1).sum() > max(1, len(step) / 2) or (step - 1).sum() > max(20, len(gaps.step))
    if all_skip or skips.any():
        source.check_cells(
            name,
            (gaps.step > 1) & (all_skip | skips[participant]),
            f"The trial numbers rise in steps of up to {step.max():,.15g}. If they also count other events, "
            'pass `gaps="ignore"`. If every skipped number is a missed trial, pass `gaps="missed"`.',
        )
    source.check_cells(
        name,
        gaps.unowned,
        'A trial number is skipped before it, and no row says whose context it was. Pass `gaps="ignore"` to '
        'leave it out, or `gaps="missed"` to count it as a missed trial of this row\'s context.',
    )
