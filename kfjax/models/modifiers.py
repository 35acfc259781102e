"""Modifiers: what stands between a learner's belief and the rule, such as a habit or a preference."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

from kfjax.models.learners import Belief, one_hot
from kfjax.models.parameters import STANDARD


class AbstractModifier(eqx.Module):
    """Changes the belief that the rule sees, and never what is learned. It may remember past choices.

    Its parameters are declared as a learner's are. Those in `indexed` have a value for each arm.
    """

    indexed: ClassVar[tuple[str, ...]] = ()

    def init(self, arms: int) -> Any:
        """Its state at the start of each block."""
        return None

    @abc.abstractmethod
    def apply(self, state: Any, belief: Belief) -> Belief:
        """The belief that the next modifier, or the rule, sees."""

    def update(self, state: Any, choice: Int[Array, ""]) -> Any:
        """Its state after a choice, which is −1 on a missed trial."""
        return state


class Perseveration(AbstractModifier):
    """mᵢ + ρ·[arm i was chosen on the trial before] (Rutledge et al. 2009; Chakroun et al. 2020)."""

    perseveration: Scalar = STANDARD["perseveration"]

    def init(self, arms: int) -> Int[Array, ""]:
        return jnp.int32(-1)

    def apply(self, state: Int[Array, ""], belief: Belief) -> Belief:
        repeats = one_hot(state, len(belief.mean))
        return belief._replace(mean=belief.mean + jnp.where(repeats, self.perseveration, 0))

    def update(self, state: Int[Array, ""], choice: Int[Array, ""]) -> Int[Array, ""]:
        return choice


class Bias(AbstractModifier):
    """mᵢ + bᵢ, a constant preference for each arm. Only differences matter, so a free b₁ is 0."""

    indexed: ClassVar[tuple[str, ...]] = ("bias",)

    bias: Float[Array, " arms"] = STANDARD["bias"]

    def apply(self, state: None, belief: Belief) -> Belief:
        return belief._replace(mean=belief.mean + self.bias)


# By the option of `Model` that adds each, in the order in which they act.
MODIFIERS: dict[str, type[AbstractModifier]] = {"perseveration": Perseveration, "bias": Bias}
