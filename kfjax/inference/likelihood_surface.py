"""One participant's profile likelihood over two parameters, on a grid around the optimum."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.inference.objective import build_minimizer
from kfjax.models.model import Model

# Takes the coordinates to fix, and an array whose last axis has their values.
_Profile = Callable[[list[int], np.ndarray], np.ndarray]

_DISTANCES = np.geomspace(1e-3, 3, 30)  # from the optimum, in optimiser coordinates
_VISIBLE_FALL = 4.0  # in log-likelihood


def profile_surface(
    model: Model,
    data: Data,
    row: int,
    local_optima: np.ndarray,
    max_log_likelihood: float,
    names: tuple[str, str],
    n_points: int,
) -> pd.DataFrame:
    """The fall in log-likelihood, with the first of `names` across the columns and the second down the index.

    `local_optima` are those of the participant at `row`, in natural units. The other local parameters are at
    their best, and the other shared ones stay at their estimates.
    """
    minimizer, transform = build_minimizer(model, data), model.transform
    starts = np.vstack([transform.to_optimizer(local_optima[:2]), transform.starts(2, 0)])
    optimum, pair = starts[0], [transform.names.index(name) for name in names]
    box = [np.where(model.table.is_shared, optimum, side) for side in transform.box]

    def profile(columns: list[int], values: np.ndarray) -> np.ndarray:
        lower, upper = (np.tile(side, (*values.shape[:-1], 1, 1)) for side in box)
        lower[..., columns] = upper[..., columns] = values[..., None, :]
        return minimizer.minimize(row, starts, lower, upper).best().value + max_log_likelihood

    ticks = np.tile(optimum, (n_points, 1))
    for column in pair:
        low, high = _find_extent(profile, optimum, column, transform.box)
        ticks[:, column] = np.linspace(low, high, n_points)
    fall = profile(pair, np.stack(np.meshgrid(*ticks[:, pair].T), axis=-1))
    values = transform.named(transform.values(ticks))
    x, y = (pd.Index(values[name], name=name) for name in names)
    return pd.DataFrame(fall - min(fall.min(), 0), index=y, columns=x)


def _find_extent(
    profile: _Profile, optimum: np.ndarray, column: int, box: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """The two ends of an axis: just beyond the last values at which its own profile is worth showing."""
    lower, upper = box
    values = np.clip(optimum[column] + np.outer([-1, 1], _DISTANCES), lower[column], upper[column])
    visible = profile([column], values[..., None]) <= _VISIBLE_FALL
    beyond = np.max(visible * np.arange(1, len(_DISTANCES) + 1), axis=1)
    return values[[0, 1], np.minimum(beyond, len(_DISTANCES) - 1)]
