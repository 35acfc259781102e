"""A ridge's directions as a user reads them: in natural units, with few parameters in each.

An orthonormal basis in the unconstrained space is mapped through the Jacobian of the constraining transform.
It is then put in reduced row echelon form, with pivots from a column-pivoted QR decomposition.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import linalg

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import DiagnosticContext, ParameterMask
from kfjax.inference.diagnosis.density import Position

# Orthonormal rows, with each coordinate in units of its posterior SD.
Basis = Float[np.ndarray, "directions coordinates"]

# A weight is taken for 0 below this, beside its pivot's 1.
_MIN_WEIGHT = 0.02


class Directions(NamedTuple):
    """The directions of one ridge.

    Attributes:
        weights: In natural units, over all parameters, and each about one posterior SD long.
        points: The same for the parameters involved, with each row's largest weight scaled to ±1.
        in_logs: Whether the ridge is straighter in the parameters' logarithms, as for a·b = c.
        formula: The directions as text, in logarithms if `in_logs`.
    """

    weights: Float[np.ndarray, "directions parameters"]
    points: pd.DataFrame
    in_logs: bool
    formula: str


def to_natural_units(context: DiagnosticContext, position: Position, basis: Basis) -> Directions:
    """The directions that `basis` spans at `position`."""
    weights = _reduce_basis(context, position, basis)
    involved = np.asarray(weights.any(axis=0))
    names, own = context.reported_names(involved), weights[:, involved]
    in_logs = _is_straighter_in_logs(context, involved, len(weights))
    shown = own / context.density.constrain(position)[involved] if in_logs else own  # d log θ = dθ / θ
    formula = wording.format_directions(_normalize_rows(shown), names, logs=in_logs)
    return Directions(weights, pd.DataFrame(_normalize_rows(own), columns=names), in_logs, formula)


def ends_at_bounds(context: DiagnosticContext, position: Position, directions: Directions) -> bool:
    """Whether the ridge leaves the support both ways in every direction, as a + b = 1 does for a, b > 0."""
    if directions.in_logs:
        return False
    both_ways = np.concatenate([directions.weights, -directions.weights])
    far = context.density.constrain(position) + 1e6 * both_ways
    in_support = np.isfinite(context.density.unconstrain(far)).all(axis=1)
    return not in_support.any()


def _reduce_basis(
    context: DiagnosticContext, position: Position, basis: Basis
) -> Float[np.ndarray, "directions parameters"]:
    density, sd = context.density, context.sd
    # An improper ridge's SD can be huge, so the finite differences take shorter steps.
    shrink = np.minimum(1, 1 / np.abs(basis * sd).max(axis=1, keepdims=True))
    tangents = np.array([density.constrain_jvp(position, each) for each in basis * sd * shrink]) / shrink
    # Each value's scale at `position`, which its SD overstates when the draws span orders of magnitude.
    members = basis.any(axis=0)
    scale = sum(
        np.abs(density.constrain_jvp(position, axis)) * axis_sd
        for axis, axis_sd in zip(np.eye(density.size)[members], sd[members], strict=True)
    )
    scale = np.where(scale > 0, scale, np.inf)
    standardized = tangents / scale
    _, _, column_order = linalg.qr(standardized, pivoting=True)
    pivots = np.sort(column_order[: len(basis)])
    reduced, *_ = np.linalg.lstsq(standardized[:, pivots], standardized)
    reduced[np.abs(reduced) < _MIN_WEIGHT] = 0
    return reduced * np.where(reduced.any(axis=0) & context.is_reported, scale, 0)


def _is_straighter_in_logs(context: DiagnosticContext, involved: ParameterMask, n_directions: int) -> bool:
    """Whether the logarithms of the draws have less variance off their leading principal components."""
    values = context.pooled_values[:, involved]
    if not ((values > 0).all() and context.parameter_mask(context.constrained_sites)[involved].all()):
        return False

    def residual_variance(draws: np.ndarray) -> float:
        return np.linalg.eigvalsh(np.corrcoef(draws.T))[:-n_directions].sum()

    # Dividing by the maximum changes no correlation, and keeps the squares from overflowing.
    return bool(residual_variance(np.log(values)) < residual_variance(values / values.max(axis=0)))


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    """Scale each row so that its largest weight is ±1 and its first is positive."""
    first = np.take_along_axis(weights, np.argmax(weights != 0, axis=1)[:, None], axis=1)
    return weights * np.sign(first) / np.abs(weights).max(axis=1, keepdims=True)
