"""Find each participant's highest peaks under the group's distribution, and fit a stand-in at each."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from kfjax.data.trials import Trials
from kfjax.engine.bfgs import Bfgs
from kfjax.engine.multistart import Multistart
from kfjax.engine.pool import Pool
from kfjax.inference.sampling.conditional import Conditional
from kfjax.inference.sampling.joint import Joint
from kfjax.inference.sampling.kernels import Probes
from kfjax.inference.sampling.links import Link
from kfjax.inference.sampling.standins import Averages, refitted
from kfjax.inference.sampling.variational import first_guide, opposite_points
from kfjax.inference.sampling.whitening import Guide, Whitened
from kfjax.models.agent import Agent

_STARTS, _FARTHEST = 16, 8.0  # in the group's SDs
_SHARES = 1.0, 0.5, 0.4, 0.3  # the first step measures the curvature at the peak, and the others around it


class _Depth(eqx.Module):
    """Minus each participant's log density, with their own sites taken as N(0, 1)."""

    agent: Agent
    links: dict[str, Link]
    stretch: dict[str, np.ndarray]

    def __call__(self, standard: Float[Array, "lanes own"], rows: tuple[Trials, Any], _: None) -> Array:
        params = {
            name: link(rows[1][name] + standard @ self.stretch[name]) for name, link in self.links.items()
        }
        return (standard**2).sum(axis=1) / 2 - self.agent.log_likelihood(params, rows[0])


def with_peaks(joint: Joint, guide: Guide, probes: Probes, rng: np.random.Generator) -> Guide:
    size, split, flat = Whitened(joint, guide).size, len(guide.mean), first_guide(joint).stand_in
    middle = probes(guide, np.zeros((1, size)))
    prior, peaks = Conditional(joint, flat, middle.center[0], middle.stretch[0]), []
    for peak in _search(prior, rng):
        local = guide._replace(stand_in=flat)
        averages = Averages.flat(joint.likelihood.count, len(joint.names))
        for step, share in enumerate(_SHARES):
            white = opposite_points(joint, size, rng) * (np.arange(size) >= split)
            if step == 0:
                white[:, split:] = prior.white(peak)[0].ravel() + white[:, split:] / 100
            averages, stand_in = refitted(averages, joint.scaling, probes(local, white), share)
            local = local._replace(stand_in=stand_in)
        peaks.append(stand_in)
    return guide._replace(peaks=jax.tree.map(lambda *arrays: np.stack(arrays), *peaks))


def _search(prior: Conditional, rng: np.random.Generator) -> Float[np.ndarray, "peaks own participants"]:
    joint, likelihood, size = prior.joint, prior.joint.likelihood, len(prior.stretch)
    links = dict(zip(joint.names, joint.scaling.links, strict=True))
    stretch, center = (dict(zip(joint.names, each, strict=True)) for each in (prior.stretch.T, prior.center))
    trials = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: likelihood.count], likelihood.trials)
    lanes = min(likelihood.agent.lanes(trials.choice.shape[1]), max(256, 4 * likelihood.count))
    method = Bfgs(tolerance=1e-2, max_steps=100)
    pool = Pool(_Depth(likelihood.agent, links, stretch), (trials, center), method, lanes)
    box = np.full(size, -_FARTHEST), np.full(size, _FARTHEST)
    starts = rng.uniform(-2.5, 2.5, (_STARTS, size))
    return Multistart(pool, box, starts).solve().peaks.transpose(1, 2, 0)
