"""Turn optima into a `Fit`: estimates, standard errors, criteria, and an honest status for each person."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.dataset import Data
from kfjax.engine.method import CONVERGED
from kfjax.engine.multistart import Optima
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import combined
from kfjax.inference.fits import Fit
from kfjax.inference.priors import Bayes, group_table
from kfjax.inference.uncertainty import propagate, uncertainty
from kfjax.models import names
from kfjax.models.likelihood import log_likelihoods, trial_log_probabilities
from kfjax.models.model import Model

_ON_BOUND = 1e-3  # in search coordinates
_TRIALS_PER_PARAMETER = 3


class Found(NamedTuple):
    optima: Optima
    hessian: np.ndarray
    box: tuple[np.ndarray, np.ndarray]
    shared: np.ndarray
    bayes: Bayes | None


def measured(
    model: Model, data: Data, structure: Identifiability, found: Found, method: str, starts: int, seed: int
) -> Fit:
    space, (optima, hessian, box, shared, bayes) = model.space, found
    values = space.values(optima.x)
    exact = bayes is None and model.rule.smooth
    log_likelihood = -optima.value if exact else log_likelihoods(model, space.named(values), data)
    met = np.column_stack([names.met(model, data, name) for name in space.names]) & data.trials().scored.any(
        axis=1, keepdims=True
    )
    known = (met | shared | (bayes is not None)) & np.isfinite(log_likelihood)[:, None]
    on_bound = known & ((optima.x - box[0] <= _ON_BOUND) | (box[1] - optima.x <= _ON_BOUND))
    covariance, flat = uncertainty(hessian, space.search_slope(values), on_bound | ~known, shared, structure)
    entangled = np.isin(space.names, structure.entangled)
    params, lacking = space.named(np.where(known, values, np.nan)), flat | ~known | (on_bound & ~entangled)

    columns = propagate(dict, params, covariance, lacking | entangled)
    columns |= propagate(functools.partial(combined, structure.symmetries), params, covariance, lacking)
    columns |= _criteria(data, log_likelihood, *_counts(structure, met, shared))
    columns |= {} if bayes is None else {"log_evidence": bayes.laplace.log_evidence}
    converged = (optima.status == CONVERGED) & np.isfinite(log_likelihood) & known.any(axis=1)
    columns |= {"converged": converged & (bayes is None or bayes.converged), "at_bound": on_bound.any(axis=1)}
    columns["starts_agreed"] = np.minimum(optima.agreed, starts)
    variances = np.where(lacking | entangled, np.nan, np.diagonal(covariance, axis1=1, axis2=2))
    flags = _flags(data, columns) | {
        "best start not repeated": (optima.agreed < 2) & known.any(axis=1) & (starts > 1) & model.rule.smooth,
        "twin optimum": _twins(model, data, optima, np.sqrt(variances)),
        "on a bound": _listed(space.names, on_bound),
        "flat": _listed(space.names, flat & model.rule.smooth),
    }
    table = pd.DataFrame(columns | {"flags": _joined(flags)}, index=data.study.index)
    group = group_table(space, bayes.prior, shared) if bayes and method == "em" else None
    return Fit(model, data, table, structure, method, starts, seed, covariance, lacking, optima.peaks, group)


def without_parameters(model: Model, data: Data, structure: Identifiability, method: str) -> Fit:
    """The fit of a model that has nothing free, such as the random baseline."""
    log_likelihood, people = log_likelihoods(model, {}, data), len(data.participants)
    columns = _criteria(data, log_likelihood, np.zeros(people), 0)
    columns |= {} if method == "ml" else {"log_evidence": log_likelihood}
    columns |= {
        "converged": np.isfinite(log_likelihood),
        "at_bound": np.zeros(people, bool),
        "starts_agreed": np.zeros(people, int),
    }
    table = pd.DataFrame(columns | {"flags": _joined(_flags(data, columns))}, index=data.study.index)
    nothing = np.zeros((people, 0, 0))
    return Fit(
        model, data, table, structure, method, 0, 0, nothing, np.zeros((people, 0), bool), nothing, None
    )


def _counts(structure: Identifiability, met: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, int]:
    """The rank of each participant's own parameters, and that of the shared ones."""
    own, common = np.sum(met & ~shared, axis=1), int(shared.sum())
    for symmetry in structure.symmetries:
        involved = np.isin(structure.parameters, symmetry.parameters)
        if (involved & shared).any():
            common -= 1
        else:
            own = own - (met & involved).any(axis=1)
    return own, common


def _criteria(data: Data, log_likelihood: np.ndarray, own: np.ndarray, common: int) -> dict[str, np.ndarray]:
    """AIC and BIC, with the shared parameters' penalty split equally so that the sum counts it once."""
    trials = data.trials().scored.sum(axis=1)
    share = common / len(trials)
    return {
        "log_likelihood": log_likelihood + 0.0,
        "n_trials": trials,
        "n_parameters": own + share if common else own.astype(int),
        "aic": 2 * (own + share) - 2 * log_likelihood,
        "bic": own * np.log(np.maximum(trials, 1)) + share * np.log(trials.sum()) - 2 * log_likelihood,
    }


def chance_log_likelihood(data: Data) -> np.ndarray:
    trials = data.trials()
    offered = data.n_arms if trials.available is None else trials.available.sum(axis=2)
    return -np.sum(trials.scored * np.log(offered), axis=1)


def _flags(data: Data, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    trials, size = data.trials(), columns["n_parameters"]
    some, finite = columns["n_trials"] > 0, np.isfinite(columns["log_likelihood"])
    lowest = np.min(trials.choice, axis=1, where=trials.scored, initial=data.n_arms)
    return {
        "no scored trials": ~some,
        "likelihood is zero": ~finite,
        "not converged": some & finite & ~columns["converged"],
        "too few trials": some & (columns["n_trials"] < _TRIALS_PER_PARAMETER * size),
        "one arm only": lowest == np.max(trials.choice, axis=1, where=trials.scored, initial=-1),
        "no better than chance": some
        & finite
        & (size > 0)
        & (columns["bic"] >= -2 * chance_log_likelihood(data)),
    }


def _twins(model: Model, data: Data, optima: Optima, errors: np.ndarray) -> np.ndarray:
    """Who has a second, separate optimum that gives the same probability on every trial."""
    space = model.space
    best, equals = space.from_search(optima.x), space.from_search(optima.equals)
    distance = np.abs(np.diagonal(optima.equals, axis1=1, axis2=2) - optima.x) * space.search_slope(best)
    distance = np.nan_to_num(distance / np.where(errors > 0, errors, np.nan))
    suspects, twins = np.flatnonzero(distance.max(axis=1) > 1), np.zeros(len(best), bool)
    if len(suspects):
        subset = data.select([data.participants[index] for index in suspects])
        points = best[suspects], equals[suspects, distance[suspects].argmax(axis=1)]
        one, other = (np.exp(trial_log_probabilities(model, space.named(each), subset)) for each in points)
        twins[suspects] = np.abs(one - other).max(axis=1) < 1e-3
    return twins


def _listed(parameters: tuple[str, ...], marked: np.ndarray) -> np.ndarray:
    patterns, which = np.unique(marked, axis=0, return_inverse=True)
    return np.array([", ".join(np.array(parameters)[pattern]) for pattern in patterns], object)[which.ravel()]


def _joined(flags: dict[str, np.ndarray]) -> list[str]:
    """One text for each participant. A flag's entry is true, or the names that it applies to."""
    return [
        "; ".join(
            name if entry is True else f"{name}: {entry}"
            for name, entry in zip(flags, row, strict=True)
            if entry
        )
        for row in zip(*(entries.tolist() for entries in flags.values()), strict=True)
    ]
