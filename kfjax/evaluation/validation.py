"""`kf.cross_validate`: how well a model predicts choices that it was not fitted to."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd

from kfjax.data.dataset import Data
from kfjax.data.trials import level_code
from kfjax.errors import DataError
from kfjax.evaluation.folds import NEVER, Folds, plan
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fits import METHOD_NAMES, Fit
from kfjax.inference.fitting import Options, prepared, run, shared_mask, warn_of_symmetry
from kfjax.inference.tables import chance_log_likelihood
from kfjax.models import names
from kfjax.models.likelihood import trial_log_probabilities
from kfjax.models.model import Model
from kfjax.storage.progress import bar
from kfjax.storage.result import Result
from kfjax.storage.text import count, listing, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from kfjax.engine.pool import Progress

_OVERFITTED = (
    "Some people are predicted far worse than by guessing, and weigh heavily in the total. A lapse or "
    'method="map" tempers such overconfident estimates.'
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Result):
    """What `kf.cross_validate` found. `kf.compare` takes several.

    Attributes:
        table: For each participant: the `held_out` log-likelihood of `n_trials` choices, that of guessing
            (`chance`), the held-out and the fitted choices' geometric mean probabilities, and whether every
            fold `converged`.
        fold: The fold that held out each trial, or -1, as participants × trials.
        log_probability: Of each held-out choice, and 0 elsewhere.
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
        return summary(
            f"Cross-validation of {self.model.name} on {count(len(table), 'participant')}, by "
            + METHOD_NAMES[self.method],
            f"{scheme[self.scheme]} Held-out log-likelihood {table['held_out'].sum():,.2f} on "
            f"{count(table['n_trials'].sum(), 'choice')}.",
            self.conclusion(),
            _OVERFITTED if overfitted else "",
        )

    def plot(self) -> "Figure":
        """Each participant's probability for a held-out choice, against that for a fitted one."""
        from kfjax.evaluation.plots.comparisons import cross_validation

        return cross_validation(self)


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
        model: A model, or a fit whose model, data, method and starts are then the defaults.
        scheme: `"blocks"` leaves out whole blocks, and is the default if everyone has several. `"forward"`
            predicts the second half of each person's choices, a stretch at a time, from all before it.
        folds: By default one for each block, or five stretches. With fewer, blocks are dealt out in turn.
    """
    fit_method: str | None = None
    if isinstance(model, Fit):
        fit_method, starts = model.method, (model.starts or None) if starts is None else starts
        data = model.data if data is None else data
    if data is None:
        raise TypeError("Call kf.cross_validate(model, data), or kf.cross_validate(fit).")
    options = Options(method or fit_method or "ml", starts, seed)
    model = prepared(model.model if isinstance(model, Fit) else model, data)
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
    rows, log_probability, tables = data.positions(), np.zeros(folds.fold.shape), []
    for number in folds.numbers:
        fit = run(model, data.scoring(folds.fitted(number)[rows]), structure, options)
        held = folds.fold == number
        log_probability[held] = trial_log_probabilities(model, fit.params, data)[held]
        log_probability[held & np.isneginf(fit.table[["log_likelihood"]].to_numpy())] = -np.inf
        tables.append(fit.table[["log_likelihood", "n_trials", "converged"]])
        if progress:
            progress(1)
    tested, fitted = folds.fold != NEVER, sum(tables[1:], tables[0].astype(float))
    table = pd.DataFrame(
        {"held_out": log_probability.sum(axis=1), "n_trials": tested.sum(axis=1)}, data.study.index
    )
    table["chance"] = chance_log_likelihood(data.scoring(tested[rows]))
    table["held_out_per_choice"] = np.exp(table["held_out"] / table["n_trials"])
    table["fitted_per_choice"] = np.exp(fitted["log_likelihood"] / fitted["n_trials"])
    table["converged"] = fitted["converged"] == len(tables)
    return CrossValidation(model, data, table, folds.scheme, options.method, folds.fold, log_probability)


def _require_levels(model: Model, data: Data, folds: Folds) -> None:
    """Without a prior, a condition's parameter has no estimate unless some fitted choice is made under it."""
    for name, shared in zip(model.parameters, shared_mask(model), strict=True):
        if shared or (column := dict(model.varied).get(names.base(name))) is None:
            continue
        under = data.trials([column]).columns[column] == level_code(names.level(name))
        for number in folds.numbers:
            tested, fitted = (under & each for each in (folds.fold == number, folds.fitted(number)))
            unseen = tested.any(axis=1) & ~fitted.any(axis=1)
            if unseen.any():
                raise DataError(
                    f"One fold leaves no choice to estimate {name} from, for participant "
                    f'{listing(data.study.index[unseen])}. Use other folds, or method="map" or "em".'
                )
