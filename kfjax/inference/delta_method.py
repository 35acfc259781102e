"""Standard errors of functions of the estimates."""

from collections.abc import Callable
from typing import Any

import numpy as np


def propagate(
    function: Callable[[dict[str, np.ndarray]], dict[str, Any]],
    params: dict[str, np.ndarray],
    covariance: np.ndarray,
    lacking: np.ndarray,
    arbitrary: np.ndarray | bool = False,
) -> dict[str, np.ndarray]:
    """Columns for each output of `function` and its standard error, by the delta method.

    An output has none if it depends on a parameter that is `lacking` one, and no value either if on one
    that is `arbitrary`. Derivatives are by complex steps, which are exact for the powers and sums that
    symmetries are made of.
    """
    columns, step = {}, 1e-100
    nudged = [function(params | {name: value + step * 1j}) for name, value in params.items()]
    for name, value in function(params).items():
        slope = np.stack(
            [np.broadcast_to(np.imag(each[name]), len(covariance)) / step for each in nudged], axis=1
        )
        variance = np.einsum("pi,pij,pj->p", slope, covariance, slope)
        exists = (variance > 0) & ~np.any((lacking | arbitrary) & (slope != 0), axis=1)
        columns[name] = np.where(np.any(arbitrary & (slope != 0), axis=1), np.nan, value)
        columns[f"{name}_se"] = np.sqrt(np.where(exists, variance, np.nan))
    return columns
