"""Lay a table's rows out by participant and trial: end to end, or padded to the longest participant."""

import dataclasses
import functools
from typing import Any

import numpy as np

from kfjax.utils.ragged import Ragged


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Each row's participant and trial, and whether it starts a block.

    A *flat* array has an entry for every trial of the first participant, then of the second, and so on. A gap
    in the trials' numbers has an entry too, although it has no row.
    """

    participant: np.ndarray
    trial: np.ndarray
    first: np.ndarray

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Each participant's number of trials, gaps included."""
        lengths = np.zeros(self.participant.max() + 1, int)
        np.maximum.at(lengths, self.participant, self.trial + 1)
        return read_only(lengths)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each participant starts in a flat array."""
        return read_only(np.cumsum(self.lengths) - self.lengths)

    @functools.cached_property
    def _places(self) -> np.ndarray | None:
        """Each row's index in a flat array, or None if that is its own index."""
        places = self.starts[self.participant] + self.trial
        return None if np.array_equal(places, np.arange(self.lengths.sum())) else places

    def flatten(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """A read-only flat array of each row's value, with `fill` on gaps."""
        if self._places is None:
            return read_only(values.view())
        flat = np.full((self.lengths.sum(), *values.shape[1:]), fill, dtype=values.dtype)
        flat[self._places] = values
        return read_only(flat)

    def flatten_nearest(self, values: np.ndarray) -> np.ndarray:
        """Like `flatten`, but NaN and gaps take the nearest value of their block.

        A block with none takes the participant's nearest, and a participant with none the table's first.
        """
        flat = self.flatten(values, np.nan)
        if np.isnan(flat).any():
            flat = _fill_nearest(flat, np.cumsum(self.flatten(self.first, False)))
        if np.isnan(flat).any():
            flat = _fill_nearest(flat, self.repeat(np.arange(len(self.lengths))))
            filled = values[~np.isnan(values)]
            flat[np.isnan(flat)] = filled[0] if filled.size else 0.0
        return read_only(flat)

    def by_row(self, flat: np.ndarray) -> np.ndarray:
        """A flat array's entry for each row of the table."""
        return flat if self._places is None else flat[self._places]

    def repeat(self, values: np.ndarray) -> np.ndarray:
        """A flat array that has each participant's value on all their trials."""
        return np.repeat(values, self.lengths, axis=0)

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Flat arrays of the participants' indices and the trials' indices."""
        participant = self.repeat(np.arange(len(self.lengths)))
        return participant, np.arange(len(participant)) - self.starts[participant]

    def sum(self, flat: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Each participant's sum of a flat array, over all their trials or those marked by `where`."""
        return np.add.reduceat(flat if where is None else np.where(where, flat, 0), self.starts)

    def cumsum(self, flat: np.ndarray) -> np.ndarray:
        """The running count of a flat mask, which starts again with each participant."""
        total = np.cumsum(flat)
        return total - self.repeat((total - flat)[self.starts])

    def max(self, flat: np.ndarray) -> np.ndarray:
        """Each participant's largest value in a flat array."""
        return np.maximum.reduceat(flat, self.starts)

    def any(self, flat: np.ndarray) -> np.ndarray:
        """For each participant, whether a flat array is true on any of their trials."""
        return np.logical_or.reduceat(flat, self.starts)

    def pad(self, flat: np.ndarray, fill: Any = None) -> np.ndarray:
        """A flat array as participants × trials, padded with `fill`, or else with each one's last value."""
        return read_only(pad(flat, self.lengths, fill))


def pad(flat: np.ndarray, lengths: np.ndarray, fill: Any = None) -> np.ndarray:
    """`Grid.pad`, for participants of these `lengths`."""
    blank = None if fill is None else functools.partial(fill_padding, fill=fill)
    return Ragged(flat, lengths, blank).padded()


def to_saved(flat: np.ndarray, lengths: np.ndarray, fill: Any) -> np.ndarray:
    """A flat array as a result saves it: padded, unless that would make it over four times as large."""
    return flat if len(lengths) * lengths.max() > 4 * len(flat) else pad(flat, lengths, fill)


def from_saved(saved: np.ndarray, lengths: np.ndarray, ndim: int) -> np.ndarray:
    """The flat array, of so many axes, that `to_saved` was given."""
    return saved if saved.ndim == ndim else saved[np.arange(saved.shape[1]) < lengths[:, None]]


def fill_padding(padded: np.ndarray, real: np.ndarray, fill: Any = 0) -> np.ndarray:
    """Put `fill` in `padded` wherever `real`, which is a mask of its first two axes, is false."""
    padded[~real] = fill
    return padded


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _fill_nearest(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Replace each NaN by the nearest number in its group, the earlier one in a tie."""
    blank, length = np.isnan(values), len(values)
    index, own = np.arange(length), np.flatnonzero(blank)
    before = np.maximum.accumulate(np.where(blank, 0, index))[own]
    after = np.minimum.accumulate(np.where(blank, length - 1, index)[::-1])[::-1][own]

    def distance(other: np.ndarray) -> np.ndarray:
        return np.where(~blank[other] & (group[other] == group[own]), np.abs(other - own), length)

    back, forward = distance(before), distance(after)
    nearest = np.where(back <= forward, before, after)
    filled = values.copy()
    filled[own] = np.where(np.minimum(back, forward) < length, values[nearest], np.nan)
    return filled
