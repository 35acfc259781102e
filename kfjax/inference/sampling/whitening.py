"""Coordinates in which the hierarchical posterior is close to N(0, I).

Given the group's parameters, a normal prior and a quadratic stand-in for a participant's log-likelihood make
a normal, and the participant's coordinates are measured from its mean in its SDs. That is the centred form
for what their data pin down, and the non-centred form for what they do not. The stand-in only shapes the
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
    standard: Float[Array, "own participants"]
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
            return Point(sites, center, center[:0], jnp.zeros(()))
        white = position[len(self.guide.mean) :].reshape(len(stretch), -1)
        standard, log_volume = self._standard(center, stretch, white)
        own = _unpack(joint.own_sites, standard.T)
        sites |= {site.name: site.center + site.spread * own[site.name] for site in joint.own_sites}
        return Point(sites, center + _times(stretch.T[..., None], standard), standard, log_volume)

    def _standard(self, center: Array, stretch: Array, white: Array) -> tuple[Array, Scalar]:
        """First the coordinates that the factors depend on, from their margin, and then the others."""
        late, early = np.flatnonzero(self.joint.late), np.flatnonzero(~self.joint.late)
        standard, log_volume = _draw(self._early_rows(center, stretch), white[len(late) :])
        if not len(late):
            return standard, log_volume
        rest, log_rest = _draw(self._late_rows(center, stretch, standard), white[: len(late)])
        return jnp.concatenate([rest, standard])[np.argsort([*late, *early])], log_volume + log_rest

    def white(self, center: np.ndarray, stretch: np.ndarray, standard: np.ndarray) -> np.ndarray:
        """The participants' part of the position that gives `standard`."""
        late, early = standard[self.joint.late], standard[~self.joint.late]
        rest = _undraw(self._late_rows(center, stretch, early), late) if len(late) else []
        return np.ravel(rest + _undraw(self._early_rows(center, stretch), early))

    def _early_rows(self, center: Any, stretch: Any) -> list[Any]:
        order = np.argsort(~self.joint.late, kind="stable")
        rows = _conditionals(_posterior(self.guide.linear, center, stretch[order, :, None]))
        return rows[self.joint.late.sum() :]

    def _late_rows(self, center: Any, stretch: Any, early: Any) -> list[Any]:
        center = center + _times(stretch[~self.joint.late].T[..., None], early)
        factors = self.joint.scaling.factors(center)
        stretch = stretch[self.joint.late][..., None] * factors[None]
        return _conditionals(_posterior(self.guide.scaled, center * factors, stretch))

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


def _times(matrix: Any, vector: Any) -> Any:
    return (matrix * vector[None]).sum(axis=1)


def _posterior(likelihood: Quadratic, center: Any, stretch: Any) -> Any:
    """[precision | information] of N(0, I) coordinates, given a likelihood of `center + stretch.T @ them`."""
    pull = _times(stretch, likelihood.information - _times(likelihood.precision, center))
    bent = (stretch[:, None] * likelihood.precision[None]).sum(axis=2)
    precision = np.eye(len(stretch))[..., None] + (bent[:, None] * stretch[None]).sum(axis=2)
    return pull.__array_namespace__().concatenate([precision, pull[:, None]], axis=1)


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


def _undraw(rows: list[np.ndarray], draws: np.ndarray) -> list[np.ndarray]:
    return [((row[:-1] * draws[i:]).sum(axis=0) - row[-1]) / np.sqrt(row[0]) for i, row in enumerate(rows)]
