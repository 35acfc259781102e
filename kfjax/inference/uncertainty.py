"""Standard errors from the curvature at each optimum, with none where none exists."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kfjax.engine.curvature import covariances
from kfjax.identifiability.structure import Identifiability


class Uncertainty(NamedTuple):
    """Covariances in natural units, given the values that are held, and the parameters that are flat."""

    covariance: np.ndarray
    flat: np.ndarray


def uncertainty(
    hessian: np.ndarray, slope: np.ndarray, held: np.ndarray, shared: np.ndarray, structure: Identifiability
) -> Uncertainty:
    """`slope` is the derivative of each parameter by its coordinate, and `held` marks those on a bound."""
    held = held | _pivots(held, shared, structure)
    covariance, flat = covariances(hessian, held | shared)
    if shared.any():
        # The shared parameters' curvature once everyone's own have adjusted (a Schur complement).
        finite = np.nan_to_num(hessian)
        response = np.eye(len(shared))[:, shared] - covariance @ finite[:, :, shared]
        common, common_flat = covariances(
            np.sum(finite[:, shared] @ response, axis=0), held[:, shared].all(axis=0)
        )
        covariance = covariance + response @ common @ response.swapaxes(1, 2)
        flat[:, shared] = common_flat
    return Uncertainty(covariance * slope[:, :, None] * slope[:, None, :], flat)


def _pivots(held: np.ndarray, shared: np.ndarray, structure: Identifiability) -> np.ndarray:
    """One parameter to hold for each symmetry, unless a bound already holds one."""
    pivots, used = np.zeros_like(held), np.zeros_like(held)
    for symmetry in structure.symmetries:
        involved = np.isin(structure.parameters, symmetry.parameters)
        if (involved & shared).any():  # then it moves everyone at once
            if not held[:, involved].any():
                pivots[:, np.argmax(involved & shared)] = True
            continue
        holding = held & involved & ~used
        used |= holding & (np.cumsum(holding, axis=1) == 1)
        pivots[:, structure.parameters.index(symmetry.pivot)] |= ~holding.any(axis=1)
    return pivots


def propagate(
    function: Callable[[dict[str, np.ndarray]], dict[str, Any]],
    params: dict[str, np.ndarray],
    covariance: np.ndarray,
    lacking: np.ndarray,
) -> dict[str, np.ndarray]:
    """Columns for each output of `function` and its standard error, by the delta method.

    An output has none if it depends on a parameter that is `lacking` one. Derivatives are by complex steps,
    which are exact for the powers and sums that symmetries are made of.
    """
    columns, step = {}, 1e-100
    nudged = [function(params | {name: value + step * 1j}) for name, value in params.items()]
    for name, value in function(params).items():
        slope = np.stack(
            [np.broadcast_to(np.imag(each[name]), len(covariance)) / step for each in nudged], axis=1
        )
        variance = np.einsum("pi,pij,pj->p", slope, covariance, slope)
        exists = (variance > 0) & ~np.any(lacking & (slope != 0), axis=1)
        columns[name], columns[f"{name}_se"] = value, np.sqrt(np.where(exists, variance, np.nan))
    return columns
