"""What each site's prior is like, learnt by evaluating it rather than from its class."""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kfjax.inference.diagnosis.density import LIKELIHOOD, Density

# Fewer numbers than this make no population.
MIN_EFFECTS = 3
_PROBES = 0.3, 1.1


class Traits(NamedTuple):
    """One site's prior."""

    constrained: bool
    improper: bool  # Flat on an unbounded support.
    flat: bool
    standard: bool  # N(0, 1) in every element.
    dependent: bool  # It changes with other latent sites.


def describe(density: Density, position: np.ndarray) -> dict[str, Traits]:
    """Probe each prior at fixed points of its own, with the other sites at `position` and then beside it."""

    def probe(at: Array) -> dict[str, Any]:
        seen = {}

        def choose(site: dict[str, Any], transform: Any) -> Array:
            part = density.part(at, site["name"])
            near = [transform(jnp.full_like(part, point)) for point in _PROBES]
            far = [transform(jnp.full_like(part, point)) for point in (-60, -30, 30, 60)]
            seen[site["name"]] = jnp.stack([site["fn"].log_prob(each).sum() for each in near]), far
            return part

        density.run(choose)
        return seen

    beside = position + np.random.default_rng(0).uniform(0.1, 0.2, density.size)
    here, there = jax.device_get(list(map(jax.jit(probe), (position, beside))))
    traits = {}
    for name, (log_probs, far) in here.items():
        standard = -far[0].size * (np.square(_PROBES) + math.log(2 * math.pi)) / 2
        bounded = np.allclose(far[0], far[1]) and np.allclose(far[2], far[3])
        flat = not log_probs.any()
        traits[name] = Traits(
            constrained=not (np.all(far[0] == -60) and np.all(far[3] == 60)),
            improper=flat and not bounded,
            flat=flat,
            standard=np.allclose(log_probs, standard),
            dependent=not np.array_equal(log_probs, there[name][0], equal_nan=True),
        )
    return traits


def random_effects(density: Density, traits: dict[str, Traits], position: np.ndarray, most: int) -> set[str]:
    """The sites that look like a population's members: centred on other sites, or non-centred N(0, 1).

    In a model of up to `most` coordinates, an N(0, 1) site counts only if other sites scale it.
    """
    sizes = {name: math.prod(site.shape) for name, site in density.sites.items()}
    centred = {name for name in sizes if traits[name].dependent}
    standard = {name for name in sizes if traits[name].standard and sizes[name] >= MIN_EFFECTS}
    if standard and density.size <= most:
        standard = _scaled(density, sorted(standard), position)
    return standard | (centred if sum(sizes[name] for name in centred) >= MIN_EFFECTS else set())


def _scaled(density: Density, sites: list[str], position: np.ndarray) -> set[str]:
    """Those sites whose stretching one fixed move of the others can undo, as τ does in τ·z, whatever z is.

    The likelihood's slope along the stretch is then a fixed combination of its other slopes.
    """
    own = np.zeros((len(sites), density.size), bool)
    for row, name in zip(own, sites, strict=True):
        row[density.sites[name].coordinates] = True
    rest = ~own.any(axis=0)
    noise = np.random.default_rng(0).normal(size=(2 * (rest.sum() + len(sites)) + 20, density.size))
    points = np.where(rest, position, noise)
    slopes = np.array([density.slope(point, LIKELIHOOD)[1] for point in points])
    table = np.column_stack([(slopes * points) @ own.T, slopes[:, rest]])
    for axis in 0, 1:  # every column and every point then counts alike
        table = np.nan_to_num(table / np.nanmax(np.abs(table), axis=axis, keepdims=True))

    def is_explained(column: int) -> bool:
        others, stretch = np.delete(table, column, axis=1), table[:, column]
        left = stretch - others @ np.linalg.lstsq(others, stretch)[0]
        return bool(np.linalg.norm(left) <= 1e-6 * np.linalg.norm(stretch))

    return {name for column, name in enumerate(sites) if is_explained(column)}


def draw(
    density: Density, traits: dict[str, Traits], fallback: Float[np.ndarray, "points coordinates"], seed: int
) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """Positions and values from the prior, and the sites with no sampler, which keep their `fallback`."""
    kept = set(density.sites)

    def one(position: Array, key: Array) -> tuple[Array, Array]:
        keys = dict(zip(density.sites, jax.random.split(key, len(density.sites)), strict=True))

        def choose(site: dict[str, Any], transform: Any) -> Array:
            name = site["name"]
            part = density.part(position, name)
            if not traits[name].flat:
                with contextlib.suppress(NotImplementedError):
                    part = transform.inv(
                        site["fn"].sample(keys[name], site["kwargs"].get("sample_shape", ()))
                    )
                    kept.discard(name)
            elif not traits[name].improper and (part.shape == density.sites[name].shape or part.size == 1):
                # An interval, or a simplex of two: the logit of a uniform draw is logistic.
                part = jax.random.logistic(keys[name], part.shape)
                kept.discard(name)
            return part

        return density.run(choose)[:2]

    keys = jax.random.split(jax.random.key(seed), len(fallback))
    positions, values = jax.device_get(jax.jit(jax.vmap(one))(fallback, keys))
    return positions, values, kept
