"""Solve any number of small bounded problems with one compiled program and a fixed amount of memory."""

import concurrent.futures
import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from kfjax.optimize.bfgs import BFGS
from kfjax.optimize.lanes import IDLE, Problem, advance, idle
from kfjax.optimize.solver import AbstractSolver, Box
from kfjax.utils import devices

Progress = Callable[[int], Any] | None

_QUEUE_PER_LANE = 4
_WORTH_COMPILING = 50_000  # entries of padding, over all rows, that cost as much as one more compilation
_advance = devices.tuned(eqx.filter_jit)(advance)


class Solutions(NamedTuple):
    """How each problem ended. The leading axes are those of the starts."""

    x: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    status: np.ndarray
    steps: np.ndarray

    def take(self, index: np.ndarray) -> "Solutions":
        """The solutions at `index` along the last axis of problems, as in `np.take_along_axis`."""
        leading = np.indices(index.shape, sparse=True)[:-1]
        return Solutions(*(field[(*leading, index)] for field in self))

    def best(self) -> "Solutions":
        """The lowest solution along the last axis of problems."""
        index = np.argmin(self.value, axis=-1)
        return Solutions(*(field[(*np.indices(index.shape), index)] for field in self))


@dataclasses.dataclass(frozen=True)
class BatchedMinimizer:
    """Minimises `objective(x, rows, extra)` for many rows of one table, such as each participant's trials.

    Attributes:
        objective: A callable pytree that takes a batch of problems and gives each one's value. Its arrays
            are arguments, so new numbers do not compile again.
        rows: A pytree of NumPy arrays that share their first axis.
        lanes: How many problems each core or device works on at once.
        lengths: How much of each row's second axis is not padding, so that short rows can run apart.
        x64: Whether to compute in float64.
    """

    objective: Any
    rows: Any
    method: AbstractSolver = dataclasses.field(default_factory=BFGS)
    lanes: int = 64
    lengths: np.ndarray | None = None
    x64: bool = True

    def minimize(
        self,
        row: Any,
        start: np.ndarray,
        lower: Any,
        upper: Any,
        extra: Any = None,
        *,
        max_steps: int | None = None,
        progress: Progress = None,
    ) -> Solutions:
        """Solve a problem for each start. Equal bounds hold a coordinate still.

        `row` broadcasts against the leading axes of `start`, `lower` and `upper`, and of the arrays in
        `extra`, whose last axis is their own. `progress` is told how many more problems have ended.
        """
        problems = np.asarray(row)[..., None], start, Box(lower, upper), extra
        shape = np.broadcast_shapes(*(array.shape[:-1] for array in jax.tree.leaves(problems)))
        problems = jax.tree.map(lambda a: np.broadcast_to(a, (1, *shape, a.shape[-1])), problems)
        rows, steps = problems[0].ravel(), np.asarray(max_steps or self.method.max_steps, np.int32)

        def solve(numbers: np.ndarray) -> np.ndarray:
            record = np.empty((len(numbers), 3 + 2 * start.shape[-1]))
            widths = np.zeros(len(numbers), int) if self.lengths is None else self._widths[rows[numbers]]
            for width in np.unique(widths):
                run = _Run(self, problems, numbers[widths == width], int(width), steps, progress)
                record[widths == width] = run.solve()
            return record

        record = devices.across_processes(
            rows.size, solve, (self._checksum, rows, start, lower, upper, extra)
        )
        record = record.reshape(*shape, 3 + 2 * start.shape[-1])
        x, gradient = np.split(record[..., 3:], 2, axis=-1)
        return Solutions(x, record[..., 0], gradient, record[..., 1].astype(int), record[..., 2].astype(int))

    def evaluate(self, row: Any, x: np.ndarray, extra: Any = None) -> Solutions:
        """The value and the gradient at each `x`, by the program that is already compiled."""
        return self.minimize(row, x, x, x, extra, max_steps=1)

    @functools.cached_property
    def _checksum(self) -> np.ndarray:
        return devices.checksum((self.objective, self.rows))

    @functools.cached_property
    def _idle(self) -> dict[Any, Any]:
        """Idle lanes for each device and kind of problem whose program is compiled."""
        return {}

    @functools.cached_property
    def _widths(self) -> np.ndarray:
        """The length that each row is cut to: the longest, halved for as long as that pays."""
        assert self.lengths is not None
        width = jax.tree.leaves(self.rows)[0].shape[1]
        widths = np.full(len(self.lengths), width)
        while (width := (width + 1) // 2) > 1:
            fit = self.lengths <= width
            if np.sum(widths[fit] - width) >= _WORTH_COMPILING and np.any(fit & (2 * self.lengths > width)):
                widths[fit] = width
        return widths


class _Run:
    """Problems of one width. A thread for each core or device feeds its own lanes from the common list."""

    def __init__(
        self,
        minimizer: BatchedMinimizer,
        problems: Any,
        numbers: np.ndarray,
        width: int,
        max_steps: Any,
        progress: Progress,
    ) -> None:
        self.minimizer, self.problems, self.numbers, self.progress = minimizer, problems, numbers, progress
        self.rows = jax.tree.map(lambda array: array[:, :width], minimizer.rows) if width else minimizer.rows
        self.width = width
        self.max_steps, self.next, self.lock, self.stopped = max_steps, 0, threading.Lock(), False
        self.record = np.empty((len(numbers), 3 + 2 * problems[1].shape[-1]))
        self.devices = devices.workers()[: -(-len(numbers) // minimizer.lanes)]
        self.compiling = {device: threading.Lock() for device in self.devices}

    def solve(self) -> np.ndarray:
        with concurrent.futures.ThreadPoolExecutor(len(self.devices)) as threads:
            try:
                for task in concurrent.futures.as_completed(
                    threads.submit(self._work, d) for d in self.devices
                ):
                    task.result()
            finally:
                self.stopped = True
        return self.record

    def _work(self, device: Any) -> None:
        with jax.enable_x64(self.minimizer.x64), jax.default_device(device):
            kind = device, self.width, jax.tree.structure(self.problems)
            with self.compiling[device]:  # a second thread waits, rather than compile the same program
                if kind not in self.minimizer._idle:
                    lanes = jax.device_put(
                        idle(self.minimizer.method, self._jobs(0, 0, self.minimizer.lanes)), device
                    )
                    self.minimizer._idle[kind] = self._advance(lanes, 0, 0)
            lanes = self.minimizer._idle[kind]
            while not self.stopped:
                begin, end = self._claim()
                lanes = self._advance(lanes, begin, end)
                if end == len(self.numbers):
                    return

    def _claim(self) -> tuple[int, int]:
        """The next run of problems. Runs shorten toward the end, so that the threads finish together."""
        with self.lock:
            begin, lanes, count = self.next, self.minimizer.lanes, len(self.numbers)
            size = np.clip((count - begin) // (2 * len(self.devices)), lanes, lanes * _QUEUE_PER_LANE)
            self.next = min(begin + int(size), count)
            return begin, self.next

    def _advance(self, lanes: Any, begin: int, end: int) -> Any:
        queue = self._jobs(begin, end, self.minimizer.lanes * _QUEUE_PER_LANE)
        drain = np.asarray(end == len(self.numbers))
        lanes, finished = _advance(
            self.minimizer.objective, self.minimizer.method, lanes, queue, self.max_steps, drain
        )
        number, record = jax.device_get(finished)
        self.record[number[number != IDLE]] = record[number != IDLE]
        if self.progress:
            with self.lock:
                self.progress(int(np.sum(number != IDLE)))
        return lanes

    def _jobs(self, begin: int, end: int, size: int) -> Problem:
        """Problems `begin` to `end`, padded to `size` with idle copies."""
        number = np.arange(begin, begin + size)
        index = np.unravel_index(
            self.numbers[np.minimum(number, max(end - 1, 0))], self.problems[0].shape[:-1]
        )
        row, start, box, extra = jax.tree.map(lambda array: array[index], self.problems)
        rows = jax.tree.map(lambda array: array[row[:, 0]], self.rows)
        number = np.where(number < end, number, IDLE).astype(np.int32)
        return Problem(number, np.clip(start, *box), box, (rows, extra))
