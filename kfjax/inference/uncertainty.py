"""Standard errors from the curvature at each optimum, with none where none exists."""

from typing import NamedTuple

import numpy as np

from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import Symmetry
from kfjax.inference.estimation import Estimates
from kfjax.optimize.hessian import covariances

_INWARD = 3.0  # in search coordinates, which is a factor of 20


class Uncertainty(NamedTuple):
    """Covariances in natural units, the parameters that are flat, and those that a bound holds back."""

    covariance: np.ndarray
    flat: np.ndarray
    held_back: np.ndarray


def uncertainty(
    found: Estimates,
    hessian: np.ndarray,
    on_bound: np.ndarray,
    unknown: np.ndarray,
    shared: np.ndarray,
    structure: Identifiability,
    pooled: bool,
) -> Uncertainty:
    """The inverse Hessian of each person's own parameters, widened for whatever that takes as known.

    Each source of error φ, with covariance V, adds J V Jᵀ, where J = ∂estimate/∂φ (Kass and Steffey 1989).
    The sources are the shared parameters, the population if people are `pooled`, and values on a bound.
    """
    transform, size = found.search.minimizer.objective.transform, len(shared)
    held, held_back = on_bound | unknown, on_bound
    if found.prior is None:  # a prior breaks every symmetry
        held = _with_pivots(on_bound, shared, structure) | unknown
        held_back = on_bound & ~_sliding(shared, structure)
    covariance, flat = covariances(hessian, held | shared)
    finite, values = np.nan_to_num(hessian), transform.values(found.optima.x)
    response = np.eye(size) - covariance @ finite  # how everything follows each value that is held
    if found.population is not None:
        common, common_flat = found.population.covariance(shared & held.all(axis=0))
        follows = np.zeros((len(values), size, len(common)))
        follows[:, :, np.flatnonzero(shared)] = response[:, :, shared]
        if pooled:
            own, prior = np.flatnonzero(~shared), found.population.prior
            pull = (
                covariance
                * (transform.optimizer_jacobian(values) / transform.standard_jacobian(values))[:, None]
            )
            pull, offset = (
                (pull / prior.sd**2)[:, :, own],
                (transform.to_standard(values) - prior.mean)[:, own],
            )
            follows[:, :, own], follows[:, :, size:] = pull, 2 * pull * offset[:, None]
        covariance, flat[:, shared] = covariance + follows @ common @ follows.mT, common_flat[shared]
    elif shared.any():
        # The shared parameters' curvature once everyone's own have adjusted (a Schur complement).
        follows = response[:, :, shared]
        common, flat[:, shared] = covariances(
            np.sum(finite[:, shared] @ follows, axis=0), held[:, shared].all(axis=0)
        )
        covariance = covariance + follows @ common @ follows.mT
    follows = _off_bounds(found, held_back & ~shared, shared)
    slope = transform.optimizer_jacobian(values)
    covariance = (covariance + follows @ follows.mT) * slope[:, :, None] * slope[:, None, :]
    return Uncertainty(covariance, flat, held_back)


def _off_bounds(found: Estimates, on_bound: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """How far the estimates move when each value leaves its bound, as participants × moved × leaving.

    It leaves for a fall of ½, as an estimate does in a standard error. That matters where the bound only cuts
    off a ridge, and the curvature there is too slight to measure.
    """
    search, optima, moves = found.search, found.optima, np.zeros((*on_bound.shape, len(shared)))
    row, column = np.nonzero(on_bound & search.minimizer.method.needs_gradient)
    if len(row):
        x, leaving, (lower, upper) = optima.x[row], np.arange(len(shared)) == column[:, None], search.box
        start = x + leaving * np.clip((lower + upper) / 2 - x, -_INWARD, _INWARD)
        lower, upper = (np.where(leaving | shared, start, side) for side in search.box)
        moved = search.minimizer.minimize(row, start, lower, upper, found.prior)
        fraction = 0.5 / np.maximum(moved.value - optima.value[row], 0.5)
        moves[row, :, column] = (moved.x - x) * fraction[:, None]
    return moves


def _sliding(shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """The parameters that a symmetry can carry onto a bound at no cost in likelihood.

    One that involves a shared parameter moves everyone at once, so it cannot do that to one person's own.
    """
    sliding = np.zeros_like(shared)
    for symmetry in structure.symmetries:
        sliding |= _members(symmetry, shared, structure)
    return sliding


def _members(symmetry: Symmetry, shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    involved = np.isin(structure.parameters, symmetry.parameters)
    return involved & shared if (involved & shared).any() else involved


def _with_pivots(on_bound: np.ndarray, shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """What to hold: the values on a bound, and one parameter for each symmetry.

    A bound that only one of a symmetry's parameters meets constrains nothing, so that one is let go. Where
    several meet theirs, one of them serves as the pivot.
    """
    held, used = on_bound.copy(), np.zeros_like(on_bound)
    for symmetry in structure.symmetries:
        members = _members(symmetry, shared, structure) & ~used
        meeting = held & members
        several = meeting.sum(axis=1, keepdims=True) > 1
        preferred = members * (1 + np.equal(structure.parameters, symmetry.pivot))
        pivot = np.where(several, meeting, preferred).argmax(axis=1)[:, None] == np.arange(len(shared))
        used |= pivot & members
        held = (held & (several | ~meeting)) | used
    return held
