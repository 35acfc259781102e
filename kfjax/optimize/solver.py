"""The contract between the pool and a way of solving one bounded problem."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

Vector = Float[Array, " dimensions"]
Function = Callable[[Vector], Scalar]

RUNNING, CONVERGED, STALLED, EXHAUSTED, NOT_FINITE = range(5)


class Box(NamedTuple):
    lower: Vector
    upper: Vector

    def clip(self, x: Vector) -> Vector:
        return jnp.clip(x, self.lower, self.upper)

    def blocks(self, x: Vector, direction: Vector) -> Array:
        """Which coordinates cannot move in `direction`."""
        return ((x <= self.lower) & (direction <= 0)) | ((x >= self.upper) & (direction >= 0))

    def slope(self, x: Vector, gradient: Vector) -> Scalar:
        """The largest entry of the projected gradient, which is 0 at an optimum, on a bound or not."""
        return jnp.max(jnp.abs(jnp.clip(gradient, x - self.upper, x - self.lower)))


class State(NamedTuple):
    """The best point so far, how the search stands, the point to try next, and whatever else it remembers."""

    x: Vector
    value: Scalar
    gradient: Vector
    status: Int[Array, ""]
    candidate: Vector
    memory: Any

    @classmethod
    def at(cls, x: Vector, memory: Any) -> "State":
        return cls(x, jnp.full((), jnp.inf, x.dtype), jnp.zeros_like(x), jnp.int32(RUNNING), x, memory)

    def best(self, better: Array, value: Scalar, gradient: Vector) -> tuple[Vector, Scalar, Vector]:
        """The candidate with this value and gradient if it is `better`, or else the best so far."""
        x = jnp.where(better, self.candidate, self.x)
        return x, jnp.where(better, value, self.value), jnp.where(better, gradient, self.gradient)


class AbstractSolver(eqx.Module):
    """A minimiser of one problem, as a state machine, so that each lane can be at its own stage."""

    needs_gradient: ClassVar[bool] = True
    max_steps: eqx.AbstractVar[int]

    @abc.abstractmethod
    def init(self, x: Vector, box: Box) -> State:
        """A state whose first candidate is `x`."""

    @abc.abstractmethod
    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        """Take in the candidate's value and gradient. A call of `function` holds up every other lane."""


def outcome(*, failed: Any = False, converged: Any = False, stalled: Any = False) -> Int[Array, ""]:
    status = jnp.where(converged, CONVERGED, jnp.where(stalled, STALLED, RUNNING))
    return jnp.where(failed, NOT_FINITE, status).astype(jnp.int32)


def rounding(value: Scalar) -> Scalar:
    """The smallest change in `value` that can be trusted."""
    return 8 * jnp.finfo(value.dtype).eps * (1 + jnp.abs(value))


def is_finite(value: Scalar, gradient: Vector) -> Array:
    return jnp.isfinite(value + jnp.sum(gradient))
