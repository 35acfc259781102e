"""The best of many starts for every row of a pool, in batches whose results are small enough to keep."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from kfjax.optimize.batched import BatchedMinimizer, Progress, Solutions
from kfjax.optimize.solver import CONVERGED
from kfjax.storage.checkpoint import Checkpoint
from kfjax.utils import devices

AGREEMENT = 0.01  # starts agree if their values are this close
_EQUAL = 1e-4
PEAKS = 4
_HOPS, _STEPS_WHILE_HELD = 3, 20
_ON_BOUND = 1e-3


class Optima(NamedTuple):
    """Each row's best solution, and what its other starts found.

    Attributes:
        agreed: How many starts came within `AGREEMENT` of it, or 1 if only a hop did.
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
    """A pool with the box and the starts that all its rows share.

    Attributes:
        hop: For each coordinate, how far to either side of a row's optimum to look for a better one.
    """

    minimizer: BatchedMinimizer
    box: tuple[np.ndarray, np.ndarray]
    starts: np.ndarray
    checkpoint: Checkpoint = dataclasses.field(default_factory=lambda: Checkpoint(None, dict))
    progress: Progress = None
    hop: np.ndarray | None = None

    @property
    def count(self) -> int:
        return len(jax.tree.leaves(self.minimizer.rows)[0])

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
            found = self.minimizer.minimize(rows[:, None], start, *self.box, extra, progress=self.progress)
            if cold and self.hop is not None:
                found = self._hopped(rows, found, self.hop, extra)
            return [*_optima(found, each_row)]

        # Lanes idle at the end of each batch, so batches are small only when there is a checkpoint to write.
        problems = (
            self.minimizer.lanes * devices.worker_count() * (512 if self.checkpoint.path is None else 16)
        )
        batch, begin, found = max(min(problems, 2**21) // each_row, 1), 0, []
        while begin < self.count:
            rows, saved = np.arange(begin, min(begin + batch, self.count)), self.checkpoint.replaying
            found.append(self.checkpoint.step(functools.partial(solve, rows)))
            begin += len(found[-1][0])  # a saved batch has the size that suited the machine it ran on
            if saved and self.progress:
                self.progress(len(found[-1][0]) * each_row // jax.process_count())
        return Optima(*map(np.concatenate, zip(*found, strict=True)))

    def _hopped(self, rows: np.ndarray, found: Solutions, hop: np.ndarray, extra: Any) -> Solutions:
        """`found`, followed by the solutions of basin hopping (Wales and Doye 1997) along each profile.

        One coordinate is held away from the optimum while the others adjust, and is then let go. That finds
        the narrow peaks at the end of a ridge, which the starts can all miss. A row that gains hops again.
        """
        held = np.tile(np.eye(len(hop), dtype=bool)[self.box[0] < self.box[1]], (2, 1))
        moves = held * hop * np.repeat([1, -1], len(held) // 2)[:, None]
        best = found.best()
        active = np.flatnonzero(np.isfinite(best.value) & bool(len(held)))
        for _ in range(_HOPS):
            if not len(active):
                break
            row, start = rows[active, None], np.clip(best.x[active, None] + moves, *self.box)
            lower, upper = (np.where(held, start, side) for side in self.box)
            start = self.minimizer.minimize(row, start, lower, upper, extra, max_steps=_STEPS_WHILE_HELD).x
            landed = self.minimizer.minimize(row, start, *self.box, extra)
            added = Solutions(*(np.repeat(field[:, :1], len(moves), axis=1) for field in found))
            added.value[:] = np.inf
            for field, new in zip(added, landed, strict=True):
                field[active] = new
            found = Solutions(*(np.concatenate(pair, axis=1) for pair in zip(found, added, strict=True)))
            active = active[landed.value.min(axis=1) < best.value[active] - AGREEMENT]
            best = found.best()
        return found


def on_bound(x: np.ndarray, box: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Which coordinates are on their lower bound, and which on their upper. A search ends a little short."""
    return x - box[0] <= _ON_BOUND, box[1] - x <= _ON_BOUND


def _optima(solutions: Solutions, starts: int) -> Optima:
    """The first so many `solutions` are from starts, and the others from hops."""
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
    equals = ranked.take(np.argmax(distance, axis=1)).x
    with np.errstate(invalid="ignore"):
        agreeing = solutions.value - value[:, :1] <= AGREEMENT
    agreed = np.maximum(agreeing[:, :starts].sum(axis=1), agreeing.any(axis=1))
    return Optima(
        x[:, 0], value[:, 0], ranked.gradient[:, 0], ranked.status[:, 0], agreed, ranked.take(peaks).x, equals
    )
