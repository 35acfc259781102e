"""The power to find what was planted, by resampling one large simulation.

The participants are simulated and fitted once for each group or session. Each of B studies then draws its
people from them, with replacement (Efron 1979), and tests their estimates:

    power = #{studies with p < 0.05 and a difference in the true direction} / B

| Planted | The test | Its rank test |
|---|---|---|
| A difference between two groups | Welch's (1947) t test | Mann and Whitney's (1947) |
| An interaction within people | A one-sample t test of its coefficients | Wilcoxon's (1945) signed ranks |
| A reliability | That of Pearson's correlation, where both sessions show a spread | |

Fits can be used again like this only if each participant was fitted alone.
"""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from kfjax.models.model import Model

_SIGNIFICANCE = 0.05
_N_STUDIES = 2_000

# The first axis is the group: control, then treated. Or it is the session.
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
    return _tabulate(rows)


def estimate_interaction_power(
    estimates: pd.DataFrame, means: Mapping[str, float], sizes: list[int], rng: np.random.Generator
) -> pd.DataFrame:
    """The same for the coefficients whose `means` were planted, in studies of one group."""
    rows = {}
    for (name, n_trials), each in estimates.groupby(["parameter", "trials"], sort=False):
        true, estimate = each["true"].to_numpy(), each["estimate"].dropna().to_numpy()
        for size in sizes if name in means and len(estimate) > 1 else ():
            studies = rng.choice(estimate, (_N_STUDIES, size))
            power, ranks = _one_sample_power(studies, means[name]), stats.rankdata(np.abs(studies), axis=1)
            signed = np.sum(np.sign(studies) * ranks, axis=1) / np.linalg.norm(ranks, axis=1)
            rows[name, n_trials, size] = {
                "effect": means[name],
                "power": power,
                "power_se": _monte_carlo_error(power, np.stack([0 * estimate, estimate]), size),
                "rank_power": _rejection_rate(2 * stats.norm.sf(np.abs(signed)), signed, means[name]),
                "ceiling": _one_sample_power(rng.choice(true, (_N_STUDIES, size)), means[name]),
            }
    return _tabulate(rows)


def estimate_reliability_power(
    model: Model,
    sessions: tuple[pd.DataFrame, pd.DataFrame],
    correlations: Mapping[str, float],
    sizes: list[int],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The same for planted `correlations` between two sessions, with where each study's estimate would lie.

    A study's estimate stands in for that of `kf.reliability`, which would take a fit for each. It is the
    correlation of the linked estimates, corrected for their error variance e² (Spearman 1904):

        r = cov / √((var₁ − e²)·(var₂ − e²))
    """
    rows, (first, second) = {}, sessions
    for (name, n_trials), before in first.groupby(["parameter", "trials"], sort=False):
        if name not in correlations:
            continue
        to_linked, both = (
            model.table[name]._replace(bounds=None).link.to_linked,
            (before, second.loc[before.index]),
        )
        with np.errstate(divide="ignore"):  # an estimate may be on a bound of 0
            true, estimate = (
                to_linked(np.stack([each[side] for each in both])) for side in ("true", "estimate")
            )
        usable = np.isfinite(true + estimate).all(axis=0)
        true, estimate = true[:, usable], estimate[:, usable]
        if usable.sum() > 3 and np.ptp(true) > 0:
            for size in sizes:
                found = _resample_reliability(true, estimate, size, rng)
                rows[name, n_trials, size] = {"effect": correlations[name]} | found
    return _tabulate(rows)


def _resample_reliability(
    true: Paired, estimate: Paired, size: int, rng: np.random.Generator
) -> dict[str, float]:
    error = np.var(estimate) * (1 - np.corrcoef(true.ravel(), estimate.ravel())[0, 1] ** 2)
    people = rng.integers(true.shape[1], size=(_N_STUDIES, size))
    with warnings.catch_warnings(action="ignore"):  # a study may have one value
        naive, ideal = (stats.pearsonr(*values[:, people], axis=1) for values in (estimate, true))
    variance = np.var(estimate[:, people], axis=-1, ddof=1)
    shown = np.all((size - 1) * variance > error * stats.chi2.isf(_SIGNIFICANCE / 2, size - 1), axis=0)
    corrected = naive.statistic[shown] / np.sqrt(np.prod(1 - error / variance[:, shown], axis=0))
    lower, upper = np.quantile(np.clip(corrected, -1, 1), [0.025, 0.975]) if shown.any() else (np.nan, np.nan)
    power = _rejection_rate(np.where(shown, naive.pvalue, 1), naive.statistic, 1)
    return {
        "power": power,
        "power_se": _power_error(power, size / true.shape[1]),  # Fisher's z has a variance of 1/participants
        "ceiling": _rejection_rate(ideal.pvalue, ideal.statistic, 1),
        "estimable": float(shown.mean()),
        "lower": lower,
        "upper": upper,
        "naive": np.corrcoef(estimate)[0, 1],
    }


def _tabulate(rows: dict[tuple[str, int, int], dict[str, float]]) -> pd.DataFrame:
    if not rows:
        raise ValueError(
            "There is no power to find: the simulated people have no estimates of what was planted, or do "
            "not differ in it. Check the task, and give a range or a distribution in `params`."
        )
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


def _one_sample_power(studies: Float[np.ndarray, "studies size"], effect: float) -> float:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all may have one value
        test = stats.ttest_1samp(studies, 0, axis=1)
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
    return _power_error(power, influence.var() / len(influence))


def _power_error(power: float, noncentrality_variance: float) -> float:
    from_participants = stats.norm.pdf(stats.norm.ppf(power)) ** 2 * noncentrality_variance
    return float(np.sqrt(from_participants + power * (1 - power) / _N_STUDIES))
