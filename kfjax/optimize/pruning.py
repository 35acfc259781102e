"""End a search early once it cannot improve on the *incumbent*: the best optimum that its problem has so far.

Most starts of a multistart reach the same optimum, and their last steps find nothing new. As in clustering
methods (Rinnooy Kan and Timmer 1987), a search is stopped in the basin of a known optimum. With the gap
Δ = f(x) − f(x*) and the slope σ = ∇f(x)ᵀ(x − x*), a search has

    merged    if it is near x*, Δ is small, and Δ ≤ σ ≤ 4Δ. A convex f has σ ≥ Δ, and a quadratic one σ = 2Δ.
    fallen behind    if Δ is still large after a usual search's steps, and its gradient is too small to close
    it.

The incumbent is fixed before a search starts, so no result depends on the order in which searches run.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from kfjax.optimize.solver import Box, State, Status, rounding_error

_NEAR, _SMALL_GAP = 1.0, 1.0  # in each coordinate, and in value
_LARGE_GAP = 5.0  # beyond any likelihood-ratio interval
_USUAL_STEPS = 8  # for each dimension
_REACH = 10.0  # how far the gradient is followed, to see whether it could close the gap


class Incumbent(NamedTuple):
    """A converged optimum. `value` has a last axis of length 1, and is infinite if there is none."""

    x: Any
    value: Any


def prune(state: State, steps: Int[Array, ""], box: Box, incumbent: Incumbent) -> Int[Array, ""]:
    """The state's status, or `MERGED` or `BEHIND` in place of `RUNNING`."""
    offset, gap, noise = state.x - incumbent.x, state.value - incumbent.value[0], rounding_error(state.value)
    slope = jnp.sum(state.gradient * offset)
    near = (jnp.max(jnp.abs(offset)) < _NEAR) & (gap > -noise) & (gap < _SMALL_GAP)
    merged = near & (slope >= gap - noise) & (slope <= 4 * gap + noise)
    attainable = _REACH * box.projected_gradient_norm(state.x, state.gradient)
    behind = (steps >= _USUAL_STEPS * len(offset)) & (gap > _LARGE_GAP + attainable)
    pruned = jnp.where(merged, Status.MERGED, jnp.where(behind, Status.BEHIND, Status.RUNNING))
    return jnp.where(state.status == Status.RUNNING, pruned, state.status).astype(jnp.int32)
