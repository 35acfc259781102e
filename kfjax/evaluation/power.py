"""The power to find a difference between two groups, from one large simulation of each."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

SIGNIFICANCE = 0.05
_STUDIES = 2_000

Twins = Float[np.ndarray, "2 people"]  # the same simulated people, without the effect and with it


def power_table(
    control: pd.DataFrame, treated: pd.DataFrame, group_sizes: list[int], rng: np.random.Generator
) -> pd.DataFrame:
    """For each parameter, length and group size, the share of studies that find a difference.

    A study draws its two groups independently from the simulated people, whose separate fits can be used
    again. Where there is a true difference, only a finding in its direction counts.
    """
    rows = {}
    for (name, trials), without in control.groupby(["parameter", "trials"], sort=False):
        planted = treated.loc[without.index]
        true, estimate = (np.stack([without[column], planted[column]]) for column in ("true", "estimate"))
        effect = float(np.mean(true[1] - true[0]).round(12))
        estimate = estimate[:, np.isfinite(estimate).all(axis=0)]
        for size in group_sizes if estimate.shape[1] > 1 else ():
            groups = _studies(estimate, size, rng)
            power = _welch(groups, effect)
            rows[name, trials, size] = {
                "effect": effect,
                "power": power,
                "power_se": _error(power, estimate, size),
                "rank_power": _mann_whitney(groups, effect),
                "ceiling": _welch(_studies(true, size, rng), effect),
            }
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.rename_axis(["parameter", "trials", "group_size"]).sort_index()


def _studies(values: Twins, size: int, rng: np.random.Generator) -> Float[np.ndarray, "2 studies size"]:
    return np.stack([rng.choice(group, (_STUDIES, size)) for group in values])


def _welch(groups: np.ndarray, effect: float) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a group may have one value, or all be on a bound
        test = stats.ttest_ind(groups[1], groups[0], axis=1, equal_var=False)
    return _found(test.pvalue, test.statistic, effect)


def _mann_whitney(groups: np.ndarray, effect: float) -> float:
    test = stats.mannwhitneyu(groups[1], groups[0], axis=1, method="asymptotic")
    return _found(test.pvalue, test.statistic - groups.shape[2] ** 2 / 2, effect)


def _found(p_value: np.ndarray, direction: np.ndarray, effect: float) -> float:
    return float(np.mean((p_value < SIGNIFICANCE) & (np.sign(direction) * effect >= 0)))


def _error(power: float, estimate: Twins, size: int) -> float:
    """The Monte Carlo error: from the studies, and by the delta method from the people's t value."""
    difference = estimate[1] - estimate[0]
    squares = np.sum((estimate - estimate.mean(axis=1, keepdims=True)) ** 2, axis=0)
    spread = squares.mean() or np.inf
    influence = (difference - difference.mean() * squares / (2 * spread)) * np.sqrt(size / spread)
    from_people = stats.norm.pdf(stats.norm.ppf(power)) ** 2 * influence.var() / len(influence)
    return float(np.sqrt(from_people + power * (1 - power) / _STUDIES))
