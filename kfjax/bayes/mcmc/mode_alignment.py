"""Fit the jumps between the group's modes to their warm-up draws, and estimate how well they will mix.

A mode's mean and covariance define its map A_m only up to a rotation, and jumps are accepted only if the maps
pair similar points. Modes mostly come from a near symmetry, in which a parameter changes sign or two change
places. So each mode is aligned to the first by the signed permutation under which trial jumps fare best.
Nothing here can bias the draws, since any fixed maps and weights give a valid update (`mode_jump.py`).
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kfjax.bayes.mcmc.adaptation import shrunk_covariance
from kfjax.bayes.mcmc.approximation import LabeledPositions
from kfjax.bayes.mcmc.executor import ChainExecutor, RunKernel
from kfjax.bayes.mcmc.mode_jump import GroupJumps, GroupModes
from kfjax.bayes.mcmc.reparameterization import TransportMap, count_elements
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

# The most draws of one mode that serve each purpose.
_DRAWS_FOR_MEAN, _DRAWS_FOR_ALIGNMENT, _DRAWS_FOR_RATES = 400, 12, 48
_UNIFORM_FRACTION = 0.2  # of the proposals go to all modes alike, and the rest by their masses
_MAX_OVERLAP = 0.2  # a mode that NUTS leaves more often than this needs no jumps


class Alignment(NamedTuple):
    """The fitted jumps, and what their acceptance rates imply.

    Attributes:
        masses: Roughly each mode's probability. Modes that no jump connects count as equal.
        spectral_gap: About how often in an iteration the jumps mix the modes that they connect worst.
    """

    modes: GroupModes
    masses: np.ndarray
    spectral_gap: np.ndarray


def fit_moments(
    joint: HierarchicalModel, transports: list[TransportMap], draws: list[np.ndarray]
) -> GroupModes:
    """The mean and covariance of φ in each mode, from `draws` of z under that mode's map."""
    means, roots = [], []
    for transport, positions in zip(transports, draws, strict=True):
        group, _ = transport.group_forward(joint.sigma_indices, positions)
        # The covariance is estimated in units of ∂φ/∂z₀, so that few draws shrink it towards the map's own.
        above, _ = transport.group_forward(joint.sigma_indices, np.eye(transport.n_group))
        below, _ = transport.group_forward(joint.sigma_indices, -np.eye(transport.n_group))
        jacobian = (above - below).T / 2
        covariance = shrunk_covariance(np.linalg.solve(jacobian, group.T).T)
        means.append(group.mean(axis=0))
        roots.append(jacobian @ np.linalg.cholesky(covariance))
    return GroupModes.unaligned(means, roots)


def drop_overlapping(overlap: Float[np.ndarray, "modes modes"]) -> list[int]:
    """The modes that remain when those that NUTS leaves by itself are dropped, the least distinct first.

    `overlap[a, b]` is the mean membership in mode b of the points that NUTS proposed from mode a.
    """
    kept = list(range(len(overlap)))
    for mode in np.argsort(np.diag(overlap), kind="stable"):
        others = [other for other in kept if other != mode]
        if overlap[mode, others].sum() > _MAX_OVERLAP:
            kept = others
    return kept


def align_modes(
    executor: ChainExecutor, transports: list[TransportMap], draws: list[np.ndarray]
) -> Alignment:
    """Fit each mode's map and proposal weight, from `draws` of z under that mode's transport map."""
    joint, n_modes = executor.joint, len(transports)
    noncentered_mean = np.array(
        [
            executor.evaluate(transport, _thin(positions, _DRAWS_FOR_MEAN)).noncentered.mean(axis=(0, 2))
            for transport, positions in zip(transports, draws, strict=True)
        ]
    )
    n_group, n_local = transports[0].n_group, noncentered_mean.shape[1]
    modes = fit_moments(joint, transports, draws)._replace(
        noncentered_mean=noncentered_mean, permutation=np.tile(np.eye(n_local), (n_modes, 1, 1))
    )
    modes = _permute(modes, 0, np.eye(n_group + n_local))
    for mode in range(1, n_modes):
        modes = _align_to_first(executor, transports, modes, mode, _thin(draws[0], _DRAWS_FOR_ALIGNMENT))
    jumps = GroupJumps(joint, transports, modes)
    log_ratios = {
        (a, b): _trial_jumps(executor, jumps, a, b, _thin(draws[a], _DRAWS_FOR_RATES))
        for a, b in itertools.permutations(range(n_modes), 2)
    }
    masses, _ = _analyze_label_chain(log_ratios, modes.weights)
    weights = (1 - _UNIFORM_FRACTION) * masses + _UNIFORM_FRACTION / n_modes
    _, spectral_gap = _analyze_label_chain(log_ratios, weights)
    return Alignment(modes._replace(weights=weights), masses, spectral_gap)


def _thin(positions: np.ndarray, at_most: int) -> np.ndarray:
    return positions[:: math.ceil(len(positions) / at_most)]


def _trial_jumps(
    executor: ChainExecutor, jumps: GroupJumps, source: int, destination: int, draws: np.ndarray
) -> Float[np.ndarray, "draws proposals"]:
    """The log acceptance ratios of jumps from the `draws` of one mode to another mode."""

    def job(run: RunKernel, positions: np.ndarray) -> np.ndarray:
        sources, destinations = np.full(len(positions), source), np.full(len(positions), destination)
        old = LabeledPositions.at(executor.joint, run, sources, positions)
        proposals = [jumps.propose(run, old, destinations, preserved) for preserved in jumps.proposals]
        return np.column_stack([log_ratio for _, log_ratio in proposals])

    return executor.map(jumps.transports, job, draws)


def _align_to_first(
    executor: ChainExecutor, transports: list[TransportMap], modes: GroupModes, mode: int, draws: np.ndarray
) -> GroupModes:
    """Greedily flip and swap the parameters of `mode`, while jumps to it from the first's `draws` improve."""

    def mean_log_ratio(permutation: np.ndarray) -> float:
        jumps = GroupJumps(executor.joint, transports, _permute(modes, mode, permutation))
        return float(np.maximum(_trial_jumps(executor, jumps, 0, mode, draws), -1e6).mean())

    moves = _flips_and_swaps(executor.joint)
    permutation = np.eye(len(moves[0]))
    best, improved = mean_log_ratio(permutation), True
    while improved:
        improved = False
        for move in moves:
            if (score := mean_log_ratio(move @ permutation)) > best + 1e-6:
                permutation, best, improved = move @ permutation, score, True
    return _permute(modes, mode, permutation)


def _permute(modes: GroupModes, mode: int, permutation: np.ndarray) -> GroupModes:
    """Orient one mode's map by a signed permutation of (φ, εᵢ).

    With S its block for φ, `group_root` becomes S chol(Sᵀ Σ S), which is a root of the same covariance Σ.
    """
    root, local, n_group = modes.group_root.copy(), modes.permutation.copy(), modes.group_mean.shape[1]
    group, local[mode] = permutation[:n_group, :n_group], permutation[n_group:, n_group:]
    root[mode] = group @ np.linalg.cholesky(group.T @ root[mode] @ root[mode].T @ group)
    return modes._replace(group_root=root, permutation=local)


def _flips_and_swaps(joint: HierarchicalModel) -> list[np.ndarray]:
    """The signed permutations of (φ, εᵢ) that exchange two parameters of the same form, or negate one."""
    # Each random effect, shared parameter and unpooled parameter has so many elements in φ, and in εᵢ.
    shapes = [(count_elements(each.group_sites), len(each.loadings)) for each in joint.random_effects]
    shapes += [(1, 0)] * len(joint.shared) + [(0, 1)] * len(joint.unpooled)
    blocks, group_end, local_end = [], 0, count_elements(joint.group_sites)
    for index, (n_group, n_local) in enumerate(shapes):
        if index == len(joint.random_effects):
            group_end += len(joint.correlation_indices)
        blocks.append(np.r_[group_end : group_end + n_group, local_end : local_end + n_local])
        group_end, local_end = group_end + n_group, local_end + n_local

    identity, moves = np.eye(local_end), []
    for i, j in itertools.combinations(range(len(blocks)), 2):
        if shapes[i] == shapes[j]:
            swap = identity.copy()
            swap[np.r_[blocks[i], blocks[j]]] = identity[np.r_[blocks[j], blocks[i]]]
            moves.append(swap)
    for index, block in enumerate(blocks):
        flip = identity.copy()
        flip[np.setdiff1d(block, joint.sigma_indices)] *= -1  # negating a parameter leaves its SD as it is
        if joint.partial_correlation is not None:  # and negates its correlations
            pairs = np.array(np.triu_indices(len(joint.random_effects), 1))
            flip[joint.correlation_indices[(pairs == index).any(axis=0)]] *= -1
        moves.append(flip)
    return moves


def _analyze_label_chain(
    log_ratios: dict[tuple[int, int], np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The stationary distribution and the spectral gap of the labels, taken as a Markov chain.

    Its rate from a to b is w_b times the mean acceptance probability of the better kind of jump.
    """
    rates = np.zeros((len(weights), len(weights)))
    for (a, b), log_ratio in log_ratios.items():
        acceptance = np.exp(np.minimum(log_ratio + np.log(weights[a] / weights[b]), 0))
        rates[a, b] = weights[b] * acceptance.mean(axis=0).max() + 1e-6  # which keeps it irreducible
    generator = rates - np.diag(rates.sum(axis=1))
    eigenvalues, eigenvectors = np.linalg.eig(generator.T)
    first, second = np.argsort(-eigenvalues.real)[:2]
    stationary = np.abs(eigenvectors[:, first])
    return stationary / stationary.sum(), np.asarray(-eigenvalues.real[second])
