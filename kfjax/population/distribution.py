"""The distribution of parameters over participants, which EM, NUTS and recovery all use.

Participant n's parameters on the linked scale (the log of a positive one, the logit of a probability) are

    ηₙ = loc + Z·L·εₙ,    εₙ ~ N(0, I)

which is the non-centred form (Papaspiliopoulos, Roberts and Sköld 2007) of ηₙ ~ N(loc, Z·L·Lᵀ·Zᵀ). As in a
linear mixed model, L is the Cholesky factor of the random effects' covariance, and the constant matrix Z says
what each random effect adds to each parameter. So one class covers these cases:

| Case | Form |
|---|---|
| Independent random effects | L = diag(σ) |
| Correlated ones | L = diag(σ)·L_Ω, where L_Ω is the Cholesky factor of the correlations |
| A parameter that everyone shares | Its row of Z is 0 |
| Conditions within people | Z has a column for the levels' average, and one for each contrast |
| Groups and covariates | `loc` has a row for each participant |
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its modules load on first use, which keeps a plain fit's start short
from jaxtyping import ArrayLike, Float

_CENTRAL_95 = 1.96  # SDs to either side


def array_namespace(tree: Any) -> Any:
    """`jax.numpy` if any array in `tree` is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)) else np


class NormalPopulation(NamedTuple):
    """A multivariate normal on the linked scale, of NumPy or JAX arrays.

    Attributes:
        loc: The mean, with the parameters on the last axis. It may have an axis of participants before that.
        cholesky: L, as effects × effects. Any axes before those are posterior draws, which `loc` has too.
        loadings: Z, as parameters × effects, of full column rank.
    """

    loc: Any
    cholesky: Any
    loadings: Any

    @classmethod
    def independent(cls, loc: Any, sd: Any, loadings: Any) -> "NormalPopulation":
        """The population whose random effects are uncorrelated, with the SDs on the last axis of `sd`."""
        xp = array_namespace((loc, sd, loadings))
        diagonal = xp.broadcast_to(xp.eye(sd.shape[-1], dtype=bool), (*sd.shape, sd.shape[-1]))
        return cls(loc, xp.where(diagonal, sd[..., None], 0), loadings)

    @classmethod
    def from_partial_correlations(cls, loc: Any, sd: Any, partial: Any, loadings: Any) -> "NormalPopulation":
        """The population with these SDs, and the partial correlations of `lkj.py` on the last axis."""
        xp, size = array_namespace((loc, sd, partial, loadings)), sd.shape[-1]
        columns, rows = np.triu_indices(size, 1)
        index = np.zeros((size, size), int)
        index[rows, columns] = np.arange(len(rows))
        below = np.tri(size, k=-1, dtype=bool)
        with jax.numpy_rank_promotion("allow"):
            lower = xp.where(below, partial[..., index], 0)
            unexplained = xp.exp(xp.log1p(-(lower**2)) @ below.T.astype(lower.dtype) / 2)
            return cls(loc, sd[..., None] * xp.where(np.eye(size) > 0, 1, lower) * unexplained, loadings)

    @property
    def scale(self) -> Any:
        """Z·L = ∂η/∂ε, as parameters × effects."""
        return self.loadings @ self.cholesky

    @property
    def sd(self) -> Any:
        """Each parameter's SD around `loc`."""
        return (self.scale**2).sum(axis=-1) ** 0.5

    @property
    def covariance(self) -> Any:
        """Z·L·Lᵀ·Zᵀ, as parameters × parameters."""
        return self.scale @ self.scale.mT

    @property
    def correlation(self) -> Any:
        """The parameters' correlations, which are 0 for one that has no random effect."""
        sd = array_namespace(self).where(self.sd > 0, self.sd, 1)
        return self.covariance / (sd[..., :, None] * sd[..., None, :])

    @property
    def log_det(self) -> Any:
        """log det L."""
        xp = array_namespace(self)
        return xp.log(xp.diagonal(self.cholesky, axis1=-2, axis2=-1)).sum(axis=-1)

    def from_noncentered(self, noncentered: Float[ArrayLike, "... effects"]) -> Any:
        """η = loc + Z·L·ε."""
        xp = array_namespace((self, noncentered))
        loc, deviation = xp.broadcast_arrays(self.loc, noncentered @ self.scale.mT)
        return loc + deviation

    def to_noncentered(self, linked: Float[ArrayLike, "... parameters"]) -> Any:
        """ε = L⁻¹·Z⁺·(η − loc), which ignores the parameters that have no random effect."""
        xp = array_namespace((self, linked))
        loc, values = xp.broadcast_arrays(self.loc, linked)
        return (values - loc) @ (xp.linalg.inv(self.cholesky) @ xp.linalg.pinv(self.loadings)).mT

    def log_density(self, linked: Float[ArrayLike, "... parameters"]) -> Any:
        """log N(b; 0, L·Lᵀ) of each participant's random effects b = Z⁺·(η − loc)."""
        squares = (self.to_noncentered(linked) ** 2 + np.log(2 * np.pi)).sum(axis=-1)
        return -squares / 2 - self.log_det

    def sample(
        self, rng: np.random.Generator, n_participants: int
    ) -> Float[np.ndarray, "participants parameters"]:
        """New participants, by Latin hypercube sampling of ε (McKay, Beckman and Conover 1979).

        Each is a draw from the population, and even a small sample has nearly the population's spread.
        """
        uniform = np.empty((n_participants, self.cholesky.shape[-1]))
        for column in uniform.T:
            column[:] = (rng.permutation(n_participants) + rng.random(n_participants)) / n_participants
        return self.from_noncentered(scipy.special.ndtri(uniform))

    def summary(self, from_linked: Callable[[Any], Any]) -> dict[str, Any]:
        """Each parameter's median and central 95% in natural units, through the rising map `from_linked`."""
        return {
            "median": from_linked(self.loc),
            "2.5%": from_linked(self.loc - _CENTRAL_95 * self.sd),
            "97.5%": from_linked(self.loc + _CENTRAL_95 * self.sd),
        }
