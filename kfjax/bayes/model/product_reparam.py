"""Coordinates in which a participant's likelihood is nearer to a Gaussian: products of parameters.

Under UCB, the log-odds of a choice hold the term γ·β·√variance, for an inverse temperature γ and a bonus β.
The data determine that product, so the posterior of β narrows into a funnel as γ or the variances grow.
The sampler therefore fits its surrogate likelihoods not in the linked parameters η, but in

    ψⱼ = ηⱼ cⱼ(η),    cⱼ = V^aⱼ γ^bⱼ,

where V is a rough measure of the belief's variance. The exponents cancel the units that parameter j declares,
so they follow for a user's own rule too. β is in rewards per √variance, and gets c = √V γ.

Only unbounded parameters with a value for each participant are *multiplied*, and not locations such as the
prior mean. The others have c = 1. V and γ are positive, and so no c depends on a multiplied parameter. All of
this changes the sampler's efficiency alone; see `bayes/mcmc/reparameterization.py`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from kfjax.models.fixed_values import Columns
from kfjax.models.model import Model
from kfjax.models.parameters import Parameter
from kfjax.models.table import Row
from kfjax.models.transforms import Link


class Exponents(NamedTuple):
    """a and b in one parameter's multiplier, V^a γ^b."""

    variance: float
    inverse_temperature: float


class ProductReparam(eqx.Module):
    """The map from η to ψ, for NumPy or JAX arrays with the free parameters on their first axis.

    Attributes:
        links: The model's own, by which V and γ are computed from η.
        variance_weights: By index, the weight of each free variance in the sum that is V.
        fixed_variance: The fixed variances' part of V.
        inverse_temperature_index: That of γ, if it is free.
    """

    links: list[Link]
    variance_weights: dict[int, np.ndarray]
    fixed_variance: np.ndarray
    inverse_temperature_index: int | None = eqx.field(static=True)
    exponents: tuple[Exponents, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, model: Model, links: list[Link], is_local: list[bool]) -> "ProductReparam":
        """`is_local` says which free parameters have a value for each participant."""
        table = model.table
        rows = [table[name] for name in model.parameters]
        weights = {i: np.asarray(weight) for i, row in enumerate(rows) if (weight := _variance_weight(row))}
        fixed_variance = sum(
            _variance_weight(table[name])
            * np.max(model.column_maxima.get(name, 0) if isinstance(value, Columns) else value)
            for name, value in model.fixed.items()
        )
        index = next((i for i, row in enumerate(rows) if _is_inverse_temperature(row.declaration)), None)

        def exponents(declared: Parameter, link: Link, local: bool) -> Exponents:
            if not local or link.ends != "none" or declared.location:
                return Exponents(0.0, 0.0)
            # A factor with no free parameter is a constant, and is left out.
            return Exponents(
                variance=-declared.variance if weights else 0.0,
                inverse_temperature=0.0 if index is None else declared.reward,
            )

        each = tuple(map(exponents, [row.declaration for row in rows], links, is_local))
        return cls(links, weights, np.asarray(fixed_variance, float), index, each)

    @property
    def is_multiplied(self) -> np.ndarray:
        """Which parameters have a multiplier other than 1."""
        return np.any(self.exponents, axis=1)

    def multipliers(self, linked: Any) -> Any:
        """c(η)."""
        xp = np if isinstance(linked, np.ndarray) else jnp
        one, index = xp.ones_like(linked[0]), self.inverse_temperature_index
        variance = self._variance(linked)
        gamma = one if index is None else self.links[index].from_linked(linked[index])
        return xp.stack([(variance**a if a else one) * (gamma**b if b else one) for a, b in self.exponents])

    def forward(self, linked: Any) -> Any:
        """ψ from η."""
        return linked * self.multipliers(linked)

    def inverse(self, products: Any) -> Any:
        """η from ψ. The multipliers read only the elements in which the two agree."""
        return products / self.multipliers(products)

    def jvp(self, linked: Any, tangents: Any) -> Any:
        """dψⱼ = cⱼ (dηⱼ + ηⱼ (aⱼ d log V + bⱼ d log γ)), for each dη along the first axis of `tangents`.

        It is written out so that it also runs in NumPy.
        """
        xp, index = tangents.__array_namespace__(), self.inverse_temperature_index

        def d_natural(i: int) -> Any:
            return xp.exp(self.links[i].log_jacobian(linked[i]))[None] * tangents[:, i]

        variance = self._variance(linked)
        d_log_variance = sum(w * d_natural(i) / variance[None] for i, w in self.variance_weights.items())
        d_log_gamma = (
            0 if index is None else d_natural(index) / self.links[index].from_linked(linked[index])[None]
        )
        rows = [
            tangents[:, j]
            + linked[j][None] * ((a * d_log_variance if a else 0) + (b * d_log_gamma if b else 0))
            for j, (a, b) in enumerate(self.exponents)
        ]
        return xp.stack(rows, axis=1) * self.multipliers(linked)[None]

    def _variance(self, linked: Any) -> Any:
        """V."""
        free = sum(
            weight * self.links[i].from_linked(linked[i]) for i, weight in self.variance_weights.items()
        )
        return self.fixed_variance + free


def _is_inverse_temperature(declared: Parameter) -> bool:
    """Whether it is positive and in the unit 1 / reward, so that it turns rewards into log-odds."""
    return (declared.support, declared.reward, declared.variance) == ("positive", -1, 0)


def _variance_weight(row: Row) -> float:
    """For a variance, 1 / the geometric mean of its typical range, so that all count alike in V. Otherwise 0.

    The initial variance does not count: however large it is, an arm's first reward removes its influence.
    """
    if row.role == "initial variance" or not row.declaration.is_variance:
        return 0.0
    return 1 / np.sqrt(np.prod(row.declaration.typical))
