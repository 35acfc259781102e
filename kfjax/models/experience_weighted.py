"""Experience-weighted attraction: learning that slows as an arm is chosen more often."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import STANDARD, parameter


class Attractions(NamedTuple):
    """Each arm's value, and the weight of the experience behind it."""

    mean: Float[Array, " arms"]
    experience: Float[Array, " arms"]


class ExperienceWeightedAttraction(AbstractLearner):
    """The model of Camerer & Ho (1999), in the form of den Ouden et al. (2013). It has no variance.

    Each arm has a value m and an experience weight n, which start at m₀ and n₀. The chosen arm learns
    n′ = ρn + 1 and m′ = (φnm + reward)/n′, where φ is `payoff_decay` and ρ is `experience_decay`.

    Example:
        >>> kf.Model(kf.learners.ExperienceWeightedAttraction(), kf.rules.softmax).parameters[:4]
        ['prior_mean', 'initial_experience', 'payoff_decay', 'experience_decay']
    """

    prior_mean: Scalar = STANDARD["prior_mean"]
    initial_experience: Scalar = parameter("positive", bounds=(1e-3, 1e3))
    payoff_decay: Scalar = parameter("unit")
    experience_decay: Scalar = parameter("unit")

    def start(self, arms: int) -> Attractions:
        return Attractions(
            jnp.broadcast_to(self.prior_mean, arms), jnp.broadcast_to(self.initial_experience, arms)
        )

    def belief(self, state: Attractions) -> Belief:
        return Belief(state.mean)

    def learn(self, state: Attractions, chosen: Chosen, reward: Scalar) -> Attractions:
        experience = self.experience_decay * state.experience + 1
        mean = (self.payoff_decay * state.experience * state.mean + reward) / experience
        return Attractions(
            jnp.where(chosen, mean, state.mean), jnp.where(chosen, experience, state.experience)
        )
