"""The LKJ prior of a correlation matrix Ω, in terms of partial correlations.

LKJ(η) has the density p(Ω) ∝ det(Ω)^(η − 1), so η = 1 is uniform over all correlation matrices. Number K
variables from 0, and let pᵢⱼ for i < j be the correlation of i and j given the variables before i. Any values
from −1 to 1 make a valid Ω, and under LKJ(η) they are independent, with

    (pᵢⱼ + 1)/2 ~ Beta(bᵢ, bᵢ),    bᵢ = η + (K − 2 − i)/2

(Lewandowski, Kurowicka and Joe 2009, *Generating random correlation matrices based on vines and extended
onion method*). So they are one more bounded site, and need no transform of their own. Ω's Cholesky factor is

    Lⱼᵢ = pᵢⱼ ∏ₖ √(1 − pₖⱼ²) over k < i,    with pⱼⱼ = 1.

Pairs are always in the order (0, 1), (0, 2), …, (1, 2), ….
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its modules load on first use, which keeps a plain fit's start short
from jaxtyping import Array, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import constraints

from kfjax.models.site_names import PARTIAL_CORRELATION
from kfjax.models.transforms import Link
from kfjax.population.sites import Site


def partial_correlation_site(size: int, concentration: float) -> Site:
    """The partial correlations of `size` variables under LKJ(`concentration`)."""
    given, _ = np.triu_indices(size, 1)
    b = concentration + (size - 2 - given) / 2
    linked_sd = np.sqrt(2 * scipy.special.polygamma(1, b))  # that of the logit of Beta(b, b)
    return Site(_SymmetricBeta(b), Link(-1, 1), np.zeros(len(b)), linked_sd, PARTIAL_CORRELATION, b.shape)


class _SymmetricBeta(distributions.Distribution):
    """Beta(b, b), stretched to run from −1 to 1."""

    pytree_data_fields = ("b", "log_normalizer")
    support = property(lambda _: constraints.interval(-1.0, 1.0))

    def __init__(self, b: np.ndarray) -> None:
        self.b, self.log_normalizer = b, scipy.special.betaln(0.5, b)
        super().__init__(b.shape)

    def log_prob(self, value: Array) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return (self.b - 1) * jnp.log1p(-(value**2)) - self.log_normalizer

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        return 2 * jax.random.beta(key, self.b, self.b, (*sample_shape, *self.batch_shape)) - 1
