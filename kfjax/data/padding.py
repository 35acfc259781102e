"""Lay a table's rows out as arrays of participants by trials."""

from typing import Any, NamedTuple

import numpy as np


class Grid(NamedTuple):
    """Each row's place in the padded arrays, and whether it starts a block."""

    participant: np.ndarray
    trial: np.ndarray
    first: np.ndarray

    def pad(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """A read-only array with each row's value in its place, and `fill` on gaps and padding."""
        shape = (self.participant.max() + 1, self.trial.max() + 1, *values.shape[1:])
        padded = np.full(shape, fill, dtype=values.dtype)
        padded[self.participant, self.trial] = values
        return read_only(padded)

    def pad_nearest(self, values: np.ndarray) -> np.ndarray:
        """Like `pad`, but NaN, gaps and padding take the nearest value of their block.

        A block with none takes the participant's nearest, and a participant with none the table's first.
        """
        padded = self.pad(values, np.nan)
        if np.isnan(padded).any():
            padded = _fill_nearest(padded, np.cumsum(self.pad(self.first, False), axis=1, dtype=np.int32))
        if np.isnan(padded).any():
            padded = _fill_nearest(padded, np.zeros(padded.shape, dtype=np.int32))
            filled = values[~np.isnan(values)]
            padded[np.isnan(padded)] = filled[0] if filled.size else 0.0
        return read_only(padded)


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _fill_nearest(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Replace each NaN by the nearest number in its row and group, the earlier one in a tie."""
    blank, length = np.isnan(values), values.shape[1]
    index = np.arange(length, dtype=np.int32)
    row, column = np.nonzero(blank)
    before = np.maximum.accumulate(np.where(blank, 0, index), axis=1)[blank]
    after = np.minimum.accumulate(np.where(blank, length - 1, index)[:, ::-1], axis=1)[:, ::-1][blank]

    def distance(other: np.ndarray) -> np.ndarray:
        usable = ~blank[row, other] & (group[row, other] == group[row, column])
        return np.where(usable, np.abs(other - column), length)

    back, forward = distance(before), distance(after)
    nearest = np.where(back <= forward, before, after)
    filled = values.copy()
    filled[blank] = np.where(np.minimum(back, forward) < length, values[row, nearest], np.nan)
    return filled
