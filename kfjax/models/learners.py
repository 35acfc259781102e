"""Learners: how beliefs about the arms start, drift and change with a reward, one trial at a time."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from kfjax.data.data import Data
from kfjax.models.parameters import STANDARD, Parameter

Chosen = Bool[Array, " arms"]


class Belief(NamedTuple):
    """What a rule sees of a learner's state.

    Args:
        mean: Each arm's expected payoff.
        variance: The variance of each arm's mean, or None if the learner has none.

    Example:
        >>> kf.Belief(np.zeros(2), np.array([4.0, 0.0])).sd.tolist()
        [2.0, 0.0]
    """

    mean: Float[Array, " arms"]
    variance: Any = None

    @property
    def sd(self) -> Float[Array, " arms"]:
        """√variance, with a finite gradient where the variance is 0."""
        return safe_sqrt(self.variance)


def safe_sqrt(variance: Array) -> Array:
    certain = variance <= 0  # false for NaN, which must stay NaN
    return jnp.where(certain, 0, jnp.sqrt(jnp.where(certain, 1, variance)))


class AbstractLearner(eqx.Module):
    """The interface of a learner. Fields whose default is `kf.parameter(...)` are its parameters.

    Its state is any pytree of arrays. Only `start` and `learn` must be written.

    Example:
        >>> class LastReward(kf.learners.AbstractLearner):
        ...     prior_mean: jax.Array = kf.parameter(location=True)
        ...     def start(self, arms):
        ...         return kf.Belief(jnp.full(arms, self.prior_mean))
        ...     def learn(self, state, chosen, reward):
        ...         return kf.Belief(jnp.where(chosen, reward, state.mean))
        >>> kf.Model(LastReward(), kf.rules.softmax).parameters
        ['prior_mean', 'inverse_temperature']
    """

    def __check_init__(self) -> None:
        fields = {field.name for field in dataclasses.fields(self)}
        for name in dir(type(self)):
            if not isinstance(declared := getattr(type(self), name), Parameter):
                continue
            if name not in fields:
                raise TypeError(
                    f"Annotate {self.name}'s parameter, as in `{name}: jax.Array = kf.parameter()`."
                )
            if name not in vars(self):  # an inherited `__init__` knows nothing of a subclass's parameters
                object.__setattr__(self, name, declared)

    @abc.abstractmethod
    def start(self, arms: int) -> Any:
        """The state at the start of each block."""

    @abc.abstractmethod
    def learn(self, state: Any, chosen: Chosen, reward: Scalar) -> Any:
        """The state after the one-hot `chosen` arm has paid `reward`.

        Under full feedback it is called for each arm that was shown, with that arm as `chosen`.
        """

    def drift(self, state: Any) -> Any:
        """The state after one trial's passage of time."""
        return state

    def belief(self, state: Any) -> Belief:
        """What the rule sees of the state."""
        return state

    def latents(self, state: Any) -> Any:
        """What `kf.latents` reports beside the belief: a pytree whose fields' names become columns."""
        return state

    @property
    def name(self) -> str:
        return type(self).__name__

    # The rest is for learners whose arms have a layout.

    @property
    def n_arms(self) -> int | None:
        """The number of arms that it needs, if it needs a certain number."""
        return None

    @property
    def spacing(self) -> float:
        """The distance between neighbouring arms, the unit of parameters that are distances."""
        return 1.0

    def bind_data(self, data: Data) -> Self:
        """This learner with whatever it must know of the arms in `data`."""
        return self

    def with_random_layout(self, arms: int, rng: np.random.Generator) -> Self:
        """This learner with random stand-ins for whatever it still awaits from `bind_data`."""
        return self

    def with_block_length(self, rewards: int) -> Self:
        """This learner, for blocks that show at most so many rewards."""
        return self


class KalmanFilter(AbstractLearner):
    """Independent arms whose mean payoffs follow Gaussian random walks (Daw et al. 2006).

    All arms drift, m ← λm + (1 − λ)θ and v ← λ²v + q. Then the chosen arm learns with the gain
    k = v/(v + r): m ← m + k(reward − m) and v ← (1 − k)v. Without `decay`, λ = 1.

    Args:
        decay: Whether the means decay toward a centre, which adds the parameters λ and θ.

    Example:
        >>> kf.Model(kf.learners.KalmanFilter(), kf.rules.thompson).parameters
        ['prior_mean', 'prior_variance', 'innovation_variance', 'noise_variance']
    """

    prior_mean: Scalar
    prior_variance: Scalar
    innovation_variance: Scalar
    noise_variance: Scalar
    decay: Scalar | None
    decay_center: Scalar | None

    def __init__(self, *, decay: bool = False) -> None:
        if not isinstance(decay, bool):
            raise ValueError("`decay` is True or False here. Give it a value with model.fix(decay=...).")
        self.prior_mean = STANDARD["prior_mean"]
        self.prior_variance = STANDARD["prior_variance"]
        self.innovation_variance = STANDARD["innovation_variance"]
        self.noise_variance = STANDARD["noise_variance"]
        self.decay = STANDARD["decay"] if decay else None
        self.decay_center = STANDARD["decay_center"] if decay else None

    def start(self, arms: int) -> Belief:
        return Belief(jnp.broadcast_to(self.prior_mean, arms), jnp.broadcast_to(self.prior_variance, arms))

    def drift(self, state: Belief) -> Belief:
        mean, variance = state
        if self.decay is not None and self.decay_center is not None:
            mean = self.decay * mean + (1 - self.decay) * self.decay_center
            variance = self.decay**2 * variance
        return Belief(mean, variance + self.innovation_variance)

    def learn(self, state: Belief, chosen: Chosen, reward: Scalar) -> Belief:
        mean, variance = state
        total = variance + self.noise_variance
        gain = jnp.where(chosen, variance / jnp.where(total <= 0, 1, total), 0)
        # kr equals (1 − k)v, but does not cancel in float32.
        return Belief(mean + gain * (reward - mean), jnp.where(chosen, gain * self.noise_variance, variance))


class DeltaRule(AbstractLearner):
    """The chosen arm's mean moves by η(reward − m) (Rescorla & Wagner 1972). It has no variance.

    Example:
        >>> kf.Model(kf.learners.DeltaRule(), kf.rules.softmax).parameters
        ['prior_mean', 'learning_rate', 'inverse_temperature']
    """

    prior_mean: Scalar = STANDARD["prior_mean"]
    learning_rate: Scalar = STANDARD["learning_rate"]

    def start(self, arms: int) -> Belief:
        return Belief(jnp.broadcast_to(self.prior_mean, arms))

    def learn(self, state: Belief, chosen: Chosen, reward: Scalar) -> Belief:
        return Belief(state.mean + jnp.where(chosen, self.learning_rate * (reward - state.mean), 0))


class NoLearning(AbstractLearner):
    """Every arm's mean stays at 0: the learner of the random baseline.

    Example:
        >>> kf.Model(kf.learners.NoLearning(), kf.rules.random).parameters
        []
    """

    def start(self, arms: int) -> Belief:
        return Belief(jnp.zeros(arms))

    def learn(self, state: Belief, chosen: Chosen, reward: Scalar) -> Belief:
        return state


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on two states."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def one_hot(arm: Any, arms: int) -> Chosen:
    """True for this arm alone, or for none if it is −1."""
    return jnp.arange(arms, dtype=jnp.int32) == arm
