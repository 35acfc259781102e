"""The Kalman filter for independent arms."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Scalar

from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import STANDARD
from kfjax.utils.modules import replace


class KalmanFilter(AbstractLearner):
    """Independent arms whose mean payoffs follow Gaussian random walks (Daw et al. 2006).

    All arms drift, m ← λm + (1 − λ)θ and v ← λ²v + q. Then the chosen arm learns with the gain
    k = v/(v + r): m ← m + k(reward − m) and v ← (1 − k)v. Without `decay`, λ = 1.

    Args:
        decay: Whether the means decay toward a centre, which adds the parameters λ and θ.
        counterfactual: Whether unchosen arms learn with an r of their own, `noise_variance_unchosen`.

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
    noise_variance_unchosen: Scalar | None = None

    def __init__(self, *, decay: bool = False, counterfactual: bool = False) -> None:
        if not isinstance(decay, bool):
            raise ValueError("`decay` is True or False here. Give it a value with model.fix(decay=...).")
        if not isinstance(counterfactual, bool):
            raise ValueError("`counterfactual` is True or False. Give values with model.fix(...).")
        self.prior_mean = STANDARD["prior_mean"]
        self.prior_variance = STANDARD["prior_variance"]
        self.innovation_variance = STANDARD["innovation_variance"]
        self.noise_variance = STANDARD["noise_variance"]
        self.decay = STANDARD["decay"] if decay else None
        self.decay_center = STANDARD["decay_center"] if decay else None
        self.noise_variance_unchosen = STANDARD["noise_variance_unchosen"] if counterfactual else None

    @property
    def unchosen_parameters(self) -> tuple[str, ...]:
        return () if self.noise_variance_unchosen is None else ("noise_variance_unchosen",)

    def constructor_options(self) -> dict[str, Any]:
        return {"decay": self.decay is not None, "counterfactual": bool(self.unchosen_parameters)}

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

    def learn_unchosen(self, state: Belief, arm: Chosen, reward: Scalar) -> Belief:
        noise = self.noise_variance_unchosen
        return (self if noise is None else replace(self, noise_variance=noise)).learn(state, arm, reward)
