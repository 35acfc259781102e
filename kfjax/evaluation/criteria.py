"""The criteria that models are compared by, for each participant."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import unknown
from kfjax.evaluation.sources import kind
from kfjax.inference.fit_result import METHOD_NAMES, Fit
from kfjax.models.model import Model
from kfjax.utils.text import listing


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
BY_METHOD = {"ml": "bic", "map": "log_evidence", "em": "ibic"}
AT_MAXIMUM = ("aic", "bic")  # which are defined at the maximum of the likelihood


def criterion_named(name: str) -> Criterion:
    if name not in CRITERIA:
        raise ValueError(unknown("criterion", name, CRITERIA).replace("criterions", "criteria"))
    return CRITERIA[name]


def suiting(methods: Mapping[str, str], remedy: str) -> str:
    """The criterion for fits by these methods. Leave out a model without parameters, which suits any."""
    if len(used := set(methods.values())) > 1:
        each = listing(f"{name!r} by {METHOD_NAMES[method]}" for name, method in methods.items())
        raise ValueError(
            f"The models were fitted by different methods ({each}), so one could win by its method alone. "
            f"{remedy}"
        )
    return BY_METHOD[used.pop() if used else "ml"]


def scores_each_person(fits: Iterable[tuple[Model, str]], criterion: str) -> bool:
    """Whether the criterion compares these models, fitted by these methods, person by person.

    What a model pays for its shared parameters or its group belongs to the whole study. Unless all the models
    pay the same, any way of dividing it among people moves them all toward one model.
    """
    if criterion in ("held_out", "loo"):
        return True
    sizes = set()
    for model, method in fits:
        shared = int(model.table.is_shared.sum())
        if shared and criterion not in AT_MAXIMUM:  # its cost is inside the evidence, and differs by model
            return False
        sizes.add((shared, len(model.parameters) - shared if method == "em" else 0))
    return len(sizes) == 1


def scores(result: Any) -> pd.DataFrame:
    """Every criterion that a fit or a cross-validation has, with a row for each participant."""
    if kind(result) == "cross_validation":
        return result.table[["held_out"]]
    return result.table[["n_parameters", "log_likelihood", "aic", "bic"]].assign(**_integrated(result))


def _integrated(fit: Fit) -> dict[str, Any]:
    """The log evidence, and its BIC for the group's means and SDs (Huys et al. 2011). MAP estimates none."""
    table = fit.table
    if not fit.model.parameters:  # there is nothing to integrate over
        return {"log_evidence": table["log_likelihood"], "ibic": table["bic"]}
    if fit.method == "ml":
        return {}
    estimated = 2 * np.sum(~fit.model.table.is_shared) if fit.method == "em" else 0
    penalty = estimated * np.log(table["n_trials"].sum()) / len(table)
    return {"log_evidence": table["log_evidence"], "ibic": penalty - 2 * table["log_evidence"]}
