"""Utilities: what stands between an outcome and the learner, such as a greater weight on losses."""

import abc
import dataclasses
from collections.abc import Iterable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Scalar

from kfjax.data.trials import Outcome
from kfjax.models.learners import Chosen
from kfjax.models.parameters import Parameter, declared_in, parameter

_SENSITIVITY = parameter("positive", reward=-1, bounds=(1e-3, 1e3), typical=(0.3, 20))


class AbstractUtility(eqx.Module):
    """Turns each shown reward into the number that is learned, which is no longer in units of reward.

    Its parameters are declared as a learner's are.
    """

    @abc.abstractmethod
    def apply(self, outcome: Outcome, chosen: Chosen) -> Outcome:
        """The outcome as the next utility, or the learner, sees it."""


class RewardSign(AbstractUtility):
    """u = 1 for any reward above 0, −1 for any below, and otherwise 0."""

    def apply(self, outcome: Outcome, chosen: Chosen) -> Outcome:
        unchosen = None if outcome.unchosen_reward is None else jnp.sign(outcome.unchosen_reward)
        return outcome._replace(reward=jnp.sign(outcome.reward), unchosen_reward=unchosen, cancelled=None)


class Sensitivity(AbstractUtility):
    """u = R·gain − P·loss, where one trial may bring both (Seymour et al. 2012; Aylward et al. 2019)."""

    reward_sensitivity: Scalar = _SENSITIVITY
    punishment_sensitivity: Scalar = _SENSITIVITY

    def apply(self, outcome: Outcome, chosen: Chosen) -> Outcome:
        unchosen, cancelled = outcome.unchosen_reward, outcome.cancelled
        reward = jnp.where(chosen, outcome.reward, 0 if unchosen is None else unchosen)
        both = 0 if cancelled is None else cancelled
        gain = self.reward_sensitivity * (jnp.maximum(reward, 0) + both)
        loss = self.punishment_sensitivity * (jnp.maximum(-reward, 0) + both)
        utility = gain - loss
        return outcome._replace(
            reward=jnp.sum(jnp.where(chosen, utility, 0)),
            unchosen_reward=None if unchosen is None else jnp.where(chosen, 0, utility),
            cancelled=None if cancelled is None else jnp.where(utility > 0, loss, gain),
        )


# By the option of `Model` that adds each, in the order in which they act.
UTILITIES: dict[str, type[AbstractUtility]] = {"reward_sign": RewardSign, "sensitivity": Sensitivity}


def declare_with(options: Iterable[str], declared: dict[str, Parameter]) -> dict[str, Parameter]:
    """The declarations with those of these utilities. What comes after a utility loses its unit of reward."""
    for option in reversed([*options]):
        declared = {
            name: dataclasses.replace(each, reward=0.0, location=False) for name, each in declared.items()
        }
        declared |= declared_in(UTILITIES[option]())
    return declared
