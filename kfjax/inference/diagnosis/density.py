"""A NumPyro model as functions of one unconstrained vector, with the prior and the likelihood kept apart.

A *position* is that vector, and its entries are *coordinates*. Its *values* are the same point in natural
units, one for each named parameter. The counts differ where a site is, say, a simplex.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import compute_log_probs

from kfjax.inference.diagnosis.convergence import element_names

Position = Float[np.ndarray, " coordinates"]
# Given a site and the transform onto its support, gives the site's unconstrained value.
Chooser = Callable[[dict[str, Any], Any], Array]

# Weights on the terms of the log density: prior, likelihood and log Jacobian.
POSTERIOR, NATURAL, LIKELIHOOD, PRIOR = np.array([[1.0, 1, 1], [1, 1, 0], [0, 1, 0], [1, 0, 1]])


class Site(NamedTuple):
    """Where a latent site lies in a position and among the values."""

    free_shape: tuple[int, ...]
    coordinates: slice
    shape: tuple[int, ...]
    values: slice


class Visit(NamedTuple):
    """One run of the model."""

    position: Float[Array, " coordinates"]
    values: Float[Array, " parameters"]
    priors: Float[Array, " sites"]
    terms: Float[Array, " 3"]


class Density:
    """The log density of `model(*args, **kwargs)`. Each function compiles once, on first use.

    Create and use it under `jax.enable_x64(True)`.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        # JAX remembers the precision in which it traced each NumPy array, and a view is a new array to it.
        self._args, self._kwargs = jax.tree.map(_view, (args, dict(kwargs)))
        self._model = model
        if self._reads_narrowed_arrays():
            jax.clear_caches()
        self.sites = self._find_sites()
        self.names = [
            each
            for name, site in self.sites.items()
            for each in element_names(name, site.shape, (labels or {}).get(name))
        ]
        self.size = sum(math.prod(site.free_shape) for site in self.sites.values())
        self._visit = jax.jit(self._at)
        self._slope = jax.jit(jax.value_and_grad(self.log_density))
        self._bend = jax.jit(self._hessian_product)
        self._unconstrain = jax.jit(jax.vmap(self._position_of))

    def run(self, choose: Chooser) -> Visit:
        """Run the model, with each latent site where `choose` puts it."""
        free, log_jacobian = {}, []

        def substitute(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["fn"].support.is_discrete:
                raise ValueError(
                    f"The latent site {site['name']!r} is discrete, so it has no gradient. Sum it out of the "
                    "model, for example with `MixtureSameFamily`."
                )
            transform = biject_to(site["fn"].support)
            free[site["name"]] = chosen = choose(site, transform)
            value = transform(chosen)
            log_jacobian.append(jnp.sum(transform.log_abs_det_jacobian(chosen, value)))
            return value

        model = handlers.substitute(handlers.seed(self._model, 0), substitute_fn=substitute)
        log_probs, trace = compute_log_probs(model, self._args, self._kwargs, {})
        if not free:
            raise ValueError(
                "The model has no latent `numpyro.sample` site, so there is nothing to diagnose."
            )
        priors = jnp.stack([log_probs.pop(name) for name in free])
        return Visit(
            jnp.concatenate([jnp.ravel(each) for each in free.values()]),
            jnp.concatenate([jnp.ravel(trace[name]["value"]) for name in free]),
            priors,
            jnp.stack([priors.sum(), sum(log_probs.values(), 0.0), sum(log_jacobian)]),
        )

    def part(self, position: Any, name: str) -> Array:
        """One site's share of a position."""
        return position[self.sites[name].coordinates].reshape(self.sites[name].free_shape)

    def log_density(self, position: Any, weights: Any = POSTERIOR) -> Array:
        """The weighted sum of the terms, for use inside JAX."""
        return jnp.sum(jnp.where(weights != 0, weights * self._at(position).terms, 0))

    def visit(self, position: Position) -> Visit:
        return Visit(*map(np.asarray, self._visit(position)))  # type: ignore[arg-type]

    def height(self, position: Position, weights: np.ndarray = POSTERIOR) -> float:
        """The weighted sum of the terms, which is −∞ where it is undefined."""
        height = sum(np.asarray(self._visit(position).terms)[weights != 0].tolist())
        return -math.inf if math.isnan(height) else height

    def slope(self, position: Position, weights: np.ndarray = POSTERIOR) -> tuple[float, Position]:
        """The height and its gradient."""
        height, gradient = self._slope(position, weights)
        return float(height), np.asarray(gradient)

    def curvature(self, position: Position, weights: np.ndarray = POSTERIOR) -> np.ndarray:
        """Minus the Hessian. It is built a row at a time, so it needs no more memory than a gradient."""
        return -np.array([self._bend(position, weights, row) for row in np.eye(self.size)])

    def unconstrain(self, values: Float[np.ndarray, "points parameters"]) -> np.ndarray:
        return np.asarray(self._unconstrain(values))

    def _at(self, position: Any) -> Visit:
        return self.run(lambda site, _: self.part(position, site["name"]))

    def _hessian_product(self, position: Array, weights: Array, direction: Array) -> Array:
        return jax.jvp(lambda at: jax.grad(self.log_density)(at, weights), (position,), (direction,))[1]

    def _position_of(self, values: Array) -> Array:
        def choose(site: dict[str, Any], transform: Any) -> Array:
            place = self.sites[site["name"]]
            return transform.inv(values[place.values].reshape(place.shape))

        return self.run(choose).position

    def _reads_narrowed_arrays(self) -> bool:
        """Whether the model's own global arrays, of which no view can be passed, were traced in 32 bits."""
        try:
            constants = jax.make_jaxpr(lambda: self.run(_origin))().consts
        except TypeError:  # an error of the model's own is raised again at its next run
            return True
        return any(
            isinstance(each, np.ndarray) and each.dtype in (np.float32, np.int32) for each in constants
        )

    def _find_sites(self) -> dict[str, Site]:
        sites: dict[str, Site] = {}

        def choose(site: dict[str, Any], transform: Any) -> Array:
            shape = _shape(site)
            free_shape = tuple(transform.inverse_shape(shape))
            coordinate = sum(math.prod(each.free_shape) for each in sites.values())
            value = sum(math.prod(each.shape) for each in sites.values())
            coordinates = slice(coordinate, coordinate + math.prod(free_shape))
            sites[site["name"]] = Site(free_shape, coordinates, shape, slice(value, value + math.prod(shape)))
            return jnp.zeros(free_shape)

        jax.eval_shape(lambda: self.run(choose))
        return sites


def _shape(site: dict[str, Any]) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"].get("sample_shape", ())))


def _origin(site: dict[str, Any], transform: Any) -> Array:
    return jnp.zeros(transform.inverse_shape(_shape(site)))


def _view(leaf: Any) -> Any:
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf
