"""Measure weights in the form that choices respond to, such as a bonus β as β·γ·√variance.

Data pin down that product, so the posterior of β narrows into a funnel as the variances grow. The parameters'
declared units say which products to form, for a user's own rule too. They shape only the coordinates.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from kfjax.models.fixed_values import Columns
from kfjax.models.model import Model
from kfjax.models.transforms import Link


class ProductReparam(eqx.Module):
    """Gives each linked value's factor, from the variances and the inverse temperature.

    Attributes:
        weights: What each free variance adds to a typical belief variance, to which fixed ones add `known`.
        temperature: The index of the free parameter that turns rewards into log-odds, if there is one.
        powers: For each parameter, those of the belief variance and of the inverse temperature in its factor.
    """

    links: list[Link]
    weights: dict[int, np.ndarray]
    known: np.ndarray
    temperature: int | None = eqx.field(static=True)
    powers: tuple[tuple[float, float], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, model: Model, links: list[Link], personal: list[bool]) -> "ProductReparam":
        """Only the `personal` parameters, which have a value for each participant, get a factor."""
        declared = [model.table[name].declaration for name in model.parameters]
        shares = [_weight(model, name) for name in model.parameters]
        weights = {index: np.asarray(share) for index, share in enumerate(shares) if share}
        known = sum(
            _weight(model, name)
            * np.max(model.column_maxima.get(name, 0) if isinstance(value, Columns) else value)
            for name, value in model.fixed.items()
        )
        inverse = [
            i for i, p in enumerate(declared) if (p.support, p.reward, p.variance) == ("positive", -1, 0)
        ]
        temperature = inverse[0] if inverse else None
        powers = tuple(
            (-each.variance * bool(weights), each.reward * bool(inverse))
            if own and link.ends == "none" and not each.location
            else (0.0, 0.0)
            for each, link, own in zip(declared, links, personal, strict=True)
        )
        return cls(links, weights, np.asarray(known, float), temperature, powers)

    @property
    def scaled(self) -> np.ndarray:
        return np.any(self.powers, axis=1)

    def factors(self, linked: Any) -> Any:
        """For NumPy or JAX arrays with the parameters on axis 0. No factor depends on a scaled value."""
        xp = np if isinstance(linked, np.ndarray) else jnp
        one = xp.ones_like(linked[0])
        variance = self.known + sum(weight * self.links[i](linked[i]) for i, weight in self.weights.items())
        inverse = one if self.temperature is None else self.links[self.temperature](linked[self.temperature])
        return xp.stack([(variance**a if a else one) * (inverse**b if b else one) for a, b in self.powers])

    def tangent(self, anchor: Any, directions: Any) -> Any:
        """How the scaled values change at `anchor` along each of `directions`, which are on a first axis."""
        xp = directions.__array_namespace__()

        def change(i: int) -> Any:
            return xp.exp(self.links[i].log_jacobian(anchor[i]))[None] * directions[:, i]

        variance = self.known + sum(weight * self.links[i](anchor[i]) for i, weight in self.weights.items())
        by_variance = sum(weight * change(i) / variance[None] for i, weight in self.weights.items())
        t = self.temperature
        by_inverse = 0 if t is None else change(t) / self.links[t](anchor[t])[None]
        rows = [
            directions[:, i]
            + anchor[i][None] * ((a * by_variance if a else 0) + (b * by_inverse if b else 0))
            for i, (a, b) in enumerate(self.powers)
        ]
        return xp.stack(rows, axis=1) * self.factors(anchor)[None]


def _weight(model: Model, name: str) -> float:
    if model.table[name].role == "initial variance":  # however large, an arm's first reward wipes it out
        return 0.0
    declared = model.table[name].declaration
    is_variance = (declared.support, declared.variance, declared.reward) == ("positive", 1, 0)
    return 1 / np.sqrt(np.prod(declared.typical)) if is_variance else 0.0
