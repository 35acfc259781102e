"""Modifiers: what stands between a learner's belief and the rule, such as a habit or a preference."""

import abc
from collections.abc import Collection
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

from kfjax.models.learners import Belief, one_hot
from kfjax.models.parameters import STANDARD


class AbstractModifier(eqx.Module):
    """Changes the belief that the rule sees, and never what is learned. It may remember past choices.

    Its parameters are declared as a learner's are. Those in `indexed` have a value for each arm, and those in
    `remembering` act in `update`, and so only on later trials.
    """

    indexed: ClassVar[tuple[str, ...]] = ()
    remembering: ClassVar[tuple[str, ...]] = ()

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


class ChoiceTrace(AbstractModifier):
    """mᵢ + ρCᵢ, where C starts at 0 and C ← C + τ(chosen − C) (Akaishi et al. 2014; Katahira 2018).

    It is the choice kernel of Wilson & Collins (2019). With τ = 1 it is `Perseveration`.
    """

    remembering: ClassVar[tuple[str, ...]] = ("trace_rate",)

    perseveration: Scalar = STANDARD["perseveration"]
    trace_rate: Scalar = STANDARD["trace_rate"]

    def init(self, arms: int) -> Float[Array, " arms"]:
        return jnp.zeros(arms)

    def apply(self, state: Float[Array, " arms"], belief: Belief) -> Belief:
        return belief._replace(mean=belief.mean + self.perseveration * state)

    def update(self, state: Float[Array, " arms"], choice: Int[Array, ""]) -> Float[Array, " arms"]:
        return state + self.trace_rate * (one_hot(choice, len(state)) - state)


class Bias(AbstractModifier):
    """mᵢ + bᵢ, a constant preference for each arm. Only differences matter, so a free b₁ is 0."""

    indexed: ClassVar[tuple[str, ...]] = ("bias",)

    bias: Float[Array, " arms"] = STANDARD["bias"]

    def apply(self, state: None, belief: Belief) -> Belief:
        return belief._replace(mean=belief.mean + self.bias)


# By the option of `Model` that adds each, in the order in which they act.
MODIFIERS: dict[str, type[AbstractModifier]] = {
    "perseveration": Perseveration,
    "choice_trace": ChoiceTrace,
    "bias": Bias,
}


def parameter_of(option: str) -> str:
    """The parameter that an option of `Model` adds."""
    return "trace_rate" if option == "choice_trace" else option


def build_modifiers(options: Collection[str]) -> tuple[AbstractModifier, ...]:
    """The modifiers for the options that are on. A choice trace takes the place of plain perseveration."""
    replaced = "perseveration" if "choice_trace" in options else None
    return tuple(modifier() for name, modifier in MODIFIERS.items() if name in options and name != replaced)
