"""Recognise a study that pays a win or a loss, and find the two rewards, which may differ by condition."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from kfjax.data.reward_scale import inliers
from kfjax.data.study import Study

_MAX_VALUES = 12  # in the whole study
_MIN_REWARDS = 5  # in the average group, since any two rewards have at most two values
_FIRST_ROWS = 1000

ByArm = Float[np.ndarray, "rows arms"]


class BinaryRewards(NamedTuple):
    """What each arm pays for a loss and for a win. The two are equal where only one reward is known."""

    low: ByArm
    high: ByArm

    def wins(self, rewards: ByArm) -> ByArm:
        """1 for a win, 0 for a loss, and NaN for anything else."""
        known = (self.low < self.high) & ((rewards == self.low) | (rewards == self.high))
        return np.where(known, rewards == self.high, np.nan)

    def pay(self, wins: np.ndarray) -> ByArm:
        return np.where(wins, self.high, self.low)

    def take(self, rows: np.ndarray) -> "BinaryRewards":
        return BinaryRewards(self.low[rows], self.high[rows])


def find_binary_rewards(study: Study) -> BinaryRewards | None:
    """The two rewards of the coarsest grouping in which no group shows more, or None if there is none.

    A group is the whole study, an arm, a level of a column that is constant within blocks, or a block.
    """
    if len(np.unique(study.reward[:_FIRST_ROWS])) > 10 * _MAX_VALUES:  # most studies end here, at no cost
        return None
    shown = study.shown
    seen = ~np.isnan(shown)
    seen[seen] = inliers(shown[seen])
    values, value = np.unique(shown[seen], return_inverse=True)
    if not 2 <= len(values) <= _MAX_VALUES:
        return None
    for group in _groupings(study):
        group = np.broadcast_to(group, shown.shape)
        shows = np.zeros((group.max() + 1, len(values)), bool)
        shows[group[seen], value] = True
        n_values = shows.sum(axis=1)
        if n_values.max() == 2 and len(value) >= _MIN_REWARDS * np.count_nonzero(n_values):
            pairs = values[_complete_pairs(shows)]
            return BinaryRewards(pairs[group, 0], pairs[group, 1])
    return None


def _groupings(study: Study) -> Iterator[np.ndarray]:
    """Ways to number the groups, each of which broadcasts to rows × arms."""
    yield np.zeros((1, 1), int)
    block = study.block
    _, first_row, block = np.unique(block, return_index=True, return_inverse=True)
    columns = (pd.factorize(study.table[name], use_na_sentinel=False)[0] for name in study.table)
    conditions = [codes[:, None] for codes in columns if (codes == codes[first_row][block]).all()]
    yield from sorted([*conditions, np.arange(len(study.arms))[None], block[:, None]], key=np.max)


def _complete_pairs(shows: np.ndarray) -> np.ndarray:
    """Each group's lower and higher value, as columns of `shows`, which is groups × values.

    A group that shows one value takes the only pair that holds it, and a group with none the commonest pair.
    """
    pairs = np.column_stack([shows.argmax(axis=1), shows.shape[1] - 1 - shows[:, ::-1].argmax(axis=1)])
    n_values = shows.sum(axis=1)
    known, counts = np.unique(pairs[n_values == 2], axis=0, return_counts=True)
    for value in range(shows.shape[1]):
        if len(holding := known[(known == value).any(axis=1)]) == 1:
            pairs[(n_values == 1) & shows[:, value]] = holding[0]
    pairs[n_values == 0] = known[counts.argmax()]
    return pairs
