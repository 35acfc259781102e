"""Hessians by finite differences of the gradient, their pseudo-inverse, and their Schur complement."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from kfjax.optimize.batched import BatchedMinimizer, select_rows

Matrices = Float[np.ndarray, "*problems dimensions dimensions"]
Mask = Bool[np.ndarray, "*problems dimensions"]

_STEP_IN_FLOAT64, _STEP_IN_FLOAT32 = 2e-5, 5e-3  # near ∛ε, which balances truncation against rounding
_SMALLEST_CURVATURE = 1e-6  # that differences can tell from 0, in coordinates of order 1
_SMALLEST_KINK = 1.0  # the apparent curvature of a jump in the gradient that is more than rounding error
_SMALLEST_LOADING = 1e-3  # with which a coordinate counts as part of an eigenvector


class PseudoInverse(NamedTuple):
    """A generalised inverse, and the coordinates that are *flat*: part of a direction without curvature."""

    matrix: Matrices
    flat: Mask


def hessians(
    minimizer: BatchedMinimizer, row: np.ndarray, x: np.ndarray, box: Any, extra: Any = None
) -> Matrices:
    """The Hessian of each `row`'s objective at its `x`, by central differences of the exact gradient g.

        Hᵢ = (g(x + h eᵢ) − g(x − h eᵢ)) / 2h,  and then H ← (H + Hᵀ) / 2

    (Nocedal and Wright 2006, section 8.1). Points are clipped to `box`, so on a bound the difference is
    one-sided. So it is beside a kink, where the gradient's jump would pass for a huge curvature. It is
    accurate to about eight digits in float64, and reuses the minimiser's compiled program.
    """
    size, step = x.shape[-1], _STEP_IN_FLOAT64 if minimizer.x64 else _STEP_IN_FLOAT32
    offsets = step * np.stack([np.eye(size), -np.eye(size)], axis=1)
    points = np.clip(x[:, None, None, :] + offsets, *box)  # problems × coordinate × side × dimensions
    central = minimizer.evaluate(row, x, extra).gradient
    extra = jax.tree.map(lambda array: array[..., None, None, :], select_rows(extra, row))
    found = minimizer.evaluate(row[:, None, None], points, extra)
    gradient = np.where(np.isfinite(found.value)[..., None], found.gradient, np.nan)
    distance = np.sum(points[:, :, 0] - points[:, :, 1], axis=-1, keepdims=True)
    hessian = (gradient[:, :, 0] - gradient[:, :, 1]) / distance
    hessian = _avoid_kinks(
        hessian, gradient - central[:, None, None], (points - x[:, None, None]).sum(axis=-1)
    )
    return (hessian + hessian.mT) / 2


def _avoid_kinks(hessian: Matrices, change: np.ndarray, distance: np.ndarray) -> Matrices:
    """`hessian`, with the smaller one-sided difference in each row whose two sides are far apart.

    `change` has the gradient's change over each `distance`, as problems × coordinate × side × dimensions.
    """
    with np.errstate(divide="ignore", invalid="ignore"):  # on a bound, one side has no length
        one_sided = change / distance[..., None]
    sizes = np.abs(one_sided).max(axis=-1)
    kink = sizes.max(axis=-1) > 2 * sizes.min(axis=-1) + _SMALLEST_KINK
    smaller = np.where((sizes[..., 0] < sizes[..., 1])[..., None], one_sided[:, :, 0], one_sided[:, :, 1])
    return np.where(kink[..., None], smaller, hessian)


def borders_nan(hessian: Matrices) -> Mask:
    """The coordinates along which the objective is not finite, at the point or just beside it."""
    return np.isnan(np.diagonal(hessian, axis1=-2, axis2=-1))


def pseudo_inverse(hessian: Matrices, fixed: Mask) -> PseudoInverse:
    """Invert each Hessian over the coordinates that are not `fixed`, without its flat directions.

    With D = diag(H)^½ and the eigendecomposition D⁻¹HD⁻¹ = Σₖ λₖ vₖvₖᵀ,

        H⁺ = D⁻¹ (Σ_{λₖ > 10⁻⁶} vₖvₖᵀ / λₖ) D⁻¹.

    Scaling by D makes the threshold independent of units. H⁺ is the covariance of the estimates that are not
    flat, and has zeros for the fixed ones.
    """
    diagonal = np.diagonal(hessian, axis1=-2, axis2=-1)
    usable = ~fixed & (diagonal > _SMALLEST_CURVATURE)
    usable &= np.isfinite(np.where(_pairs(usable), hessian, 0)).all(axis=-1)
    scale = np.sqrt(np.where(usable, diagonal, 1))
    scales, block = scale[..., :, None] * scale[..., None, :], _pairs(usable)
    values, vectors = np.linalg.eigh(np.where(block, hessian / scales, np.eye(hessian.shape[-1])))
    positive = (values > _SMALLEST_CURVATURE)[..., None, :]
    inverse = (vectors * positive / np.where(positive, values[..., None, :], 1)) @ vectors.mT
    in_null_space = np.sum(vectors**2 * ~positive, axis=-1) > _SMALLEST_LOADING**2
    return PseudoInverse(np.where(block, inverse / scales, 0), ~fixed & (~usable | in_null_space))


def schur_complement(hessian: Matrices, local_inverse: Matrices) -> Matrices:
    """The curvature in the global coordinates g that is left once the local ones l have been optimised.

        S = H_gg − H_gl H_ll⁻¹ H_lg

    `local_inverse` holds H_ll⁻¹, with zeros elsewhere, as `pseudo_inverse` gives it. The result has the shape
    of `hessian`, and S is its block for g. Independent problems with the same g add their S.
    """
    return hessian - hessian @ local_inverse @ hessian


def _pairs(mask: Mask) -> np.ndarray:
    return mask[..., :, None] & mask[..., None, :]
