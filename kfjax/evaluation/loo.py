"""Leave-one-out cross-validation of a posterior, by Pareto-smoothed importance sampling."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp

UNITS = ("trial", "block", "participant")
_SHORTEST_TAIL = 100  # draws in all, below which a Pareto tail cannot be fitted
_CONSTANT = 1e-9


class Loo(NamedTuple):
    """Each unit's log predictive density when left out and when not, and the shape of its weights' tail."""

    left_out: Float[np.ndarray, " units"]
    kept_in: Float[np.ndarray, " units"]
    pareto_k: Float[np.ndarray, " units"]


def leave_one_out(log_likelihood: Float[np.ndarray, "chains draws units"]) -> Loo:
    """PSIS-LOO (Vehtari et al. 2017). A unit whose likelihood is the same in every draw needs no weights."""
    from arviz_stats.base import array_stats

    chains, draws, units = log_likelihood.shape
    if chains * draws < _SHORTEST_TAIL:
        raise ValueError(f"PSIS-LOO needs at least {_SHORTEST_TAIL} draws in all, not {chains * draws}.")
    left_out, kept_in, pareto_k = np.empty(units), np.empty(units), np.zeros(units)
    for unit in range(units):
        by_chain = np.asarray(log_likelihood[..., unit], float)
        values = by_chain.ravel()
        left_out[unit] = kept_in[unit] = logsumexp(values) - np.log(len(values))
        if np.ptp(values) < _CONSTANT:
            continue
        efficiency = array_stats.ess(np.exp(by_chain - values.max()), method="mean", relative=True)
        try:
            with np.errstate(all="ignore"):
                weights, pareto_k[unit] = array_stats.psislw(values, r_eff=float(efficiency))
        except ValueError:  # the largest weights are all equal, so they are bounded and need no smoothing
            weights = -values
        left_out[unit] = logsumexp(weights + values) - logsumexp(weights)
    return Loo(left_out, kept_in, pareto_k)


def loo_scores(posterior: Any, unit: str) -> tuple[pd.DataFrame, int]:
    """Each participant's LOO score, effective parameters and unreliable units; and the number of units."""
    pointwise = posterior.log_likelihood(unit=unit).transpose("chain", "draw", "observation")
    loo, labels = leave_one_out(pointwise.to_numpy()), posterior.data.participants
    limit = min(1 - 1 / np.log10(pointwise.sizes["chain"] * pointwise.sizes["draw"]), 0.7)
    places = {str(label): place for place, label in enumerate(labels)}
    person = np.array([places[str(label)] for label in pointwise["participant"].to_numpy()])
    columns = {"loo": loo.left_out, "p_loo": loo.kept_in - loo.left_out, "n_high_k": ~(loo.pareto_k <= limit)}
    sums = {name: np.bincount(person, values, len(labels)) for name, values in columns.items()}
    return pd.DataFrame(sums, index=posterior.data.study.index).astype({"n_high_k": int}), len(person)
