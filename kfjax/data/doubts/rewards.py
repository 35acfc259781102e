"""Is the reward column each trial's own payoff?"""

import re

import numpy as np

from kfjax.data import cells
from kfjax.data.choices import brief
from kfjax.data.ordering import Order, starts
from kfjax.data.rewards import restarts
from kfjax.data.roles import phrase
from kfjax.data.source import Source, argument
from kfjax.errors import DataError

_GAIN = re.compile(r"gains?|wins?|won|rewards?")
_LOSS = re.compile(r"\b(loss|losses|lose|lost|penalty|punishment)\b")
_TOTAL = re.compile(r"\b(total|cum\w*|balance|bank|running|sum|tally)\b")
_CODE = re.compile(r"-?(99+|888+|777+)|-(9|88|77)")


def _amounts(source: Source, name: str) -> np.ndarray:
    return np.nan_to_num(cells.as_numbers(source.table[name], decimal_comma=source.decimal_comma)[0])


def check_parts(source: Source, names: list[str]) -> None:
    """Refuse a gain and a loss where one column for each arm is expected."""
    signs = {frozenset(np.unique(np.sign(_amounts(source, name)))) - {0} for name in names}
    if any(_LOSS.search(phrase(name)) for name in names) or signs == {frozenset([1]), frozenset([-1])}:
        raise DataError(
            f"The reward columns {brief(names)} look like parts of one payoff. To add them up, with losses "
            'negative, pass `reward_as="sum"`. If each belongs to one arm, pass `reward_as="per_arm"`.'
        )


def check_losses_left_out(source: Source, name: str) -> None:
    """Refuse a column of gains beside a column of losses."""
    losses = [each for each in source.table if _LOSS.fullmatch(phrase(each))]
    if not (losses and _GAIN.fullmatch(phrase(name)) and _amounts(source, name).min() >= 0):
        return
    if not np.isin(loss := _amounts(source, losses[0]), (0, 1)).all():  # which would only say who lost
        source.refuse(
            losses[0],
            loss != 0,
            f"Column {name!r} leaves such losses out. To add them, if they are negative, pass "
            f'{argument("reward", [name, losses[0]])} and `reward_as="sum"`. If {name!r} is the whole '
            'payoff, pass `reward_as="payoff"`.',
        )


def check_codes(source: Source, name: str, reward: np.ndarray) -> None:
    """Refuse a number such as −999 that lies far from all the others. A rare loss of 1,250 is no code."""
    values = np.unique(reward[~np.isnan(reward)])
    codes = sorted({int(each) for each in [*values[:3], *values[-3:]] if _CODE.fullmatch(f"{each:.15g}")})
    others = values[~np.isin(values, codes)]
    if len(others) < 2:
        return
    reach = np.abs(others).max()
    far = [code for code in codes if abs(code) > 3 * reach or (others[0] >= 0 and code < -reach / 2)]
    if others[0] == -1 and len(others) > 5 and others[1] > max(10, reach / 4) and (reward == -1).sum() > 1:
        far.append(-1)
    source.refuse(
        name,
        np.isin(reward, far),
        "That lies far from the other rewards, so it looks like a code. If no reward was shown, pass "
        f"{argument('missing_reward', far)}. If it is a real payoff, pass `missing_reward=[]`.",
    )


def check_total(source: Source, name: str, order: Order, choice: np.ndarray, reward: np.ndarray) -> None:
    """Refuse a reward that builds on the one before, whichever arm was chosen."""
    rows = order.in_time[((choice >= 0) & ~np.isnan(reward))[order.in_time]]
    if len(rows) < 6:
        return
    total, first = reward[rows], starts(order.block[rows])
    block, change = np.cumsum(first) - 1, np.where(first, 0, np.diff(total, prepend=0))
    steps = change[~first & ~restarts(total, change)]
    if not steps.size or np.ptp(steps) < 1e-9:
        return  # a count of the rows is no total of payoffs
    longest = np.bincount(block, change != 0).max()
    enough = longest >= 5 or (longest >= 3 and np.count_nonzero(steps) >= 30)
    # A total moves by one payoff when the arm changes, which is little beside its range.
    jumps = change[~first & starts(choice[rows])]
    variance = np.mean((total - (np.bincount(block, total) / np.bincount(block))[block]) ** 2)
    fewest, fraction = (8, 0.6) if _TOTAL.search(phrase(name)) else (20, 0.15)
    if enough and (steps.min() >= 0 or steps.max() <= 0):
        problem = "only rises" if steps.min() >= 0 else "only falls"
    elif len(jumps) >= fewest and np.mean(jumps**2) < fraction * variance:
        problem = "stays near its last value even when the arm changes"
    else:
        return
    raise DataError(
        f"Column {name!r} {problem}, as on {source.place(rows[(change != 0).argmax()])}, so it looks like a "
        'running total. If it is, pass `reward_as="running_total"`. If it is each trial\'s own payoff, pass '
        '`reward_as="payoff"`.'
    )
