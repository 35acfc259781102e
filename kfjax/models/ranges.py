"""Turn a parameter's declared defaults into numbers on the scale of the data."""

from typing import Any, NamedTuple

import numpy as np

from kfjax.models.fixed_values import Columns, Known
from kfjax.models.parameters import ROLES, Parameter

# The mean and SD that stand in for the rewards' if beliefs are in logits: those of a uniform probability.
LOGIT_SCALE = (0.0, np.pi / np.sqrt(3))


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


def variance_unit(
    declared: dict[str, Parameter], fixed: dict[str, Known], column_maxima: dict[str, Any], spacing: float
) -> float | None:
    """The unit in which a fixed variance is typical, with the noise variance preferred; None if none is.

    Under a scale-free rule only the variances' ratios matter, so the other defaults must follow that one.
    """
    for name in sorted(declared, key=lambda name: ROLES.get(name) != "observation noise"):
        each = declared[name]
        if name in fixed and each.is_variance:
            value: Any = column_maxima.get(name, 0) if isinstance(fixed[name], Columns) else fixed[name]
            if np.max(value) > 0:
                return float(np.max(value) / np.sqrt(np.prod(each.typical)) / spacing**each.distance)
    return None


def resolve_range(
    name: str, declared: Parameter, scales: Scales, bounds: np.ndarray | None, *, per: float = 1.0
) -> Range:
    """The defaults of `declared` on these scales, under the user's `bounds`, where NaN keeps a default.

    A slope's are `per` so many units of its covariate.
    """
    origin = scales.center * scales.distance**declared.distance if declared.location else 0.0
    origin = np.log(scales.variance) if declared.log_variance else origin
    unit = scales.reward**declared.reward * scales.variance**declared.variance
    unit = unit * scales.distance**declared.distance / per
    limits, typical = (origin + unit * np.array(pair, float) for pair in (declared.bounds, declared.typical))
    if bounds is not None:
        limits = np.where(np.isnan(bounds), limits, bounds)
    if limits[0] >= limits[1]:
        raise ValueError(
            f"With its default on the other side, {name} would be bounded from {limits[0]:.4g} to "
            f"{limits[1]:.4g}. Give both bounds."
        )
    return Range(*(np.asarray(value, float) for value in (origin, unit, *limits, *typical)))
