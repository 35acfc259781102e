"""Fit the maps between the group's modes to their warm-up draws, and measure how well the jumps work."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from kfjax.bayes.mcmc import kernels
from kfjax.bayes.mcmc.adaptation import covariance
from kfjax.bayes.mcmc.executor import Call, ChainExecutor
from kfjax.bayes.mcmc.mode_jump import Chains, GroupJumps
from kfjax.bayes.mcmc.modes import Modes
from kfjax.bayes.mcmc.reparameterization import Guide
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

_TO_ORIENT, _TO_RATE = 12, 48  # draws of each mode
_EVEN = 0.2  # the share of proposals that go to all modes alike


class Matched(NamedTuple):
    """The maps, and what their acceptance rates say.

    Attributes:
        shares: Roughly each mode's mass. Modes that no jump connects count as equal.
        gap: The spectral gap of the jumps: about how often they mix the modes that they connect worst.
    """

    modes: Modes
    shares: np.ndarray
    gap: np.ndarray


def normals(joint: HierarchicalModel, guides: list[Guide], draws: list[np.ndarray]) -> Modes:
    """The moments of each mode's `draws`, which are positions under its guide."""
    means, roots = [], []
    for guide, positions in zip(guides, draws, strict=True):
        group = guide.group(joint.sigmas, positions)[0]
        # Measured in the guide's scales, so that a few draws are shrunk towards those.
        ahead, behind = (guide.group(joint.sigmas, step * np.eye(len(guide.mean)))[0] for step in (1, -1))
        scale = (ahead - behind).T / 2
        means.append(group.mean(axis=0))
        roots.append(scale @ np.linalg.cholesky(covariance(np.linalg.solve(scale, group.T).T)))
    return Modes.of_normals(np.array(means), np.array(roots))


def matched(executor: ChainExecutor, guides: list[Guide], draws: list[np.ndarray]) -> Matched:
    joint, count = executor.joint, len(guides)
    few = [_some(positions, 400) for positions in draws]
    offset = np.array(
        [executor.probes(*each).standard.mean(axis=(0, 2)) for each in zip(guides, few, strict=True)]
    )
    turn = np.tile(np.eye(offset.shape[1]), (count, 1, 1))
    modes = normals(joint, guides, draws)._replace(offset=offset, turn=turn)
    modes = _turned(modes, 0, np.eye(modes.mean.shape[1] + offset.shape[1]))
    for mode in range(1, count):
        modes = _oriented(executor, guides, modes, mode, _some(draws[0], _TO_ORIENT))
    log_ratios = {
        (a, b): _log_ratios(executor, GroupJumps(joint, guides, modes), a, b, _some(draws[a], _TO_RATE))
        for a, b in itertools.permutations(range(count), 2)
    }
    shares = _mixing(log_ratios, modes.weights)[0]
    weights = (1 - _EVEN) * shares + _EVEN / count
    return Matched(modes._replace(weights=weights), shares, _mixing(log_ratios, weights)[1])


def _some(positions: np.ndarray, count: int) -> np.ndarray:
    return positions[:: -(-len(positions) // count)]


def _log_ratios(
    executor: ChainExecutor, jumps: GroupJumps, source: int, destination: int, draws: np.ndarray
) -> np.ndarray:
    """Of jumps from `draws`, with a column for each of the maps."""

    def job(call: Call, positions: np.ndarray) -> np.ndarray:
        old = Chains(np.full(len(positions), source), positions, call(kernels.probe, positions, source))
        proposed = functools.partial(jumps.proposed, call, old, np.full(len(positions), destination))
        return np.column_stack([proposed(rigid=rigid)[1] for rigid in jumps.maps])

    return executor.map(jumps.guides, job, draws)


def _oriented(
    executor: ChainExecutor, guides: list[Guide], modes: Modes, mode: int, draws: np.ndarray
) -> Modes:
    """Flip and swap the parameters of `mode` while that makes the first mode's `draws` fit it better.

    Moments cannot tell a mode from its mirror image. But everyone's skew, and place in the group, mirror too.
    """

    def fit(axes: np.ndarray) -> float:
        jumps = GroupJumps(executor.joint, guides, _turned(modes, mode, axes))
        return float(np.maximum(_log_ratios(executor, jumps, 0, mode, draws), -1e6).mean())

    changes = _flips_and_swaps(executor.joint)
    axes = np.eye(len(changes[0]))
    best, improved = fit(axes), True
    while improved:
        improved = False
        for change in changes:
            if (score := fit(change @ axes)) > best + 1e-6:
                axes, best, improved = change @ axes, score, True
    return _turned(modes, mode, axes)


def _turned(modes: Modes, mode: int, axes: np.ndarray) -> Modes:
    """With `mode` measured along `axes`, a signed permutation of the group's sites and a person's."""
    root, turn, split = modes.root.copy(), modes.turn.copy(), modes.mean.shape[1]
    group, turn[mode] = axes[:split, :split], axes[split:, split:]
    root[mode] = group @ np.linalg.cholesky(group.T @ root[mode] @ root[mode].T @ group)
    return modes._replace(root=root, turn=turn)


def _flips_and_swaps(joint: HierarchicalModel) -> list[np.ndarray]:
    """The signed permutations that mirror one parameter, or exchange two of the same form."""
    split = sum(int(np.prod(site.shape)) for site in joint.group_sites)
    sizes = [(sum(int(np.prod(s.shape)) for s in t.group_sites), len(t.loadings)) for t in joint.terms]
    sizes += [(1, 0)] * len(joint.shared) + [(0, 1)] * len(joint.separate)
    ends = np.cumsum(sizes, axis=0) + np.array([0, split])
    blocks = [np.r_[g - n : g, o - m : o] for (g, o), (n, m) in zip(ends, sizes, strict=True)]
    identity, changes = np.eye(ends[-1, 1]), []
    for (one, size), (other, other_size) in itertools.combinations(zip(blocks, sizes, strict=True), 2):
        if size == other_size:
            changes.append(identity.copy())
            changes[-1][np.r_[one, other]] = identity[np.r_[other, one]]
    for block in blocks:
        changes.append(identity.copy())
        changes[-1][np.setdiff1d(block, joint.sigmas)] *= -1
    return changes


def _mixing(
    log_ratios: dict[tuple[int, int], np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The stationary distribution and the spectral gap of the labels, when `weights` propose them."""
    rates = np.zeros((len(weights), len(weights)))
    for (a, b), each in log_ratios.items():
        accepted = np.exp(np.minimum(each + np.log(weights[a] / weights[b]), 0))
        rates[a, b] = weights[b] * accepted.mean(axis=0).max() + 1e-6
    values, vectors = np.linalg.eig((rates - np.diag(rates.sum(axis=1))).T)
    first, second = np.argsort(-values.real)[:2]
    return np.abs(vectors[:, first]) / np.abs(vectors[:, first]).sum(), np.asarray(-values.real[second])
