"""Recognise the random effects of a model that does not declare them.

They come in two parameterisations (Papaspiliopoulos, Roberts and Sköld 2007):

    centred       θ ~ p(· | μ, τ)             a prior that depends on other sites
    non-centred   θ = μ + τ·z, z ~ N(0, I)    a standard normal site that other sites scale
"""

import math

import numpy as np

from kfjax.inference.diagnosis.density import LIKELIHOOD, Density, Position
from kfjax.inference.diagnosis.priors import PriorProperties

_MIN_EFFECTS = 3  # fewer numbers make no population
_MAX_RELATIVE_RESIDUAL = 1e-6


def find_random_effects(
    density: Density, priors: dict[str, PriorProperties], position: Position, *, test_scaling: bool
) -> set[str]:
    """The sites that are random effects. Without `test_scaling`, every N(0, I) array counts as one."""
    sizes = {name: math.prod(site.shape) for name, site in density.sites.items()}
    centred = {name for name in sizes if priors[name].hierarchical}
    if sum(sizes[name] for name in centred) < _MIN_EFFECTS:
        centred = set()
    noncentred = {name for name in sizes if priors[name].standard_normal and sizes[name] >= _MIN_EFFECTS}
    if noncentred and test_scaling:
        noncentred = _find_scaled_sites(density, sorted(noncentred), position)
    return centred | noncentred


def _find_scaled_sites(density: Density, candidates: list[str], position: Position) -> set[str]:
    """The candidates z that enter the log-likelihood ℓ only through a product such as τ·z.

    Then z → c·z is undone by τ → τ/c, whatever z is. The derivative at c = 1 is

        zᵀ ∂ℓ/∂z = τ ∂ℓ/∂τ   for every z.

    So over random z, with all else fixed, the left side is an exact linear combination of ℓ's derivatives in
    the other coordinates and of the other candidates' left sides. A least-squares residual tests that.
    """
    masks = np.zeros((len(candidates), density.size), bool)
    for mask, name in zip(masks, candidates, strict=True):
        mask[density.sites[name].coordinates] = True
    others = ~masks.any(axis=0)
    n_points = 2 * (others.sum() + len(candidates)) + 20
    points = np.where(others, position, np.random.default_rng(0).normal(size=(n_points, density.size)))
    gradients = np.array([density.gradient(point, LIKELIHOOD) for point in points])
    derivatives = np.column_stack([(gradients * points) @ masks.T, gradients[:, others]])
    for axis in 0, 1:  # equilibrate, so that every column and every point counts alike
        derivatives = np.nan_to_num(derivatives / np.nanmax(np.abs(derivatives), axis=axis, keepdims=True))

    def is_linear_combination(column: int) -> bool:
        predictors, target = np.delete(derivatives, column, axis=1), derivatives[:, column]
        coefficients, *_ = np.linalg.lstsq(predictors, target)
        residual = np.linalg.norm(target - predictors @ coefficients)
        return bool(residual <= _MAX_RELATIVE_RESIDUAL * np.linalg.norm(target))

    return {name for column, name in enumerate(candidates) if is_linear_combination(column)}
