"""Search for the modes of the group's posterior, and fit a transport map to each.

1. Minimise the potential by L-BFGS from dispersed starts, within a subspace of few dimensions.
2. If that finds several optima with barriers between them, run variational inference from each.
3. Estimate each fit's mass by importance sampling. Drop the negligible fits, and the duplicates.

The search is a heuristic. A mode that it misses stays in the target, but only NUTS can reach it.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from kfjax.bayes.mcmc import kernels
from kfjax.bayes.mcmc.executor import ChainExecutor, RunKernel
from kfjax.bayes.mcmc.reparameterization import TransportMap, elimination_order, position_size
from kfjax.bayes.mcmc.variational import Start, fit_variational, shared_mask

MAX_GROUP_MODES = 16
_STARTS_PER_ROUND, _MAX_ROUNDS = 24, 6
_FEW_OPTIMA = 3  # with more than these, the search goes on until a round finds no new one
_START_RADIUS = 3.0  # in prior SDs
_OPTIMIZER_UNIT = 0.25  # in prior SDs: the length of the first step of L-BFGS
# Where the line between two points is checked for a barrier. Uneven, so as not to land on periodic modes.
_LINE_FRACTIONS = np.array([0.5, 0.29, 0.71, 0.13, 0.87])[:, None]

# Heuristic margins, in log density. Wider ones keep more candidates, each of which costs a fit or a warm-up.
_MIN_BARRIER = 0.5  # between two points that count as separate modes
_NEGLIGIBLE_LOG_MASS = 12.0  # a fit this far below the heaviest is dropped
_NEGLIGIBLE_OPTIMUM = 2 * _NEGLIGIBLE_LOG_MASS  # an optimum this far below the best gets no fit
_MARGIN_PER_PARTICIPANT = 5  # added to that
# These two multiply √n for the n elements of all εᵢ, as the SD of a sum of n independent errors would.
_MASS_ERROR, _BARRIER_ERROR = 2.0, 0.5

_LOG_ZERO = -1e300
_DRAWS_FOR_MASS, _DRAWS_FOR_BARRIER = 64, 16


class ModeSearch(NamedTuple):
    """A transport map for each mode, from the heaviest down."""

    transports: list[TransportMap]
    log_masses: np.ndarray  # rough, and up to a constant
    complete: bool  # False if there were more than `MAX_GROUP_MODES`, or one could not be fitted


class _Subspace(NamedTuple):
    """The positions `origin + x @ directions` under `transport`. Each direction is one prior SD long."""

    transport: TransportMap
    origin: np.ndarray
    directions: np.ndarray


class _Optimum(NamedTuple):
    potential: float
    position: np.ndarray


def find_group_modes(executor: ChainExecutor, default: TransportMap, rng: np.random.Generator) -> ModeSearch:
    """`default` is the variational fit that starts from the priors. With one optimum, it serves alone."""
    joint = executor.joint
    searches = [_find_starts(executor, subspace, rng) for subspace in _subspaces(executor, default)]
    starts = [start for found in searches for start in found[:MAX_GROUP_MODES]]
    if not starts:
        return ModeSearch([default], np.zeros(1), True)
    fits = [fit_variational(joint, executor.evaluate, rng, start) for start in starts]
    if joint.local_sites:  # it may have found a mode outside the subspaces
        fits.append(default)

    z = rng.standard_normal((_DRAWS_FOR_MASS, position_size(joint)))
    log_masses = np.array([_log_mass(executor, fit, z) for fit in fits])
    # Each participant's surrogate adds to the error of a log mass.
    margin = _NEGLIGIBLE_LOG_MASS + _MASS_ERROR * np.sqrt(position_size(joint) - default.n_group)
    distinct: list[int] = []
    for index in np.argsort(-log_masses, kind="stable"):
        if log_masses[index] >= log_masses.max() - margin and all(
            _fits_are_separated(executor, fits[other], fits[index], z[:_DRAWS_FOR_BARRIER])
            for other in distinct
        ):
            distinct.append(index)
    # A fit without one finite draw says nothing of its mode's mass.
    complete = max(len(distinct), *map(len, searches)) <= MAX_GROUP_MODES and log_masses.min() > _LOG_ZERO / 2
    kept = distinct[:MAX_GROUP_MODES]
    return ModeSearch([fits[index] for index in kept], log_masses[kept], complete)


def _subspaces(executor: ChainExecutor, default: TransportMap) -> list[_Subspace]:
    """Where to search. Both have flat surrogates, so that zᵢ is εᵢ.

    The optima of a whole hierarchical density lie at extreme values of the SDs, and hold no mass. So the SDs
    and any correlations stay fixed. The first subspace moves all participants together: it spans the group's
    other sites, and a common value of each unpooled parameter. The second moves the shared parameters alone,
    with the rest at their `default` fit.
    """
    joint, initial = executor.joint, TransportMap.initial(executor.joint)
    if not joint.group_sites:
        return []
    n_participants, size, n_group = joint.likelihood.n_participants, position_size(joint), initial.n_group
    prior = initial._replace(scale_matrix=initial.scale_matrix * np.sqrt(n_participants))
    group_axes = np.eye(n_group, size)
    directions = np.delete(group_axes, np.r_[joint.sigma_indices, joint.correlation_indices], axis=0)
    if joint.unpooled:
        common = np.repeat(np.eye(len(joint.unpooled)), n_participants, axis=1)
        directions = np.concatenate([directions, np.pad(common, [(0, 0), (n_group, 0)])])
    subspaces = [_Subspace(prior, np.zeros(size), directions)]
    if joint.shared and joint.local_sites:
        is_shared = shared_mask(joint)
        (noncentered,) = executor.evaluate(default, np.zeros((1, size))).noncentered
        origin = np.concatenate([np.zeros(n_group), noncentered[elimination_order(joint)].ravel()])
        transport = prior._replace(loc=np.where(is_shared, prior.loc, default.loc))
        subspaces.append(_Subspace(transport, origin, group_axes[is_shared]))
    return subspaces


def _find_starts(executor: ChainExecutor, subspace: _Subspace, rng: np.random.Generator) -> list[Start]:
    """The distinct optima that could hold mass, from the best down, or none if there is only one optimum."""
    joint, transport = executor.joint, subspace.transport
    # Differences between participants, which the subspace leaves out, can change the order of the optima.
    margin = _NEGLIGIBLE_OPTIMUM + (
        _MARGIN_PER_PARTICIPANT * joint.likelihood.n_participants if joint.local_sites else 0
    )
    job = functools.partial(_minimize, subspace.origin, subspace.directions * _OPTIMIZER_UNIT)
    optima: list[_Optimum] = []
    kept, n_before = [], _FEW_OPTIMA
    for _ in range(_MAX_ROUNDS):
        unit_cube = qmc.LatinHypercube(len(subspace.directions), rng=rng).random(_STARTS_PER_ROUND)
        starts = _START_RADIUS * (2 * unit_cube - 1)
        potentials, positions = executor.map([transport], job, starts / _OPTIMIZER_UNIT)
        optima = _distinct_optima(executor, transport, [*optima, *map(_Optimum, potentials, positions)])
        kept = [each.position for each in optima if each.potential < optima[0].potential + margin]
        if len(kept) <= n_before or len(kept) > MAX_GROUP_MODES:
            break
        n_before = len(kept)
    if len(optima) < 2:
        return []
    group, _ = transport.group_forward(joint.sigma_indices, np.array(kept))
    return list(map(Start, group, executor.evaluate(transport, np.array(kept)).noncentered))


def _minimize(
    origin: np.ndarray, directions: np.ndarray, run: RunKernel, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The potential and the position at which L-BFGS ends from each start."""
    undefined = 1e30  # SciPy's line search gives up at an infinite value, but backs away from a large one

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        # The kernel is compiled for as many rows as there are starts.
        evaluation = run(kernels.evaluate, np.tile(origin + x @ directions, (len(starts), 1)))
        potential, gradient = evaluation.potential[0], evaluation.gradient[0]
        if not np.isfinite(potential) or not np.isfinite(gradient).all():
            return undefined, np.zeros_like(x)
        return potential, directions @ gradient

    options = {"maxfun": 150, "gtol": 1e-3, "ftol": 1e-9}
    results = [optimize.minimize(objective, x, jac=True, method="L-BFGS-B", options=options) for x in starts]
    potentials = np.array([result.fun if result.fun < undefined else np.inf for result in results])
    return potentials, origin + np.array([result.x for result in results]) @ directions


def _distinct_optima(
    executor: ChainExecutor, transport: TransportMap, candidates: list[_Optimum]
) -> list[_Optimum]:
    """From the best down, the candidates that a barrier separates from the two nearest better optima."""

    def distance(one: _Optimum, other: _Optimum) -> float:
        return np.abs(one.position - other.position).max()

    def are_separated(one: _Optimum, other: _Optimum) -> bool:
        if distance(one, other) < 0.01:
            return False
        line = one.position + _LINE_FRACTIONS * (other.position - one.position)
        between = executor.evaluate(transport, line).potential
        return not np.all(between < max(one.potential, other.potential) + _MIN_BARRIER)

    optima: list[_Optimum] = []
    for candidate in sorted(candidates, key=lambda each: each.potential):
        nearest = sorted(optima, key=functools.partial(distance, candidate))[:2]
        if np.isfinite(candidate.potential) and all(are_separated(candidate, each) for each in nearest):
            optima.append(candidate)
    return optima


def _fits_are_separated(
    executor: ChainExecutor, one: TransportMap, other: TransportMap, z: np.ndarray
) -> bool:
    """Whether the potential has a barrier on the line between two fits' locations of the group.

    Two fits of one mode can end far apart where the data say little, so their distance would not tell. At
    each point, the potential is the median over the participants' part of the draws `z`.
    """
    fractions = np.concatenate([[[0.0]], _LINE_FRACTIONS, [[1.0]]])
    local = z[: len(z) if executor.joint.local_sites else 1, one.n_group :]
    group = np.linalg.solve(one.scale_matrix, (fractions * (other.loc - one.loc)).T).T
    positions = np.column_stack([np.repeat(group, len(local), axis=0), np.tile(local, (len(fractions), 1))])

    def profile(fit: TransportMap) -> np.ndarray:
        """The potential along the line, under the surrogates of `fit`."""
        potentials = executor.evaluate(one._replace(surrogate=fit.surrogate), positions).potential
        return np.median(np.nan_to_num(potentials, nan=1e300, posinf=1e300).reshape(len(fractions), -1), -1)

    def barrier(potentials: np.ndarray) -> float:
        return float(potentials[1:-1].max() - max(potentials[0], potentials[-1]))

    under_one = profile(one)
    under_better = np.minimum(under_one, profile(other))
    # Each end's surrogates suit it best, which alone makes a small barrier where one set takes over.
    allowance = _BARRIER_ERROR * np.sqrt(local.shape[1])
    return barrier(under_one) > _MIN_BARRIER or barrier(under_better) > _MIN_BARRIER + allowance


def _log_mass(executor: ChainExecutor, transport: TransportMap, z: np.ndarray) -> float:
    """log ∫ π up to a constant, by importance sampling with z ~ N(0, I). It restores the log J₁ of U."""
    log_weights = (z**2).sum(axis=1) / 2 - executor.evaluate(transport, z).potential
    log_weights = np.where(np.isfinite(log_weights), log_weights, _LOG_ZERO)
    return float(special.logsumexp(log_weights) + np.linalg.slogdet(transport.scale_matrix).logabsdet)
