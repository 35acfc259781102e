"""The compiled loop: a fixed number of lanes, each solving one problem and then taking the next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kfjax.optimize.solver import EXHAUSTED, RUNNING, AbstractSolver, Box, State, Vector

IDLE = -1


class Problem(NamedTuple):
    """One problem. In a queue or in lanes, each array has one more axis in front."""

    number: Any  # IDLE for none
    start: Any
    box: Box
    arguments: Any


class Lane(NamedTuple):
    job: Problem
    state: State
    steps: Int[Array, ""]


class Finished(NamedTuple):
    """Problems that have ended, in the order in which they did."""

    number: Int[Array, " slots"]
    record: Float[Array, "slots fields"]  # value, status, steps, then x and the gradient


def begin(method: AbstractSolver, job: Problem) -> Lane:
    return Lane(job, method.init(job.start, job.box), jnp.int32(0))


def idle(method: AbstractSolver, jobs: Problem) -> Lane:
    """As many lanes as there are `jobs`, with nothing to do. Making them compiles nothing."""
    shapes = jax.eval_shape(jax.vmap(lambda job: begin(method, job)), jobs)
    lanes = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
    return lanes._replace(job=jobs._replace(number=np.full_like(jobs.number, IDLE)))


def advance(
    objective: Any, method: AbstractSolver, lanes: Lane, queue: Problem, max_steps: Array, drain: Array
) -> tuple[Lane, Finished]:
    """Run until the queue is empty or, if told to `drain`, until the lanes are too."""
    waiting = jnp.sum(queue.number != IDLE, dtype=jnp.int32)
    slots = len(queue.number) + len(lanes.steps)

    def tick(carry: tuple[Lane, Array, Finished, Array]) -> tuple[Lane, Array, Finished, Array]:
        lanes, taken, finished, filled = carry
        lanes, taken = _refill(method, lanes, queue, taken, waiting)
        lanes, finished, filled = _retire(_step(objective, method, lanes), finished, filled, max_steps)
        return lanes, taken, finished, filled

    def busy(carry: tuple[Lane, Array, Finished, Array]) -> Array:
        return (carry[1] < waiting) | (drain & jnp.any(carry[0].job.number != IDLE))

    record = jnp.zeros((slots, 3 + 2 * queue.start.shape[1]), queue.start.dtype)
    finished = Finished(jnp.full(slots, IDLE, jnp.int32), record)
    lanes, _, finished, _ = jax.lax.while_loop(busy, tick, (lanes, jnp.int32(0), finished, jnp.int32(0)))
    return lanes, finished


def _step(objective: Any, method: AbstractSolver, lanes: Lane) -> Lane:
    """Evaluate every lane's candidate in one call, and let each lane act on its own result."""

    def step(lane: Lane, value: Array, gradient: Vector) -> Lane:
        def function(x: Vector) -> Array:
            return objective(*jax.tree.map(lambda array: array[None], (x, *lane.job.arguments)))[0]

        return Lane(
            lane.job, method.step(lane.state, value, gradient, lane.job.box, function), lane.steps + 1
        )

    value, pull_back = jax.vjp(lambda x: objective(x, *lanes.job.arguments), lanes.state.candidate)
    gradient = pull_back(jnp.ones_like(value))[0] if method.needs_gradient else lanes.state.gradient
    return jax.vmap(step)(lanes, value, gradient)


def _ranks(flags: Array) -> Array:
    """For each lane, how many flagged lanes come before it."""
    return jnp.cumsum(flags, dtype=jnp.int32) - flags


def _refill(
    method: AbstractSolver, lanes: Lane, queue: Problem, taken: Array, waiting: Array
) -> tuple[Lane, Array]:
    idle = lanes.job.number == IDLE
    place = taken + _ranks(idle)
    takes = idle & (place < waiting)

    def refill(lane: Lane, place: Array, takes: Array) -> Lane:
        new = begin(method, jax.tree.map(lambda array: array.at[place].get(mode="clip"), queue))
        return jax.tree.map(lambda new, old: jnp.where(takes, new, old), new, lane)

    return jax.vmap(refill)(lanes, place, takes), taken + jnp.sum(takes, dtype=jnp.int32)


def _retire(lanes: Lane, finished: Finished, filled: Array, max_steps: Array) -> tuple[Lane, Finished, Array]:
    state, number = lanes.state, lanes.job.number
    status = jnp.where((state.status == RUNNING) & (lanes.steps >= max_steps), EXHAUSTED, state.status)
    done = (number != IDLE) & (status != RUNNING)
    slot = jnp.where(done, filled + _ranks(done), len(finished.number))
    counts = jnp.column_stack([status, lanes.steps]).astype(state.x.dtype)
    record = jnp.column_stack([state.value, counts, state.x, state.gradient])
    finished = Finished(
        finished.number.at[slot].set(number, mode="drop"), finished.record.at[slot].set(record, mode="drop")
    )
    lanes = lanes._replace(job=lanes.job._replace(number=jnp.where(done, IDLE, number)))
    return lanes, finished, filled + jnp.sum(done, dtype=jnp.int32)
