"""Coordinates in which the hierarchical posterior is close to N(0, I).

Given the group's parameters, a normal prior and a quadratic stand-in for a participant's log-likelihood make
a normal, and the participant's coordinates are measured from its mean in its SDs. That is the centred form for
what their data pin down, and the non-centred form for what they do not. The stand-in only shapes the
coordinates: the density in them is the exact posterior's, with the Jacobian.

Participants are on the last axis of every array here, where they fill a CPU's vector registers.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from kfjax.inference.sampling.joint import Joint
from kfjax.inference.sampling.sites import Site

Position = Float[Array, " coordinates"]


class Quadratic(NamedTuple):
    """information·x − ½ x·precision·x for each participant."""

    precision: Float[np.ndarray, "size size participants"]
    information: Float[np.ndarray, "size participants"]


class Guide(NamedTuple):
    """A normal for the group's sites, and the stand-ins for the log-likelihoods.

    Attributes:
        root: The normal's covariance is `root @ root.T`.
        scaled: A function of the linked values times their factors.
        linear: The same with the factors linearised, as a function of the linked values.
    """

    mean: Float[np.ndarray, " group"]
    root: Float[np.ndarray, "group group"]
    scaled: Quadratic
    linear: Quadratic


class Point(NamedTuple):
    sites: dict[str, Array]  # on their links' scales
    linked: Float[Array, "parameters participants"]
    log_jacobian: Scalar


class Whitened(eqx.Module):
    """A position holds the group's coordinates, and then the participants'."""

    joint: Joint
    guide: Guide

    @property
    def size(self) -> int:
        return sum(math.prod(site.shape) for site in self.joint.group_sites + self.joint.own_sites)

    def group(self, position: Position) -> dict[str, Array]:
        mean, root = self.guide.mean, self.guide.root
        return _unpack(self.joint.group_sites, mean + root @ position[: len(mean)])

    def point(self, position: Position) -> Point:
        joint, sites = self.joint, self.group(position)
        center, stretch = joint.affine(sites)
        if not joint.own_sites:
            return Point(sites, center, jnp.zeros(()))
        white = position[len(self.guide.mean) :].reshape(len(stretch), -1)
        standard, log_volume = self._standard(center, stretch, white)
        own = _unpack(joint.own_sites, standard.T)
        sites |= {site.name: site.center + site.spread * own[site.name] for site in joint.own_sites}
        return Point(sites, center + _times(stretch.T[..., None], standard), log_volume)

    def _standard(self, center: Array, stretch: Array, white: Array) -> tuple[Array, Scalar]:
        """First the coordinates that the factors depend on, from their margin, and then the others given them."""
        late, early = np.flatnonzero(self.joint.late), np.flatnonzero(~self.joint.late)
        order = np.concatenate([late, early])
        rows = _conditionals(_posterior(self.guide.linear, center, stretch[order, :, None]))
        standard, log_volume = _draw(rows[len(late) :], white[len(late) :])
        if not len(late):
            return standard, log_volume
        center = center + _times(stretch[early].T[..., None], standard)
        factors = self.joint.scaling.factors(center)
        rows = _conditionals(
            _posterior(self.guide.scaled, center * factors, stretch[late, :, None] * factors[None])
        )
        rest, log_rest = _draw(rows, white[: len(late)])
        return jnp.concatenate([rest, standard])[np.argsort(order)], log_volume + log_rest

    def log_prior(self, point: Point) -> Scalar:
        sites = self.joint.group_sites + self.joint.own_sites
        return sum((site.log_density(point.sites[site.name]).sum() for site in sites), point.log_jacobian)

    def log_likelihoods(self, linked: Array) -> Array:
        return self.joint.likelihood(self.joint.unlinked(linked))

    def potential(self, position: Position) -> Scalar:
        """Minus the log posterior density, up to a constant."""
        point = self.point(position)
        return -self.log_prior(point) - self.log_likelihoods(point.linked).sum()

    def values(self, position: Position) -> dict[str, Array]:
        """Every site and every parameter in natural units."""
        point, joint = self.point(position), self.joint
        sites = {site.name: site.link(point.sites[site.name]) for site in joint.group_sites + joint.own_sites}
        return joint.unlinked(point.linked) | sites


def _unpack(sites: list[Site], packed: Array) -> dict[str, Array]:
    """Split the last axis among the sites. Any first axis is the participants."""
    sizes = [math.prod(site.shape[packed.ndim - 1 :]) for site in sites]
    parts = jnp.split(packed, np.cumsum(sizes, dtype=int), axis=-1)
    return {site.name: part.reshape(site.shape) for site, part in zip(sites, parts, strict=False)}


def _times(matrix: Any, vector: Any) -> Array:
    return jnp.sum(matrix * vector[None], axis=1)


def _posterior(likelihood: Quadratic, center: Array, stretch: Array) -> Array:
    """[precision | information] of N(0, I) coordinates, given the likelihood of `center + stretch.T @ them`."""
    pull = _times(stretch, likelihood.information - _times(likelihood.precision, center))
    bent = jnp.sum(stretch[:, None] * likelihood.precision[None], axis=2)
    precision = jnp.eye(len(stretch))[..., None] + jnp.sum(bent[:, None] * stretch[None], axis=2)
    return jnp.concatenate([precision, pull[:, None]], axis=1)


def _conditionals(system: Array) -> list[Array]:
    """By Gaussian elimination, the row of each coordinate's normal given those after it."""
    rows = []
    for _ in range(len(system)):
        rows.append(row := system[0])
        system = system[1:, 1:] - system[1:, :1] * (row[1:] / row[:1])[None]
    return rows


def _draw(rows: list[Array], white: Array) -> tuple[Array, Scalar]:
    """`white` as draws from those normals, and the log Jacobian of that map."""
    draws, log_volume = white[:0], jnp.zeros(())
    for index, row in reversed(list(enumerate(rows))):
        mean = (row[-1] - jnp.sum(row[1:-1] * draws, axis=0)) / row[0]
        draws = jnp.concatenate([(mean + white[index] / jnp.sqrt(row[0]))[None], draws])
        log_volume -= jnp.log(row[0]).sum() / 2
    return draws, log_volume
