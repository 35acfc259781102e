"""`kf.cross_validate`: how well a model predicts choices that it was not fitted to."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import DataError
from kfjax.evaluation.folds import NEVER, Folds, Mask, plan
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fit import Options, prepare_model, run, warn_of_symmetry
from kfjax.inference.fit_result import METHOD_NAMES, Fit
from kfjax.inference.objective import build_minimizer, default_prior, prior_box
from kfjax.inference.stored_likelihood import ModelResult
from kfjax.inference.tables import chance_log_likelihood
from kfjax.models.influence import level_observed
from kfjax.models.likelihood import trial_log_probabilities
from kfjax.models.model import Model
from kfjax.optimize.multistart import Multistart
from kfjax.optimize.nested import NestedMinimizer
from kfjax.optimize.solver import CONVERGED
from kfjax.utils.modules import replace
from kfjax.utils.progress import bar
from kfjax.utils.text import count, listing, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from kfjax.optimize.batched import Progress

_EQUAL_FIT = 1e-3  # in log-likelihood, on the fitted choices
_SAME_SCORE = 0.1  # in log-likelihood, on the held-out choices
_OVERFITTED = (
    "Some people are predicted far worse than by guessing, because maximum likelihood on few choices is "
    'overconfident. They weigh heavily in the total. method="map" or a lapse is less confident.'
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(ModelResult):
    """What `kf.cross_validate` found. `kf.compare` takes several.

    Attributes:
        table: For each participant: the `held_out` log-likelihood of `n_trials` choices, that of guessing
            (`chance`), the held-out and the fitted choices' geometric mean probabilities, whether every
            fold `converged`, and whether some fold's likelihood was `flat`, which leaves `held_out` blank.
        fold: The fold that held out each trial, or -1, as participants × trials.
        log_probability: Of each held-out choice, with NaN in a flat fold, and 0 elsewhere.
    """

    saved_as: ClassVar[str] = "cross_validation"

    model: Model
    data: Data
    table: pd.DataFrame
    scheme: str
    method: str
    fold: np.ndarray
    log_probability: np.ndarray

    def conclusion(self) -> str:
        """The result in two or three sentences."""
        table = self.table[self.table["n_trials"] > 0]
        if (blank := table["held_out"].isna()).any():
            return flat_folds(table.index[blank])
        held_out, chance = np.exp(table[["held_out", "chance"]].sum() / table["n_trials"].sum())
        better, failed = (table["held_out"] > table["chance"] + 1e-6).sum(), (~table["converged"]).sum()
        caution = f" Some fold did not converge for {count(failed, 'participant')}." if failed else ""
        return (
            f"The model gives a held-out choice a probability of {held_out:.3f} (geometric mean), against "
            f"{chance:.3f} for guessing. It beats guessing for {better:,} of "
            f"{count(len(table), 'participant')}.{caution}"
        )

    def __str__(self) -> str:
        table, folds = self.table, count(len(np.unique(self.fold[self.fold != NEVER])), "fold")
        scheme = {
            "blocks": f"Whole blocks were left out, in {folds}.",
            "forward": f"The second half of each person's choices was predicted in {folds}, each from all "
            "the choices before it.",
        }
        overfitted = self.method == "ml" and (table["held_out"] < 2 * table["chance"]).any()
        total = table["held_out"].sum(skipna=False)
        score = f" Held-out log-likelihood {total:,.2f} on {count(table['n_trials'].sum(), 'choice')}."
        return summary(
            f"Cross-validation of {self.model.name} on {count(len(table), 'participant')}, by "
            + METHOD_NAMES[self.method],
            scheme[self.scheme] + ("" if np.isnan(total) else score),
            self.conclusion(),
            _OVERFITTED if overfitted else "",
        )

    def plot(self) -> "Figure":
        """Each participant's probability for a held-out choice, against that for a fitted one."""
        from kfjax.evaluation.plots.comparisons import cross_validation

        return cross_validation(self)


def flat_folds(participants: pd.Index) -> str:
    """Why these participants have no held-out score."""
    return (
        f"There is no held-out score for participant {listing(participants)}, and so no total. The "
        "likelihood of some fold was flat: different parameters fit its choices equally well, and predict "
        'the held-out ones differently. Cross-validate with method="map", where the prior settles that.'
    )


def cross_validate(
    model: Model | Fit,
    data: Data | None = None,
    *,
    scheme: Literal["blocks", "forward"] | None = None,
    folds: int | None = None,
    method: Literal["ml", "map", "em"] | None = None,
    starts: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> CrossValidation:
    """Refit without some choices, and score those. A held-out trial still teaches the learner.

    Args:
        model: A model, or a fit whose model and data are then the defaults.
        scheme: `"blocks"` leaves out whole blocks, and is the default if everyone has several. `"forward"`
            predicts the second half of each person's choices, a stretch at a time, from all before it.
        folds: By default one for each block, or five stretches. With fewer, blocks are dealt out in turn.
        method: By default `"map"`, or `"em"` for an EM fit.
        starts: For each participant and fold. By default twice as many as `kf.fit` takes.
    """
    fit = model if isinstance(model, Fit) else None
    data = fit.data if data is None and fit is not None else data
    if data is None:
        raise TypeError("Call kf.cross_validate(model, data), or kf.cross_validate(fit).")
    model = prepare_model(model.model if isinstance(model, Fit) else model, data)
    options = Options(method or ("em" if fit and fit.method == "em" else "map"), starts, seed)
    if starts is None and model.rule.smooth:  # a short fold has more local optima than the whole study
        options = dataclasses.replace(
            options, starts=max(2 * options.starts_for(model), fit.starts if fit else 0)
        )
    planned, structure = plan(data, scheme, folds), check_model(model, data)
    warn_of_symmetry(structure)
    with bar("Cross-validating", len(planned.numbers), progress, "fold") as shown:
        return validated(model, data, structure, options, planned, shown.update)


def validated(
    model: Model,
    data: Data,
    structure: Identifiability,
    options: Options,
    folds: Folds,
    progress: "Progress" = None,
) -> CrossValidation:
    """Cross-validate a resolved model whose structure is known. No fold starts from another's estimates."""
    if options.method == "ml":
        _require_levels(model, data, folds)
    stated = _stated_scales(model, data)
    log_probability, scores = np.zeros(folds.fold.shape), []
    for number in folds.numbers:
        held, training = folds.fold == number, data.scoring(folds.fitted(number)[data.positions()])
        scaled = _unresolved(model).resolve(_rewarded(data, folds.seen(number)), **stated)
        scores.append(score := _score(scaled, training, data, held, structure, options))
        log_probability[held] = score.log_probability[held]
        if progress:
            progress(1)
    tested = folds.fold != NEVER
    fitted = sum(each.log_likelihood for each in scores)
    table = pd.DataFrame(
        {"held_out": log_probability.sum(axis=1), "n_trials": tested.sum(axis=1)}, data.study.index
    )
    table["chance"] = chance_log_likelihood(data.scoring(tested[data.positions()]))
    table["held_out_per_choice"] = np.exp(table["held_out"] / table["n_trials"])
    n_fitted = pd.Series(sum(folds.fitted(number).sum(axis=1) for number in folds.numbers), table.index)
    table["fitted_per_choice"] = np.exp(fitted / n_fitted)
    table["converged"] = np.all([each.converged for each in scores], axis=0)
    table["flat"] = table["held_out"].isna()
    return CrossValidation(model, data, table, folds.scheme, options.method, folds.fold, log_probability)


class _Score(NamedTuple):
    """One fold: the log probability of every choice, and each participant's fit to the training choices."""

    log_probability: np.ndarray
    log_likelihood: np.ndarray
    converged: np.ndarray


def _score(
    model: Model, training: Data, data: Data, held: Mask, structure: Identifiability, options: Options
) -> _Score:
    """Fit one fold. Maximum likelihood is searched twice, to learn whether its prediction is unique."""
    if options.method == "map" and model.parameters and not model.rule.smooth:
        return _score_without_gradients(model, training, data, options)
    seeds = range(options.seed, options.seed + (2 if options.method == "ml" and model.parameters else 1))
    fits = [run(model, training, structure, dataclasses.replace(options, seed=seed)) for seed in seeds]
    fitted, converged = (np.stack([fit.table[n] for fit in fits]) for n in ("log_likelihood", "converged"))
    log_p = np.stack([trial_log_probabilities(model, fit.params, data) for fit in fits])
    log_p[np.isneginf(fitted)] = -np.inf
    merit = fitted
    if model.shared:  # one search is then best for everyone
        merit = np.broadcast_to(np.nansum(fitted, axis=1, keepdims=True), fitted.shape)
    best, tied = (merit.argmax(axis=0), np.arange(fitted.shape[1])), merit >= merit.max(axis=0) - _EQUAL_FIT
    predicted = log_p[best]
    if len(fits) > 1:
        totals = np.sum(log_p, axis=2, where=held)
        flat = np.any(tied & ~np.isclose(totals, totals[best], rtol=0, atol=_SAME_SCORE), axis=0)
        if not model.table.is_shared.all():
            flat |= _predicted_perfectly(predicted, training.trials().scored)
        predicted[flat] = np.nan
    return _Score(predicted, fitted[best], converged[best])


def _score_without_gradients(model: Model, training: Data, data: Data, options: Options) -> _Score:
    """At the posterior mode, which `kf.fit` does not offer here because it would have no evidence."""
    transform, priors, shared = model.transform, model.table.stated_priors, model.table.is_shared
    starts = transform.starts(options.starts_for(model), options.seed)
    search = Multistart(build_minimizer(model, training, priors=priors), prior_box(transform, priors), starts)
    modes = NestedMinimizer(search, np.flatnonzero(shared), default_prior(shared, search.count)).solve()
    log_p = trial_log_probabilities(model, transform.named(transform.values(modes.x)), data)
    fitted = np.sum(log_p, axis=1, where=training.trials().scored)
    log_p[np.isneginf(fitted)] = -np.inf
    return _Score(log_p, fitted, (modes.status == CONVERGED) & np.isfinite(fitted))


def _predicted_perfectly(log_probability: np.ndarray, scored: Mask) -> np.ndarray:
    """Whose choices are all certain, but for ties among arms. Their likelihood has no maximum."""
    arms = np.exp(-np.maximum(log_probability, -20))  # that tie, if it is a whole number
    certain, tie = arms < 1 + _EQUAL_FIT, np.abs(arms - arms.round()) < _EQUAL_FIT
    return np.all(tie, axis=1, where=scored) & np.any(certain, axis=1, where=scored)


def _unresolved(model: Model) -> Model:
    return replace(model, scales=None, ranges={})


def _stated_scales(model: Model, data: Data) -> dict[str, float]:
    """The `center` and `scale` that the user gave. If they gave only one, the other came from the rewards."""
    own, taken = model.scales, _unresolved(model).resolve(data).scales
    if own is None or taken is None or not own.stated:
        return {}
    pairs = {"center": (own.center, taken.center), "scale": (own.reward, taken.reward)}
    return {name: float(value) for name, (value, other) in pairs.items() if not math.isclose(value, other)}


def _rewarded(data: Data, shown: Mask) -> Data:
    """The data with rewards only on these trials."""
    table = data.study.table
    hidden = table.assign(reward=table["reward"].where(shown[data.positions()]))
    return Data(dataclasses.replace(data.study, table=hidden))


def _require_levels(model: Model, data: Data, folds: Folds) -> None:
    """Without a prior, a condition's parameter has no estimate unless some fitted choice is made under it."""
    for name, shared in zip(model.parameters, model.table.is_shared, strict=True):
        if shared or model.table[name].column is None:
            continue
        for number in folds.numbers:
            tested, fitted = (
                level_observed(model, data.scoring(each[data.positions()]), name)
                for each in (folds.fold == number, folds.fitted(number))
            )
            unseen = tested & ~fitted
            if unseen.any():
                raise DataError(
                    f"One fold leaves no choice to estimate {name} from, for participant "
                    f'{listing(data.study.index[unseen])}. Use other folds, or method="map" or "em".'
                )
