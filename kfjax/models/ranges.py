"""Turn a parameter's declared defaults into numbers on the scale of the data."""

from typing import Any, NamedTuple

import numpy as np

from kfjax.models.fixed_values import Columns, Known
from kfjax.models.parameters import ROLES, Parameter

_STRAY = ((10, 0.01), (1000, 0.25))  # how many times further out than all others, and at most what fraction


class Scales(NamedTuple):
    """The rewards' mean and SD, a typical belief variance, and the spacing of the arms.

    `stated` is 1 if the user gave the first two, and 0 if they were taken from rewards.
    """

    center: Any
    reward: Any
    variance: Any
    distance: Any
    stated: Any = 0.0


class Range(NamedTuple):
    """One parameter's resolved defaults, in natural units: where it is measured from, and in what unit."""

    origin: Any
    unit: Any
    lower: Any
    upper: Any
    typical_lower: Any
    typical_upper: Any


def reward_scale(rewards: np.ndarray) -> tuple[float, float]:
    """The mean and SD of the rewards' `inliers`. Constant ones have their own size as their scale."""
    if not rewards.size:
        return 0.0, 1.0
    rewards = rewards[inliers(rewards)]
    center = float(rewards.mean())
    return center, float(rewards.std()) if np.ptp(rewards) > 0 else abs(center) or 1.0


def inliers(rewards: np.ndarray) -> np.ndarray:
    """False for the few rewards, such as a stray 999999, that lie far beyond all the others.

    Those are over 10 times as far from the median as any other and at most 1% of all, or over 1,000 times and
    at most a quarter. A gap is asked for, and not a multiple of a robust SD, since real payoffs have long
    tails: the Iowa gambling task's −1,250 is kept. So are rare wins among zeros, which are all the spread.
    """
    if not rewards.size:
        return np.ones(rewards.shape, bool)
    median = np.median(rewards)
    distance = np.abs(rewards - median)
    ranked = np.sort(distance, axis=None)
    rounding = 1e-10 * (abs(median) + min(ranked[-1], 1))
    spread_out = int(np.count_nonzero(ranked > rounding))  # half of these must stay, to give a scale
    limit = np.inf
    for factor, fraction in _STRAY:
        most = min(max(int(fraction * ranked.size), int(ranked.size >= 20)), spread_out // 2)
        tail = ranked[-most - 1 :]
        limit = tail[:-1][tail[1:] / factor > tail[:-1]].min(initial=limit)
    return distance <= limit


def variance_unit(
    declared: dict[str, Parameter], fixed: dict[str, Known], column_maxima: dict[str, Any]
) -> float | None:
    """The unit in which a fixed variance is typical, with the noise variance preferred; None if none is.

    Under a scale-free rule only the variances' ratios matter, so the other defaults must follow that one.
    """
    for name in sorted(declared, key=lambda name: ROLES.get(name) != "observation noise"):
        each = declared[name]
        if name in fixed and each.is_variance:
            value: Any = column_maxima.get(name, 0) if isinstance(fixed[name], Columns) else fixed[name]
            if np.max(value) > 0:
                return float(np.max(value) / np.sqrt(np.prod(each.typical)))
    return None


def resolve_range(name: str, declared: Parameter, scales: Scales, bounds: np.ndarray | None) -> Range:
    """The defaults of `declared` on these scales, under the user's `bounds`, where NaN keeps a default."""
    origin = scales.center if declared.location else 0.0
    unit = scales.reward**declared.reward * scales.variance**declared.variance
    unit = unit * scales.distance**declared.distance
    limits, typical = (origin + unit * np.array(pair, float) for pair in (declared.bounds, declared.typical))
    if bounds is not None:
        limits = np.where(np.isnan(bounds), limits, bounds)
    if limits[0] >= limits[1]:
        raise ValueError(
            f"With its default on the other side, {name} would be bounded from {limits[0]:.4g} to "
            f"{limits[1]:.4g}. Give both bounds."
        )
    return Range(*(np.asarray(value, float) for value in (origin, unit, *limits, *typical)))
