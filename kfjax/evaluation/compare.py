"""`kf.compare`: check that results can be compared, and score them."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import DataError, unknown
from kfjax.evaluation import criteria, loo
from kfjax.evaluation.comparison import Comparison
from kfjax.evaluation.cross_validate import flat_folds
from kfjax.evaluation.group_selection import random_effects, wins
from kfjax.evaluation.sources import kind, require_named
from kfjax.utils.progress import bar
from kfjax.utils.text import count, listing

_LEFT_OUT = {
    "trial": "One choice is left out at a time, while it still teaches the learner and later choices still "
    "inform the parameters.",
    "block": "One block is left out at a time.",
    "participant": "One participant is left out at a time.",
}
_DEFAULTS = {"cross_validation": "held_out", "posterior": "loo"}
_BY_PERSON = ["n_best", "alpha", "frequency", "exceedance", "protected_exceedance"]
_MOST_HIGH_K = 0.05  # of the units, beyond which their errors could decide a comparison


def compare(
    results: Mapping[str, Any],
    *,
    criterion: str | None = None,
    unit: Literal["trial", "block", "participant"] = "trial",
    progress: bool | None = None,
) -> Comparison:
    """Compare models of the same choices, by their summed criteria and by random-effects selection.

    Args:
        results: Two or more fits, cross-validations or posteriors, by name.
        criterion: By default `"bic"` for maximum likelihood, `"log_evidence"` for MAP, `"ibic"` for EM,
            `"held_out"` for cross-validations and `"loo"` for posteriors. Fits also have `"aic"`.
        unit: What PSIS-LOO leaves out.

    Warns:
        UserWarning: If a fit or a posterior did not converge, or PSIS-LOO is unreliable. Nobody is left out.
    """
    criterion = _checked(results, criterion, unit)
    data = next(iter(results.values())).data
    scores, notes, problems = (
        _loo(results, unit, progress) if criterion == "loo" else _fitted(results, criterion)
    )
    values = pd.DataFrame(
        {name: each[criterion].to_numpy() for name, each in scores.items()}, data.study.index
    )
    if (silent := ~_judged(next(iter(results.values())))).any():
        notes.append(
            f"Participant {listing(values.index[silent])} had no choice to score, and is not counted."
        )
    verdicts, risk = _verdicts(values, silent, criteria.CRITERIA[criterion].to_log)
    if not criteria.scores_each_person([(each.model, each.method) for each in results.values()], criterion):
        verdicts[_BY_PERSON] = risk = np.nan
    table = pd.concat([_totals(scores), verdicts], axis=1).rename_axis("model")
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return Comparison(table, values[~silent], criterion, risk, [*problems, *notes])


def _checked(results: Mapping[str, Any], criterion: str | None, unit: str) -> str:
    """The criterion, once the results are known to be of one kind and of the same data."""
    require_named(results, "results")
    if unit not in loo.UNITS:
        raise ValueError(unknown("unit", unit, loo.UNITS))
    (first_name, first), *_ = results.items()
    for name, result in results.items():
        if kind(result) not in ("fit", *_DEFAULTS):
            raise TypeError(
                f"{name!r} is a {type(result).__name__}, not a fit, a cross-validation or a posterior."
            )
        if kind(result) != kind(first):
            raise TypeError(
                f"{first_name!r} is a {type(first).__name__} and {name!r} a {type(result).__name__}, "
                "which share no criterion."
            )
        if part := _difference(first.data, result.data):
            raise DataError(
                f"{first_name!r} and {name!r} are of different data: their {part} differ. Fit every "
                "model to the same data."
            )
        if kind(result) == "cross_validation" and not np.array_equal(first.fold, result.fold):
            raise ValueError(
                f"{first_name!r} and {name!r} have different folds. Use one `scheme` and `folds`."
            )
    criterion = (
        criterion
        or _DEFAULTS.get(kind(first))
        or criteria.suiting(_methods(results), "Fit them all with one `method`, or state the `criterion`.")
    )
    wanted = criteria.criterion_named(criterion)
    for name, result in results.items():
        if criterion not in (["loo"] if kind(result) == "posterior" else criteria.scores(result)):
            raise ValueError(f"{name!r} has no {wanted.label}, which comes from {wanted.source}.")
    return criterion


def _methods(results: Mapping[str, Any]) -> dict[str, str]:
    """How each model that has parameters was fitted."""
    return {name: result.method for name, result in results.items() if result.model.parameters}


def _difference(one: Data, other: Data) -> str:
    """What two data sets differ in. Where beliefs reset is part of a model, so their blocks may."""
    if one.participants != other.participants:
        return "participants, or their order,"
    if one.arms != other.arms:
        return "arms"
    parts = {
        "choice": "choices",
        "reward": "rewards",
        "feedback": "rewards",
        "scored": "scored trials",
        "available": "arms on offer",
    }
    a, b = one.trials(), other.trials()
    return next((parts[name] for name in parts if not np.array_equal(getattr(a, name), getattr(b, name))), "")


def _judged(result: Any) -> np.ndarray:
    """Who has a choice that the criterion scores."""
    if kind(result) == "posterior":
        return result.data.trials().scored.any(axis=1)
    return result.table["n_trials"].to_numpy() > 0


def _fitted(
    results: Mapping[str, Any], criterion: str
) -> tuple[dict[str, pd.DataFrame], list[str], list[str]]:
    """Everyone's scores under each fit or cross-validation, with notes and warnings."""
    scores, notes, problems = {}, [], []
    for name, result in results.items():
        own = criteria.scores(result)
        if criterion == "held_out" and (blank := own[criterion].isna()).any():
            raise ValueError(f"{name!r} cannot be compared. {flat_folds(own.index[blank])}")
        if (blank := own[criterion].isna()).any() and np.isfinite(own["log_likelihood"][blank]).any():
            raise ValueError(
                f"{name!r} has no log evidence for participant {listing(own.index[blank])}: the model gives "
                "NaN next to their estimates. Declare that parameter's support, or bound it."
            )
        impossible = ~np.isfinite(own[criterion])
        unfinished = ~result.table["converged"] & _judged(result) & ~impossible
        scores[name] = own.assign(n_failed=impossible | unfinished)
        if impossible.any():
            problems.append(
                f"{name!r} gives no probability to the choices of participant "
                f"{listing(own.index[impossible])}, so its total is infinitely bad."
            )
        if unfinished.any():
            problems.append(
                f"{name!r} did not converge for participant {listing(own.index[unfinished])}. The best "
                "values found are used, which may understate it."
            )
    methods = _methods(results)
    shrunk = [name for name, method in methods.items() if method != "ml" and criterion != "held_out"]
    if shrunk and criterion in criteria.AT_MAXIMUM:
        notes.append(
            f"{criterion.upper()} assumes the maximum likelihood, but priors moved the estimates of "
            f'{listing(shrunk)}. Fit with method="ml" to report it.'
        )
    elif shrunk:
        scores |= {name: scores[name].assign(aic=np.nan, bic=np.nan) for name in shrunk}
        notes.append("AIC and BIC are left blank, as they hold only for maximum likelihood.")
    if criterion == "log_evidence" and "em" in methods.values():
        notes.append(
            "EM fitted its priors to these same data, so this log evidence favours the model with more "
            'parameters. criterion="ibic" corrects for that.'
        )
    return scores, notes, problems


def _loo(
    posteriors: Mapping[str, Any], unit: str, progress: bool | None
) -> tuple[dict[str, pd.DataFrame], list[str], list[str]]:
    """Everyone's scores under each posterior, with notes and warnings."""
    layouts = [posterior.data.trials().first for posterior in posteriors.values()]
    if unit == "block" and not all(np.array_equal(layouts[0], each) for each in layouts):
        raise DataError('The posteriors\' data have different blocks. Compare them with unit="trial".')
    scores, problems = {}, []
    remedy = "Draw more" if unit == "trial" else "Leave out a smaller `unit`"
    with bar("Leaving out", len(posteriors), progress, "model") as shown:
        for name, posterior in posteriors.items():
            scores[name], units = loo.loo_scores(posterior, unit)
            shown.update()
            problems += _doubts(name, posterior)
            if high := scores[name]["n_high_k"].sum():
                problems.append(
                    f"PSIS-LOO is unreliable for {name!r}: leaving out {high:,} of the {count(units, unit)} "
                    "moves the posterior too far to estimate from its draws (their Pareto k is high). "
                    f"{remedy}, or refit with kf.cross_validate."
                )
            if high > _MOST_HIGH_K * units:
                scores[name] = scores[name].assign(loo=np.nan, p_loo=np.nan)
    return scores, [_LEFT_OUT[unit]], problems


def _doubts(name: str, posterior: Any) -> list[str]:
    """PSIS-LOO takes the draws to be the posterior's, and Pareto k does not check that."""
    if posterior.convergence is None:
        return [f'{name!r} is a variational approximation, so its PSIS-LOO is rough. Use method="nuts".']
    failed = (
        f"{name!r} failed some checks of convergence, so its PSIS-LOO may be wrong. Print it to see which."
    )
    return [] if posterior.convergence.ok else [failed]


def _totals(scores: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The sums over participants of the columns that every model has."""
    common = pd.concat(scores.values(), join="inner").columns
    return pd.DataFrame(
        {column: [each[column].sum(skipna=False) for each in scores.values()] for column in common},
        index=list(scores),
    )


def _verdicts(values: pd.DataFrame, silent: np.ndarray, to_log: float) -> tuple[pd.DataFrame, float]:
    """Each model's distance from the best and its share of the people; and the omnibus risk.

    Those who are `silent` made no scored choice. They only carry their part of a penalty on the whole study.
    """
    if values.isna().any(axis=None):
        return pd.DataFrame(np.nan, values.columns, ["difference", "difference_se", *_BY_PERSON]), np.nan
    log_score = values.to_numpy() * to_log
    if len(hopeless := values.index[np.isneginf(log_score).all(axis=1)]):
        raise ValueError(f"No model can make the choices of participant {listing(hopeless)}. Add a lapse.")
    with np.errstate(invalid="ignore"):
        gaps = pd.DataFrame((log_score[:, [log_score.sum(axis=0).argmax()]] - log_score) / abs(to_log))
        total, error = gaps.sum(skipna=False), np.sqrt(np.sum(~silent)) * gaps[~silent].std(skipna=False)
    selection, best = random_effects(log_score[~silent]), wins(log_score[~silent]).sum(axis=0)
    columns = {
        "difference": total.to_numpy(),
        "difference_se": error.to_numpy(),
        "n_best": best if (best % 1).any() else best.astype(int),
        "alpha": selection.alpha,
        "frequency": selection.alpha / selection.alpha.sum(),
        "exceedance": selection.exceedance,
        "protected_exceedance": selection.protected_exceedance,
    }
    return pd.DataFrame(columns, index=values.columns), selection.omnibus_risk
