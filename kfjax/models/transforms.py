"""Coordinates for a vector of parameters in which each is of order 1, whatever its units.

There are two kinds. *Search* coordinates are for bounded optimisation. A positive value is on a log scale and
a value from 0 to 1 on a log-odds scale, but both turn linear close to 0 or 1, so a bound there is a finite
step away and the gradient on it still says whether to leave. A real value is on an asinh scale.

*Standard* coordinates are for priors: the plain log, log-odds or value, scaled so that the default prior is
N(0, 1).
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from kfjax.models.parameters import Support
from kfjax.models.ranges import Range

_LINEAR_BELOW = 0.01  # of the typical range's distance from 0 or 1
_TYPICAL_HALF_WIDTH = 1.96


def _namespace(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else jnp


class ParameterTransform(eqx.Module):
    """The free parameters in order. Methods act on the last axis of NumPy or JAX arrays."""

    ranges: Range
    names: tuple[str, ...] = eqx.field(static=True)
    supports: tuple[Support, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, supports: dict[str, Support], ranges: dict[str, Range]) -> "ParameterTransform":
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
            positive=lambda v, r: xp.log1p(v / _knee(r)),
            unit=lambda v, r: xp.log((v + _knee(r)) / (1 - v + _knee(r))),
        )

    def from_optimizer(self, x: Any) -> Any:
        xp = _namespace(x)

        def unit(x: Any, r: Range) -> Any:
            value = (1 + 2 * _knee(r)) / (1 + xp.exp(-x)) - _knee(r)
            return np.clip(value, 0, 1) if xp is np else _snapped(value)

        return self._each(
            x,
            real=lambda x, r: r.origin + r.unit * xp.sinh(x),
            positive=lambda x, r: _knee(r) * xp.expm1(x),
            unit=unit,
        )

    def optimizer_jacobian(self, values: np.ndarray) -> np.ndarray:
        """The derivative of each value by its search coordinate."""
        return self._each(
            values,
            real=lambda v, r: np.hypot(r.unit, v - r.origin),
            positive=lambda v, r: v + _knee(r),
            unit=lambda v, r: (v + _knee(r)) * (1 - v + _knee(r)) / (1 + 2 * _knee(r)),
        )

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in search coordinates."""
        return self.to_optimizer(self.ranges.lower), self.to_optimizer(self.ranges.upper)

    def values(self, x: np.ndarray) -> np.ndarray:
        """Like `from_search`, but a point on a bound gives exactly that bound."""
        lower, upper = self.box
        values = np.where(x <= lower, self.ranges.lower, self.from_optimizer(x))
        return np.where(x >= upper, self.ranges.upper, values)

    def starts(self, count: int, seed: int) -> np.ndarray:
        """Search coordinates spread evenly over the typical ranges. A larger count adds to these points."""
        lower, upper = self.box
        low, high = self.to_optimizer(self.ranges.typical_lower), self.to_optimizer(self.ranges.typical_upper)
        # A typical range that passes a bound slides inside, keeping its width as far as it can.
        low, high = low - np.maximum(high - upper, 0), high + np.maximum(lower - low, 0)
        low, high = np.clip(low, lower, upper), np.clip(high, lower, upper)
        return low + (high - low) * _even_points(count, len(self), seed)

    def link(self, values: Any) -> Any:
        xp = _namespace(values)
        return self._each(
            values,
            real=lambda v, _: v,
            positive=lambda v, _: xp.log(v),
            unit=lambda v, _: xp.log(v) - xp.log1p(-v),
        )

    def unlink(self, linked: Any) -> Any:
        xp = _namespace(linked)
        return self._each(
            linked,
            real=lambda u, _: u,
            positive=lambda u, _: xp.exp(u),
            unit=lambda u, _: (1 + xp.tanh(u / 2)) / 2,
        )

    @property
    def prior_moments(self) -> tuple[Any, Any]:
        """The mean and SD of the default prior, which is normal in the `link` of each value."""
        low, high = self.link(self.ranges.typical_lower), self.link(self.ranges.typical_upper)
        return (low + high) / 2, (high - low) / (2 * _TYPICAL_HALF_WIDTH)

    def standard_jacobian(self, values: Any) -> Any:
        """The derivative of each value by its standard coordinate."""
        by_link = self._each(
            values, real=lambda v, _: 1 + 0 * v, positive=lambda v, _: v, unit=lambda v, _: v * (1 - v)
        )
        return by_link * _namespace(values).broadcast_to(self.prior_moments[1], values.shape)

    def to_standard(self, values: Any) -> Any:
        mean, sd = (_namespace(values).broadcast_to(each, values.shape) for each in self.prior_moments)
        return (self.link(values) - mean) / sd

    def from_standard(self, z: Any) -> Any:
        mean, sd = (_namespace(z).broadcast_to(each, z.shape) for each in self.prior_moments)
        return self.unlink(mean + sd * z)


def _knee(r: Range) -> Any:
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
