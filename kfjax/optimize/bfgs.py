"""Projected BFGS for box constraints, with a backtracking line search that takes one evaluation a step.

With the gradient g and a positive definite estimate B of the Hessian, an iteration is:

1. Direction. Leave the active constraints where they are, and solve B d = −g for the other coordinates
   (as in the projected Newton method of Bertsekas 1982).
2. Step. Try s = αd, with the largest α ≤ 1 that stays in the box and moves no coordinate by more than 2.
3. Line search. Accept s if f(x + s) ≤ f(x) + c₁ gᵀs (Armijo's condition). If not, shorten it and try again.
4. Update B from s and y = g(x + s) − g(x).

Libraries run the whole line search inside one step, so under `vmap` every problem waits for the longest line
search of the batch. Here a rejected point only shortens that problem's next candidate.

Sections are those of Nocedal and Wright (2006), Numerical Optimization.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from kfjax.optimize.solver import (
    AbstractSolver,
    Box,
    Function,
    Mask,
    State,
    Vector,
    is_finite,
    make_status,
    rounding_error,
)

Matrix = Float[Array, "dimensions dimensions"]

_ARMIJO = 1e-4  # c₁
_MAX_MOVE = 2.0  # of any coordinate in one step. Callers scale coordinates to be of order 1.
_DAMPING = 0.2
_MIN_SCALING = 0.2
_ACTIVE_SET_PASSES = 2
_SMALL_GRADIENT = 1e-2  # counts as converged, if no step can lower the value any more
_LARGE_CURVATURE = 500.0


class BFGSState(NamedTuple):
    """The estimate B of the Hessian, and whether no step has been accepted since B was last reset."""

    hessian: Matrix
    just_reset: Bool[Array, ""]


class BFGS(AbstractSolver):
    """Damped, self-scaling BFGS on the coordinates whose constraints are not active.

    It has converged when the projected gradient is below `tolerance`, or when the line search can gain no
    more than rounding error and the projected gradient is small. If the line search fails otherwise, B is
    reset for one try of steepest descent, and if that fails too, the search has stalled.
    """

    tolerance: float = 1e-4
    max_steps: int = 600

    def init(self, x: Vector, box: Box) -> State:
        return State.initial(x, BFGSState(jnp.eye(len(x), dtype=x.dtype), jnp.array(True)))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        hessian, just_reset = state.solver_state
        finite, first, noise = is_finite(value, gradient), state.value == jnp.inf, rounding_error(value)

        # Judge the candidate. The first is the start itself, which passes against an infinite value.
        s = state.candidate - state.x
        predicted_decrease = -jnp.sum(state.gradient * s)
        accepted = finite & (value <= state.value - _ARMIJO * predicted_decrease)
        line_search_failed = ~first & (predicted_decrease < jnp.where(finite, noise, 1e-12))

        # Lanes cannot branch, so prepare for both outcomes. A fixed coordinate's gradient says nothing about
        # the others' curvature.
        y = jnp.where(box.lower < box.upper, gradient - state.gradient, 0)
        updated = _update_hessian(hessian, s, y)
        shortened = box.project(state.x + s * _backtrack(value - state.value, predicted_decrease))
        x, value, gradient = state.accept_if(accepted, value, gradient)

        # A reset to B = cI gives steepest descent. c is the largest |gᵢ|, where an active constraint counts
        # as 1, so no coordinate moves by more than 1.
        reset = first | (line_search_failed & ~just_reset)
        scale = jnp.max(jnp.where(box.active(x, -gradient), 1, jnp.abs(gradient)))
        hessian = jnp.where(reset, scale * jnp.eye(len(x)), jnp.where(accepted, updated, hessian))
        candidate = jnp.where(accepted | reset, _propose(x, gradient, hessian, box), shortened)

        norm = box.projected_gradient_norm(x, gradient)
        # A Newton step gains about g²/2c at a curvature c, so rounding error hides any g² below 2c · noise.
        hidden = jnp.maximum(_SMALL_GRADIENT**2, 2 * _LARGE_CURVATURE * noise)
        at_noise_floor = line_search_failed & (norm**2 <= hidden)
        status = make_status(
            not_finite=first & ~finite,
            converged=(norm <= self.tolerance) | at_noise_floor,
            stalled=line_search_failed & just_reset,
        )
        just_reset = reset | (just_reset & ~accepted)
        return State(x, value, gradient, status, candidate, BFGSState(hessian, just_reset))


def _backtrack(increase: Scalar, predicted_decrease: Scalar) -> Scalar:
    """The fraction of a rejected step s to try next, between 0.1 and 0.5.

    It minimises the parabola through f(x), gᵀs and f(x + s) (section 3.5). A NaN gives 0.1.
    """
    fraction = predicted_decrease / (2 * (increase + predicted_decrease))
    return jnp.where(fraction > 0.1, jnp.minimum(fraction, 0.5), 0.1)


def _update_hessian(hessian: Matrix, s: Vector, y: Vector) -> Matrix:
    """B ← B + r rᵀ / sᵀr − Bs (Bs)ᵀ / sᵀBs: the BFGS update (section 6.1), with two safeguards.

    Self-scaling (Oren and Luenberger 1974) first multiplies B by sᵀy / sᵀBs, clipped to [0.2, 1], since BFGS
    is slow to correct a curvature that is too large. Powell's damping (section 18.3) then replaces y by
    r = θy + (1 − θ)Bs, with the largest θ ≤ 1 for which sᵀr ≥ 0.2 sᵀBs. That keeps B positive definite,
    which Armijo's condition alone does not.
    """
    bs = jnp.sum(hessian * s[None, :], axis=1)
    sbs, sy = jnp.sum(s * bs), jnp.sum(s * y)
    scaling = jnp.clip(sy / sbs, _MIN_SCALING, 1)
    hessian, bs, sbs = scaling * hessian, scaling * bs, scaling * sbs
    theta = jnp.where(sy < _DAMPING * sbs, (1 - _DAMPING) * sbs / (sbs - sy), 1)
    r = theta * y + (1 - theta) * bs
    updated = hessian + r[:, None] * r[None, :] / jnp.sum(s * r) - bs[:, None] * bs[None, :] / sbs
    return jnp.where(sbs > 0, updated, hessian)


def _propose(x: Vector, gradient: Vector, hessian: Matrix, box: Box) -> Vector:
    """x + αd, cut short at the first bound that it meets, on which it then lands exactly."""
    direction = _find_direction(x, gradient, hessian, box)
    bound = jnp.where(direction > 0, box.upper, box.lower)
    step_to_bound = jnp.where(direction == 0, jnp.inf, (bound - x) / direction)
    step_size = jnp.min(jnp.minimum(jnp.minimum(step_to_bound, 1), _MAX_MOVE / jnp.abs(direction)))
    return jnp.where(step_to_bound <= step_size * (1 + 1e-6), bound, box.project(x + step_size * direction))


def _find_direction(x: Vector, gradient: Vector, hessian: Matrix, box: Box) -> Vector:
    """The quasi-Newton direction d = −B⁻¹g within the coordinates whose constraints are not active.

    The active set starts as the bounds that −g points out of. If d points out of a further bound, that joins
    the set, and d is solved for again.
    """

    def solve_reduced(_: int, carry: tuple[Mask, Vector]) -> tuple[Mask, Vector]:
        active, _direction = carry
        reduced = jnp.where(active[:, None] | active[None, :], jnp.eye(len(x), dtype=x.dtype), hessian)
        direction = _solve(reduced, jnp.where(active, 0, -gradient))
        active = active | box.active(x, direction)
        return active, jnp.where(active, 0, direction)

    initial = box.active(x, -gradient), gradient
    _, direction = jax.lax.fori_loop(0, _ACTIVE_SET_PASSES, solve_reduced, initial)
    return jnp.where(jnp.isfinite(direction), direction, 0)


def _solve(matrix: Matrix, vector: Vector) -> Vector:
    """Gauss–Jordan elimination of a positive definite system. Unlike LAPACK, it vectorises across lanes."""
    index = jnp.arange(len(vector))

    def eliminate(k: int, augmented: Array) -> Array:
        row = augmented[k] / augmented[k, k]
        others = augmented - augmented[:, k][:, None] * row[None, :]
        return jnp.where((index == k)[:, None], row[None, :], others)

    return jax.lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]
