"""Leave-one-out cross-validation of a posterior, by Pareto-smoothed importance sampling."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from kfjax.bayes import pointwise

UNITS = pointwise.UNITS
_FEWEST_DRAWS = 100  # below which a Pareto tail cannot be fitted
_BATCH = 256  # units
_LEVEL = 1e-9  # log weights that are this close count as equal


class Loo(NamedTuple):
    """Each unit's log predictive density when left out and when not, and the shape of its weights' tail."""

    left_out: Float[np.ndarray, " units"]
    kept_in: Float[np.ndarray, " units"]
    pareto_k: Float[np.ndarray, " units"]


def loo_scores(posterior: Any, unit: str) -> tuple[pd.DataFrame, int]:
    """Each participant's LOO score, effective parameters and unreliable units; and the number of units."""
    owners, parts, labels = [], [], posterior.data.participants
    for owner, log_likelihood in pointwise.chunks(
        posterior.model, posterior.data, posterior.values, unit, False
    ):
        owners.append(owner)
        parts.append(leave_one_out(log_likelihood))
        draws = len(log_likelihood)
    person, loo = np.concatenate(owners), Loo(*map(np.concatenate, zip(*parts, strict=True)))
    reliable = loo.pareto_k <= min(1 - 1 / np.log10(draws), 0.7)
    columns = {"loo": loo.left_out, "p_loo": loo.kept_in - loo.left_out, "n_high_k": ~reliable}
    sums = {name: np.bincount(person, values, len(labels)) for name, values in columns.items()}
    return pd.DataFrame(sums, index=posterior.data.study.index).astype({"n_high_k": int}), len(person)


def leave_one_out(log_likelihood: Float[np.ndarray, "draws units"]) -> Loo:
    """PSIS-LOO (Vehtari et al. 2017), for many units at once. The tail's length ignores autocorrelation."""
    draws, units = log_likelihood.shape
    if draws < _FEWEST_DRAWS:
        raise ValueError(f"PSIS-LOO needs at least {_FEWEST_DRAWS} draws in all, not {draws}.")
    batches = [_batch(log_likelihood[:, begin : begin + _BATCH].T) for begin in range(0, units, _BATCH)]
    return Loo(*map(np.concatenate, zip(*batches, strict=True)))


def _batch(log_likelihood: Float[np.ndarray, "units draws"]) -> Loo:
    draws = log_likelihood.shape[1]
    tail = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws))))
    falling = np.sort(np.ascontiguousarray(log_likelihood, float), axis=1)[:, ::-1]
    log_weight = falling[:, -1:] - falling
    log_weight[:, -tail:], pareto_k = _smoothed(log_weight[:, -tail:], log_weight[:, -tail - 1, None])
    left_out = _log_mean_exp(log_weight + falling) - _log_mean_exp(log_weight)
    return Loo(left_out, _log_mean_exp(falling), pareto_k)


def _smoothed(
    tail: Float[np.ndarray, "units tail"], cutoff: Float[np.ndarray, "units 1"]
) -> tuple[np.ndarray, np.ndarray]:
    """Rising log weights that end at 0, replaced by the quantiles of a Pareto fit; and that fit's shape."""
    quantile = (np.arange(tail.shape[1]) + 0.5) / tail.shape[1]
    with np.errstate(all="ignore"):
        shape, scale = _pareto_fit(np.exp(tail) - np.exp(cutoff))
        excess = scale[:, None] * np.expm1(-shape[:, None] * np.log1p(-quantile)) / shape[:, None]
        smooth = np.minimum(np.log(np.exp(cutoff) + excess), 0)
    level = cutoff[:, 0] > -_LEVEL  # equal weights have no tail, and need none
    fitted = np.isfinite(smooth).all(axis=1) & ~level
    return np.where(fitted[:, None], smooth, tail), np.select([fitted, level], [shape, 0], np.inf)


def _pareto_fit(excess: Float[np.ndarray, "units tail"]) -> tuple[np.ndarray, np.ndarray]:
    """A generalised Pareto's shape and scale (Zhang and Stephens 2009), with the shape drawn toward 0.5."""
    size = excess.shape[1]
    points, quartile = 30 + int(np.sqrt(size)), excess[:, int(size / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None]).mean(axis=2)
    weights = special.softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1)
    theta = np.sum(weights * grid, axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    return (size * shape + 10 * 0.5) / (size + 10), -shape / theta


def _log_mean_exp(values: Float[np.ndarray, "units draws"]) -> Float[np.ndarray, " units"]:
    top = values.max(axis=1)
    return top + np.log(np.exp(values - top[:, None]).mean(axis=1))
