"""The contract between the pool and a way of solving one bounded problem."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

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
    """The best point so far, how the search stands, and whatever else the method remembers."""

    x: Vector
    value: Scalar
    gradient: Vector
    status: Int[Array, ""]
    memory: Any

    @classmethod
    def at(cls, x: Vector, memory: Any) -> "State":
        return cls(x, jnp.full((), jnp.inf, x.dtype), jnp.zeros_like(x), jnp.int32(RUNNING), memory)


class AbstractMethod(eqx.Module):
    """A minimiser of one problem, as a state machine, so that each lane can be at its own stage."""

    max_steps: eqx.AbstractVar[int]

    @abc.abstractmethod
    def init(self, x: Vector, box: Box) -> State: ...

    @abc.abstractmethod
    def step(self, function: Function, state: State, box: Box) -> State:
        """Evaluate `function` once. The first step must evaluate the starting point."""


def outcome(*, failed: Any = False, converged: Any = False, stalled: Any = False) -> Int[Array, ""]:
    status = jnp.where(converged, CONVERGED, jnp.where(stalled, STALLED, RUNNING))
    return jnp.where(failed, NOT_FINITE, status).astype(jnp.int32)


def is_finite(value: Scalar, gradient: Vector) -> Array:
    return jnp.isfinite(value + jnp.sum(gradient))
