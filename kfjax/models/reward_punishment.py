"""A delta rule with two values for each arm: one learned from gains, and one from losses."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from kfjax.data.trials import Outcome
from kfjax.models.learners import AbstractLearner, Belief, Chosen
from kfjax.models.parameters import STANDARD


class Values(NamedTuple):
    """Each arm's expected gain, and its expected loss as a negative number."""

    reward_value: Float[Array, " arms"]
    punishment_value: Float[Array, " arms"]


class RewardPunishment(AbstractLearner):
    """Gains and losses are learned apart, and the rule sees m = m₊ + m₋ (Seymour et al. 2012).

    Both values start at 0. An arm that is shown learns m₊ ← m₊ + η₊(gain − m₊) and m₋ ← m₋ + η₋(−loss − m₋).
    Every other arm's values decay toward 0 at the same two rates, as if it had paid nothing.

    Args:
        forgetting: Whether those arms decay at one rate of their own instead (Aylward et al. 2019), which
            adds the parameter `forgetting`.

    Example:
        >>> kf.Model(kf.learners.RewardPunishment(), kf.rules.softmax).parameters
        ['learning_rate_reward', 'learning_rate_punishment', 'inverse_temperature']
    """

    learning_rate_reward: Scalar = STANDARD["learning_rate"]
    learning_rate_punishment: Scalar = STANDARD["learning_rate"]
    forgetting: Scalar | None = None

    def __init__(self, *, forgetting: bool = False) -> None:
        if not isinstance(forgetting, bool):
            raise ValueError("`forgetting` is True or False here. Give it a value with model.fix(...).")
        self.forgetting = STANDARD["forgetting"] if forgetting else None

    @property
    def separates_losses(self) -> bool:
        return True

    def start(self, arms: int) -> Values:
        return Values(jnp.zeros(arms), jnp.zeros(arms))

    def belief(self, state: Values) -> Belief:
        return Belief(state.reward_value + state.punishment_value)

    def learn(self, state: Values, chosen: Chosen, reward: Scalar) -> Values:
        gain_error = jnp.where(reward > 0, reward, 0) - state.reward_value
        loss_error = jnp.where(reward > 0, 0, reward) - state.punishment_value
        return self._move(state, chosen, gain_error, loss_error)

    def forget_unseen(self, state: Values, seen: Chosen) -> Values:
        if self.forgetting is None:
            return self._move(state, ~seen, -state.reward_value, -state.punishment_value)
        return Values(*(jnp.where(seen, value, (1 - self.forgetting) * value) for value in state))

    def learn_trial(self, state: Values, chosen: Chosen, outcome: Outcome) -> Values:
        state = super().learn_trial(state, chosen, outcome)
        if outcome.cancelled is None:
            return state
        # `learn` sees only the net reward. The update is linear, so the rest of each part can follow.
        return self._move(state, outcome.seen(chosen), outcome.cancelled, -outcome.cancelled)

    def _move(self, state: Values, arms: Chosen, gain_error: Array, loss_error: Array) -> Values:
        return Values(
            state.reward_value + jnp.where(arms, self.learning_rate_reward * gain_error, 0),
            state.punishment_value + jnp.where(arms, self.learning_rate_punishment * loss_error, 0),
        )
