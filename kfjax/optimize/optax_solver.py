"""Any Optax optimiser as a solver. Optax knows nothing of bounds, so it works on an unconstrained u, with

    x = center + radius · sin(u / radius)

as in MINUIT (James and Roos 1975). Unlike a sigmoid, the sine reaches a bound at a finite u, where a minimum
on the bound becomes an ordinary one.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, Scalar

from kfjax.optimize.solver import (
    AbstractSolver,
    Box,
    Function,
    State,
    Vector,
    is_finite,
    make_status,
    rounding_error,
)

_MARGIN = 1e-6  # a start exactly on a bound would have no gradient in u


class OptaxState(NamedTuple):
    u: Vector
    optimizer_state: Any
    steps_without_improvement: Int[Array, ""]


class OptaxSolver(AbstractSolver):
    """It has converged when the projected gradient in x is below `tolerance`.

    It has stalled after `patience` steps without improvement, or at a point that is not finite.
    """

    optimizer: Any = eqx.field(static=True, kw_only=True)
    tolerance: float = 1e-3
    patience: int = 200
    max_steps: int = 5_000

    def init(self, x: Vector, box: Box) -> State:
        center, radius = _center_and_radius(box)
        u = radius * jnp.arcsin(jnp.clip((x - center) / radius, _MARGIN - 1, 1 - _MARGIN))
        return State.initial(x, OptaxState(u, self.optimizer.init(u), jnp.int32(0)))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        u, optimizer_state, waited = state.solver_state
        _, radius = _center_and_radius(box)
        in_u = jnp.where(box.lower < box.upper, gradient * jnp.cos(u / radius), 0)
        updates, optimizer_state = optax.with_extra_args_support(self.optimizer).update(
            in_u, optimizer_state, u, value=value, grad=in_u, value_fn=lambda u: function(_constrain(u, box))
        )
        u, finite = optax.apply_updates(u, updates), is_finite(value, gradient)
        waited = jnp.where(value < state.value - 1e3 * rounding_error(value), 0, waited + 1)
        x, value, gradient = state.accept_if(finite & (value <= state.value), value, gradient)
        status = make_status(
            not_finite=value == jnp.inf,
            converged=box.projected_gradient_norm(x, gradient) <= self.tolerance,
            stalled=~finite | (waited >= self.patience),
        )
        return State(x, value, gradient, status, _constrain(u, box), OptaxState(u, optimizer_state, waited))

    def signature(self) -> str:
        """Where three steps on a fixed function lead, by which a checkpoint tells optimisers apart."""

        def function(x: Vector) -> Scalar:
            return jnp.sum(jnp.cosh(x * jnp.array([1, 0.3])))

        def step(_: int, state: State) -> State:
            return self.step(state, *jax.value_and_grad(function)(state.candidate), box, function)

        with jax.enable_x64(True):
            box = Box(jnp.full(2, -9.0), jnp.full(2, 9.0))
            end = jax.lax.fori_loop(0, 3, step, self.init(jnp.array([2.0, -3.0]), box)).candidate
            return " ".join(f"{value:.8g}" for value in end.tolist())


def _center_and_radius(box: Box) -> tuple[Vector, Vector]:
    return (box.lower + box.upper) / 2, jnp.where(box.lower < box.upper, (box.upper - box.lower) / 2, 1)


def _constrain(u: Vector, box: Box) -> Vector:
    center, radius = _center_and_radius(box)
    return box.project(center + radius * jnp.sin(u / radius))
