"""Solve any number of small bounded problems with one compiled program and a fixed amount of memory."""

import concurrent.futures
import dataclasses
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from kfjax.engine.bfgs import Bfgs
from kfjax.engine.lanes import IDLE, Job, advance, begin
from kfjax.engine.method import AbstractMethod, Box

_QUEUE_PER_LANE = 4
import json
_advance = eqx.filter_jit(advance, compiler_options=json.loads(os.environ.get("CO", "{}")))


class Solutions(NamedTuple):
    """How each problem ended. The leading axes are those of the starts."""

    x: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    status: np.ndarray
    steps: np.ndarray

    def best(self) -> "Solutions":
        """The lowest solution along the last axis of problems."""
        index = np.argmin(self.value, axis=-1)
        return Solutions(*(field[(*np.indices(index.shape), index)] for field in self))


@dataclasses.dataclass(frozen=True)
class Pool:
    """Minimises `objective(x, row, extra)` for many rows of one table, such as each participant's trials.

    Attributes:
        objective: A callable pytree. Its arrays are arguments, so new numbers do not compile again.
        rows: A pytree of NumPy arrays that share their first axis.
    """

    objective: Any
    rows: Any
    method: AbstractMethod = dataclasses.field(default_factory=Bfgs)
    lanes: int = int(os.environ.get("LANES", 64))

    def minimize(
        self,
        row: Any,
        start: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        extra: Any = None,
        *,
        max_steps: int | None = None,
        progress: Callable[[int], Any] | None = None,
    ) -> Solutions:
        """Solve a problem for each start. Equal bounds hold a coordinate still.

        `row` broadcasts against the leading axes of `start`, `lower` and `upper`, and of the arrays in `extra`,
        whose last axis is their own. `progress` is told how many more problems have ended.
        """
        shape = np.broadcast_shapes(np.shape(row), *(a.shape[:-1] for a in (start, lower, upper)))
        problems = np.asarray(row)[..., None], start, Box(lower, upper), extra
        problems = jax.tree.map(lambda a: np.broadcast_to(a, (*shape, a.shape[-1])), problems)
        run = _Run(self, problems, shape, max_steps or self.method.max_steps, progress)
        record = run.solve().reshape(*shape, 3 + 2 * start.shape[-1])
        x, gradient = np.split(record[..., 3:], 2, axis=-1)
        return Solutions(x, record[..., 0], gradient, record[..., 1].astype(int), record[..., 2].astype(int))

    def evaluate(self, row: Any, x: np.ndarray, extra: Any = None) -> Solutions:
        """The value and the gradient at each `x`, by the program that is already compiled."""
        return self.minimize(row, x, x, x, extra, max_steps=1)


class _Run:
    """One call of `minimize`: a thread for each core feeds its own lanes from the common list of problems."""

    def __init__(
        self, pool: Pool, problems: Any, shape: tuple[int, ...], max_steps: int, progress: Any
    ) -> None:
        self.pool, self.problems, self.shape, self.progress = pool, problems, shape, progress
        self.max_steps, self.count, self.next = np.asarray(max_steps, np.int32), int(np.prod(shape)), 0
        self.record = np.empty((self.count, 3 + 2 * problems[1].shape[-1]))
        self.lock, self.stopped = threading.Lock(), False
        self.workers = max(1, min(cores(), -(-self.count // pool.lanes)))

    def solve(self) -> np.ndarray:
        if not self.count:
            return self.record
        lanes = _begin(self.pool.method, self._jobs(0, 0, self.pool.lanes))
        self._advance(lanes, 0, 0)  # compiles once, here, rather than in each thread
        with concurrent.futures.ThreadPoolExecutor(self.workers) as threads:
            x64 = jax.config.read("jax_enable_x64")
            tasks = [threads.submit(self._work, lanes, x64) for _ in range(self.workers)]
            try:
                for task in concurrent.futures.as_completed(tasks):
                    task.result()
            finally:
                self.stopped = True
        return self.record

    def _work(self, lanes: Any, x64: bool) -> None:
        with jax.enable_x64(x64):
            while not self.stopped:
                begin, end = self._claim()
                lanes = self._advance(lanes, begin, end)
                if begin == end:
                    return

    def _claim(self) -> tuple[int, int]:
        """The next run of problems. Runs shorten toward the end, so that the threads finish together."""
        with self.lock:
            begin, lanes = self.next, self.pool.lanes
            size = np.clip((self.count - begin) // (2 * self.workers), lanes // 2, lanes * _QUEUE_PER_LANE)
            self.next = min(begin + max(int(size), 1), self.count)
            return begin, self.next

    def _advance(self, lanes: Any, begin: int, end: int) -> Any:
        queue = self._jobs(begin, end, self.pool.lanes * _QUEUE_PER_LANE)
        drain = np.asarray(begin == end)
        lanes, finished = _advance(self.pool.objective, self.pool.method, lanes, queue, self.max_steps, drain)
        number, record = jax.device_get(finished)
        self.record[number[number != IDLE]] = record[number != IDLE]
        if self.progress:
            with self.lock:
                self.progress(int(np.sum(number != IDLE)))
        return lanes

    def _jobs(self, begin: int, end: int, size: int) -> Job:
        """Problems `begin` to `end`, padded to `size` with idle copies."""
        number = np.arange(begin, begin + size)
        index = np.unravel_index(np.minimum(number, max(end - 1, 0)), self.shape or (1,))
        index = index if self.shape else (np.newaxis,)
        row, start, box, extra = jax.tree.map(lambda array: array[index], self.problems)
        rows = jax.tree.map(lambda array: array[row[:, 0]], self.pool.rows)
        number = np.where(number < end, number, IDLE).astype(np.int32)
        return Job(number, np.clip(start, *box), box, (rows, extra))


@eqx.filter_jit
def _begin(method: AbstractMethod, jobs: Job) -> Any:
    return jax.vmap(lambda job: begin(method, job))(jobs)


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
