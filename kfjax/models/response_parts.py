"""One further part of a response: the distribution that a user's function gives for one column.

That is any object with `log_prob(value)` and `sample(key)`. It may also have `is_discrete`, and a `support`
that is a NumPyro constraint or a pair of limits.
"""

import copy
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, Scalar


class Support(NamedTuple):
    """The values that a column can hold, whatever the parameters and the beliefs."""

    lower: float = -math.inf
    upper: float = math.inf
    lower_open: bool = False
    upper_open: bool = False
    whole: bool = False

    def contains(self, values: Any) -> Any:
        """For each value of a NumPy or JAX array, whether it is in the support."""
        above = values > self.lower if self.lower_open else values >= self.lower
        below = values < self.upper if self.upper_open else values <= self.upper
        return above & below & (values == values.round()) if self.whole else above & below

    def __str__(self) -> str:
        sides = {
            "above" if self.lower_open else "at least": self.lower,
            "below" if self.upper_open else "at most": self.upper,
        }
        limits = " and ".join(f"{words} {limit:g}" for words, limit in sides.items() if math.isfinite(limit))
        kind = "whole numbers" if self.whole else "numbers"
        return f"{kind} that are {limits}" if limits else kind


class Part(NamedTuple):
    """The `distribution` of one `column`, from the function called `response`."""

    response: str
    column: str
    distribution: Any

    @property
    def is_discrete(self) -> bool:
        return bool(getattr(self.distribution, "is_discrete", False))

    @property
    def limits(self) -> tuple[Any, Any]:
        """The ends of the support, which are infinite where it states none."""
        support = getattr(self.distribution, "support", None)
        if isinstance(support, tuple | list):
            lower, upper = support
            return lower, upper
        if type(support).__name__ == "_Boolean":  # the one scalar constraint of NumPyro's that names no ends
            return 0, 1
        return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)

    def log_prob(self, value: Scalar) -> Scalar:
        """The log density, which is −∞ outside the support whether or not the distribution checks that."""
        given = value.astype(jnp.int32) if self.is_discrete else value
        log_density = self._one_number(self.distribution.log_prob(given))
        support, (lower, upper) = getattr(self.distribution, "support", None), self.limits
        inside = support(value) if callable(support) else (lower <= value) & (value <= upper)
        if self.is_discrete:
            inside &= given == value
        # At a pole, such as the end of a beta distribution, any fit would be perfect.
        return jnp.where(self._one_number(inside) & (log_density != jnp.inf), log_density, -jnp.inf)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        """A draw as a float, which is NaN if the distribution's arguments are."""
        distribution = self.distribution
        if self.is_discrete and "total_count" in getattr(distribution, "arg_constraints", ()):
            # Every parameter is a float, but NumPyro draws a binomial only for an integer count.
            distribution = copy.copy(distribution)
            vars(distribution)["total_count"] = jnp.asarray(distribution.total_count).astype(int)
        draw = self._one_number(jnp.asarray(distribution.sample(key), float))
        return jnp.where(jnp.isnan(self.log_prob(draw)), jnp.nan, draw) if self.is_discrete else draw

    def _one_number(self, value: Any) -> Any:
        if shape := jnp.shape(value):
            raise ValueError(
                f"The response {self.response} gives {self.column!r} a distribution of the shape {shape}, "
                "but a trial has one value. Of a belief, or of a parameter that is known for each arm, take "
                "the chosen arm's, as in `jnp.sum(chosen * belief.mean)`."
            )
        return value
