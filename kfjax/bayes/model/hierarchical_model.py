"""The generative model that `kf.sample` samples, as a pytree. `Hierarchy` wraps it as a NumPyro model.

Each parameter θ has a link, which maps its support or the user's bounds onto the real line, and η = link(θ).
N(m, s) is the normal that puts 95% of η on the parameter's typical range. For participant n, in Stan's
notation and with the default priors of `population/priors.py`:

    // A partially pooled parameter. x[n] is a row of a centred between-person design.
    mu ~ normal(m, s);
    sigma ~ normal(0, s) T[0, ];
    effect ~ multi_normal(0, square(2 * s) * C);                 // C is from population/exchangeable.py
    offset[n] ~ std_normal();
    eta[n] = mu + x[n] * effect + sigma * offset[n];

    // If it varies over K conditions, that is its average. H holds K - 1 contrasts of the K levels.
    mu_shift ~ normal(0, s);                                     // K - 1 of them
    sigma_shift ~ normal(0, s / 2) T[0, ];
    effect_shift[, j] ~ multi_normal(0, square(2 * s) * C);
    offset_shift[n] ~ std_normal();                              // K - 1 for each participant
    eta[n, k] += (mu_shift + x[n] * effect_shift + sigma_shift * offset_shift[n]) * H[, k];

    // In a correlated population, every parameter and level has its own mu, sigma and effect, as above.
    Omega ~ lkj_corr(1);                                         // sampled as in population/lkj.py
    eta[n] = mu + x[n] * effect + diag_pre_multiply(sigma, cholesky_decompose(Omega)) * offset[n];

    // A shared parameter, which with complete pooling is every one.
    eta ~ normal(m, s);

    // A parameter that is not pooled.
    eta[n] ~ normal(m, s);

    // The responses.
    theta[n] = inverse_link(eta[n]);
    target += log p(response[n, t] | theta[n], n's earlier trials in the block);     // for each scored t

The pooled parameters together are one `NormalPopulation`, η = loc + Z·L·offset, with L = diag(sigma) if
they are uncorrelated. A user's prior replaces that of mu, sigma, effect or Omega, or for a shared or unpooled
parameter that of θ itself.

This fixes the posterior. The coordinates in which NUTS explores it are the business of `mcmc/`.
"""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float

from kfjax.bayes.model.likelihood import Likelihood
from kfjax.bayes.model.product_reparam import ProductReparam
from kfjax.models.site_names import CORRELATION, PARTIAL_CORRELATION
from kfjax.models.transforms import Link
from kfjax.population.distribution import NormalPopulation
from kfjax.population.sites import Site
from kfjax.population.terms import Term, build_population, pairwise_correlations


class RandomEffect(eqx.Module):
    """A term of the population, mu + x·effect + sigma·offset, with a sample site for each of its unknowns."""

    term: Term
    mu: Site
    sigma: Site
    effect: Site | None
    offset: Site

    @property
    def loadings(self) -> Float[np.ndarray, "components parameters"]:
        return self.term.loadings

    @property
    def columns(self) -> tuple[int, ...]:
        return self.term.columns

    @property
    def group_sites(self) -> list[Site]:
        """Those that describe the population, ending with sigma."""
        return [site for site in (self.mu, self.effect, self.sigma) if site is not None]


class HierarchicalModel(eqx.Module):
    """The sites of the module's docstring, and the likelihood.

    Attributes:
        random_effects: Those of the partially pooled parameters.
        shared: A scalar site for each parameter that has one value for everyone.
        unpooled: A site with an element for each participant, for each parameter that is not pooled.
        links: Each free parameter's link.
        product_reparam: The products of parameters in which the sampler's surrogates are quadratic. They are
            no part of the posterior.
        names: The free parameters in order.
        partial_correlation: Of the random effects, if they are correlated.
    """

    random_effects: list[RandomEffect]
    shared: list[Site]
    unpooled: list[Site]
    links: list[Link]
    product_reparam: ProductReparam
    likelihood: Likelihood
    names: tuple[str, ...] = eqx.field(static=True)
    partial_correlation: Site | None = None

    @property
    def group_sites(self) -> list[Site]:
        """The sites that all participants depend on: the population's, and then the shared parameters."""
        population = [site for each in self.random_effects for site in each.group_sites]
        return population + ([self.partial_correlation] if self.partial_correlation else []) + self.shared

    @property
    def local_sites(self) -> list[Site]:
        """The local sites, whose first axis is the participants."""
        return [each.offset for each in self.random_effects] + self.unpooled

    @property
    def sigma_indices(self) -> np.ndarray:
        """The index of each random effect's sigma among the group sites' elements, laid end to end."""
        sizes = [sum(math.prod(site.shape) for site in each.group_sites) for each in self.random_effects]
        return np.cumsum(sizes, dtype=int) - 1

    @property
    def correlation_indices(self) -> np.ndarray:
        """Those of the partial correlations, which follow the last sigma."""
        if self.partial_correlation is None:
            return np.zeros(0, int)
        return self.sigma_indices[-1] + 1 + np.arange(*self.partial_correlation.shape)

    @property
    def is_multiplied(self) -> np.ndarray:
        """For each local coordinate, whether `product_reparam` multiplies its parameter."""
        pooled = [each.columns[0] for each in self.random_effects for _ in range(len(each.loadings))]
        unpooled = [self.names.index(site.name) for site in self.unpooled]
        return self.product_reparam.is_multiplied[pooled + unpooled]

    def population(self, values: dict[str, Any]) -> NormalPopulation:
        """That of the pooled parameters, given the group sites' values. The others have rows of 0."""
        n_participants, n_parameters = self.likelihood.n_participants, len(self.names)
        loc = jnp.zeros((n_participants, n_parameters))
        if not self.random_effects:
            return NormalPopulation(loc, jnp.zeros((0, 0)), jnp.zeros((n_parameters, 0)))
        population = build_population([each.term for each in self.random_effects], values)
        return population._replace(loc=loc + population.loc)

    def sample_parameters(self) -> dict[str, Array]:
        """Run the prior as a NumPyro model. Gives each participant's parameters."""
        sites = self.group_sites + self.local_sites
        values = {site.name: numpyro.sample(site.name, site.distribution) for site in sites}
        for name, value in (params := self.params(values)).items():
            if name not in values:
                numpyro.deterministic(name, value)
        if self.partial_correlation is not None:
            terms = [each.term for each in self.random_effects]
            numpyro.deterministic(CORRELATION, pairwise_correlations(terms, values[PARTIAL_CORRELATION]))
        return params

    def params(self, values: dict[str, Any]) -> dict[str, Array]:
        """Each participant's θ, given every site's value."""
        n_participants = self.likelihood.n_participants
        offsets = [values[each.offset.name].reshape(n_participants, -1) for each in self.random_effects]
        noncentered = jnp.hstack([jnp.zeros((n_participants, 0)), *offsets])
        params = self.from_linked(self.population(values).from_noncentered(noncentered).T)
        for site in self.shared + self.unpooled:
            params[site.name] = jnp.broadcast_to(values[site.name], n_participants)
        return params

    def from_linked(self, linked: Float[Array, "parameters participants"]) -> dict[str, Any]:
        """θ by name, from η."""
        return {name: self.links[index].from_linked(linked[index]) for index, name in enumerate(self.names)}

    def affine(
        self, group: dict[str, Array]
    ) -> tuple[Float[Array, "parameters participants"], Float[Array, "local parameters"]]:
        """`loc` and `scale` in η = loc + scaleᵀ·ε for all parameters, given the group sites' linked values.

        ε holds a participant's local sites. Those are the offsets, and then the unpooled parameters
        standardised by their priors, so that under the prior ε is about N(0, I). For the pooled parameters,
        `scale` is the transpose of `NormalPopulation.scale`.
        """
        population = self.population(
            {site.name: site.link.from_linked(group[site.name]) for site in self.group_sites}
        )
        unit_row = dict(zip(self.names, np.eye(len(self.names))[:, None], strict=True))
        loc = population.loc + sum(group[site.name] * unit_row[site.name] for site in self.shared)
        loc += sum(site.loc * unit_row[site.name] for site in self.unpooled)
        unpooled = [site.scale * unit_row[site.name] for site in self.unpooled]
        return loc.T, jnp.concatenate([population.scale.T, *unpooled])
