"""A sample site of the hierarchical model: one latent quantity, its prior, and its link.

The sampler works with the linked value, link(value), which Stan would call unconstrained. A default prior is
a normal of the linked value itself. A user's is a density p of the value, so that the linked value has the
density p(value)·|d value / d linked|.
"""

import contextlib
import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import constraints

from kfjax.models.checks import prior_limits
from kfjax.models.transforms import Link
from kfjax.population.exchangeable import is_diagonal
from kfjax.utils.modules import replace

_REJECTION_DRAWS = 256  # from a truncated prior, of which one must lie within the bounds


class Site(eqx.Module):
    """A NumPyro sample site, and the coordinate in which the sampler moves it.

    Attributes:
        prior: Of the value, or of the linked value if `on_link`.
        loc, scale: Roughly the prior's mean and SD on the link's scale. They only guide the sampler.
        truncated: Whether the link's range is narrower than the prior's.
        cholesky, inverse_cholesky: For normals that are correlated along the first axis, the Cholesky factor
            of their covariance, and its inverse. `prior` is then each element's marginal.
    """

    prior: Any
    link: Link
    loc: np.ndarray
    scale: np.ndarray
    name: str = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    on_link: bool = eqx.field(static=True, default=False)
    truncated: bool = eqx.field(static=True, default=False)
    cholesky: np.ndarray | None = None
    inverse_cholesky: np.ndarray | None = None

    @classmethod
    def normal(
        cls, name: str, shape: tuple[int, ...], mean: Any, sd: Any, link: Link | None = None
    ) -> "Site":
        """A site that is normal, on the scale of `link` if there is one."""
        mean, sd = np.asarray(mean, float), np.asarray(sd, float)
        link = link or Link(-np.inf, np.inf)
        return cls(distributions.Normal(mean, sd), link, mean, sd, name, shape, link.ends != "none")

    @classmethod
    def correlated(cls, name: str, shape: tuple[int, ...], covariance: np.ndarray) -> "Site":
        """Normals around 0, with this covariance along the first axis and independent along any other."""
        site = cls.normal(name, shape, 0, np.sqrt(np.diag(covariance)).reshape(-1, *[1] * len(shape[1:])))
        if is_diagonal(covariance):
            return site
        cholesky = np.linalg.cholesky(covariance)
        return replace(site, cholesky=cholesky, inverse_cholesky=np.linalg.inv(cholesky))

    @classmethod
    def half_normal(cls, name: str, scale: Any) -> "Site":
        prior = distributions.HalfNormal(np.asarray(scale))
        # The logarithm of a half-normal has about this median. Its SD is π/√8 = 1.11, so 0.8 understates the
        # spread. That narrows the sampler's first guess, and leaves the prior as it is.
        return cls(prior, Link(0, np.inf), np.asarray(np.log(scale) - 0.4), np.asarray(0.8), name, ())

    def with_prior(self, prior: Any) -> "Site":
        """This site with a user's prior, if there is one, truncated to this site's support."""
        if prior is None:
            return self
        limits = prior_limits(prior)
        low, high = max(limits[0], float(self.link.low)), min(limits[1], float(self.link.high))
        if low >= high:
            raise ValueError(
                f"The prior of {self.name} lies outside its bounds. Widen them with model.bound."
            )
        link, central = (
            Link(low, high),
            self.link.from_linked(self.loc + np.multiply.outer([-1.96, 1.96], self.scale)),
        )
        with contextlib.suppress(NotImplementedError):  # an improper prior has no draws
            draws = np.asarray(prior.sample(jax.random.key(0), (2000,)), float)
            inside = draws[(draws > low) & (draws < high)]
            central = np.quantile(inside, [0.025, 0.975]) if len(inside) > 20 else central
        loc, scale = link.moments(central.min(), central.max())
        changes = {"prior": prior, "link": link, "loc": loc, "scale": scale, "on_link": False}
        return replace(self, **changes, truncated=(low, high) != limits, cholesky=None, inverse_cholesky=None)

    def log_density(self, linked: Array) -> Array:
        """The prior's log density of the linked value, for each element given those before it."""
        if self.inverse_cholesky is not None:
            log_jacobian = jnp.log(jnp.diag(self.inverse_cholesky)).reshape(self.scale.shape)
            return jax.scipy.stats.norm.logpdf(self.inverse_cholesky @ linked) + log_jacobian
        if self.on_link:
            return self._log_prob(linked)
        return self._log_prob(self.link.from_linked(linked)) + self.link.log_jacobian(linked)

    @property
    def distribution(self) -> Any:
        """The prior of the value, as NumPyro takes it."""
        if self.cholesky is not None:
            return _CorrelatedNormals(self)
        return _TransformedPrior(self) if self.on_link or self.truncated else self.prior.expand(self.shape)

    def _log_prob(self, value: Array) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return self.prior.log_prob(value)


class _TransformedPrior(distributions.Distribution):
    """A prior that is put through a link, or truncated without being normalised again."""

    pytree_data_fields = ("site",)

    def __init__(self, site: Site) -> None:
        self.site = site
        super().__init__(site.shape)

    @property
    def support(self) -> Any:
        low, high, ends = dataclasses.astuple(self.site.link)
        if ends == "both":
            return constraints.interval(low, high)
        return constraints.greater_than(low) if ends == "low" else constraints.less_than(high)

    def log_prob(self, value: Array) -> Array:
        linked = self.site.link.to_linked(jnp.asarray(value))
        return self.site.log_density(linked) - self.site.link.log_jacobian(linked)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        site, shape = self.site, (*sample_shape, *self.batch_shape)
        if site.on_link:
            return site.link.from_linked(site.prior.sample(key, shape))
        draws = site.prior.sample(key, (_REJECTION_DRAWS, *shape))
        inside = (draws > site.link.low) & (draws < site.link.high)
        first = jnp.take_along_axis(draws, jnp.argmax(inside, axis=0, keepdims=True), axis=0)[0]
        return jnp.where(inside.any(axis=0), first, jnp.nan)


class _CorrelatedNormals(distributions.Distribution):
    """A site's correlated normals, as one event."""

    pytree_data_fields = ("site",)
    support = property(lambda self: constraints.independent(constraints.real, len(self.event_shape)))

    def __init__(self, site: Site) -> None:
        self.site = site
        super().__init__((), site.shape)

    def log_prob(self, value: Array) -> Array:
        each = jax.vmap(self.site.log_density)(jnp.reshape(value, (-1, *self.event_shape)))
        return each.reshape(*value.shape[: -len(self.event_shape)], -1).sum(axis=-1)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        standard = jax.random.normal(key, (math.prod(sample_shape), *self.event_shape))
        return jnp.einsum("ij,nj...->ni...", self.site.cholesky, standard).reshape(
            *sample_shape, *self.event_shape
        )
