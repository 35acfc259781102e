"""Search for the modes of the group's posterior from dispersed starts, and fit a guide to each."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from kfjax.bayes.mcmc import kernels, variational
from kfjax.bayes.mcmc.conditional import white_order
from kfjax.bayes.mcmc.executor import Call, ChainExecutor
from kfjax.bayes.mcmc.reparameterization import Guide, Whitened
from kfjax.bayes.mcmc.variational import Start

MAX_MODES = 16
_STARTS, _ROUNDS, _FEW = 24, 6, 3  # with more than a few optima, search until a round finds no new one
_WIDEST_START, _UNIT = 3.0, 0.25  # in the priors' SDs; the optimiser's first step is one unit long
_BETWEEN = np.array([0.5, 0.29, 0.71, 0.13, 0.87])[:, None]  # uneven, so as not to land on periodic modes
_BARRIER, _NEGLIGIBLE = 0.5, 12.0  # in log density


class Found(NamedTuple):
    """A guide for each mode, from the heaviest down."""

    guides: list[Guide]
    log_masses: np.ndarray  # rough, and up to a constant
    complete: bool  # False if there were more modes than can be followed


def find_modes(executor: ChainExecutor, usual: Guide, rng: np.random.Generator) -> Found:
    """`usual` is the variational fit that starts from the priors. It serves alone if there is one optimum."""
    joint = executor.joint
    searches = [_optima(executor, *transform, rng) for transform in _spaces(executor, usual)]
    starts = [start for kept, total in searches if total > 1 for start in kept[:MAX_MODES]]
    if not starts:
        return Found([usual], np.zeros(1), True)
    guides = [variational.approximate(joint, executor.probes, rng, start) for start in starts]
    guides += [usual] if joint.own_sites else []
    white = rng.standard_normal((64, Whitened(joint, usual).size))
    masses = np.array([_log_mass(executor, guide, white) for guide in guides])
    # Each participant's stand-in adds to the error of a mass.
    margin = _NEGLIGIBLE + 2 * np.sqrt(white.shape[1] - len(usual.mean))
    order = [index for index in np.argsort(-masses, kind="stable") if masses[index] >= masses.max() - margin]
    candidates, order = order, []
    for index in candidates:
        if all(_parted(executor, guides[other], guides[index], white[:16]) for other in order):
            order.append(index)
    complete = len(order) <= MAX_MODES and all(len(kept) <= MAX_MODES for kept, _ in searches)
    return Found([guides[index] for index in order[:MAX_MODES]], masses[order[:MAX_MODES]], complete)


def _spaces(executor: ChainExecutor, usual: Guide) -> list[tuple[Guide, np.ndarray, np.ndarray]]:
    """Where to search, as a guide, a position in it, and the directions from there, each one prior SD long.

    The joint density's own optima lie where the group has no spread, and hold no mass. So the search first
    gives everyone the same values. Then it moves the shared parameters alone, with everyone at their fit.
    """
    joint, first = executor.joint, variational.first_guide(executor.joint)
    if not joint.group_sites:
        return []
    count, size, split = joint.likelihood.count, Whitened(joint, first).size, len(first.mean)
    prior, group = first._replace(root=first.root * np.sqrt(count)), np.eye(split, size)
    own = np.pad(np.repeat(np.eye(len(joint.separate)), count, axis=1), [(0, 0), (split, 0)])
    together = np.delete(group, joint.sigmas, axis=0)
    spaces = [(prior, np.zeros(size), np.concatenate([together, own]) if joint.separate else together)]
    if joint.shared and joint.own_sites:
        shared, middle = variational.shared_coordinates(joint), np.zeros((1, size))
        standard = executor.probes(usual, middle).standard[0][white_order(joint)]
        held = prior._replace(mean=np.where(shared, prior.mean, usual.mean))
        spaces.append((held, np.concatenate([np.zeros(split), standard.ravel()]), group[shared]))
    return spaces


def _optima(
    executor: ChainExecutor,
    guide: Guide,
    origin: np.ndarray,
    directions: np.ndarray,
    rng: np.random.Generator,
) -> tuple[list[Start], int]:
    """The separate optima that could hold mass, from the highest down, and how many there are in all."""
    # People who differ can change the height of an optimum at which all are alike.
    margin = 2 * _NEGLIGIBLE + (5 * executor.joint.likelihood.count if executor.joint.own_sites else 0)
    job, optima = functools.partial(_minimize, origin, directions * _UNIT), list[tuple[float, np.ndarray]]()

    def parted(potential: float, position: np.ndarray, other: tuple[float, np.ndarray]) -> bool:
        if np.abs(position - other[1]).max() < 0.01:
            return False
        between = executor.probes(guide, position + _BETWEEN * (other[1] - position)).potential
        return not np.all(between < max(potential, other[0]) + _BARRIER)

    kept, before = [], _FEW
    for _ in range(_ROUNDS):
        starts = _WIDEST_START * (2 * qmc.LatinHypercube(len(directions), rng=rng).random(_STARTS) - 1)
        potentials, positions = executor.map([guide], job, starts / _UNIT)
        candidates, optima = [*optima, *zip(potentials, positions, strict=True)], []
        for potential, position in sorted(candidates, key=lambda each: each[0]):
            nearest_first = sorted(optima, key=lambda each: np.abs(each[1] - position).max())
            if np.isfinite(potential) and all(
                parted(potential, position, each) for each in nearest_first[:2]
            ):
                optima.append((potential, position))
        kept = [position for potential, position in optima if potential < optima[0][0] + margin]
        if len(kept) <= before or len(kept) > MAX_MODES:
            break
        before = len(kept)
    if len(optima) < 2:
        return [], len(optima)
    group, standard = (
        guide.group(executor.joint.sigmas, np.array(kept))[0],
        executor.probes(guide, np.array(kept)).standard,
    )
    return [Start(*each) for each in zip(group, standard, strict=True)], len(optima)


def _minimize(
    origin: np.ndarray, directions: np.ndarray, call: Call, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The potential and the position at which L-BFGS ends from each start, through the compiled probe."""
    undefined = 1e30  # SciPy's line search gives up at an infinite value, but backs away from a large one

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        found = call(kernels.probe, np.tile(origin + x @ directions, (len(starts), 1)))
        if not np.isfinite(found.potential[0]) or not np.isfinite(found.gradient[0]).all():
            return undefined, np.zeros_like(x)
        return found.potential[0], directions @ found.gradient[0]

    options = {"maxfun": 150, "gtol": 1e-3, "ftol": 1e-9}
    ends = [optimize.minimize(objective, x, jac=True, method="L-BFGS-B", options=options) for x in starts]
    potentials = np.array([end.fun if end.fun < undefined else np.inf for end in ends])
    return potentials, origin + np.array([end.x for end in ends]) @ directions


def _parted(executor: ChainExecutor, one: Guide, other: Guide, white: np.ndarray) -> bool:
    """Whether the density dips on the line between two fits of the group, averaged over people's values.

    Fits of one mode can end far apart where the data say little, so their distance would not tell.
    """
    split, line = len(one.mean), np.concatenate([[[0.0]], _BETWEEN, [[1.0]]])
    own = white[: len(white) if executor.joint.own_sites else 1, split:]
    group = np.linalg.solve(one.root, (line * (other.mean - one.mean)).T).T
    positions = np.column_stack([np.repeat(group, len(own), axis=0), np.tile(own, (len(line), 1))])
    potentials = [
        executor.probes(one._replace(stand_in=each.stand_in), positions).potential for each in (one, other)
    ]
    depths = np.median(np.nan_to_num(potentials, nan=1e300, posinf=1e300).reshape(2, len(line), -1), axis=-1)

    def barrier(depth: np.ndarray) -> float:
        return float(depth[1:-1].max() - max(depth[0], depth[-1]))

    # Each end's stand-ins suit it best, which alone makes a small barrier where one set takes over.
    return barrier(depths[0]) > _BARRIER or barrier(depths.min(axis=0)) > _BARRIER + np.sqrt(own.shape[1]) / 2


def _log_mass(executor: ChainExecutor, guide: Guide, white: np.ndarray) -> float:
    """By importance sampling from the guide, up to a constant."""
    weights = (white**2).sum(axis=1) / 2 - executor.probes(guide, white).potential
    weights = np.where(np.isfinite(weights), weights, -1e300)
    return float(special.logsumexp(weights) + np.linalg.slogdet(guide.root)[1])
