"""The covariance of each participant's estimates, from the Hessian H of the objective at the optimum.

Given everything else, the covariance of a participant's local parameters is C = H⁻¹ over those. Whatever that
takes as known, φ with covariance V, adds J V Jᵀ, where J = ∂estimate/∂φ (Kass and Steffey 1989):

    shared parameters        J = I − C H, by the implicit function theorem
    the population, in EM    J = −C ∂²f/∂x∂φ, for its fixed effects and variance components
    estimates on a bound     J is measured, by moving each off its bound

All is in optimiser coordinates until the end. Masks are participants × parameters.
"""

from typing import NamedTuple

import numpy as np

from kfjax.identifiability.structural import Identifiability
from kfjax.identifiability.symmetries import Symmetry
from kfjax.inference.empirical_bayes import PopulationEstimate
from kfjax.inference.estimation import OptimizationResult
from kfjax.inference.variance_components import cross_information
from kfjax.models.model import Model
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.hessian import borders_nan, hessians, pseudo_inverse, schur_complement
from kfjax.optimize.multistart import AGREEMENT, on_bound

_STEP_OFF_BOUND = 3.0  # in optimiser coordinates, which is a factor of 20
_WIDE_RANGE = 2.0  # a factor of 7


class Uncertainty(NamedTuple):
    """Covariances in natural units, and why some estimates have no standard error.

    Attributes:
        borders_nan: The likelihood is NaN just beyond the estimate, which stops a search as a bound does.
        flat: It takes part in a direction without curvature.
        no_standard_error: For any of these reasons, or for lack of an estimate. A symmetry is not counted.
    """

    covariance: np.ndarray
    on_bound: np.ndarray
    borders_nan: np.ndarray
    flat: np.ndarray
    no_standard_error: np.ndarray

    @property
    def constrained(self) -> np.ndarray:
        return self.on_bound | self.borders_nan


def quantify_uncertainty(
    model: Model,
    structure: Identifiability,
    result: OptimizationResult,
    estimated: np.ndarray,
    *,
    pooled: bool,
) -> Uncertainty:
    """The uncertainty of the values that are `estimated`. If `pooled`, the population was their prior."""
    transform, shared, search, x = model.transform, model.table.is_shared, result.search, result.optima.x
    hessian = hessians(search.minimizer, np.arange(search.n_rows), x, search.box, result.prior)
    at_bound = estimated & np.logical_or(*on_bound(x, search.box))
    at_nan = estimated & borders_nan(hessian) & model.smooth
    constrained = at_bound | at_nan
    if result.prior is None:
        fixed = _fix_pivots(constrained, shared, structure) | ~estimated
        binding = constrained & ~_moved_by_symmetry(shared, structure)
    else:  # a prior breaks every symmetry
        fixed, binding = constrained | ~estimated, constrained

    covariance, flat = pseudo_inverse(hessian, fixed | shared)
    hessian, values = np.nan_to_num(hessian), transform.values(x)
    by_shared = (np.eye(len(shared)) - covariance @ hessian)[:, :, shared]
    if result.population is not None:
        of_phi, phi_flat = result.population.covariance(shared & fixed.all(axis=0))
        by_phi = np.zeros((*x.shape, len(of_phi)))
        if pooled:
            by_phi = _jacobian_by_population(transform, result.population, values, covariance)
        by_phi[:, :, np.flatnonzero(shared)] = by_shared
        covariance, flat[:, shared] = covariance + by_phi @ of_phi @ by_phi.mT, phi_flat[shared]
    elif shared.any():
        profiled = schur_complement(hessian, covariance).sum(axis=0)[np.ix_(shared, shared)]
        of_shared, flat[:, shared] = pseudo_inverse(profiled, fixed[:, shared].all(axis=0))
        covariance = covariance + by_shared @ of_shared @ by_shared.mT
    moves = _move_off_bounds(result, binding & ~shared, shared)
    jacobian = transform.optimizer_jacobian(values)
    return Uncertainty(
        covariance=(covariance + moves @ moves.mT) * jacobian[:, :, None] * jacobian[:, None, :],
        on_bound=at_bound,
        borders_nan=at_nan,
        flat=flat & ~constrained & model.smooth,
        no_standard_error=flat | ~estimated | binding,
    )


def _jacobian_by_population(
    transform: ParameterTransform, population: PopulationEstimate, values: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """∂estimate/∂φ.

    The prior adds ½·dᵀ·Σ⁻¹·d to f, where d = z − μ in standard coordinates z. So ∂x/∂μ = C·(dz/dx)·Σ⁻¹, and
    a change A in Σ acts as a change of A·Σ⁻¹·d in μ.
    """
    layout, local, distribution = population.layout, ~population.shared, population.distribution
    precision = np.linalg.inv(distribution.cholesky @ distribution.cholesky.T)
    dz_dx = transform.optimizer_jacobian(values) / transform.standard_jacobian(values)
    by_mean = (covariance * dz_dx[:, None])[:, :, local] @ precision
    pull = (transform.to_standard(values) - population.prior.loc)[:, local] @ precision
    by_fixed = (by_mean @ distribution.loadings.T)[:, :, layout.columns] * layout.design[:, None]
    by_entries = cross_information(pull, by_mean, layout.entries)
    return np.concatenate([by_fixed, by_entries @ layout.entries_jacobian(population.phi)], axis=-1)


def _move_off_bounds(result: OptimizationResult, binding: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """How far the estimates move when each value leaves its bound, as participants × moved × leaving.

    The move is scaled to a fall of ½ in log-likelihood, which is what one standard error costs. It matters
    where the bound only cuts off a ridge, whose curvature is too slight to measure.
    """
    search, optima, moves = result.search, result.optima, np.zeros((*binding.shape, len(shared)))
    row, column = np.nonzero(binding & search.minimizer.solver.needs_gradient)
    if len(row):
        x, leaving, (lower, upper) = optima.x[row], np.arange(len(shared)) == column[:, None], search.box
        start = x + leaving * np.clip((lower + upper) / 2 - x, -_STEP_OFF_BOUND, _STEP_OFF_BOUND)
        lower, upper = (np.where(leaving | shared, start, side) for side in search.box)
        moved = search.minimizer.minimize(row, start, lower, upper, result.prior)
        fraction = 0.5 / np.maximum(moved.value - optima.value[row], 0.5)
        moves[row, :, column] = (moved.x - x) * fraction[:, None]
    return moves


def find_arbitrary(result: OptimizationResult, flat: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The `flat` estimates whose profile is still at its maximum far to one side.

    Where choices are predicted perfectly, a parameter can be flat over a narrow range and still well known.
    """
    search, optima, arbitrary = result.search, result.optima, flat.copy()
    row, column = np.nonzero(flat & ~shared)
    if len(row):
        x, moving = optima.x[row, None], (np.arange(len(shared)) == column[:, None])[:, None]
        start = np.clip(x + moving * np.array([[-_WIDE_RANGE], [_WIDE_RANGE]]), *search.box)
        lower, upper = (np.where(moving | shared, start, side) for side in search.box)
        profile = search.minimizer.minimize(row[:, None], start, lower, upper).value
        far = np.abs(start - x).max(axis=-1) > _WIDE_RANGE / 2
        arbitrary[row, column] = np.any(far & (profile - optima.value[row, None] < AGREEMENT), axis=1)
    return arbitrary


def _members(symmetry: Symmetry, shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """A symmetry's parameters. If any is shared it moves everyone at once, and only the shared ones count."""
    involved = np.isin(structure.parameters, symmetry.parameters)
    return involved & shared if (involved & shared).any() else involved


def _moved_by_symmetry(shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """The parameters that a symmetry can carry onto a bound at no cost in likelihood."""
    moved = np.zeros_like(shared)
    for symmetry in structure.symmetries:
        moved |= _members(symmetry, shared, structure)
    return moved


def _fix_pivots(constrained: np.ndarray, shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """What to fix so that H can be inverted: the values on a bound, and one pivot for each symmetry.

    A bound that only one of a symmetry's parameters meets constrains nothing, so that one is released. Where
    several meet theirs, one of them serves as the pivot.
    """
    fixed, pivots = constrained.copy(), np.zeros_like(constrained)
    for symmetry in structure.symmetries:
        members = _members(symmetry, shared, structure) & ~pivots
        at_bound = fixed & members
        several = at_bound.sum(axis=1, keepdims=True) > 1
        preference = members * (1 + np.equal(structure.parameters, symmetry.pivot))
        pivot = np.where(several, at_bound, preference).argmax(axis=1)
        pivots |= members & (pivot[:, None] == np.arange(len(shared)))
        fixed = (fixed & (several | ~at_bound)) | pivots
    return fixed
