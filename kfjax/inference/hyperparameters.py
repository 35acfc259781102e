"""The vector φ that empirical Bayes searches over, and the population that it stands for.

    φ = (μ, u, log σ, z)          participant n's values are N(μ + Xₙ·u, Σ),  with Σ = diag(σ)·Ω·diag(σ)

| Part | Holds |
|---|---|
| μ | Each local parameter's mean in standard coordinates, and each shared one's value in optimiser ones |
| u | The between-person effects, rotated and scaled so that their priors are independent |
| σ | The local parameters' SDs |
| z | Fisher's transform of the partial correlations of Ω, as in `population/lkj.py`. Without them, Ω = I. |

μ and u are the *fixed effects*, and log σ and z the *variance components*.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kfjax.models import names
from kfjax.models.model import Model
from kfjax.models.site_names import site_name
from kfjax.population.distribution import NormalPopulation
from kfjax.population.effects import Effects

_DIFFERENCE_STEP = 1e-5


class Regression(NamedTuple):
    """The between-person effects on the free parameter at `column`, whose coefficients are β = basis·u.

    Attributes:
        design: X, whose columns have the SD 1.
        scale: The SDs of u under the prior in which a difference between groups has the SD 1.
    """

    column: int
    design: Float[np.ndarray, "participants terms"]
    basis: Float[np.ndarray, "terms terms"]
    scale: Float[np.ndarray, " terms"]

    @classmethod
    def of(cls, column: int, effects: Effects, *, stated_prior: bool) -> "Regression":
        covariance = effects.stated_covariance if stated_prior else effects.covariance
        root = np.eye(len(effects.terms)) if covariance is None else np.linalg.cholesky(covariance)
        scale = np.std(effects.matrix @ root, axis=0)
        return cls(column, effects.matrix @ root / scale, root / scale, scale)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the coordinates of φ are. `shared` marks the free parameters that have one value for everyone."""

    shared: np.ndarray
    n_participants: int
    regressions: tuple[Regression, ...] = ()
    correlated: bool = False

    @classmethod
    def of(
        cls, model: Model, n_participants: int, effects: Mapping[str, Effects], *, correlated: bool
    ) -> "Layout":
        """Each level of a parameter that varies by condition has effects of its own."""
        regressions = [
            Regression.of(column, design, stated_prior=site_name("effect", row.name) in model.group_priors)
            for column, row in enumerate(model.table.free)
            if row.scope == "participant" and (design := names.lookup(effects, row.name))
        ]
        return cls(model.table.is_shared, n_participants, tuple(regressions), correlated)

    @property
    def is_plain(self) -> bool:
        """Whether there are neither effects nor correlations."""
        return not (self.regressions or self.correlated)

    @property
    def n_local(self) -> int:
        return int(np.sum(~self.shared))

    @property
    def n_fixed(self) -> int:
        """The number of fixed effects."""
        return len(self.columns)

    @property
    def size(self) -> int:
        return self.n_fixed + len(self.entries[0])

    @functools.cached_property
    def columns(self) -> Int[np.ndarray, " fixed"]:
        """The free parameter that each fixed effect adds to."""
        effects = [np.full(len(each.scale), each.column) for each in self.regressions]
        return np.concatenate([np.arange(len(self.shared)), *effects])

    @functools.cached_property
    def design(self) -> Float[np.ndarray, "participants fixed"]:
        """What multiplies each fixed effect."""
        ones = np.ones((self.n_participants, len(self.shared)))
        return np.hstack([ones, *(each.design for each in self.regressions)])

    @functools.cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry of Σ that is estimated: the variances, and then any others."""
        diagonal, (first, second) = np.arange(self.n_local), self._pairs
        return np.concatenate([diagonal, first]), np.concatenate([diagonal, second])

    def distribution(self, phi: np.ndarray) -> NormalPopulation:
        """The population in the coordinates of μ. With effects, its `loc` has a row for each participant."""
        loc, identity = phi[: len(self.shared)], np.eye(len(self.shared))
        if self.regressions:
            loc = (self.design * phi[: self.n_fixed]) @ identity[self.columns]
        cholesky, _, _ = self._factor(phi[self.n_fixed :])
        return NormalPopulation(loc, cholesky, identity[:, ~self.shared])

    def sum_over_design(self, matrices: np.ndarray) -> Float[np.ndarray, "fixed fixed"]:
        """∑ₙ Xₙᵀ·Aₙ·Xₙ, where Aₙ is parameters × parameters, and Xₙ = ∂(n's mean)/∂(fixed effects)."""
        each = matrices[:, self.columns[:, None], self.columns]
        return np.einsum("na,nab,nb->ab", self.design, each, self.design)

    def entries_jacobian(self, phi: np.ndarray) -> Float[np.ndarray, "entries components"]:
        """The derivatives of the `entries` of Σ by the variance components."""
        return self._gradient(phi[self.n_fixed :], np.eye(len(self.entries[0])))

    def entries_hessian(self, phi: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, "components _"]:
        """The second derivatives of a weighted sum of the `entries`, by central differences."""
        components, steps = phi[self.n_fixed :], _DIFFERENCE_STEP * np.eye(len(weights))
        change = self._gradient(components + steps, weights) - self._gradient(components - steps, weights)
        return (change + change.T) / (4 * _DIFFERENCE_STEP)

    def as_matrices(self, values: Float[np.ndarray, "*any entries"]) -> np.ndarray:
        """The symmetric matrices that have these values at the `entries`."""
        matrices, (first, second) = np.zeros((*values.shape[:-1], self.n_local, self.n_local)), self.entries
        matrices[..., first, second] = matrices[..., second, first] = values
        return matrices

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(self.n_local if self.correlated else 0, 1)

    def _factor(self, components: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """L, with Lⱼᵢ = pⱼᵢ·cⱼᵢ, the partial correlations p, and cⱼᵢ = σⱼ·∏_{k<i} √(1 − pⱼₖ²)."""
        (first, second), (log_sd, z) = self._pairs, np.split(components, [self.n_local], axis=-1)
        fisher = np.zeros((*log_sd.shape, self.n_local))
        fisher[..., second, first] = z
        partial, log_cosh = np.tanh(fisher) + np.eye(self.n_local), np.log(np.cosh(fisher))
        products = np.exp(log_sd[..., None] + log_cosh - np.cumsum(log_cosh, axis=-1))
        return partial * products, partial, products

    def _gradient(self, components: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of a weighted sum of the `entries`. Either argument may have a leading axis."""
        (first, second), (cholesky, partial, products) = self._pairs, self._factor(components)
        by_cholesky = (self.as_matrices(weights) * (1 + np.eye(self.n_local))) @ cholesky
        running = np.cumsum(by_cholesky * cholesky, axis=-1)
        later = running[..., -1:] - running  # zⱼᵢ scales the rest of its row, and log σⱼ the whole row
        by_z = by_cholesky * (1 - partial**2) * products - partial * later
        return np.concatenate([running[..., -1], by_z[..., second, first]], axis=-1)
