"""Turn optima into a `Fit`: estimates, standard errors, criteria, and an honest status for each person."""

import functools

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import combined
from kfjax.inference.delta_method import propagate
from kfjax.inference.empirical_bayes import group_table
from kfjax.inference.estimation import Estimates
from kfjax.inference.fit_result import Fit
from kfjax.inference.uncertainty import uncertainty
from kfjax.models.influence import level_observed
from kfjax.models.likelihood import log_likelihoods, trial_log_probabilities
from kfjax.models.model import Model
from kfjax.optimize.hessian import borders_nan, hessians
from kfjax.optimize.multistart import AGREEMENT, on_bound
from kfjax.optimize.solver import CONVERGED

_TRIALS_PER_PARAMETER = 3
_FAR = 2.0  # in search coordinates, which is a factor of 7


def measured(
    model: Model, data: Data, structure: Identifiability, found: Estimates, method: str, seed: int
) -> Fit:
    transform, shared, (search, optima, prior, population, log_evidence) = (
        model.transform,
        model.table.is_shared,
        found,
    )
    values, starts = transform.values(optima.x), len(search.starts)
    exact = prior is None and model.rule.smooth
    log_likelihood = -optima.value if exact else log_likelihoods(model, transform.named(values), data)
    met = np.column_stack([level_observed(model, data, name) for name in transform.names])
    met &= data.trials().scored.any(axis=1, keepdims=True)
    known = (met | (shared & met.any(axis=0)) | (prior is not None)) & np.isfinite(log_likelihood)[:, None]
    hessian = hessians(search.minimizer, np.arange(search.count), optima.x, search.box, prior)
    undefined = known & borders_nan(hessian) & model.rule.smooth
    bounded = known & np.logical_or(*on_bound(optima.x, search.box))
    held = bounded | undefined
    covariance, flat, held_back = uncertainty(found, hessian, held, ~known, shared, structure, method == "em")
    entangled = np.isin(transform.names, structure.entangled)
    estimates, lacking = np.where(known, values, np.nan), flat | ~known | held_back
    # Without gradients the own parameters cannot be integrated out, so a shared estimate is biased.
    biased = shared & ~shared.all() & (not model.rule.smooth) & (search.count > 1)
    arbitrary = _arbitrary(found, flat & ~held & model.rule.smooth & (prior is None), shared)

    params = transform.named(estimates)
    columns = propagate(dict, params, covariance, lacking, entangled | biased | arbitrary)
    combinations = functools.partial(combined, structure.symmetries)
    columns |= propagate(combinations, params, covariance, lacking, arbitrary)
    if biased.any():
        blank = np.full(search.count, np.nan)
        columns |= dict.fromkeys(structure.combinations_of(np.compress(shared, transform.names)), blank)
    columns |= _criteria(data, log_likelihood, *_counts(structure, met, shared))
    columns |= {} if log_evidence is None else {"log_evidence": log_evidence}
    converged = (optima.status == CONVERGED) & np.isfinite(log_likelihood) & known.any(axis=1)
    columns["converged"] = converged & (population is None or population.converged)
    columns |= {"at_bound": held.any(axis=1), "starts_agreed": np.minimum(optima.agreed, starts)}
    variances = np.where(lacking | entangled, np.nan, np.diagonal(covariance, axis1=1, axis2=2))
    flags = _flags(data, columns) | {
        "best start not repeated": (optima.agreed < 2) & known.any(axis=1) & (starts > 1) & model.rule.smooth,
        "twin optimum": _twins(model, data, found, np.sqrt(variances)),
        "on a bound": _listed(transform.names, bounded),
        "likelihood is NaN beyond": _listed(transform.names, undefined),
        "no data": _listed(
            transform.names, ~met & ~(shared & met.any(axis=0)) & met.any(axis=1, keepdims=True)
        ),
        "flat": _listed(transform.names, flat & ~held & model.rule.smooth),
    }
    index = data.study.index
    return Fit(
        model=model,
        data=data,
        table=pd.DataFrame(columns | {"flags": _joined(flags)}, index=index),
        identifiability=structure,
        method=method,
        starts=starts,
        seed=seed,
        estimates=estimates,
        on_bound=pd.DataFrame(transform.named(held), index=index),
        covariance=covariance,
        without_error=lacking,
        peaks=transform.values(optima.peaks),
        group=_group(model, structure, found, met) if method == "em" else None,
    )


def _group(model: Model, structure: Identifiability, found: Estimates, met: np.ndarray) -> pd.DataFrame:
    """The population, left blank where a symmetry or a lack of data leaves it to the priors."""
    if found.population is None:
        return pd.DataFrame(index=pd.Index([], name="parameter"))
    table = group_table(model.transform, found.population)
    unknown = [*structure.entangled, *np.array(model.parameters)[~met.any(axis=0)]]
    table.loc[table.index.isin(unknown), table.columns != "scale"] = np.nan
    return table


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
    return Fit(
        model=model,
        data=data,
        table=table,
        identifiability=structure,
        method=method,
        starts=0,
        seed=0,
        estimates=np.zeros((people, 0)),
        on_bound=table[[]],
        covariance=np.zeros((people, 0, 0)),
        without_error=np.zeros((people, 0), bool),
        peaks=np.zeros((people, 0, 0)),
        group=None,
    )


def _counts(structure: Identifiability, met: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, int]:
    """The rank of each participant's own parameters, and that of the shared ones."""
    own, common = np.sum(met & ~shared, axis=1), int(np.sum(shared & met.any(axis=0)))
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


def _arbitrary(found: Estimates, flat: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The `flat` estimates that fit as well far to one side.

    Where choices are predicted perfectly, a parameter can be flat over a narrow range and still well known.
    """
    search, optima, arbitrary = found.search, found.optima, flat.copy()
    row, column = np.nonzero(flat & ~shared)
    if len(row):
        x, moving = optima.x[row, None], (np.arange(len(shared)) == column[:, None])[:, None]
        start = np.clip(x + moving * np.array([[-_FAR], [_FAR]]), *search.box)
        lower, upper = (np.where(moving | shared, start, side) for side in search.box)
        fall = search.minimizer.minimize(row[:, None], start, lower, upper).value - optima.value[row, None]
        far = np.abs(start - x).max(axis=-1) > _FAR / 2
        arbitrary[row, column] = np.any(far & (fall < AGREEMENT), axis=1)
    return arbitrary


def _twins(model: Model, data: Data, found: Estimates, errors: np.ndarray) -> np.ndarray:
    """Who has a second optimum that gives the same probability on every trial, with worse fits between."""
    transform, search, optima = model.transform, found.search, found.optima
    distance = np.abs(np.diagonal(optima.equals, axis1=1, axis2=2) - optima.x)
    distance = distance * transform.optimizer_jacobian(transform.from_optimizer(optima.x))
    distance = np.nan_to_num(distance / np.where(errors > 0, errors, np.nan))
    suspects, twins = np.flatnonzero(distance.max(axis=1) > 1), np.zeros(len(distance), bool)
    if not len(suspects):
        return twins
    column = distance[suspects].argmax(axis=1)
    best, other = optima.x[suspects], optima.equals[suspects, column]
    subset = data.select([data.participants[index] for index in suspects])
    one, two = (
        np.exp(trial_log_probabilities(model, transform.named(transform.values(x)), subset))
        for x in (best, other)
    )
    # Two points of one ridge are joined by points that are as good, once the other parameters adjust.
    middle, held = (best + other) / 2, (np.arange(len(transform)) == column[:, None]) | model.table.is_shared
    lower, upper = (np.where(held, middle, side)[:, None] for side in search.box)
    starts = np.stack([middle, best, other], axis=1)
    between = search.minimizer.minimize(suspects[:, None], starts, lower, upper, found.prior).best().value
    twins[suspects] = (np.abs(one - two).max(axis=1) < 1e-3) & (between > optima.value[suspects] + AGREEMENT)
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
