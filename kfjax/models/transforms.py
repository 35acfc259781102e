"""Every bijection between a parameter's natural units and the coordinates in which it is computed.

| Coordinates | Real | Positive | From 0 to 1 | For |
|---|---|---|---|---|
| Linked | θ | log θ | logit θ | Populations and the sampler |
| Standard | (linked − the prior's mean)/(the prior's SD) | the same | the same | Default priors, as N(0, 1) |
| Optimiser | asinh((θ − origin)/unit) | log(1 + θ/c) | log((θ + c)/(1 − θ + c)) | Bounded optimisation |
| Unconstrained | The logit of the optimiser coordinate within its bounds | | | Users' own optimisers |

The offset c makes the optimiser's scale linear close to 0 and 1. So a bound there is a finite step away, and
the gradient on it still says whether to leave.
"""

from collections.abc import Mapping
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from kfjax.models.parameters import LIMITS, Support
from kfjax.models.ranges import Range

_LINEAR_BELOW = 0.01  # of the typical range's distance from 0 or 1
_TYPICAL_HALF_WIDTH = 1.96


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """SciPy's `expit`, whose import would take a tenth of a small fit's time."""
    tail = np.exp(-np.abs(x))
    return np.where(x < 0, tail, 1) / (1 + tail)


def _namespace(array: Any) -> Any:
    return np if _is_numpy(array) else jnp


class Link(eqx.Module):
    """η = link(θ), a rising map of the values from `low` to `high` onto the real line, in NumPy or JAX.

    As in a generalised linear model, the link is the identity, a logarithm or a logit. It is shifted and
    scaled to the ends, like Stan's transforms of bounded scalars.
    """

    low: np.ndarray
    high: np.ndarray
    ends: Literal["none", "low", "high", "both"] = eqx.field(static=True)  # which are finite

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = np.asarray(low, float), np.asarray(high, float)
        if np.isfinite(low):
            self.ends = "both" if np.isfinite(high) else "low"
        else:
            self.ends = "high" if np.isfinite(high) else "none"

    def from_linked(self, linked: Any) -> Any:
        """θ = link⁻¹(η)."""
        exp, sigmoid = (np.exp, _sigmoid) if _is_numpy(linked) else (jnp.exp, jax.nn.sigmoid)
        if self.ends == "both":
            return self.low + (self.high - self.low) * sigmoid(linked)
        if self.ends == "none":
            return linked
        return self.low + exp(linked) if self.ends == "low" else self.high - exp(-linked)

    def to_linked(self, value: Any) -> Any:
        """η = link(θ)."""
        log = np.log if _is_numpy(value) else jnp.log
        if self.ends == "none":
            return value
        above = log(value - self.low) if self.ends != "high" else 0
        return above - (log(self.high - value) if self.ends != "low" else 0)

    def jacobian(self, value: Any) -> Any:
        """dθ/dη, as a function of θ."""
        if self.ends == "both":
            return (value - self.low) * (self.high - value) / (self.high - self.low)
        if self.ends == "none":
            return 1 + 0 * value
        return value - self.low if self.ends == "low" else self.high - value

    def log_jacobian(self, linked: Any) -> Any:
        """log dθ/dη, as a function of η."""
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
        first, last = self.to_linked(np.array(inside))
        middle = 0.0 if np.isclose(first, -last, rtol=1e-12, atol=0) else (first + last) / 2
        return np.asarray(middle), np.asarray((last - first) / (2 * _TYPICAL_HALF_WIDTH))


class ParameterTransform(eqx.Module):
    """The free parameters in order. Methods act on the last axis of NumPy or JAX arrays."""

    ranges: Range
    names: tuple[str, ...] = eqx.field(static=True)
    supports: tuple[Support, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, supports: dict[str, Support], ranges: Mapping[str, Range]) -> "ParameterTransform":
        rows = [ranges[name] for name in supports]
        xp = np if all(isinstance(row.unit, np.ndarray | float) for row in rows) else jnp
        columns = xp.asarray(rows).reshape(len(rows), len(Range._fields)).T
        return cls(Range(*columns), tuple(supports), tuple(supports.values()))

    def __len__(self) -> int:
        return len(self.names)

    def named(self, vector: Any) -> dict[str, Any]:
        return {name: vector[..., index] for index, name in enumerate(self.names)}

    def stacked(self, params: dict[str, Any]) -> np.ndarray:
        values = np.broadcast_arrays(*(np.asarray(params[name], float) for name in self.names))
        return np.stack(values, axis=-1) if values else np.zeros(0)

    def _each(self, array: Any, **by_support: Any) -> Any:
        """Apply to each parameter its support's function of the value and the parameter's range."""
        if not self.names:
            return array
        columns = [
            by_support[support](array[..., index], Range(*(field[index] for field in self.ranges)))
            for index, support in enumerate(self.supports)
        ]
        return _namespace(array).stack(columns, axis=-1)

    def to_optimizer(self, values: Any) -> Any:
        xp = _namespace(values)
        return self._each(
            values,
            real=lambda v, r: xp.arcsinh((v - r.origin) / r.unit),
            positive=lambda v, r: xp.log1p(v / _offset(r)),
            unit=lambda v, r: xp.log((v + _offset(r)) / (1 - v + _offset(r))),
        )

    def from_optimizer(self, x: Any) -> Any:
        xp = _namespace(x)

        def unit(x: Any, r: Range) -> Any:
            value = (1 + 2 * _offset(r)) / (1 + xp.exp(-x)) - _offset(r)
            return np.clip(value, 0, 1) if xp is np else _snapped(value)

        return self._each(
            x,
            real=lambda x, r: r.origin + r.unit * xp.sinh(x),
            positive=lambda x, r: _offset(r) * xp.expm1(x),
            unit=unit,
        )

    def optimizer_jacobian(self, values: np.ndarray) -> np.ndarray:
        """The derivative of each value by its optimiser coordinate."""
        return self._each(
            values,
            real=lambda v, r: np.hypot(r.unit, v - r.origin),
            positive=lambda v, r: v + _offset(r),
            unit=lambda v, r: (v + _offset(r)) * (1 - v + _offset(r)) / (1 + 2 * _offset(r)),
        )

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in optimiser coordinates."""
        return self.to_optimizer(self.ranges.lower), self.to_optimizer(self.ranges.upper)

    def values(self, x: np.ndarray) -> np.ndarray:
        """Like `from_optimizer`, but a point on a bound gives exactly that bound."""
        lower, upper = self.box
        values = np.where(x <= lower, self.ranges.lower, self.from_optimizer(x))
        return np.where(x >= upper, self.ranges.upper, values)

    def starts(self, count: int, seed: int) -> np.ndarray:
        """Optimiser coordinates spread evenly over the typical ranges. A larger count adds points."""
        lower, upper = self.box
        low, high = self.to_optimizer(self.ranges.typical_lower), self.to_optimizer(self.ranges.typical_upper)
        # A typical range that passes a bound slides inside, keeping its width as far as it can.
        low, high = low - np.maximum(high - upper, 0), high + np.maximum(lower - low, 0)
        low, high = np.clip(low, lower, upper), np.clip(high, lower, upper)
        return low + (high - low) * _even_points(count, len(self), seed)

    def to_unconstrained(self, values: Any) -> Any:
        """A value on a bound maps to a large, finite number."""
        xp = _namespace(values)
        lower, upper = (xp.broadcast_to(side, values.shape) for side in self.box)
        margin = 4 * xp.finfo(values.dtype).eps
        fraction = xp.clip((self.to_optimizer(values) - lower) / (upper - lower), margin, 1 - margin)
        return xp.log(fraction) - xp.log1p(-fraction)

    def from_unconstrained(self, u: jax.Array) -> jax.Array:
        lower, upper = (jnp.broadcast_to(side, u.shape) for side in self.box)
        return self.from_optimizer(lower + jax.nn.sigmoid(u) * (upper - lower))

    def to_linked(self, values: Any) -> Any:
        return self._by_link(Link.to_linked, values)

    def from_linked(self, linked: Any) -> Any:
        return self._by_link(Link.from_linked, linked)

    def _by_link(self, method: Any, array: Any) -> Any:
        """Apply to each parameter a method of its support's link."""
        links = {support: Link(*limits) for support, limits in LIMITS.items()}
        return self._each(
            array, **{support: lambda v, _, link=link: method(link, v) for support, link in links.items()}
        )

    @property
    def prior_moments(self) -> tuple[Any, Any]:
        """The mean and SD of the default prior, which is normal in the linked values."""
        low, high = self.to_linked(self.ranges.typical_lower), self.to_linked(self.ranges.typical_upper)
        return (low + high) / 2, (high - low) / (2 * _TYPICAL_HALF_WIDTH)

    def standard_jacobian(self, values: Any) -> Any:
        """The derivative of each value by its standard coordinate."""
        by_link = self._by_link(Link.jacobian, values)
        return by_link * _namespace(values).broadcast_to(self.prior_moments[1], values.shape)

    def to_standard(self, values: Any) -> Any:
        mean, sd = (_namespace(values).broadcast_to(each, values.shape) for each in self.prior_moments)
        return (self.to_linked(values) - mean) / sd

    def from_standard(self, z: Any) -> Any:
        mean, sd = (_namespace(z).broadcast_to(each, z.shape) for each in self.prior_moments)
        return self.from_linked(mean + sd * z)


def _offset(r: Range) -> Any:
    """The value below which a log or log-odds scale turns linear."""
    return _LINEAR_BELOW * r.typical_lower


def _snapped(value: Any) -> Any:
    """A value that rounding may have pushed out of [0, 1], put back without losing its gradient."""
    return value + jax.lax.stop_gradient(jnp.clip(value, 0, 1) - value)


def _even_points(count: int, dimensions: int, seed: int) -> np.ndarray:
    """A randomly shifted Kronecker sequence in the unit cube (Roberts' R_d), as even as Sobol's."""
    root = 2.0
    for _ in range(50):
        root = (1 + root) ** (1 / (dimensions + 1))
    shift = np.random.default_rng(seed).random(dimensions)
    return (shift + np.arange(count)[:, None] * root ** -np.arange(1.0, dimensions + 1)) % 1
