"""The Kalman filter for arms whose payoffs are linear in their features."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from kfjax.data.data import Data, FeatureColumns
from kfjax.errors import DataError
from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import STANDARD, ScalarParameter
from kfjax.utils.modules import replace

_N_RANDOM_FEATURES = 3


class State(NamedTuple):
    """The belief about the weights, and the features of the arms on this trial."""

    mean: Float[Array, " features"]
    covariance: Float[Array, "features features"]
    features: Float[Array, "arms features"]


def _of_weights(name: str, distance: float) -> Any:
    """A standard parameter as it applies to the weights, whose unit is a reward for each unit of feature."""
    return ScalarParameter(**vars(STANDARD[name]) | {"distance": distance})


class LinearKalmanFilter(AbstractLearner):
    """An arm with the features x pays x′w on average, and the weights w follow a Gaussian random walk.

    The belief about them is N(w, C), from w = m₀ for every weight and C = v₀I. On each trial C ← C + qI, and
    the rule sees N(x′w, x′Cx) for each arm. A reward y gives K = Cx/(x′Cx + r), w ← w + K(y − x′w) and
    C ← C − Kx′C (Kalman 1960; Dayan and Kakade 2001). The features are those of `kf.read(features=...)`.

    Rules see only each arm's marginal, so Thompson sampling on this learner draws the arms independently.

    Args:
        decay: Whether the weights decay, w ← λw + (1 − λ)θ and C ← λ²C + qI, which adds λ and θ.

    Example:
        >>> kf.Model(kf.learners.LinearKalmanFilter(), kf.rules.softmax).parameters[:4]
        ['prior_mean', 'prior_variance', 'innovation_variance', 'noise_variance']
    """

    prior_mean: Scalar
    prior_variance: Scalar
    innovation_variance: Scalar
    noise_variance: Scalar
    decay: Scalar | None
    decay_center: Scalar | None
    features: FeatureColumns = eqx.field(static=True)
    feature_norm: np.ndarray  # the root mean square length of x

    def __init__(self, *, decay: bool = False) -> None:
        if not isinstance(decay, bool):
            raise ValueError("`decay` is True or False here. Give it a value with model.fix(decay=...).")
        self.prior_mean = _of_weights("prior_mean", -1)
        self.prior_variance = _of_weights("prior_variance", -2)
        self.innovation_variance = _of_weights("innovation_variance", -2)
        self.noise_variance = STANDARD["noise_variance"]
        self.decay = _of_weights("decay", 0) if decay else None
        self.decay_center = _of_weights("decay_center", -1) if decay else None
        self.features, self.feature_norm = (), np.ones(())

    def start(self, arms: int) -> State:
        size = max(len(self.features), 1)
        return State(
            jnp.full(size, self.prior_mean), self.prior_variance * jnp.eye(size), jnp.zeros((arms, size))
        )

    def observe(self, state: State, columns: Mapping[str, Scalar]) -> State:
        by_feature = [jnp.stack([columns[name] for name in names]) for _, names in self.features]
        return state._replace(features=jnp.stack(by_feature, axis=1))

    def drift(self, state: State) -> State:
        mean, covariance, features = state
        if self.decay is not None and self.decay_center is not None:
            mean = self.decay * mean + (1 - self.decay) * self.decay_center
            covariance = self.decay**2 * covariance
        return State(mean, covariance + self.innovation_variance * jnp.eye(len(mean)), features)

    def belief(self, state: State) -> Belief:
        mean, covariance, features = state
        variance = jnp.sum(features[:, :, None] * covariance[None] * features[:, None, :], axis=(1, 2))
        return Belief(_multiply(features, mean), jnp.where(variance < 0, 0, variance))

    def learn(self, state: State, chosen: Chosen, reward: Scalar) -> State:
        """Joseph's form, C ← (I − Kx′)C(I − Kx′)′ + rKK′, which does not cancel when r is small."""
        mean, covariance, features = state
        x = jnp.sum(jnp.where(chosen[:, None], features, 0), axis=0)
        noise = jnp.sum(jnp.where(chosen, self.noise_variance, 0))
        with_arm = _multiply(covariance, x)
        total = jnp.sum(x * with_arm) + noise
        gain = jnp.where(total <= 0, 0, with_arm / jnp.where(total <= 0, 1, total))
        left = covariance - gain[:, None] * with_arm[None, :]
        both = left + (noise * gain - _multiply(left, x))[:, None] * gain[None, :]
        return State(mean + gain * (reward - jnp.sum(x * mean)), (both + both.T) / 2, features)

    def latents(self, state: State) -> dict[str, dict[str, Scalar]]:
        names = list(enumerate(name for name, _ in self.features))
        return {
            "weight": {name: state.mean[index] for index, name in names},
            "weight_variance": {name: state.covariance[index, index] for index, name in names},
        }

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for _, names in self.features for name in names)

    @property
    def n_features(self) -> int:
        return len(self.features) or _N_RANDOM_FEATURES

    @property
    def spacing(self) -> float:
        return float(self.feature_norm)

    @property
    def bound_fields(self) -> dict[str, Any]:
        return {"features": self.features, "feature_norm": np.asarray(self.feature_norm)}

    def bind_data(self, data: Data) -> Self:
        """For features of the same names the unit stays, so that a second group gets the same defaults."""
        if not (features := data.feature_columns):
            raise DataError(
                f"{self.name} learns from the arms' features, and these data have none. Read them with "
                '`features={"size": ["size_1", "size_2"]}`, which names one column for each arm, or simulate '
                "on kf.tasks.linear()."
            )
        if data.traced or dict(features).keys() == dict(self.features).keys():
            return replace(self, features=features)
        squares = np.sum(data.study.feature_values**2, axis=2)
        norm = np.sqrt(np.nanmean(squares)) if np.any(squares > 0) else 1.0
        return replace(self, features=features, feature_norm=np.asarray(norm))


def _multiply(matrix: Array, vector: Array) -> Array:
    """A product as a sum, which for so few features is much faster than a batched `dot`."""
    return jnp.sum(matrix * vector[None, :], axis=1)
