"""Tune the sampler to the warm-up draws of all chains together."""

from typing import NamedTuple

import numpy as np

from kfjax.bayes.mcmc.conditional import Conditional
from kfjax.bayes.mcmc.kernels import Probe, Probes
from kfjax.bayes.mcmc.reparameterization import Guide
from kfjax.bayes.mcmc.softplus import bent, best_knees, straightened
from kfjax.bayes.mcmc.surrogate import Averages, refitted
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

_PRIOR_DRAWS = 5  # the weight of the old scales against the new draws
_LEAN = 0.75  # the weight of the gradients' scales against the draws', in a geometric mean


class StepSize(NamedTuple):
    """Each chain's log step size, by dual averaging (Hoffman & Gelman 2014, section 3.2)."""

    current: np.ndarray
    average: np.ndarray
    anchor: np.ndarray
    shortfall: np.ndarray  # of the acceptance rate, on average
    updates: np.ndarray

    @classmethod
    def around(cls, log_step: np.ndarray) -> "StepSize":
        return cls(log_step, log_step, log_step, np.zeros_like(log_step), np.zeros_like(log_step))

    def updated(self, shortfall: np.ndarray) -> "StepSize":
        count = self.updates + 1
        shortfall = self.shortfall + (shortfall - self.shortfall) / (count + 10)
        current = self.anchor - np.sqrt(count) / 0.15 * shortfall
        return StepSize(
            current, self.average + (current - self.average) / count**0.75, self.anchor, shortfall, count
        )


def retuned(
    joint: HierarchicalModel, guide: Guide, draws: np.ndarray, probes: Probes
) -> tuple[Guide, np.ndarray, np.ndarray]:
    """A guide and an inverse mass that suit `draws`, and those draws in the new guide's coordinates.

    The scales lean on the gradients more than on the draws, since the steepest direction limits every step.
    For a normal, both give the SD. The participants' use fourth moments, to heed rare steep places.
    """
    split, found = len(guide.mean), probes(guide, draws)
    if joint.own_sites:
        with np.errstate(all="ignore"):
            new, moved = _reshaped(joint, guide, draws, found)
        # A chain that is still far out can lie where the new coordinates have no precision left.
        if np.isfinite((again := probes(new, moved)).gradient).all():
            guide, draws, found = new, moved, again
    middle, root = draws[:, :split].mean(axis=0), np.linalg.cholesky(covariance(draws[:, :split]))
    curvatures, axes = np.linalg.eigh(covariance(found.gradient[:, :split] @ root))
    root = root @ axes / curvatures ** (_LEAN / 2)
    guide = guide._replace(mean=guide.mean + guide.root @ middle, root=guide.root @ root)
    draws = np.column_stack([(draws[:, :split] - middle) @ np.linalg.inv(root).T, draws[:, split:]])
    variance = _shrunk(draws[:, split:].var(axis=0), len(draws))
    steepness = _shrunk(np.sqrt(np.mean(found.gradient[:, split:] ** 4, axis=0) / 3), len(draws))
    return guide, np.concatenate([np.ones(split), variance ** (1 - _LEAN) / steepness**_LEAN]), draws


def _reshaped(
    joint: HierarchicalModel, guide: Guide, draws: np.ndarray, found: Probe
) -> tuple[Guide, np.ndarray]:
    """The guide with new stand-ins and knees, and `draws` in its coordinates."""
    flat = Averages.flat(joint.likelihood.count, len(joint.names))
    stand_in = refitted(flat, joint.scaling, found, 1.0, settled=True)[1]
    own = [
        Conditional(joint, stand_in, center, stretch).white(standard)[0].ravel()
        for center, stretch, standard in zip(found.center, found.stretch, found.standard, strict=True)
    ]
    guide, group = _with_knees(guide._replace(stand_in=stand_in), joint.sigmas, draws[:, : len(guide.mean)])
    return guide, np.column_stack([group, np.array(own)])


def _with_knees(guide: Guide, sigmas: np.ndarray, draws: np.ndarray) -> tuple[Guide, np.ndarray]:
    """The guide with the knees that suit the group's `draws`, and those draws in its coordinates."""
    packed = guide.mean + draws @ guide.root.T
    old, mean, root = packed[:, sigmas], guide.mean.copy(), guide.root.copy()
    log_sds = bent(old, guide.knees)[0]
    knees = best_knees(log_sds)
    packed[:, sigmas] = new = straightened(log_sds, knees)
    slope = np.exp((bent(old, guide.knees)[1] - bent(new, knees)[1]).mean(axis=0))
    mean[sigmas] = new.mean(axis=0) + slope * (mean[sigmas] - old.mean(axis=0))
    root[sigmas] *= slope[:, None]
    return guide._replace(mean=mean, root=root, knees=knees), np.linalg.solve(root, (packed - mean).T).T


def _shrunk(variance: np.ndarray, draws: int) -> np.ndarray:
    return (draws * variance + _PRIOR_DRAWS) / (draws + _PRIOR_DRAWS)


def covariance(rows: np.ndarray) -> np.ndarray:
    """With the correlations shrunk, the more so the fewer the rows for each column."""
    centred, size = rows - rows.mean(axis=0), rows.shape[1]
    measured, weight = centred.T @ centred / len(rows), len(rows) / (len(rows) + 2 * size)
    variance = np.diag(measured)
    return weight * measured + np.diag(_shrunk(variance, len(rows)) - weight * variance)
