"""The Gaussian-process learner: a Kalman filter whose arms are correlated by their distance."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Scalar

from kfjax.data.data import Data
from kfjax.errors import DataError, unknown
from kfjax.models.fixed_values import Columns
from kfjax.models.learners import AbstractLearner, Belief, Chosen, safe_sqrt
from kfjax.models.parameters import STANDARD
from kfjax.utils.modules import replace

# The correlation of two arms that are d length scales apart.
KERNELS = {
    "rbf": lambda d: jnp.exp(-(d**2) / 2),
    "matern12": lambda d: jnp.exp(-d),
    "matern32": lambda d: (1 + 3**0.5 * d) * jnp.exp(-(3**0.5) * d),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 / 3 * d**2) * jnp.exp(-(5**0.5) * d),
}

ROUNDING = 16  # a bound on the error of a variance, in units of the prior variance's last digit


class Prior(NamedTuple):
    """The prior that a block started with, which holds for the whole block even if a condition changes."""

    variance: Float[Array, "*arms"]
    length_scale: Scalar


class State(NamedTuple):
    """The marginals, and the part of the prior covariance that the rewards so far have explained.

    That part is a sum of one outer product for each reward. In a block with fewer rewards than arms, the
    rows of `explained` are the vectors themselves, which is cheaper; otherwise it is the sum.
    """

    mean: Float[Array, " arms"]
    variance: Float[Array, " arms"]
    explained: Float[Array, "rows arms"]
    seen: Int[Array, ""]
    prior: Prior


class GaussianProcess(AbstractLearner):
    """Arms whose means have the prior N(m₀, v₀·kernel(‖x − x′‖/ℓ)) and do not drift (Wu et al. 2018).

    Rules see each arm's marginal mean and variance, so Thompson sampling on this learner draws the arms
    independently, not a whole function.

    Args:
        positions: An array of arms × dimensions, or the columns that hold the chosen arm's position.
        kernel: `"rbf"`, `"matern12"`, `"matern32"` or `"matern52"`.

    Example:
        >>> kf.learners.GaussianProcess([[0, 0], [0, 1], [1, 0]], kernel="matern32").n_arms
        3
    """

    prior_mean: Scalar
    prior_variance: Scalar
    noise_variance: Scalar
    length_scale: Scalar
    positions: Any
    kernel: str = eqx.field(static=True)
    rows: int | None = eqx.field(static=True)

    def __init__(self, positions: Any = None, *, kernel: str = "rbf") -> None:
        if positions is None:
            raise ValueError(
                "A Gaussian process needs `positions`: an array of arms × dimensions, or columns of the data."
            )
        if kernel not in KERNELS:
            raise ValueError(unknown("kernel", kernel, KERNELS))
        self.prior_mean = STANDARD["prior_mean"]
        self.prior_variance = STANDARD["prior_variance"]
        self.noise_variance = STANDARD["noise_variance"]
        self.length_scale = STANDARD["length_scale"]
        self.positions, self.kernel, self.rows = _as_positions(positions), kernel, None

    def start(self, arms: int) -> State:
        mean, variance = jnp.broadcast_to(self.prior_mean, arms), jnp.broadcast_to(self.prior_variance, arms)
        explained, seen = jnp.zeros((self.rows or arms, arms)), jnp.zeros((), jnp.int32)
        return State(mean, variance, explained, seen, Prior(self.prior_variance, self.length_scale))

    def belief(self, state: State) -> Belief:
        return Belief(state.mean, state.variance)

    def latents(self, state: State) -> Belief:
        return self.belief(state)

    def learn(self, state: State, chosen: Chosen, reward: Scalar) -> State:
        """With c the covariance of every arm with the chosen arm a, and s = vₐ + r: m ← m + c(reward − mₐ)/s
        and v ← v − c²/s (Rasmussen and Williams 2006, equations 2.25 and 2.26, one reward at a time).
        """
        arm = jnp.argmax(chosen)
        column = state.explained[:, arm]
        explained = jnp.sum(column[:, None] * state.explained, axis=0) if self.rows else column
        covariance = jnp.where(chosen, state.variance, self.covariance(state.prior, arm) - explained)
        noise = _at(self.noise_variance, arm)
        total = state.variance[arm] + noise
        # An arm that is already certain, to rounding error, teaches nothing.
        certain = total <= ROUNDING * jnp.finfo(total.dtype).eps * _at(state.prior.variance, arm)
        weight = jnp.where(certain, 0, 1 / jnp.sqrt(jnp.where(certain, 1, total)))
        vector = covariance * weight
        if self.rows:
            more = jnp.where((jnp.arange(self.rows) == state.seen)[:, None], vector[None, :], state.explained)
        else:
            more = state.explained + vector[:, None] * vector[None, :]
        mean = state.mean + vector * weight * (reward - state.mean[arm])
        # The chosen arm's variance is kr, which does not cancel in float32.
        variance = jnp.where(chosen, vector * weight * noise, jnp.maximum(state.variance - vector**2, 0))
        return State(mean, variance, more, state.seen + 1, state.prior)

    def covariance(self, prior: Prior, arm: Array, others: Any = ...) -> Float[Array, " others"]:
        """The prior covariance of `arm` with `others`, which by default are all arms."""
        distance = jnp.sqrt(sum((axis[others] - axis[arm]) ** 2 for axis in jnp.asarray(self.positions).T))
        variance = prior.variance
        scale = safe_sqrt(variance[others] * variance[arm]) if jnp.ndim(variance) else variance
        # A length scale of 0 makes the arms independent.
        length_scale = jnp.maximum(prior.length_scale, jnp.finfo(distance.dtype).tiny ** 0.25)
        return scale * KERNELS[self.kernel](distance * (1 / length_scale))

    def constructor_options(self) -> dict[str, Any]:
        positions = self.positions
        saved = list(positions.names) if isinstance(positions, Columns) else np.asarray(positions)
        return {"positions": saved, "kernel": self.kernel}

    @property
    def n_arms(self) -> int | None:
        return None if isinstance(self.positions, Columns) else len(self.positions)

    @property
    def spacing(self) -> float:
        if isinstance(self.positions, Columns):
            raise ValueError("The arms' positions come from the data: give them to model.resolve(data).")
        distance = np.linalg.norm(self.positions[:, None] - self.positions[None], axis=-1)
        return float(np.median(np.where(distance > 0, distance, np.inf).min(axis=1)))

    def bind_data(self, data: Data) -> Self:
        if not isinstance(self.positions, Columns):
            return self
        if data.traced:
            raise ValueError("The arms' positions come from the data: call model.resolve(data) before jit.")
        positions = np.column_stack([_coordinate(data, name) for name in self.positions.names])
        return replace(self, positions=_as_positions(positions))

    def with_random_layout(self, arms: int, rng: np.random.Generator) -> Self:
        if not isinstance(self.positions, Columns):
            return self
        return replace(self, positions=rng.uniform(0, 3, (arms, 2)))

    def with_block_length(self, rewards: int) -> Self:
        return replace(self, rows=rewards if rewards < len(self.positions) else None)


def _at(value: Array, arm: Array) -> Scalar:
    """One arm's value of a parameter that may be known for each arm."""
    return value[arm] if jnp.ndim(value) else value


def _as_positions(positions: Any) -> np.ndarray | Columns:
    if isinstance(positions, str):
        return Columns((positions,))
    if isinstance(positions, Sequence) and positions and all(isinstance(name, str) for name in positions):
        return Columns(tuple(positions))
    if isinstance(positions, Columns):
        return positions
    array = np.array(positions, dtype=float)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(array) < 2 or not np.isfinite(array).all() or (array == array[0]).all():
        raise ValueError(
            "`positions` must be an array of arms × dimensions with at least two different, finite rows, "
            "or the names of the columns that hold the chosen arm's position."
        )
    return array


def _coordinate(data: Data, name: str) -> np.ndarray:
    """Each arm's value in a column that describes the chosen arm."""
    data.require_numbers(name)
    trials = data.flat_trials([name])
    arm, values = trials.choice[trials.choice >= 0], trials.columns[name][trials.choice >= 0]
    coordinate = np.full(data.n_arms, np.nan)
    coordinate[arm] = values
    remedy = "Give `positions` as an array of arms × dimensions."
    if np.isnan(coordinate).any():
        label = data.arms[np.isnan(coordinate).argmax()]
        raise DataError(f"Arm {label!r} was never chosen, so column {name!r} lacks its position. {remedy}")
    if (moved := coordinate[arm] != values).any():
        label = data.arms[arm[moved.argmax()]]
        raise DataError(f"Arm {label!r} has more than one position in column {name!r}. {remedy}")
    return coordinate
