"""A cheap normal approximation of the posterior, by natural-gradient variational inference.

Each step draws points from the current approximation and regresses the gradients there on the points. The
slope is the curvature averaged over the approximation, which describes a skewed or walled likelihood better
than the curvature at its peak does.
"""

from typing import NamedTuple

import jax
import numpy as np

from kfjax.bayes.mcmc.conditional import StandIn, white_order
from kfjax.bayes.mcmc.kernels import Probes
from kfjax.bayes.mcmc.reparameterization import Guide, Whitened
from kfjax.bayes.mcmc.softplus import NO_KNEE
from kfjax.bayes.mcmc.surrogate import Averages, refitted
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

# For each step: the share of the way to the regression's answer, and whether the group moves too. It waits
# until people have found their places, since a group that narrows early would hold them in the wrong ones.
SCHEDULE = [(0.4, False)] * 14 + [(0.3, True)] * 16 + [(1 / (4 + step), True) for step in range(14)]
_LONGEST_STEP = 1.5  # in SDs of the approximation
PEAKS = 8  # the most that are kept for one participant


class Start(NamedTuple):
    """A point near one mode: the group's sites in one array, and own × participants."""

    group: np.ndarray
    standard: np.ndarray


def approximate(
    joint: HierarchicalModel, probes: Probes, rng: np.random.Generator, start: Start | None = None
) -> Guide:
    """Fit the guide, from the priors or to the mode near `start`."""
    guide = first_guide(joint)
    size, split = Whitened(joint, guide).size, len(guide.mean)
    averages = Averages.flat(joint.likelihood.count, len(joint.names))
    if start is not None:  # a narrow beginning keeps the points from straying into another mode
        guide = guide._replace(mean=start.group, root=guide.root / np.where(shared_coordinates(joint), 30, 1))
        if joint.own_sites:
            averages, stand_in = measured_at(joint, guide, start.standard, probes, rng)
            guide = guide._replace(stand_in=stand_in)
    for share, group_moves in SCHEDULE:
        white = opposite_points(joint, size, rng)
        # A parameter that everyone shares has no other way to find its place.
        group_moves = group_moves or not joint.own_sites
        white[:, :split] *= 1 if group_moves else shared_coordinates(joint)
        found = probes(guide, white)
        moving = np.flatnonzero(white[0, :split])
        guide = _with_group(guide, moving, white[:, moving], -found.gradient[:, moving], share)
        if joint.own_sites:
            averages, stand_in = refitted(averages, joint.scaling, found, share)
            guide = guide._replace(stand_in=stand_in)
    return guide


def measured_at(
    joint: HierarchicalModel, flat: Guide, standard: np.ndarray, probes: Probes, rng: np.random.Generator
) -> tuple[Averages, StandIn]:
    """Stand-ins with the curvature at `standard`, given the group at the mean of a guide that has none."""
    size, split = Whitened(joint, flat).size, len(flat.mean)
    white = opposite_points(joint, size, rng) / 100 * (np.arange(size) >= split)
    white[:, split:] += standard[white_order(joint)].ravel()
    unknown = Averages.flat(joint.likelihood.count, len(joint.names))
    return refitted(unknown, joint.scaling, probes(flat, white), 1.0)


def opposite_points(joint: HierarchicalModel, size: int, rng: np.random.Generator) -> np.ndarray:
    """Enough pairs of opposite points for a regression on each participant's parameters."""
    white = rng.standard_normal((len(joint.names) + 3, size))
    return np.concatenate([white, -white])


def shared_coordinates(joint: HierarchicalModel) -> np.ndarray:
    count = sum(int(np.prod(site.shape)) for site in joint.group_sites)
    return np.arange(count) >= count - len(joint.shared)


def first_guide(joint: HierarchicalModel) -> Guide:
    def packed(field: str) -> np.ndarray:
        arrays = [np.broadcast_to(getattr(site, field), site.shape).ravel() for site in joint.group_sites]
        return np.concatenate([np.zeros(0), *arrays])

    count, size = joint.likelihood.count, len(joint.names)
    root = np.diag(packed("spread")) / np.sqrt(count)
    flat = StandIn(np.zeros((size, size, count)), *np.zeros((3, size, count)))
    peaks = jax.tree.map(lambda array: np.stack([array] * PEAKS), flat)
    return Guide(packed("center"), root, packed("center")[joint.sigmas] + NO_KNEE, flat, peaks)


def _with_group(
    guide: Guide, moving: np.ndarray, white: np.ndarray, slopes: np.ndarray, share: float
) -> Guide:
    """One step for the group, in whose own coordinates a perfect guide has `slopes == -white`."""
    usable = np.isfinite(slopes).all(axis=1)
    if not len(moving) or usable.sum() < 4:
        return guide
    white, residual = white[usable], (slopes + white)[usable]
    bend = -np.linalg.lstsq(white - white.mean(axis=0), residual, rcond=0.2)[0]
    values, vectors = np.linalg.eigh((bend + bend.T) / 2)
    precision = 1 + share * np.clip(values, -1, 30)
    root = vectors / np.sqrt(precision)
    step = share * root.T @ residual.mean(axis=0)
    step *= min(1, _LONGEST_STEP * np.sqrt(len(step)) / max(np.linalg.norm(step), 1e-12))
    mean, whole = guide.mean + guide.root[:, moving] @ root @ step, guide.root.copy()
    whole[:, moving] = guide.root[:, moving] @ root @ vectors.T
    return guide._replace(mean=mean, root=whole)
