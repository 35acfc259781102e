"""What a solver of one box-constrained problem must provide, and the terms that all solvers share."""

import abc
import enum
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Scalar

Vector = Float[Array, " dimensions"]
Mask = Bool[Array, " dimensions"]
Function = Callable[[Vector], Scalar]


class Status(enum.IntEnum):
    """How a search stands. Of two that have ended, the larger status is the worse."""

    RUNNING = 0
    CONVERGED = 1
    STALLED = 2  # no step lowers the value, though the projected gradient is not small
    MAX_STEPS = 3
    NOT_FINITE = 4  # no point with a finite value was found
    MERGED, BEHIND = 5, 6  # ended early by `pruning.py`


class Box(NamedTuple):
    """The constraints lower ≤ x ≤ upper. Equal bounds fix a coordinate."""

    lower: Vector
    upper: Vector

    def project(self, x: Vector) -> Vector:
        """P(x), the nearest point in the box."""
        return jnp.clip(x, self.lower, self.upper)

    def active(self, x: Vector, direction: Vector) -> Mask:
        """The active constraints: coordinates on a bound that `direction` does not take off it."""
        return ((x <= self.lower) & (direction <= 0)) | ((x >= self.upper) & (direction >= 0))

    def projected_gradient_norm(self, x: Vector, gradient: Vector) -> Scalar:
        """‖x − P(x − ∇f)‖∞, which is 0 at a local minimum, on a bound or not (Byrd et al. 1995)."""
        return jnp.max(jnp.abs(jnp.clip(gradient, x - self.upper, x - self.lower)))


class State(NamedTuple):
    """A search between two evaluations of the objective.

    Attributes:
        x, value, gradient: The best point so far. `value` is infinite before the first evaluation.
        candidate: The point to evaluate next.
        solver_state: Whatever else this kind of solver keeps.
    """

    x: Vector
    value: Scalar
    gradient: Vector
    status: Int[Array, ""]
    candidate: Vector
    solver_state: Any

    @classmethod
    def initial(cls, x: Vector, solver_state: Any) -> "State":
        unknown = jnp.full((), jnp.inf, x.dtype)
        return cls(x, unknown, jnp.zeros_like(x), make_status(), x, solver_state)

    def accept_if(self, accepted: Array, value: Scalar, gradient: Vector) -> tuple[Vector, Scalar, Vector]:
        """The candidate with this value and gradient if it is `accepted`, or else the best point so far."""
        x = jnp.where(accepted, self.candidate, self.x)
        return x, jnp.where(accepted, value, self.value), jnp.where(accepted, gradient, self.gradient)


class AbstractSolver(eqx.Module):
    """A minimiser of one problem, with an ask-and-tell interface.

    It asks for one point, `state.candidate`, and `step` tells it the value there. The caller owns the loop,
    so it can evaluate the candidates of many problems at once, each at its own stage of the search.
    """

    needs_gradient: ClassVar[bool] = True
    max_steps: eqx.AbstractVar[int]

    @abc.abstractmethod
    def init(self, x: Vector, box: Box) -> State:
        """A state whose first candidate is `x`."""

    @abc.abstractmethod
    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        """Take in the candidate's value and gradient, and propose the next candidate.

        `function` is the objective, for a solver that must run a line search of its own. Every other problem
        in the batch waits while it does.
        """


def make_status(*, not_finite: Any = False, converged: Any = False, stalled: Any = False) -> Int[Array, ""]:
    """The status of the first condition that holds, or else `RUNNING`."""
    status = jnp.where(stalled, Status.STALLED, Status.RUNNING)
    status = jnp.where(converged, Status.CONVERGED, status)
    return jnp.where(not_finite, Status.NOT_FINITE, status).astype(jnp.int32)


def rounding_error(value: Scalar) -> Scalar:
    """The smallest change in `value` that can be trusted."""
    return 8 * jnp.finfo(value.dtype).eps * (1 + jnp.abs(value))


def is_finite(value: Scalar, gradient: Vector) -> Array:
    return jnp.isfinite(value + jnp.sum(gradient))
