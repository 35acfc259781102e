"""The delta rule: learning at a constant rate, or at one that depends on the outcome."""

from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from kfjax.data.trials import Outcome
from kfjax.errors import unknown
from kfjax.models.learners import AbstractLearner, Belief, Chosen, select
from kfjax.models.parameters import STANDARD, Parameter
from kfjax.utils.modules import replace

# The parameters that each option adds.
_ADDED = {
    "signed": ("learning_rate_positive", "learning_rate_negative"),
    "counterfactual": ("learning_rate_unchosen",),
    "forgetting": ("forgetting",),
    "fictitious": (),
}


class DeltaRule(AbstractLearner):
    """The chosen arm's mean moves by η(reward − m) (Rescorla & Wagner 1972). It has no variance.

    Args:
        signed: η is `learning_rate_positive` where the prediction error is at least 0, and otherwise
            `learning_rate_negative` (Frank et al. 2007).
        signed_by: With `"outcome"`, the positive rate is for rewards above 0 instead (den Ouden et al. 2013).
        counterfactual: Unchosen arms learn at `learning_rate_unchosen` (Palminteri et al. 2015).
        forgetting: After each trial, every arm that did not learn moves that fraction of the way to m₀.
        fictitious: The other of two arms learns from minus the reward (Gläscher et al. 2009), unless its own
            reward is shown. With `signed`, the chosen arm picks the rate for both.

    Example:
        >>> kf.Model(kf.learners.DeltaRule(signed=True), kf.rules.softmax).parameters
        ['prior_mean', 'learning_rate_positive', 'learning_rate_negative', 'inverse_temperature']
    """

    prior_mean: Scalar = STANDARD["prior_mean"]
    learning_rate: Any = STANDARD["learning_rate"]
    learning_rate_positive: Any = eqx.field(default=None, init=False)
    learning_rate_negative: Any = eqx.field(default=None, init=False)
    learning_rate_unchosen: Any = eqx.field(default=None, init=False)
    signed: bool = eqx.field(default=False, kw_only=True, static=True)
    signed_by: Literal["error", "outcome"] = eqx.field(default="error", kw_only=True, static=True)
    counterfactual: bool = eqx.field(default=False, kw_only=True, static=True)
    forgetting: Any = eqx.field(default=False, kw_only=True)
    fictitious: bool = eqx.field(default=False, kw_only=True, static=True)
    # The options that are on. A subclass may have a parameter of its own that is named as one, and is not.
    _on: frozenset[str] = eqx.field(default=frozenset(), init=False, static=True)

    def __post_init__(self) -> None:
        for option in _ADDED:
            if type(self) is DeltaRule and not isinstance(getattr(self, option), bool | Parameter):
                raise ValueError(f"`{option}` is True or False here. Give values with model.fix(...).")
        self._on = frozenset(option for option in _ADDED if getattr(self, option) is True)
        self._check_options()
        for name in (name for option in self._on for name in _ADDED[option]):
            setattr(self, name, STANDARD[name])
        if "signed" in self._on:
            self.learning_rate = None
        if self.forgetting is False:
            self.forgetting = None

    def _check_options(self) -> None:
        if self.signed_by not in ("error", "outcome"):
            raise ValueError(unknown("signed_by", self.signed_by, ("error", "outcome")))
        if self.signed_by == "outcome" and "signed" not in self._on:
            raise ValueError("`signed_by` says what picks one of two rates, so it needs signed=True as well.")
        if {"forgetting", "fictitious"} <= self._on:
            raise ValueError(
                "With `fictitious` both arms learn from every reward, so `forgetting` has no arm to act on."
            )

    @property
    def name(self) -> str:
        """With the options that its parameters do not show."""
        shown = {
            "signed_by='outcome'": self.signed_by == "outcome",
            "fictitious=True": "fictitious" in self._on,
        }
        options = ", ".join(option for option, is_on in shown.items() if is_on)
        return f"{super().name}({options})" if options else super().name

    @property
    def n_arms(self) -> int | None:
        return 2 if "fictitious" in self._on else None

    @property
    def unchosen_parameters(self) -> tuple[str, ...]:
        return (
            _ADDED["counterfactual"]
            if self._on & {"counterfactual", "fictitious"} == {"counterfactual"}
            else ()
        )

    def start(self, arms: int) -> Belief:
        return Belief(jnp.broadcast_to(self.prior_mean, arms))

    def learn(self, state: Belief, chosen: Chosen, reward: Scalar) -> Belief:
        error = reward - state.mean
        rate = self._rate(chosen, reward, error)
        other: Any = 0
        if "fictitious" in self._on:
            other_rate = self.learning_rate_unchosen if "counterfactual" in self._on else rate
            other = other_rate * (-reward - state.mean)
        return Belief(state.mean + jnp.where(chosen, rate * error, other))

    def learn_unchosen(self, state: Belief, arm: Chosen, reward: Scalar) -> Belief:
        if "counterfactual" not in self._on:
            return self.learn(state, arm, reward)
        return replace(self, learning_rate=self.learning_rate_unchosen, _on=frozenset()).learn(
            state, arm, reward
        )

    def forget_unseen(self, state: Belief, seen: Chosen) -> Belief:
        if "forgetting" not in self._on:
            return state
        step = jnp.where(seen, 0, self.forgetting * (self.prior_mean - state.mean))
        return state._replace(mean=state.mean + step)

    def learn_trial(self, state: Belief, chosen: Chosen, outcome: Outcome) -> Belief:
        learned = super().learn_trial(state, chosen, outcome)
        if "fictitious" not in self._on or outcome.unchosen_feedback is None:
            return learned
        from_shown = replace(self, _on=self._on - {"fictitious"}).learn_trial(state, chosen, outcome)
        return select(outcome.unchosen_feedback.any(), from_shown, learned)

    def _rate(self, chosen: Chosen, reward: Scalar, error: Array) -> Array:
        if "signed" not in self._on:
            return self.learning_rate
        positive = reward > 0 if self.signed_by == "outcome" else error >= 0
        if "fictitious" in self._on:
            positive = jnp.any(chosen & positive)
        return jnp.where(positive, self.learning_rate_positive, self.learning_rate_negative)
