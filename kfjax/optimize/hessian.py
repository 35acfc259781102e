"""Hessians from the pool's own gradients, and their inverses where they exist."""

from typing import Any

import jax
import numpy as np

from kfjax.optimize.batched import BatchedMinimizer

_FLAT = 1e-6  # a curvature, in coordinates of order 1, that differences cannot tell from none
_LOADING = 1e-3


def hessians(
    minimizer: BatchedMinimizer, row: np.ndarray, x: np.ndarray, box: Any, extra: Any = None
) -> np.ndarray:
    """The Hessian at each `x`, by central differences of the exact gradient that stay within `box`.

    That is accurate to about eight digits in float64, and needs no further compilation.
    """
    size, step = x.shape[-1], 2e-5 if minimizer.x64 else 5e-3
    offsets = step * np.stack([np.eye(size), -np.eye(size)], axis=1)
    points = np.clip(x[:, None, None, :] + offsets, *box)
    extra = jax.tree.map(lambda array: array[..., None, None, :], extra)
    found = minimizer.evaluate(row[:, None, None], points, extra)
    gradient = np.where(np.isfinite(found.value)[..., None], found.gradient, np.nan)
    distance = np.sum(points[:, :, 0] - points[:, :, 1], axis=-1, keepdims=True)
    hessian = (gradient[:, :, 0] - gradient[:, :, 1]) / distance
    return (hessian + hessian.swapaxes(1, 2)) / 2


def borders_nan(hessian: np.ndarray) -> np.ndarray:
    """The coordinates along which the objective is not finite, at the point or just beside it."""
    return np.isnan(np.diagonal(hessian, axis1=-2, axis2=-1))


def covariances(hessian: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of each Hessian over the coordinates that are not `held`, and which of them are *flat*.

    A flat coordinate takes part in a direction without positive curvature, so it has no variance. The inverse
    leaves such directions out, and has 0 for held coordinates.
    """
    diagonal = np.diagonal(hessian, axis1=-2, axis2=-1)
    curved = ~held & (diagonal > _FLAT)
    pairs = curved[..., :, None] & curved[..., None, :]
    curved &= np.isfinite(np.where(pairs, hessian, 0)).all(axis=-1)
    pairs = curved[..., :, None] & curved[..., None, :]
    scale = np.sqrt(np.where(curved, diagonal, 1))
    scales = scale[..., :, None] * scale[..., None, :]
    values, vectors = np.linalg.eigh(np.where(pairs, hessian / scales, np.eye(hessian.shape[-1])))
    positive = (values > _FLAT)[..., None, :]
    inverse = (vectors * positive / np.where(positive, values[..., None, :], 1)) @ vectors.swapaxes(-1, -2)
    on_flat_direction = np.sum(vectors**2 * ~positive, axis=-1) > _LOADING**2
    return np.where(pairs, inverse / scales, 0), ~held & (~curved | on_flat_direction)
