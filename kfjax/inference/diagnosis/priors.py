"""Each site's prior: its properties, and draws from it.

The properties come from evaluating the prior and not from its class, so they hold through masks, plates and
transformed distributions.
"""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kfjax.inference.diagnosis.density import Density, Position

# The unconstrained values at which each log prior is evaluated.
_TEST_POINTS = 0.3, 1.1
# At this unconstrained value and at half of it, a transform onto a bounded side has reached its bound.
_FAR = 60


class PriorProperties(NamedTuple):
    """What is known of one site's prior.

    Attributes:
        constrained: Its support is not the whole real line.
        flat: Its log density is 0, as for `ImproperUniform` or a masked distribution.
        improper: It is flat on an unbounded support.
        standard_normal: Every element is N(0, 1).
        hierarchical: It depends on other latent sites.
    """

    constrained: bool
    flat: bool
    improper: bool
    standard_normal: bool
    hierarchical: bool


class PriorDraws(NamedTuple):
    """Draws from the joint prior. The sites that could not be sampled hold posterior draws instead."""

    positions: Float[np.ndarray, "draws coordinates"]
    values: Float[np.ndarray, "draws parameters"]
    unsampled_sites: set[str]


class _Evaluation(NamedTuple):
    """One site's log prior at the test points, and its values at ∓`_FAR` and at half of that."""

    log_probs: Any
    lowest: Any
    low: Any
    high: Any
    highest: Any


def classify_priors(density: Density, position: Position) -> dict[str, PriorProperties]:
    """Evaluate each prior at fixed points, with the other sites at `position` and then moved a little."""

    @jax.jit
    def evaluate(position: Array) -> dict[str, _Evaluation]:
        evaluations = {}

        def record(site: dict[str, Any], transform: Any) -> Array:
            x = density.site_coordinates(position, site["name"])
            near = [transform(jnp.full_like(x, point)) for point in _TEST_POINTS]
            far = [transform(jnp.full_like(x, point)) for point in (-_FAR, -_FAR / 2, _FAR / 2, _FAR)]
            log_probs = jnp.stack([site["fn"].log_prob(each).sum() for each in near])
            evaluations[site["name"]] = _Evaluation(log_probs, *far)
            return x

        density.run(record)
        return evaluations

    moved = position + np.random.default_rng(0).uniform(0.1, 0.2, density.size)
    before, after = jax.device_get((evaluate(position), evaluate(moved)))
    return {name: _classify(before[name], after[name]) for name in before}


def _classify(prior: _Evaluation, after_move: _Evaluation) -> PriorProperties:
    standard_normal = -prior.lowest.size * (np.square(_TEST_POINTS) + math.log(2 * math.pi)) / 2
    bounded = np.allclose(prior.lowest, prior.low) and np.allclose(prior.high, prior.highest)
    flat = not prior.log_probs.any()
    return PriorProperties(
        constrained=not (np.all(prior.lowest == -_FAR) and np.all(prior.highest == _FAR)),
        flat=flat,
        improper=flat and not bounded,
        standard_normal=np.allclose(prior.log_probs, standard_normal),
        hierarchical=not np.array_equal(prior.log_probs, after_move.log_probs, equal_nan=True),
    )


def sample_prior(
    density: Density,
    priors: dict[str, PriorProperties],
    fallback: Float[np.ndarray, "draws coordinates"],
    seed: int,
) -> PriorDraws:
    """Ancestral sampling, with a draw for each row of `fallback`. A site with no sampler keeps that row's."""
    unsampled = set(density.sites)

    def draw(position: Array, key: Array) -> tuple[Array, Array]:
        keys = dict(zip(density.sites, jax.random.split(key, len(density.sites)), strict=True))

        def draw_site(site: dict[str, Any], transform: Any) -> Array:
            name = site["name"]
            x = density.site_coordinates(position, name)
            if not priors[name].flat:
                with contextlib.suppress(NotImplementedError):
                    x = transform.inv(site["fn"].sample(keys[name], site["kwargs"].get("sample_shape", ())))
                    unsampled.discard(name)
            elif not priors[name].improper and (x.shape == density.sites[name].shape or x.size == 1):
                # Flat on an interval, or on a simplex of two: the logit of a uniform draw is logistic.
                x = jax.random.logistic(keys[name], x.shape)
                unsampled.discard(name)
            return x

        trace = density.run(draw_site)
        return trace.position, trace.values

    keys = jax.random.split(jax.random.key(seed), len(fallback))
    positions, values = jax.device_get(jax.jit(jax.vmap(draw))(fallback, keys))
    return PriorDraws(positions, values, unsampled)
