"""Measures of how close estimates come to known true values, and the verdict that follows from them.

All take the long table of `ParameterRecovery.estimates`, with a row for each study length, simulated
participant and parameter. The verdict rests on Spearman's rank correlation, which outliers cannot sink.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kfjax.evaluation.estimated_population import STATED, SdInterval
from kfjax.models.model import Model

_GOOD, _FAIR = 0.8, 0.5
_VERDICT_RANGES = {"good": (_GOOD, 1), "fair": (_FAIR, _GOOD), "poor": (-1, _FAIR)}  # of the rank correlation
_VERDICT_MARGIN = 0.1  # how far the correlation's interval may reach beyond the range of its verdict
_Z_95 = 1.959964
_SCALES = {"real": ("natural", np.asarray), "positive": ("log", np.log), "unit": ("log-odds", special.logit)}
_ARBITRARY_UNDER_SYMMETRY = (
    "correlation",
    "rank_correlation",
    "rank_lower",
    "rank_upper",
    "bias",
    "rmse",
    "median_error",
    "needed_sd",
)


def measure_recovery(
    model: Model, estimates: pd.DataFrame, spreads: dict[str, SdInterval], entangled: list[str]
) -> pd.DataFrame:
    """A row of measures for each study length and parameter. A symmetry moves the `entangled` parameters."""
    measures = {}
    for (n_trials, name), rows in estimates.groupby(["trials", "parameter"], sort=False):
        measures[n_trials, name] = _measure_parameter(
            rows, spreads[name], _support(model, name, rows["true"])
        )
        if name in entangled:
            measures[n_trials, name] |= dict.fromkeys(_ARBITRARY_UNDER_SYMMETRY, np.nan) | {
                "verdict": "symmetry"
            }
    return pd.DataFrame.from_dict(measures, orient="index").rename_axis(["trials", "parameter"])


def correlate_errors(model: Model, estimates: pd.DataFrame) -> pd.DataFrame:
    """Rank correlations between the parameters' errors in the longest study.

    The errors are in the optimiser's coordinates, where a variance twice too large always counts the same.
    """
    longest, transform = estimates[estimates["trials"] == estimates["trials"].max()], model.transform
    wide = longest.pivot(index="participant", columns="parameter", values=["true", "estimate"])
    true, estimate = (
        transform.to_optimizer(wide[side][model.parameters].to_numpy()) for side in ("true", "estimate")
    )
    return pd.DataFrame(estimate - true, columns=model.parameters).corr("spearman")


def _support(model: Model, name: str, true: pd.Series) -> str:
    """The values that a parameter can take, or that a combination of parameters has taken."""
    if name in model.parameters:
        return model.table[name].declaration.support
    return "positive" if (true > 0).all() else "real"


def _measure_parameter(rows: pd.DataFrame, spread: SdInterval, support: str) -> dict[str, Any]:
    pairs, error = rows[["true", "estimate"]].dropna(), rows["estimate"] - rows["true"]
    rank_correlation, has_se = pairs.corr("spearman").loc["true", "estimate"], rows["se"].notna()
    scale, link = _SCALES[support]
    with np.errstate(divide="ignore"):
        sd = np.ma.masked_invalid(link(rows["true"].to_numpy())).compressed().std() if len(pairs) > 1 else 0.0
    extrapolated = _extrapolate_correlation(rank_correlation, len(pairs), spread)
    spread_known = not np.isnan(spread.lower)
    verdict = _judge(rank_correlation, extrapolated, spread) if spread_known else "spread unknown"
    return {
        "correlation": pairs.corr().loc["true", "estimate"] if spread_known else np.nan,
        "rank_correlation": rank_correlation if spread_known else np.nan,
        "rank_lower": extrapolated.lower,
        "rank_upper": extrapolated.upper,
        "bias": error.mean(),
        "rmse": np.sqrt((error**2).mean()),
        "median_error": error.abs().median(),
        "coverage": (error.abs() <= _Z_95 * rows["se"])[has_se].mean(),
        "with_interval": has_se.mean(),
        "at_bound": rows["at_bound"].mean(),
        "scale": scale,
        "true_sd": round(sd, 12),
        "needed_sd": sd * extrapolated.needed_sd_ratio,
        "verdict": "one true value" if rows["true"].nunique() == 1 else verdict,
    }


class _Extrapolation(NamedTuple):
    """A correlation's 95% interval, and the multiple of the simulated SD that would make it good."""

    lower: float
    upper: float
    needed_sd_ratio: float


def _extrapolate_correlation(correlation: float, n: int, spread: SdInterval) -> _Extrapolation:
    """What the rank correlation would be in the real population, whose SD is only known within `spread`.

    If the errors keep their SD e, true values of SD σ give the attenuated correlation ρ = σ/√(σ² + e²). So
    Fisher's z = artanh ρ has sinh z = σ/e, and k times the SD gives z′ = arsinh(k·sinh z). Simulating only n
    participants adds a variance of (1 + ρ²/2)/(n − 3) to z (Bonett and Wright 2000). The two are summed in
    quadrature. A correlation that is within its sampling error of 0 says nothing of e.
    """
    z, se = (
        np.arctanh(np.clip(correlation, -0.9999, 0.9999)),
        np.sqrt((1 + correlation**2 / 2) / max(n - 3, 1)),
    )
    signal = np.maximum(z, se)
    from_spread = np.arcsinh(np.sinh(signal) * np.array([spread.lower, spread.upper])) - signal
    below, above = np.hypot(from_spread, _Z_95 * se)
    needed_sd_ratio = np.sinh(np.arctanh(_GOOD)) / np.sinh(z) if z > _Z_95 * se else np.nan
    return _Extrapolation(np.tanh(z - below), np.tanh(z + above), needed_sd_ratio)


def _judge(correlation: float, interval: _Extrapolation, spread: SdInterval) -> str:
    printed = round(correlation, 2)  # so that the verdict agrees with the number beside it
    verdict = "good" if printed >= _GOOD else "fair" if printed >= _FAIR else "poor"
    least, most = _VERDICT_RANGES[verdict]
    overlaps = interval.lower < least - _VERDICT_MARGIN or interval.upper > most + _VERDICT_MARGIN
    return "uncertain" if overlaps and spread != STATED else verdict
