"""The Beta–Bernoulli learner, which counts each arm's wins and losses."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import parameter


class State(NamedTuple):
    """Each arm's Beta(a, b), as a/(a + b) and a + b. That mean is defined even if the prior count is 0."""

    mean: Float[Array, " arms"]
    total_count: Float[Array, " arms"]


class BetaBernoulli(AbstractLearner):
    """Each arm pays 1 or 0, with a probability that is believed to be Beta(a, b).

    The counts start at a₀ = m₀n₀ and b₀ = (1 − m₀)n₀, and a reward y adds (y, 1 − y) to them. The rule sees
    the mean m = a/(a + b) and the variance m(1 − m)/(a + b + 1).

    Args:
        forgetting: Whether to add the parameter φ. Before each choice, every arm's counts then move that
            fraction of the way back: a ← a + φ(a₀ − a), and likewise b.

    Example:
        >>> kf.Model(kf.learners.BetaBernoulli(forgetting=True), kf.rules.softmax).parameters
        ['prior_mean', 'prior_count', 'forgetting', 'inverse_temperature']
    """

    prior_mean: Scalar
    prior_count: Scalar
    forgetting: Scalar | None

    def __init__(self, *, forgetting: bool = False) -> None:
        if not isinstance(forgetting, bool):
            raise ValueError(
                "`forgetting` is True or False here. Give it a value with model.fix(forgetting=...)."
            )
        self.prior_mean = parameter("unit", bounds=(1e-4, 1 - 1e-4), typical=(0.1, 0.9))
        self.prior_count = parameter("positive", bounds=(1e-3, 1e3), typical=(0.3, 20))
        self.forgetting = parameter("unit", typical=(0.005, 0.6)) if forgetting else None

    def start(self, arms: int) -> State:
        return State(jnp.broadcast_to(self.prior_mean, arms), jnp.broadcast_to(self.prior_count, arms))

    def drift(self, state: State) -> State:
        if self.forgetting is None:
            return state
        restored = self.forgetting * self.prior_count
        count = (1 - self.forgetting) * state.total_count + restored
        share = jnp.where(count <= 0, 1, restored / jnp.where(count <= 0, 1, count))
        return State(state.mean + share * (self.prior_mean - state.mean), count)

    def learn(self, state: State, chosen: Chosen, reward: Scalar) -> State:
        step = jnp.where(chosen, (reward - state.mean) / (state.total_count + 1), 0)
        return State(state.mean + step, jnp.where(chosen, state.total_count + 1, state.total_count))

    def belief(self, state: State) -> Belief:
        return Belief(state.mean, state.mean * (1 - state.mean) / (state.total_count + 1))

    @property
    def needs_binary_rewards(self) -> bool:
        return True

    @property
    def has_normal_beliefs(self) -> bool:
        return False
