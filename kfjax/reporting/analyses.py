"""Every analysis of a report. One that failed, or does not apply, is None."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.dataset import Data
from kfjax.evaluation.comparing import compare
from kfjax.evaluation.comparison import Comparison
from kfjax.evaluation.falsification import PredictiveCheck
from kfjax.evaluation.model_recovery import ModelRecovery, recover_models
from kfjax.evaluation.one_step import OneStepAhead, one_step_ahead
from kfjax.evaluation.parameter_recovery import ParameterRecovery
from kfjax.evaluation.predictive import predictive_check
from kfjax.evaluation.recovering import recover_parameters
from kfjax.identifiability.checking import check_identifiability
from kfjax.identifiability.profiles import Profile
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fits import Fit
from kfjax.inference.fitting import fit
from kfjax.inference.profiling import profile
from kfjax.models.agent import Agent
from kfjax.models.latents import latents
from kfjax.models.model import Model
from kfjax.reporting.journal import Journal
from kfjax.storage.text import listing

_FEWEST_SIMULATED = 40


class Sizes(NamedTuple):
    """The most participants in each costly analysis."""

    profiles: int
    parameter_recovery: int
    model_recovery: int  # for each model


@dataclasses.dataclass(frozen=True)
class Settings:
    starts: int | None
    subset: int | None
    seed: int
    progress: bool | None

    def sizes(self, whole: Fit) -> Sizes:
        """The defaults are smaller where a trial is much work, as with quadrature or many arms."""
        if self.subset:
            return Sizes(self.subset, self.subset, self.subset // 2)
        return Sizes(20, 40, 20) if Agent.of(whole.model, whole.data).heavy else Sizes(100, 100, 50)


@dataclasses.dataclass(frozen=True)
class Examined:
    """One model's results. `structure` is of the model as it was given, and `fit` of it with the remedy."""

    name: str
    structure: Identifiability
    fit: Fit
    regressors: pd.DataFrame | None
    profile: Profile | None
    recovery: ParameterRecovery | None
    one_step: OneStepAhead | None
    predictive: PredictiveCheck | None


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The results of all the models that could be fitted, with the best first."""

    data: Data
    settings: Settings
    models: list[Examined]
    comparison: Comparison | None
    confusion: ModelRecovery | None


def analyse(models: Mapping[str, Model], data: Data, settings: Settings, journal: Journal) -> Analysis:
    """Run everything. It raises only if no model can be fitted."""
    tried = {
        name: journal.attempt(f"Fit of {name}", _fit, each, data, settings) for name, each in models.items()
    }
    examined = {name: _examine(name, *found, settings, journal) for name, found in tried.items() if found}
    if not examined:
        raise next(iter(journal.failures.values()))
    fits, comparison, confusion = {name: each.fit for name, each in examined.items()}, None, None
    if len(fits) > 1:
        comparison = journal.attempt("Comparison", compare, fits)
        confusion = journal.attempt("Model recovery", _recover_models, fits, settings)
    order = comparison.ranked.index if comparison else examined
    return Analysis(data, settings, [examined[name] for name in order], comparison, confusion)


def _fit(model: Model, data: Data, settings: Settings) -> tuple[Identifiability, Fit]:
    structure = check_identifiability(model, data)
    model = model.fix(**structure.remedy)
    return structure, fit(model, data, starts=settings.starts, seed=settings.seed, progress=settings.progress)


def _examine(
    name: str, structure: Identifiability, whole: Fit, settings: Settings, journal: Journal
) -> Examined:
    model, seed, progress = whole.model, settings.seed, settings.progress
    # A shared parameter's profile is of the whole study.
    profiled = (
        whole if model.shared else _part(whole, _drawn(whole.data, settings.sizes(whole).profiles, seed))
    )
    intervals = recovery = predictive = None
    if model.parameters and model.rule.smooth:
        intervals = journal.attempt(f"Profiles of {name}", _profile, profiled, progress)
    if model.parameters:
        recovery = journal.attempt(f"Parameter recovery of {name}", _recover_parameters, whole, settings)
    if whole.data.schedule is not None:
        step = f"Predictive check of {name}"
        predictive = journal.attempt(step, predictive_check, whole, seed=seed, progress=progress)
    one_step = journal.attempt(f"One-step prediction of {name}", one_step_ahead, whole, progress=False)
    regressors = journal.attempt(f"Regressors of {name}", latents, whole)
    return Examined(name, structure, whole, regressors, intervals, recovery, one_step, predictive)


def _profile(profiled: Fit, progress: bool | None) -> Profile:
    """Profile, with the warning of a better optimum put for a reader who has only the page."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The profiles found a better")
        result = profile(profiled, progress=progress)
    if len(better := result.improved):
        warnings.warn(
            f"They found a better optimum than the fit for participant {listing(better.index)}, by up to "
            f"{better['gain'].max():.2g} in log-likelihood. Only the intervals use it. "
            "Run again with more starts.",
            stacklevel=1,
        )
    return result


def _recover_parameters(whole: Fit, settings: Settings) -> ParameterRecovery:
    people = _simulated(whole.data, settings.sizes(whole).parameter_recovery)
    source = _part(whole, _drawn(whole.data, people, settings.seed))
    return recover_parameters(source, participants=people, seed=settings.seed, progress=settings.progress)


def _recover_models(fits: dict[str, Fit], settings: Settings) -> ModelRecovery:
    data = next(iter(fits.values())).data
    people = _simulated(data, min(settings.sizes(each).model_recovery for each in fits.values()))
    rows = _drawn(data, people, settings.seed)
    sources = {name: _part(each, rows) for name, each in fits.items()}
    return recover_models(sources, participants=people, seed=settings.seed, progress=settings.progress)


def _simulated(data: Data, most: int) -> int:
    return min(max(len(data.participants), _FEWEST_SIMULATED), most)


def _drawn(data: Data, most: int, seed: int) -> np.ndarray:
    """The places of at most so many participants, drawn at random and kept in order."""
    return np.sort(np.random.default_rng(seed).permutation(len(data.participants))[:most])


def _part(whole: Fit, rows: np.ndarray) -> Fit:
    """The fit of only some participants."""
    arrays = {name: value[rows] for name, value in vars(whole).items() if isinstance(value, np.ndarray)}
    data = whole.data.select(list(whole.table.index[rows]))
    return dataclasses.replace(
        whole, data=data, table=whole.table.iloc[rows], on_bound=whole.on_bound.iloc[rows], **arrays
    )
