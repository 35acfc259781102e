"""Ridges: directions along which parameters trade off against each other.

Everything comes from a precision matrix P, with each coordinate in units of its posterior SD. P is the
likelihood's negative Hessian. With random effects or many coordinates, it is the inverse of the top-level
draws' correlation matrix, in which the effects are integrated out.

Statistics:

    length          √Pᵢᵢ = marginal SD / conditional SD of coordinate i, the ridge's length over its width.
                    Pᵢᵢ is the variance inflation factor of regression (Belsley, Kuh and Welsch 1980).
    direction       An eigenvector of P, on the coordinates of large length, with an eigenvalue below 3. The
                    posterior is about as wide along it as its marginals are.
    data fraction   The likelihood's precision along that direction, over the posterior's.

Thresholds, in the order of testing. L is `Evidence.ridge_length`, by default 20.

    improper ridge  length > L, data fraction < 0.01, improper priors, and no bounds at the ridge's ends
    weak ridge      length > L and data fraction < 0.5, or length > max(L, 50)
    a note          length > 3 and data fraction < 0.2. The Stan manual calls so short a ridge a hill.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import MIN_SD, CoordinateMask, DiagnosticContext
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT
from kfjax.inference.diagnosis.density import LIKELIHOOD, PRIOR, Position
from kfjax.inference.diagnosis.findings import Finding, Kind
from kfjax.inference.diagnosis.inflate_draws import inflate_draws
from kfjax.inference.diagnosis.ridge_directions import Basis, Directions, ends_at_bounds, to_natural_units

_MAX_EIGENVALUE = 3.0
_MAX_IMPROPER_FRACTION, _MAX_HILL_FRACTION, _MAX_WEAK_FRACTION = 0.01, 0.2, 0.5
_MIN_HILL_LENGTH = 3
# From this length, a variance inflation of 2,500, a ridge counts even if it is the data that limit it.
_MIN_DATA_LIMITED_LENGTH = 50

Precision = Float[np.ndarray, "coordinates coordinates"]
Indices = Int[np.ndarray, " members"]


class _Ridge(NamedTuple):
    basis: Basis
    length: float
    data_fraction: float


def find_ridges(
    context: DiagnosticContext, r_hat: pd.Series, min_length: float
) -> tuple[list[Finding], list[str]]:
    """The findings for ridges longer than `min_length`, and notes on shorter ones."""
    if context.coordinate_mask(context.top_level_sites).sum() < 2:
        return [], []
    findings, notes = _RidgeSearch(context, r_hat).classify(min_length)
    if findings or not (r_hat > COVERED_R_HAT).any():
        return findings, notes
    # Chains that have not covered the posterior understate every length, so the Hessian supplies it.
    if not context.is_small:
        return [], []
    inflated, is_proper = inflate_draws(context, _choose_expansion_point(context))
    return _RidgeSearch(inflated, r_hat.clip(upper=1) if is_proper else r_hat).classify(min_length)


class _RidgeSearch:
    """The precision matrix of one set of draws, and the ridges in it."""

    def __init__(self, context: DiagnosticContext, r_hat: pd.Series) -> None:
        self.context, self.r_hat = context, r_hat
        self.top_level = context.coordinate_mask(context.top_level_sites)
        self.expansion_point = _choose_expansion_point(context)
        if context.use_laplace:
            self.precision = _precision_from_hessian(context, self.expansion_point)
        else:
            self.precision = _precision_from_draws(context, self.top_level)

    def classify(self, min_length: float) -> tuple[list[Finding], list[str]]:
        """Apply the thresholds. Each test looks only at coordinates that no earlier ridge has taken."""
        flat_prior = self.top_level & self.context.coordinate_mask(self.context.improper_sites)
        improper = [
            ridge
            for ridge in self._search(flat_prior, _MAX_IMPROPER_FRACTION, min_length)
            if ridge.data_fraction < _MAX_IMPROPER_FRACTION
            and not ends_at_bounds(self.context, self.expansion_point, self._directions(ridge))
        ]
        weak = [
            ridge
            for ridge in self._search(self._outside(improper), _MAX_WEAK_FRACTION, min_length)
            if ridge.data_fraction < _MAX_WEAK_FRACTION or ridge.length > _MIN_DATA_LIMITED_LENGTH
        ]
        findings = [self._build_finding(ridge, "improper_ridge") for ridge in improper]
        findings += [self._build_finding(ridge, "weak_ridge") for ridge in weak]
        if not self.context.use_laplace:
            return findings, []
        notes = [
            wording.describe_short_ridge(self._directions(ridge).formula, ridge.length)
            for ridge in self._search(self._outside(improper + weak), _MAX_HILL_FRACTION, _MIN_HILL_LENGTH)
            if ridge.data_fraction < _MAX_HILL_FRACTION
        ]
        return findings, notes

    def _outside(self, ridges: list[_Ridge]) -> CoordinateMask:
        return self.top_level & ~np.any([ridge.basis.any(axis=0) for ridge in ridges], axis=0)

    def _search(self, among: CoordinateMask, max_fraction: float, min_length: float) -> list[_Ridge]:
        # The screen is lenient, since a coordinate with a small weight in a ridge has a small length.
        candidates = among & (np.diag(self.precision) > min(5, min_length / 4) ** 2)
        groups = _group_coordinates(self.precision, np.flatnonzero(candidates))
        ridges = [self._measure(members, max_fraction) for members in groups]
        return [ridge for ridge in ridges if ridge.length > min_length]

    def _measure(self, members: Indices, max_fraction: float) -> _Ridge:
        """A group's directions with a data fraction under `max_fraction`, or all of them if there is none.

        A well determined parameter, such as the slope beside two intercepts, can have a large length too. It
        has no weight in those directions, so the ridge is measured again without it.
        """
        eigenvalues, basis = _low_precision_directions(self.precision, members)
        fractions = np.array([self._data_fraction(*each) for each in zip(eigenvalues, basis, strict=True)])
        kept = fractions < max_fraction if fractions.min() < max_fraction else np.full(len(basis), True)
        involved = np.flatnonzero(np.square(basis[kept]).sum(axis=0) > 0.1 / len(members))
        can_drop = not kept.all() and len(involved) < len(members)
        if can_drop and _count_directions(self.precision, involved) >= kept.sum():
            return self._measure(involved, max_fraction)
        length = np.sqrt(np.diag(self.precision)[involved].max())
        return _Ridge(basis[kept], float(length), data_fraction=float(fractions[kept][0]))

    def _data_fraction(self, eigenvalue: float, direction: Position) -> float:
        """λ·v, from the likelihood's precision λ and the draws' variance v along the direction.

        The draws give only the total precision 1/v. So with no Hessian it is 1 − v·(the prior's precision).
        """
        context, density = self.context, self.context.density
        variance = np.var(_centre_chains(context.positions / context.sd) @ direction)
        if context.use_laplace:
            return float(np.clip(eigenvalue * variance, 0, 1))
        centre, step = context.central_draw, direction * context.sd
        dominant = direction**2 > 0.1 * np.max(direction**2)
        moved = context.reported_names(density.constrain_jvp(centre, step * dominant) != 0)
        if not self.r_hat[moved].max() < COVERED_R_HAT:
            return 0.0  # v is not known, and nothing has been seen to limit the ridge
        ahead, behind = (density.gradient(centre + side * step, PRIOR) @ step for side in (0.5, -0.5))
        prior_precision = behind - ahead
        return float(np.clip(1 - prior_precision * variance, 0, 1))

    def _directions(self, ridge: _Ridge) -> Directions:
        return to_natural_units(self.context, self.expansion_point, ridge.basis)

    def _build_finding(self, ridge: _Ridge, kind: Kind) -> Finding:
        directions = self._directions(ridge)
        formula, points = directions.formula, directions.points
        if kind == "improper_ridge":
            evidence, remedy = wording.explain_improper_ridge(formula, ridge.length)
        elif ridge.data_fraction < _MAX_WEAK_FRACTION:
            evidence, remedy = wording.explain_ridge_limited_by_prior(
                formula, ridge.length, ridge.data_fraction
            )
        else:
            evidence, remedy = wording.explain_ridge_limited_by_data(formula, ridge.length)
        return Finding(kind, list(points.columns), evidence, remedy, formula, points)


def _choose_expansion_point(context: DiagnosticContext) -> Position:
    return _find_penalized_mle(context) if context.use_laplace else context.central_draw


def _find_penalized_mle(context: DiagnosticContext) -> Position:
    """argmax log p(y | x) − ½ ‖(x − central draw) / sd‖².

    A curved ridge, such as a·b = c, has a singular Hessian only where the likelihood is at its maximum. The
    penalty picks the point of that set that is near the draws.
    """

    def objective(position: Position) -> tuple[float, Position]:
        value, gradient = context.density.value_and_grad(position, LIKELIHOOD)
        offset = (position - context.central_draw) / context.sd
        return value - offset @ offset / 2, gradient - offset / context.sd

    return context.maximize(objective, context.central_draw).position


def _precision_from_hessian(context: DiagnosticContext, position: Position) -> Precision:
    neg_hessian = context.density.neg_hessian(position, LIKELIHOOD)
    return np.nan_to_num(neg_hessian * np.outer(context.sd, context.sd), posinf=0, neginf=0)


def _precision_from_draws(context: DiagnosticContext, top_level: CoordinateMask) -> Precision:
    """The inverse of the correlation within chains, or zeros with under five draws for each coordinate."""
    precision = np.zeros((context.density.size, context.density.size))
    moving = top_level & (context.sd > 10 * MIN_SD)
    if 1 < moving.sum() < len(context.pooled_positions) / 5:
        correlation = np.corrcoef(_centre_chains(context.positions[..., moving]).T)
        precision[np.ix_(moving, moving)] = np.linalg.inv(correlation + 1e-13 * np.eye(moving.sum()))
    return precision


def _centre_chains(draws: Float[np.ndarray, "chains draws columns"]) -> Float[np.ndarray, "pooled columns"]:
    return (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, draws.shape[-1])


def _low_precision_directions(precision: Precision, members: Indices) -> tuple[np.ndarray, Basis]:
    """The small eigenvalues of the members' block, from the least up, and their zero-padded eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(precision[np.ix_(members, members)])
    small = eigenvalues < _MAX_EIGENVALUE
    basis = np.zeros((small.sum(), len(precision)))
    basis[:, members] = eigenvectors.T[small]
    return eigenvalues[small], basis


def _count_directions(precision: Precision, members: Indices) -> int:
    eigenvalues, _ = _low_precision_directions(precision, members)
    return len(eigenvalues)


def _group_coordinates(precision: Precision, candidates: Indices) -> list[Indices]:
    """The sets that share a ridge: connected components of the projection onto the low-precision subspace."""
    _, basis = _low_precision_directions(precision, candidates)
    projection = basis.T @ basis
    n_groups, labels = connected_components(np.abs(projection) > 1e-3 / max(len(candidates), 1))
    groups = [np.flatnonzero(labels == label) for label in range(n_groups)]
    return [group for group in groups if len(group) > 1 and _count_directions(precision, group)]
