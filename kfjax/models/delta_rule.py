"""The delta rule: learning at a constant rate."""

import jax.numpy as jnp
from jaxtyping import Scalar

from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import STANDARD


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
