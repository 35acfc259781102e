"""The power to find a difference between two groups, by resampling one large simulation of each.

The same participants are simulated and fitted without an effect and with it. Each of B studies then draws its
two groups from them independently, with replacement (Efron 1979), and tests their estimates:

    power = #{studies with p < 0.05 and a difference in the true direction} / B

The tests are Welch's (1947) and Mann and Whitney's (1947). Fits can be used again like this only if each
participant was fitted alone.
"""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

_SIGNIFICANCE = 0.05
_N_STUDIES = 2_000

# The first axis is the group: control, then treated.
Paired = Float[np.ndarray, "2 participants"]
Studies = Float[np.ndarray, "2 studies group_size"]


def estimate_power(
    control: pd.DataFrame, treated: pd.DataFrame, group_sizes: list[int], rng: np.random.Generator
) -> pd.DataFrame:
    """The power by parameter, study length and group size, from two tables of true values and estimates.

    `ceiling` is the t test's power on the true values. Without a true difference, power is the false-positive
    rate in either direction.
    """
    rows = {}
    for (name, n_trials), without in control.groupby(["parameter", "trials"], sort=False):
        with_effect = treated.loc[without.index]
        true, estimate = (np.stack([without[column], with_effect[column]]) for column in ("true", "estimate"))
        effect = float(np.mean(np.diff(true, axis=0)).round(12))
        estimate = estimate[:, np.isfinite(estimate).all(axis=0)]
        if estimate.shape[1] < 2:
            continue
        for size in group_sizes:
            studies = _resample_studies(estimate, size, rng)
            power = _welch_power(studies, effect)
            rows[name, n_trials, size] = {
                "effect": effect,
                "power": power,
                "power_se": _monte_carlo_error(power, estimate, size),
                "rank_power": _mann_whitney_power(studies, effect),
                "ceiling": _welch_power(_resample_studies(true, size, rng), effect),
            }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.rename_axis(["parameter", "trials", "group_size"]).sort_index()


def _resample_studies(values: Paired, group_size: int, rng: np.random.Generator) -> Studies:
    return np.stack([rng.choice(group, (_N_STUDIES, group_size)) for group in values])


def _welch_power(studies: Studies, effect: float) -> float:
    control, treated = studies
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a group may have one value, or all be on a bound
        test = stats.ttest_ind(treated, control, axis=1, equal_var=False)
    return _rejection_rate(test.pvalue, test.statistic, effect)


def _mann_whitney_power(studies: Studies, effect: float) -> float:
    control, treated = studies
    test = stats.mannwhitneyu(treated, control, axis=1, method="asymptotic")
    null_mean = control.shape[1] ** 2 / 2
    return _rejection_rate(test.pvalue, test.statistic - null_mean, effect)


def _rejection_rate(p_value: np.ndarray, direction: np.ndarray, effect: float) -> float:
    return float(np.mean((p_value < _SIGNIFICANCE) & (np.sign(direction) * effect >= 0)))


def _monte_carlo_error(power: float, estimate: Paired, group_size: int) -> float:
    """The standard error of the power, from the finite numbers of studies and of simulated participants.

    The studies add power·(1 − power)/B to its variance. For the participants, power ≈ Φ(δ − 1.96) with the
    noncentrality δ = d̄·√(n/v), where d̄ is the mean difference, v the sum of the groups' variances and n the
    group size. By the delta method they add φ(Φ⁻¹(power))²·Var δ, with Var δ from δ's influence function.
    """
    control, treated = estimate
    difference = treated - control
    squares = (control - control.mean()) ** 2 + (treated - treated.mean()) ** 2
    variance = squares.mean() or np.inf
    influence = (difference - difference.mean() * squares / (2 * variance)) * np.sqrt(group_size / variance)
    from_participants = stats.norm.pdf(stats.norm.ppf(power)) ** 2 * influence.var() / len(influence)
    return float(np.sqrt(from_participants + power * (1 - power) / _N_STUDIES))
