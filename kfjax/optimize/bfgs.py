"""Quasi-Newton minimisation within a box, one evaluation at a time.

Libraries run a whole line search inside one step, so under `vmap` every problem waits for the slowest search
of the batch. Here each evaluation is either accepted, or only shortens that problem's next try.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from kfjax.optimize.solver import AbstractSolver, Box, Function, State, Vector, is_finite, outcome, rounding

Matrix = Float[Array, "dimensions dimensions"]

_SUFFICIENT_DECREASE = 1e-4
_LONGEST_STEP = 2.0
_DAMPING = 0.2
_SMALLEST_RESCALING = 0.2


class Memory(NamedTuple):
    hessian: Matrix
    fresh: Array  # the Hessian is only a guess


class BFGS(AbstractSolver):
    """Damped, self-scaling BFGS on the coordinates that are not held at a bound.

    It has converged when the projected gradient is below `tolerance`, or when rounding error hides any
    further gain and the gradient is small for that curvature.
    """

    tolerance: float = 1e-4
    max_steps: int = 600

    def init(self, x: Vector, box: Box) -> State:
        return State.at(x, Memory(jnp.eye(len(x), dtype=x.dtype), jnp.array(True)))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        hessian, fresh = state.memory
        finite, first, noise = is_finite(value, gradient), state.value == jnp.inf, rounding(value)
        move = state.candidate - state.x
        promised = -jnp.sum(state.gradient * move)
        accepted = finite & (value <= state.value - _SUFFICIENT_DECREASE * promised)
        stuck = ~first & (promised < jnp.where(finite, noise, 1e-12))

        # What a coordinate's gradient does while it is held says nothing about the others' curvature.
        updated = _updated(hessian, move, jnp.where(box.lower < box.upper, gradient - state.gradient, 0))
        shortened = state.x + move * _shrinkage(value - state.value, promised)
        x, value, gradient = state.best(accepted, value, gradient)
        slope = box.slope(x, gradient)
        # A search that gains nothing gets one more chance, straight downhill.
        restart = first | (stuck & ~fresh)
        steepest = jnp.max(jnp.where(box.blocks(x, -gradient), 1, jnp.abs(gradient)))
        hessian = jnp.where(restart, steepest * jnp.eye(len(x)), jnp.where(accepted, updated, hessian))
        candidate = jnp.where(accepted | restart, _proposal(x, gradient, hessian, box), box.clip(shortened))
        status = outcome(
            failed=first & ~finite,
            converged=(slope <= self.tolerance) | (stuck & (slope**2 <= jnp.maximum(1e-4, 1e3 * noise))),
            stalled=stuck & fresh,
        )
        return State(x, value, gradient, status, candidate, Memory(hessian, restart | (fresh & ~accepted)))


def _shrinkage(rise: Scalar, promised: Scalar) -> Scalar:
    """Where along a rejected step a parabola has its minimum."""
    share = promised / (2 * (rise + promised))
    return jnp.where(share > 0.1, jnp.minimum(share, 0.5), 0.1)


def _updated(hessian: Matrix, move: Vector, change: Vector) -> Matrix:
    """The BFGS update, kept positive definite by Powell's damping."""
    expected = jnp.sum(hessian * move[None, :], axis=1)
    modelled, actual = jnp.sum(move * expected), jnp.sum(move * change)
    # BFGS is slow to forget a curvature that is too large, so shrink all of it when it proves so.
    scale = jnp.clip(actual / modelled, _SMALLEST_RESCALING, 1)
    hessian, expected, modelled = scale * hessian, scale * expected, scale * modelled
    weight = jnp.where(actual < _DAMPING * modelled, (1 - _DAMPING) * modelled / (modelled - actual), 1)
    change = weight * change + (1 - weight) * expected
    gained = change[:, None] * change[None, :] / jnp.sum(move * change)
    lost = expected[:, None] * expected[None, :] / modelled
    return jnp.where(modelled > 0, hessian + gained - lost, hessian)


def _proposal(x: Vector, gradient: Vector, hessian: Matrix, box: Box) -> Vector:
    """The quasi-Newton step, cut short at the first bound that it meets."""

    def refine(_: int, carry: tuple[Array, Vector]) -> tuple[Array, Vector]:
        held = carry[0]
        reduced = jnp.where(held[:, None] | held[None, :], jnp.eye(len(x), dtype=x.dtype), hessian)
        direction = _solve(reduced, jnp.where(held, 0, -gradient))
        held = held | box.blocks(x, direction)
        return held, jnp.where(held, 0, direction)

    direction = jax.lax.fori_loop(0, 2, refine, (box.blocks(x, -gradient), gradient))[1]
    direction = jnp.where(jnp.isfinite(direction), direction, 0)
    wall = jnp.where(direction > 0, box.upper, box.lower)
    room = jnp.where(direction == 0, jnp.inf, (wall - x) / direction)
    length = jnp.min(jnp.minimum(jnp.minimum(room, 1), _LONGEST_STEP / jnp.abs(direction)))
    return jnp.where(room <= length * (1 + 1e-6), wall, box.clip(x + length * direction))


def _solve(matrix: Matrix, vector: Vector) -> Vector:
    """Gauss–Jordan elimination of a positive definite system. Unlike LAPACK, it vectorises across lanes."""
    index = jnp.arange(len(vector))

    def eliminate(k: int, table: Array) -> Array:
        row = table[k] / table[k, k]
        return jnp.where((index == k)[:, None], row[None, :], table - table[:, k][:, None] * row[None, :])

    return jax.lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]
