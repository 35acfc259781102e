"""Standard errors of functions of the estimates, by the delta method: var g(θ) ≈ ∇gᵀ Σ ∇g."""

from collections.abc import Callable
from typing import Any

import numpy as np

_STEP = 1e-100


def delta_method(
    function: Callable[[dict[str, np.ndarray]], dict[str, Any]],
    params: dict[str, np.ndarray],
    covariance: np.ndarray,
    no_standard_error: np.ndarray,
    no_value: np.ndarray | bool = False,
) -> dict[str, np.ndarray]:
    """The columns `name` and `name_se` for each output of `function`, with a row for each participant.

    An output inherits the masks `no_standard_error` and `no_value` from the parameters that it depends on.
    Derivatives are by the complex step g′(θ) = Im g(θ + ih)/h (Squire and Trapp 1998), which is exact for
    the powers and sums that symmetries are made of.
    """
    columns = {}
    stepped = [function(params | {name: value + _STEP * 1j}) for name, value in params.items()]
    for name, value in function(params).items():
        derivatives = [np.broadcast_to(np.imag(each[name]), len(covariance)) / _STEP for each in stepped]
        gradient = np.stack(derivatives, axis=1)
        depends = gradient != 0
        variance = np.einsum("pi,pij,pj->p", gradient, covariance, gradient)
        has_error = (variance > 0) & ~np.any((no_standard_error | no_value) & depends, axis=1)
        columns[name] = np.where(np.any(no_value & depends, axis=1), np.nan, value)
        columns[f"{name}_se"] = np.sqrt(np.where(has_error, variance, np.nan))
    return columns
