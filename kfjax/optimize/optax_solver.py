"""Any Optax optimiser as a method of the pool."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, Scalar

from kfjax.optimize.solver import AbstractSolver, Box, Function, State, Vector, is_finite, outcome, rounding

_INSIDE = 1e-6  # a start exactly on a bound would have no gradient


class Memory(NamedTuple):
    free: Vector
    optimizer: Any
    since_gain: Int[Array, ""]


class OptaxSolver(AbstractSolver):
    """Runs an optimiser that knows nothing of bounds on u, where x = middle + radius·sin(u/radius).

    Unlike a sigmoid, the sine (as in Minuit) reaches a bound at a finite u, as an ordinary minimum.
    Convergence is judged by the projected gradient in x.
    """

    optimizer: Any = eqx.field(static=True, kw_only=True)
    tolerance: float = 1e-3
    patience: int = 200
    max_steps: int = 5_000

    def init(self, x: Vector, box: Box) -> State:
        middle, radius = _middle_and_radius(box)
        free = radius * jnp.arcsin(jnp.clip((x - middle) / radius, _INSIDE - 1, 1 - _INSIDE))
        return State.at(x, Memory(free, self.optimizer.init(free), jnp.int32(0)))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        free, inner, since_gain = state.memory
        by_free = jnp.where(box.lower < box.upper, gradient * jnp.cos(free / _middle_and_radius(box)[1]), 0)
        updates, inner = optax.with_extra_args_support(self.optimizer).update(
            by_free, inner, free, value=value, grad=by_free, value_fn=lambda u: function(_bounded(u, box))
        )
        free, finite = optax.apply_updates(free, updates), is_finite(value, gradient)
        since_gain = jnp.where(value < state.value - 1e3 * rounding(value), 0, since_gain + 1)
        x, value, gradient = state.best(finite & (value <= state.value), value, gradient)
        status = outcome(
            failed=value == jnp.inf,
            converged=box.slope(x, gradient) <= self.tolerance,
            stalled=~finite | (since_gain >= self.patience),
        )
        return State(x, value, gradient, status, _bounded(free, box), Memory(free, inner, since_gain))

    def signature(self) -> str:
        """Where a few steps down a fixed slope lead, which tells optimisers and their settings apart."""

        def slope(x: Vector) -> Scalar:
            return jnp.sum(jnp.cosh(x * jnp.array([1, 0.3])))

        def step(_: int, state: State) -> State:
            return self.step(state, *jax.value_and_grad(slope)(state.candidate), box, slope)

        with jax.enable_x64(True):
            box = Box(jnp.full(2, -9.0), jnp.full(2, 9.0))
            end = jax.lax.fori_loop(0, 3, step, self.init(jnp.array([2.0, -3.0]), box)).candidate
            return " ".join(f"{value:.8g}" for value in end.tolist())


def _middle_and_radius(box: Box) -> tuple[Vector, Vector]:
    return (box.lower + box.upper) / 2, jnp.where(box.lower < box.upper, (box.upper - box.lower) / 2, 1)


def _bounded(free: Vector, box: Box) -> Vector:
    middle, radius = _middle_and_radius(box)
    return box.clip(middle + radius * jnp.sin(free / radius))
