"""Find each participant's highest peaks under the group's distribution, and fit a stand-in at each."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.stats import qmc

from kfjax.bayes.mcmc.conditional import StandIn
from kfjax.bayes.mcmc.kernels import Probes
from kfjax.bayes.mcmc.reparameterization import Guide, Whitened
from kfjax.bayes.mcmc.surrogate import refitted
from kfjax.bayes.mcmc.variational import PEAKS, first_guide, measured_at, opposite_points
from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.data.trials import Trials
from kfjax.models.scan import Scan
from kfjax.models.transforms import Link
from kfjax.optimize.batched import BatchedMinimizer, Solutions
from kfjax.optimize.bfgs import BFGS
from kfjax.optimize.solver import CONVERGED

_STARTS = 24  # within the group's range, and as many again within the priors'
_WIDEST_START, _FARTHEST = 3.0, 8.0  # in the SDs of either
_SAME_PLACE, _SAME_HEIGHT = 0.05, 0.01
_LOW, _NEGLIGIBLE = 6.0, 15.0  # log densities below a participant's highest peak
_MOST_LEFT_OUT = 0.02  # of the peaks' summed densities
_SHARES = 0.5, 0.4, 0.3  # of the steps that fit a stand-in around a peak


class _Depth(eqx.Module):
    """Minus each participant's log density, with their own sites taken as Student's t.

    That is their distribution when the group's SD is integrated out, and it keeps the far peaks that a small
    group could widen to include.
    """

    scan: Scan
    links: dict[str, Link]
    stretch: dict[str, np.ndarray]
    unit: np.ndarray  # the optimiser's, in the group's SDs
    freedom: np.ndarray

    def __call__(self, x: Float[Array, "lanes own"], rows: tuple[Trials, Any], _: None) -> Array:
        standard = x * self.unit[None]
        params = {
            name: link(rows[1][name] + standard @ self.stretch[name]) for name, link in self.links.items()
        }
        prior = (self.freedom + 1) / 2 * jnp.log1p(standard**2 / self.freedom).sum(axis=1)
        return prior - self.scan.log_likelihood(params, rows[0])


def with_peaks(
    joint: HierarchicalModel, guide: Guide, probes: Probes, rng: np.random.Generator
) -> tuple[Guide, Bool[np.ndarray, " participants"]]:
    """The guide with its peaks, and who has more peaks that matter than it can hold."""
    flat = guide._replace(stand_in=first_guide(joint).stand_in)
    found, unit = _search(joint, flat, probes, rng)
    order, slots, crowded = _ranked(found)
    peaks = (found.take(order).x * unit).transpose(1, 2, 0)[: slots.max() + 1]
    fitted = jax.tree.map(
        lambda *each: np.stack(each), *(_fitted(joint, flat, p, probes, rng) for p in peaks)
    )

    def in_slots(array: np.ndarray) -> np.ndarray:
        return np.take_along_axis(array, slots.T.reshape(PEAKS, *[1] * (array.ndim - 2), -1), axis=0)

    return guide._replace(peaks=jax.tree.map(in_slots, fitted)), crowded


def _search(
    joint: HierarchicalModel, flat: Guide, probes: Probes, rng: np.random.Generator
) -> tuple[Solutions, Any]:
    """Where each participant's starts end, and the unit of those places in the group's SDs."""
    likelihood, middle = joint.likelihood, np.zeros((1, Whitened(joint, flat).size))
    group, prior = probes(flat, middle), probes(first_guide(joint), middle)
    center, stretch = group.center[0], group.stretch[0]
    ratio = np.linalg.norm(prior.stretch[0], axis=1) / np.linalg.norm(stretch, axis=1)
    unit, size = np.maximum(ratio / 3, 1), len(stretch)
    near, far = (_WIDEST_START * (2 * qmc.LatinHypercube(size, rng=rng).random(_STARTS) - 1) for _ in "12")
    if joint.terms:  # around the prior's mean, in about the SD of the prior of the group's mean
        far = far * 1.5 * ratio + (prior.center[0] - center).mean(axis=1) @ np.linalg.pinv(stretch, 1e-100)
    starts = np.concatenate([near, far]) / unit

    def named(rows: Any) -> dict[str, Any]:
        return dict(zip(joint.names, rows, strict=True))

    freedom = np.asarray(likelihood.count - 1.0 if joint.terms else 1e6)
    depth = _Depth(likelihood.scan, named(joint.scaling.links), named(stretch.T), unit, freedom)
    trials = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: likelihood.count], likelihood.trials)
    lanes = min(likelihood.scan.batch_size(trials.choice.shape[1]), max(256, 4 * likelihood.count))
    minimizer = BatchedMinimizer(depth, (trials, named(center)), BFGS(tolerance=1e-2, max_steps=100), lanes)
    limit = np.abs(starts).max(axis=0) * _FARTHEST / _WIDEST_START
    return minimizer.minimize(np.arange(likelihood.count)[:, None], starts[None], -limit, limit), unit


def _ranked(found: Solutions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each participant's starts that end at different peaks, the peak for each slot, and who has too many.

    Peaks of equal height count apart, since a symmetry makes such peaks. Spare slots repeat the high ones.
    """
    order = np.argsort(found.value, axis=1, kind="stable")
    ranked = found.take(order)
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(ranked.value - ranked.value[:, :1], nan=np.inf, posinf=np.inf)
        gap[:, 0] = 0
        new = gap < _NEGLIGIBLE
        for index in range(1, gap.shape[1]):
            near = np.abs(ranked.x[:, :index] - ranked.x[:, index, None]).max(axis=-1) < _SAME_PLACE
            new[:, index] &= ~(near & (gap[:, index, None] - gap[:, :index] < _SAME_HEIGHT)).any(axis=1)
    density = np.exp(-gap) * new
    left_out = density * (ranked.status == CONVERGED) * (new.cumsum(axis=1) > PEAKS)
    count, high = new.sum(axis=1, keepdims=True), (new & (gap < _LOW)).sum(axis=1, keepdims=True)
    slot = np.arange(PEAKS)
    slots = np.where(slot < count, slot, (slot - count) % high)
    firsts = np.take_along_axis(order, np.argsort(~new, axis=1, kind="stable"), axis=1)
    crowded = left_out.sum(axis=1) > _MOST_LEFT_OUT * density.sum(axis=1)
    return np.take_along_axis(firsts, slots, axis=1), slots, crowded


def _fitted(
    joint: HierarchicalModel, flat: Guide, peak: np.ndarray, probes: Probes, rng: np.random.Generator
) -> StandIn:
    """The stand-in around `peak`, under a group that is widened until it could hold someone there."""
    mean, peak, first = flat.mean.copy(), peak.copy(), 0
    group = flat.group(joint.sigmas, np.zeros((1, len(mean))))[0]
    for sigma, term in zip(joint.sigmas, joint.terms, strict=True):
        rows, first = slice(first, first + len(term.loadings)), first + len(term.loadings)
        factor = max(np.abs(peak[rows]).max() / 4, 1)
        peak[rows] /= factor
        group[0, sigma] += np.log(factor)
    local = flat._replace(mean=mean + flat.root @ flat.coordinates(joint.sigmas, group)[0])
    size, (averages, stand_in) = Whitened(joint, flat).size, measured_at(joint, local, peak, probes, rng)
    for share in _SHARES:
        white = opposite_points(joint, size, rng) * (np.arange(size) >= len(mean))
        found = probes(local._replace(stand_in=stand_in), white)
        averages, stand_in = refitted(averages, joint.scaling, found, share)
    return stand_in
