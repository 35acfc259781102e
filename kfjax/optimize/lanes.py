"""The compiled loop, which solves a queue of problems by continuous batching.

A *lane* is one place in a batch of fixed width, as in SIMD, and holds one problem at a time. Searches differ
in length by a factor of ten or more, so a plain `vmap` would leave most lanes waiting for the slowest. With
*continuous batching*, a lane whose problem has ended takes the next from the queue. Each iteration is:

1. `_refill`: idle lanes take problems from the queue.
2. `_step`: one call evaluates every lane's candidate, and each lane's solver takes one step.
3. `_retire`: lanes that have ended write out their solution, and become idle.

No lane reads another's numbers, so a solution does not depend on what else is in the batch.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from kfjax.optimize.solver import AbstractSolver, Box, State, Status, Vector

IDLE = -1  # the `number` of no problem: an idle lane, or padding


class Problem(NamedTuple):
    """Minimise `objective(x, *arguments)` from `start`. Queues and lanes stack these on a first axis."""

    number: Any
    start: Any
    box: Box
    arguments: Any


class Lane(NamedTuple):
    problem: Problem
    state: State
    steps: Int[Array, ""]


class Solutions(NamedTuple):
    """How each problem ended: its best point, its `Status`, and how many evaluations it took."""

    x: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    status: np.ndarray
    steps: np.ndarray

    def take(self, index: np.ndarray) -> "Solutions":
        """The solutions at `index` along the last axis of problems, as in `np.take_along_axis`."""
        leading = np.indices((*index.shape[:-1], 1), sparse=True)[:-1]
        return Solutions(*(field[(*leading, index)] for field in self))

    def best(self) -> "Solutions":
        """The lowest solution along the last axis of problems."""
        index = np.argmin(self.value, axis=-1)
        return Solutions(*(field[(*np.indices(index.shape), index)] for field in self))


class Finished(NamedTuple):
    """The problems that have ended, in the order in which they did. Only the first `n` entries are filled.

    A solution is packed into one row of numbers, since a scatter for each field slows every iteration.
    """

    n: Any
    number: Any
    packed: Any

    def unpack(self) -> tuple[np.ndarray, Solutions]:
        """The problems' numbers and their solutions, on the host."""
        n, number, packed = jax.device_get(self)
        scalars, vectors = np.split(packed[:n], [3], axis=1)
        (value, status, steps), (x, gradient) = scalars.T, np.split(vectors, 2, axis=1)
        return number[:n], Solutions(x, value, gradient, status.astype(int), steps.astype(int))


def _pack(state: State, status: Array, steps: Array) -> Array:
    counts = jnp.column_stack([status, steps]).astype(state.x.dtype)
    return jnp.column_stack([state.value, counts, state.x, state.gradient])


class _Carry(NamedTuple):
    lanes: Lane
    n_taken: Int[Array, ""]  # from the queue
    finished: Finished


def make_idle(solver: AbstractSolver, problems: Problem, width: int) -> Lane:
    """So many idle lanes, of the shape for such `problems`. Making them compiles nothing."""
    shapes = jax.eval_shape(jax.vmap(lambda problem: _start(solver, problem)), problems)
    lanes = jax.tree.map(lambda like: np.zeros((width, *like.shape[1:]), like.dtype), shapes)
    # An idle lane is evaluated too, so it needs arguments that the objective can take.
    first = jax.tree.map(lambda array: np.repeat(np.asarray(array[:1]), width, axis=0), problems)
    return lanes._replace(problem=first._replace(number=np.full(width, IDLE, np.int32)))


def advance(
    objective: Any, solver: AbstractSolver, lanes: Lane, queue: Problem, max_steps: Array, max_busy: Array
) -> tuple[Lane, Finished]:
    """Iterate until the queue is empty and at most `max_busy` lanes are still searching."""
    n_queued = jnp.sum(queue.number != IDLE, dtype=jnp.int32)

    def unfinished(carry: _Carry) -> Array:
        return (carry.n_taken < n_queued) | (jnp.sum(carry.lanes.problem.number != IDLE) > max_busy)

    def iterate(carry: _Carry) -> _Carry:
        lanes, n_taken = _refill(solver, carry.lanes, queue, carry.n_taken, n_queued)
        lanes, finished = _retire(_step(objective, solver, lanes), carry.finished, max_steps)
        return _Carry(lanes, n_taken, finished)

    capacity = len(queue.number) + len(lanes.steps)
    like = _pack(lanes.state, lanes.state.status, lanes.steps)
    blank = jnp.zeros((capacity, like.shape[1]), like.dtype)
    nothing = Finished(jnp.int32(0), jnp.full(capacity, IDLE, jnp.int32), blank)
    end = jax.lax.while_loop(unfinished, iterate, _Carry(lanes, jnp.int32(0), nothing))
    return end.lanes, end.finished


def compact(lanes: Lane, width: int) -> Lane:
    """The busy lanes, of which there are at most `width`, in a batch of that width."""
    (index,) = jnp.nonzero(
        lanes.problem.number != IDLE, size=width, fill_value=jnp.argmin(lanes.problem.number)
    )
    return jax.tree.map(lambda array: array[index], lanes)


def _start(solver: AbstractSolver, problem: Problem) -> Lane:
    return Lane(problem, solver.init(problem.start, problem.box), jnp.int32(0))


def _refill(
    solver: AbstractSolver, lanes: Lane, queue: Problem, n_taken: Array, n_queued: Array
) -> tuple[Lane, Array]:
    """The k-th idle lane starts the k-th problem that is still in the queue, if there is one."""
    idle = lanes.problem.number == IDLE
    position = n_taken + _count_before(idle)
    takes = idle & (position < n_queued)

    def refill(lane: Lane, position: Array, takes: Array) -> Lane:
        new = _start(solver, jax.tree.map(lambda array: array.at[position].get(mode="clip"), queue))
        return jax.tree.map(lambda new, old: jnp.where(takes, new, old), new, lane)

    return jax.vmap(refill)(lanes, position, takes), n_taken + jnp.sum(takes, dtype=jnp.int32)


def _step(objective: Any, solver: AbstractSolver, lanes: Lane) -> Lane:
    def step(lane: Lane, value: Array, gradient: Vector) -> Lane:
        def function(x: Vector) -> Array:
            return objective(*jax.tree.map(lambda array: array[None], (x, *lane.problem.arguments)))[0]

        state = solver.step(lane.state, value, gradient, lane.problem.box, function)
        return Lane(lane.problem, state, lane.steps + 1)

    # Lanes are independent, so one backward pass gives every lane's own gradient.
    value, pull_back = jax.vjp(lambda x: objective(x, *lanes.problem.arguments), lanes.state.candidate)
    (gradient,) = pull_back(jnp.ones_like(value)) if solver.needs_gradient else (lanes.state.gradient,)
    return jax.vmap(step)(lanes, value, gradient)


def _retire(lanes: Lane, finished: Finished, max_steps: Array) -> tuple[Lane, Finished]:
    status, number = lanes.state.status, lanes.problem.number
    status = jnp.where((status == Status.RUNNING) & (lanes.steps >= max_steps), Status.MAX_STEPS, status)
    done = (number != IDLE) & (status != Status.RUNNING)
    # The other lanes write past the end, and such writes are dropped.
    position = jnp.where(done, finished.n + _count_before(done), len(finished.number))
    finished = Finished(
        finished.n + jnp.sum(done, dtype=jnp.int32),
        finished.number.at[position].set(number, mode="drop"),
        finished.packed.at[position].set(_pack(lanes.state, status, lanes.steps), mode="drop"),
    )
    return lanes._replace(problem=lanes.problem._replace(number=jnp.where(done, IDLE, number))), finished


def _count_before(flags: Array) -> Array:
    """For each lane, how many flagged lanes come before it."""
    return jnp.cumsum(flags, dtype=jnp.int32) - flags
