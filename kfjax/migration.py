"""Bring a record of format 1 up to format 2, as `kf.load` reads it.

A step takes the fields of one kind of record, in which nested records are already today's objects, and gives
today's fields. What format 1 left to the code, such as the default priors, is written out here as its release
computed it. So a step never calls code whose defaults may change.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from kfjax.data.data import Data
from kfjax.models import names
from kfjax.models.model import Model
from kfjax.models.ranges import Range

Fields = dict[str, Any]

_LIMITS = {"real": (-np.inf, np.inf), "positive": (0.0, np.inf), "unit": (0.0, 1.0)}


def migrate(kind: str, fields: Fields, version: int) -> Fields:
    """The fields of a record of this `kind`, saved in format `version`, as today's class takes them."""
    return _STEPS[kind](fields) if version == 1 and kind in _STEPS else fields


def _effects(fields: Fields) -> Fields:
    """Each term had an independent prior, for the step between two groups or for two SDs of a covariate."""
    steps = [
        np.ptp(column) if len(np.unique(column)) == 2 else min(np.ptp(column), 2 * column.std())
        for column in fields["matrix"].T
    ]
    meanings = [
        "slope" if len(np.unique(column)) > 2 and not re.search(r"\[[A-Z]\.", term) else "effect"
        for term, column in zip(fields["terms"], fields["matrix"].T, strict=True)
    ]
    priors = {"covariance": np.diag(1 / np.square(steps)), "stated_covariance": None}
    return fields | priors | {"meanings": meanings, "slopes": {}}


def _with_slopes(effects: Any, data: Data) -> Any:
    """A column that was fitted as a slope was kept at each of its values, if it had few, like groups."""
    slopes = {}
    for column, rows in effects.settings.items():
        values = data.study.table[data.find(column)].groupby(data.study.participant).first()
        grouped = re.search(rf"C\([^)]*(?<!\w){re.escape(column)}(?!\w)", effects.formula)
        if "mean + 1 SD" in rows:
            slopes[column] = np.array([rows["mean"], rows["mean + 1 SD"]])
        elif values.dtype.kind in "iuf" and len(rows) > 2 and not grouped:
            line = scipy.interpolate.make_interp_spline(
                [float(label) for label in rows], list(rows.values()), k=1
            )
            slopes[column] = line([values.mean(), values.mean() + values.std()])
    return dataclasses.replace(effects, slopes=slopes)


def _posterior(fields: Fields) -> Fields:
    """The default priors followed each parameter's typical range."""
    model, drawn = fields["model"], fields["values"]
    priors: Fields = {}
    for name in reversed(model.parameters):  # levels that are pooled together took the first one's range
        mean, sd = _typical_normal(model, name)
        family = name if f"mu_{name}" in drawn else names.base(name)
        sites = {
            f"mu_{family}": (mean, sd),
            f"sigma_{family}": (0.0, sd),
            f"effect_{family}": (0.0, sd),
            f"mu_{family}_shift": (0.0, sd),
            f"sigma_{family}_shift": (0.0, sd / 2),
            f"effect_{family}_shift": (0.0, sd),
        }
        if f"mu_{family}" not in drawn:
            sites = {name: (mean, sd)}
        priors |= {
            site: {"loc": loc, "scale": scale} for site, (loc, scale) in sites.items() if site in drawn
        }
    effects = {name: _with_slopes(each, fields["data"]) for name, each in fields["effects"].items()}
    return fields | {"priors": priors, "effects": effects}


def _typical_normal(model: Model, name: str) -> tuple[float, float]:
    """The normal, on the link's scale, with 95% of its mass on the typical range within the user's bounds."""
    limits, bounds = _LIMITS[model.table[name].declaration.support], model.table[name].bounds
    low, high = limits if bounds is None else np.where(np.isnan(bounds), limits, bounds)
    lower, upper = float(model.ranges[name].typical_lower), float(model.ranges[name].typical_upper)
    if lower >= high:
        lower, upper = high - upper + lower, high
    elif upper <= low:
        lower, upper = low, low + upper - lower
    margin = 0.025 * (min(upper, high) - max(lower, low))
    ends = np.array([lower if lower > low else low + margin, upper if upper < high else high - margin])
    if np.isfinite(low) or np.isfinite(high):
        above = np.log(ends - low) if np.isfinite(low) else np.zeros(2)
        ends = above - (np.log(high - ends) if np.isfinite(high) else 0)
    mean = 0.0 if np.isclose(ends[0], -ends[1], rtol=1e-12, atol=0) else ends.mean()
    return float(mean), float(np.diff(ends)[0] / (2 * 1.96))


def _fit(fields: Fields) -> Fields:
    """The table held the estimates and named those on a bound, and the peaks were in search coordinates."""
    model, table, peaks = fields["model"], fields["table"], fields["peaks"].copy()
    for index, name in enumerate(model.parameters):
        support = model.table[name].declaration.support
        peaks[..., index] = _from_search(peaks[..., index], support, model.ranges[name])
    listed = table["flags"].str.extract(r"on a bound: (.*?)(?:; flat: |$)", expand=False).fillna("")
    on_bound = table[[]].assign(
        **{n: (", " + listed + ", ").str.contains(f", {n}, ", regex=False) for n in model.parameters}
    )
    estimates = table[model.parameters].to_numpy(float)
    return fields | {"estimates": estimates, "on_bound": on_bound.astype(bool), "peaks": peaks}


def _from_search(x: np.ndarray, support: str, limits: Range) -> np.ndarray:
    knee = 0.01 * limits.typical_lower
    if support == "real":
        values = limits.origin + limits.unit * np.sinh(x)
    elif support == "positive":
        values = knee * np.expm1(x)
    else:
        values = (1 + 2 * knee) / (1 + np.exp(-x)) - knee
    return np.clip(values, limits.lower, limits.upper)


_STEPS: dict[str, Callable[[Fields], Fields]] = {"effects": _effects, "fit": _fit, "posterior": _posterior}
