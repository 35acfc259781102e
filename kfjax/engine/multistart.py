"""The best of many starts for every row of a pool, in batches whose results are small enough to keep."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from kfjax.engine import devices
from kfjax.engine.method import CONVERGED
from kfjax.engine.pool import Pool, Progress, Solutions
from kfjax.storage.checkpoint import Checkpoint

AGREEMENT = 0.01  # starts agree if their values are this close
_EQUAL = 1e-4
PEAKS = 4


class Optima(NamedTuple):
    """Each row's best solution, and what its other starts found.

    Attributes:
        agreed: How many starts came within `AGREEMENT` of it.
        peaks: The best few points of different value, starting with `x`, as rows × peaks × dimensions.
        equals: For each dimension, the point of equal value that differs most from `x` in it.
    """

    x: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    status: np.ndarray
    agreed: np.ndarray
    peaks: np.ndarray
    equals: np.ndarray


@dataclasses.dataclass(frozen=True)
class Multistart:
    """A pool with the box and the starts that all its rows share."""

    pool: Pool
    box: tuple[np.ndarray, np.ndarray]
    starts: np.ndarray
    checkpoint: Checkpoint = dataclasses.field(default_factory=lambda: Checkpoint(None, dict))
    progress: Progress = None

    @property
    def count(self) -> int:
        return len(jax.tree.leaves(self.pool.rows)[0])

    def pinned(self, columns: np.ndarray, values: np.ndarray) -> "Multistart":
        """The same search with some coordinates held at these values."""
        lower, upper = self.box[0].copy(), self.box[1].copy()
        lower[columns] = upper[columns] = values
        return dataclasses.replace(self, box=(lower, upper))

    def solve(self, extra: Any = None, *, warm: np.ndarray | None = None, cold: bool = True) -> Optima:
        """Minimise every row from the common starts if `cold`, and from its own `warm` ones."""
        size = self.starts.shape[1]
        starts = [np.broadcast_to(self.starts, (self.count, *self.starts.shape))] * cold
        starts += [] if warm is None else [warm.reshape(self.count, -1, size)]
        each_row = sum(each.shape[1] for each in starts)

        def solve(rows: np.ndarray) -> list[np.ndarray]:
            start = np.concatenate([each[rows] for each in starts], axis=1)
            return [
                *_optima(self.pool.minimize(rows[:, None], start, *self.box, extra, progress=self.progress))
            ]

        # Lanes idle at the end of each batch, so batches are small only when there is a checkpoint to write.
        problems = self.pool.lanes * devices.worker_count() * (512 if self.checkpoint.path is None else 16)
        batch, begin, found = max(min(problems, 2**21) // each_row, 1), 0, []
        while begin < self.count:
            rows, saved = np.arange(begin, min(begin + batch, self.count)), self.checkpoint.replaying
            found.append(self.checkpoint.step(functools.partial(solve, rows)))
            begin += len(found[-1][0])  # a saved batch has the size that suited the machine it ran on
            if saved and self.progress:
                self.progress(len(found[-1][0]) * each_row // jax.process_count())
        return Optima(*map(np.concatenate, zip(*found, strict=True)))


def _optima(solutions: Solutions) -> Optima:
    # Of two starts that reach the same value, one that knows it has converged is the better witness.
    ranked = solutions.take(
        np.argsort(solutions.value + 1e-6 * (solutions.status != CONVERGED), axis=1, kind="stable")
    )
    x, value = ranked.x, ranked.value
    with np.errstate(invalid="ignore"):
        gap, new = value - value[:, :1], np.diff(value, axis=1, prepend=-np.inf) > AGREEMENT
    peaks = np.sort(np.where(new & np.isfinite(value), np.arange(value.shape[1]), value.shape[1]), axis=1)
    peaks = np.pad(peaks, ((0, 0), (0, PEAKS)), mode="edge")[:, :PEAKS] % value.shape[1]
    distance = np.where((gap <= _EQUAL)[..., None], np.abs(x - x[:, :1]), 0)
    agreed, equals = np.sum(gap <= AGREEMENT, axis=1), ranked.take(np.argmax(distance, axis=1)).x
    return Optima(
        x[:, 0], value[:, 0], ranked.gradient[:, 0], ranked.status[:, 0], agreed, ranked.take(peaks).x, equals
    )
