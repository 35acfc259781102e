"""Coordinates in which the hierarchical posterior is close to N(0, I).

Given the group's parameters, a normal prior and a quadratic stand-in for a participant's log-likelihood make
a normal, and the participant's coordinates are measured from its mean in its SDs. That is the centred form
for what their data pin down, and the non-centred form for what they do not. The stand-in only shapes the
coordinates: the density in them is the exact posterior's, with the Jacobian.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from kfjax.bayes.mcmc.conditional import Conditional, Own, StandIn
from kfjax.bayes.mcmc.softplus import bent, straightened
from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.population.sites import Site

Position = Float[Array, " coordinates"]


class Guide(NamedTuple):
    """A normal for the group's sites, and the stand-ins for the log-likelihoods.

    Attributes:
        root: The normal's covariance is `root @ root.T`.
        knees: Of each term's sigma, whose coordinate is normal before it is `bent`.
        peaks: Along a first axis, further stand-ins that each describe one peak of every participant.
    """

    mean: Float[np.ndarray, " group"]
    root: Float[np.ndarray, "group group"]
    knees: Float[np.ndarray, " terms"]
    stand_in: StandIn
    peaks: StandIn

    def group(self, sigmas: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Whitened.group` for rows of positions, with the sites left in one array."""
        packed = self.mean + positions[:, : len(self.mean)] @ self.root.T
        packed[:, sigmas], log_slopes = bent(packed[:, sigmas], self.knees)
        return packed, log_slopes.sum(axis=1)

    def coordinates(self, sigmas: np.ndarray, group: np.ndarray) -> np.ndarray:
        """The inverse of `group`."""
        packed = group.copy()
        packed[:, sigmas] = straightened(group[:, sigmas], self.knees)
        return np.linalg.solve(self.root, (packed - self.mean).T).T


class Point(NamedTuple):
    sites: dict[str, Array]  # on their links' scales
    linked: Float[Array, "parameters participants"]
    standard: Float[Array, "own participants"]
    log_jacobian: Scalar


class Whitened(eqx.Module):
    """A position holds the group's coordinates, and then the participants'."""

    joint: HierarchicalModel
    guide: Guide

    @property
    def size(self) -> int:
        return sum(math.prod(site.shape) for site in self.joint.group_sites + self.joint.own_sites)

    def group(self, position: Position) -> tuple[dict[str, Array], Scalar]:
        """The group's sites on their links' scales, and the log Jacobian of that map up to a constant."""
        mean, root, sigmas = self.guide.mean, self.guide.root, self.joint.sigmas
        packed = jnp.asarray(mean + root @ position[: len(mean)])
        log_sds, log_slopes = bent(packed[sigmas], self.guide.knees)
        return _unpack(self.joint.group_sites, packed.at[sigmas].set(log_sds)), log_slopes.sum()

    def point(self, position: Position) -> Point:
        joint, (sites, log_slope) = self.joint, self.group(position)
        center, stretch = joint.affine(sites)
        if not joint.own_sites:
            return Point(sites, center, center[:0], log_slope)
        given = Conditional(joint, self.guide.stand_in, center, stretch)
        standard, log_volume = given.standard(position[len(self.guide.mean) :].reshape(len(stretch), -1))
        sites |= self.own(standard)
        return Point(sites, given.linked(standard), standard, log_slope + log_volume.sum())

    def own(self, standard: Own) -> dict[str, Array]:
        """The participants' sites on their links' scales."""
        parts = _unpack(self.joint.own_sites, standard.T)
        return {site.name: site.center + site.spread * parts[site.name] for site in self.joint.own_sites}

    def log_prior(self, point: Point) -> Scalar:
        sites = self.joint.group_sites + self.joint.own_sites
        return sum((site.log_density(point.sites[site.name]).sum() for site in sites), point.log_jacobian)

    def log_likelihoods(self, linked: Array) -> Array:
        return self.joint.likelihood(self.joint.unlinked(linked))

    def potential(self, position: Position) -> Scalar:
        """Minus the log posterior density, up to a constant."""
        point = self.point(position)
        return -self.log_prior(point) - self.log_likelihoods(point.linked).sum()

    def values(self, point: Point) -> dict[str, Array]:
        """Every site and every parameter in natural units."""
        joint = self.joint
        sites = {site.name: site.link(point.sites[site.name]) for site in joint.group_sites + joint.own_sites}
        return joint.unlinked(point.linked) | sites


def _unpack(sites: list[Site], packed: Array) -> dict[str, Array]:
    """Split the last axis among the sites. Any first axis is the participants."""
    sizes = [math.prod(site.shape[packed.ndim - 1 :]) for site in sites]
    parts = jnp.split(packed, np.cumsum(sizes, dtype=int), axis=-1)
    return {site.name: part.reshape(site.shape) for site, part in zip(sites, parts, strict=False)}
