"""The joint density of a group's parameters and choices, as a pytree that is also a NumPyro model."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float

from kfjax.bayes.model.likelihood import Likelihood
from kfjax.bayes.model.product_reparam import ProductReparam
from kfjax.population.sites import Site


class RandomEffect(eqx.Module):
    """Something that is normally distributed over people: mu + design · effect + sigma · offset.

    It is a parameter's linked value or, for one that varies by condition, its average or its shifts.

    Attributes:
        loadings: What one unit of each of its components adds to each parameter's linked value.
    """

    mu: Site
    sigma: Site
    effect: Site | None
    offset: Site
    design: Float[np.ndarray, "participants terms"] | None
    loadings: Float[np.ndarray, "components parameters"]
    columns: tuple[int, ...] = eqx.field(static=True)  # the parameters that it adds to

    @property
    def group_sites(self) -> list[Site]:
        return [site for site in (self.mu, self.effect, self.sigma) if site is not None]

    def mean(self, values: dict[str, Any], rows: Any) -> Any:
        """Its mean part of the linked values at these `rows` of the design, for any leading axes of draws."""
        mu, size = values[self.mu.name], len(self.loadings)
        lead = mu.shape[: mu.ndim - len(self.mu.shape)]
        mean = mu.reshape(*lead, 1, size)
        if self.effect is not None and rows is not None:
            mean = mean + rows @ values[self.effect.name].reshape(*lead, -1, size)
        return mean @ self.loadings


class HierarchicalModel(eqx.Module):
    """Each parameter comes from `terms`, or is a site of its own: one of `shared` or of `separate`."""

    terms: list[RandomEffect]
    shared: list[Site]
    separate: list[Site]
    scaling: ProductReparam
    likelihood: Likelihood
    names: tuple[str, ...] = eqx.field(static=True)

    @property
    def group_sites(self) -> list[Site]:
        return [site for term in self.terms for site in term.group_sites] + self.shared

    @property
    def own_sites(self) -> list[Site]:
        """Those whose first axis is the participants."""
        return [term.offset for term in self.terms] + self.separate

    @property
    def sigmas(self) -> np.ndarray:
        """The place of each term's sigma among the elements of the group's sites."""
        sizes = [sum(math.prod(site.shape) for site in term.group_sites) for term in self.terms]
        return np.cumsum(sizes, dtype=int) - 1

    @property
    def late(self) -> np.ndarray:
        """Which of a participant's own coordinates belong to parameters that `scaling` gives a factor."""
        scaled = self.scaling.scaled
        terms = [scaled[term.columns[0]] for term in self.terms for _ in range(len(term.loadings))]
        return np.array(terms + [scaled[self.names.index(site.name)] for site in self.separate], bool)

    def sample_parameters(self) -> dict[str, Array]:
        sites = self.group_sites + self.own_sites
        values = {site.name: numpyro.sample(site.name, site.distribution) for site in sites}
        for name, value in (params := self.params(values)).items():
            if name not in values:
                numpyro.deterministic(name, value)
        return params

    def params(self, values: dict[str, Any]) -> dict[str, Array]:
        """Each participant's parameters, given every site's value."""
        count = self.likelihood.count
        linked = jnp.zeros((count, len(self.names)))
        for term in self.terms:
            deviation = values[term.sigma.name] * values[term.offset.name].reshape(count, -1)
            linked = linked + term.mean(values, term.design) + deviation @ term.loadings
        direct = {site.name for site in self.shared + self.separate}
        return {
            name: jnp.broadcast_to(values[name], count) if name in direct else value
            for name, value in self.unlinked(linked.T).items()
        }

    def unlinked(self, linked: Any) -> dict[str, Any]:
        return {name: self.scaling.links[index](linked[index]) for index, name in enumerate(self.names)}

    def affine(self, group: dict[str, Array]) -> tuple[Array, Array]:
        """The linked values are `center + stretch.T @ standard`, given the group's linked sites.

        `standard` holds each participant's own sites, which are then about N(0, 1) under the prior.
        """
        values = {site.name: site.link(group[site.name]) for site in self.group_sites}
        axes = dict(zip(self.names, np.eye(len(self.names))[:, None], strict=True))
        center = jnp.zeros((self.likelihood.count, len(self.names)))
        center += sum(term.mean(values, term.design) for term in self.terms)
        center += sum(group[site.name] * axes[site.name] for site in self.shared)
        center += sum(site.center * axes[site.name] for site in self.separate)
        rows = [values[term.sigma.name] * term.loadings for term in self.terms]
        rows += [site.spread * axes[site.name] for site in self.separate]
        return center.T, jnp.concatenate([jnp.zeros((0, len(self.names))), *rows])
