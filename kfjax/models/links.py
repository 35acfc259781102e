"""Links between a parameter's range and the real line, on which people are normally distributed."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special


class Link(eqx.Module):
    """A rising map from the real line onto the values from `low` to `high`, for NumPy or JAX arrays."""

    low: np.ndarray
    high: np.ndarray
    ends: Literal["none", "low", "high", "both"] = eqx.field(static=True)  # which are finite

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = np.asarray(low, float), np.asarray(high, float)
        self.ends = (("none", "high"), ("low", "both"))[int(np.isfinite(low))][int(np.isfinite(high))]

    def __call__(self, linked: Any) -> Any:
        exp, sigmoid = (np.exp, special.expit) if _is_numpy(linked) else (jnp.exp, jax.nn.sigmoid)
        if self.ends == "both":
            return self.low + (self.high - self.low) * sigmoid(linked)
        if self.ends == "none":
            return linked
        return self.low + exp(linked) if self.ends == "low" else self.high - exp(-linked)

    def inverse(self, value: Any) -> Any:
        log = np.log if _is_numpy(value) else jnp.log
        if self.ends == "none":
            return value
        above = log(value - self.low) if self.ends != "high" else 0
        return above - (log(self.high - value) if self.ends != "low" else 0)

    def log_jacobian(self, linked: Any) -> Any:
        if self.ends == "both":
            return jnp.log(self.high - self.low) + jax.nn.log_sigmoid(linked) + jax.nn.log_sigmoid(-linked)
        return {"none": 0, "low": 1, "high": -1}[self.ends] * linked

    def formula(self, name: str) -> str:
        """The linked value in words, such as `log(decay)`."""
        if self.ends == "none":
            return name
        if self.ends == "high":
            return f"−log({self.high:g} − {name})"
        if self.ends == "low":
            return f"log({name} − {self.low:g})" if self.low else f"log({name})"
        plain = (self.low, self.high) == (0, 1)
        return f"logit({name})" if plain else f"logit({name} within {self.low:g} to {self.high:g})"

    def moments(self, lower: float, upper: float) -> tuple[np.ndarray, np.ndarray]:
        """The normal that puts 95% of values from `lower` to `upper`, or as near as the ends allow."""
        low, high = float(self.low), float(self.high)
        if lower >= high or upper <= low:
            lower, upper = (high - upper + lower, high) if lower >= high else (low, low + upper - lower)
        margin = 0.025 * (min(upper, high) - max(lower, low))
        inside = [lower if lower > low else low + margin, upper if upper < high else high - margin]
        first, last = self.inverse(np.array(inside))
        middle = 0.0 if np.isclose(first, -last, rtol=1e-12, atol=0) else (first + last) / 2
        return np.asarray(middle), np.asarray((last - first) / (2 * 1.96))


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)
