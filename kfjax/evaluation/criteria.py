"""The criteria that models are compared by, for each participant."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import unknown
from kfjax.evaluation.sources import kind
from kfjax.inference.fits import Fit


class Criterion(NamedTuple):
    label: str
    to_log: float  # the factor that makes it a log score, of which more is better
    source: str


CRITERIA = {
    "aic": Criterion("AIC", -0.5, "kf.fit"),
    "bic": Criterion("BIC", -0.5, "kf.fit"),
    "log_evidence": Criterion("log evidence", 1, 'kf.fit with method="map" or "em"'),
    "ibic": Criterion("integrated BIC", -0.5, 'kf.fit with method="em"'),
    "held_out": Criterion("held-out log-likelihood", 1, "kf.cross_validate"),
    "loo": Criterion("PSIS-LOO", 1, "kf.sample"),
}
DEFAULTS = {"fit": "bic", "cross_validation": "held_out", "posterior": "loo"}


def criterion_named(name: str) -> Criterion:
    if name not in CRITERIA:
        raise ValueError(unknown("criterion", name, CRITERIA).replace("criterions", "criteria"))
    return CRITERIA[name]


def scores(result: Any) -> pd.DataFrame:
    """Every criterion that a fit or a cross-validation has, with a row for each participant."""
    if kind(result) == "cross_validation":
        return result.table[["held_out"]]
    return result.table[["n_parameters", "log_likelihood", "aic", "bic"]].assign(**_integrated(result))


def _integrated(fit: Fit) -> dict[str, Any]:
    """The log evidence, and under EM its BIC for the group's means and SDs (Huys et al. 2011)."""
    table = fit.table
    if not fit.model.parameters:  # there is nothing to integrate over
        return {"log_evidence": table["log_likelihood"], "ibic": table["bic"]}
    if fit.group is None:
        return {} if fit.method == "ml" else {"log_evidence": table["log_evidence"]}
    penalty = 2 * len(fit.group) * np.log(table["n_trials"].sum()) / len(table)
    return {"log_evidence": table["log_evidence"], "ibic": penalty - 2 * table["log_evidence"]}
