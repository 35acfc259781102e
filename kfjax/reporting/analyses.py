"""Every analysis of a report. One that failed, or does not apply, is None."""

import dataclasses
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.evaluation.compare import compare
from kfjax.evaluation.comparison import Comparison
from kfjax.evaluation.falsification import PredictiveCheck
from kfjax.evaluation.one_step_ahead import OneStepAhead, one_step_ahead
from kfjax.evaluation.parameter_recovery import ParameterRecovery
from kfjax.evaluation.predictive_check import predictive_check
from kfjax.evaluation.recover_models import ModelRecovery, recover_models
from kfjax.evaluation.recover_parameters import recover_parameters
from kfjax.identifiability.profile_result import Profile
from kfjax.identifiability.structural import check_identifiability
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fit import Options, fit, run
from kfjax.inference.fit_result import Fit
from kfjax.inference.latents import latents
from kfjax.inference.profile import profile
from kfjax.models.model import Model
from kfjax.models.scan import Scan
from kfjax.reporting.step_log import StepLog

_PROFILED, _PROFILED_IF_COSTLY = 100, 20


@dataclasses.dataclass(frozen=True)
class Settings:
    starts: int | None
    subset: int | None
    seed: int
    progress: bool | None

    def profiled(self, whole: Fit) -> int:
        """How many people to profile: fewer where a trial is much work, and all if they share a value."""
        if whole.model.shared:
            return len(whole.table)
        return self.subset or (
            _PROFILED_IF_COSTLY if Scan.of(whole.model, whole.data).workload.heavy else _PROFILED
        )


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
    refitted: int = 0  # participants for whom a profile found a better optimum, which `fit` has


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The results of all the models that could be fitted, with the best first."""

    data: Data
    settings: Settings
    models: list[Examined]
    comparison: Comparison | None
    confusion: ModelRecovery | None


def analyse(models: Mapping[str, Model], data: Data, settings: Settings, journal: StepLog) -> Analysis:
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
    name: str, structure: Identifiability, whole: Fit, settings: Settings, journal: StepLog
) -> Examined:
    model, seed, progress = whole.model, settings.seed, settings.progress
    intervals = recovery = predictive = None
    refitted = 0
    if model.parameters and model.rule.smooth:
        found = journal.attempt(f"Profiles of {name}", _profile, whole, settings)
        whole, intervals, refitted = found or (whole, None, 0)
    if model.parameters:
        recovery = journal.attempt(f"Parameter recovery of {name}", _recover_parameters, whole, settings)
    if whole.data.schedule is not None:
        step = f"Predictive check of {name}"
        predictive = journal.attempt(step, predictive_check, whole, seed=seed, progress=progress)
    one_step = journal.attempt(f"One-step prediction of {name}", one_step_ahead, whole, progress=False)
    regressors = journal.attempt(f"Regressors of {name}", latents, whole)
    return Examined(name, structure, whole, regressors, intervals, recovery, one_step, predictive, refitted)


def _profile(whole: Fit, settings: Settings) -> tuple[Fit, Profile, int]:
    """The fit with any better optima that its profiles find, those profiles, and how many they found."""
    rows = _drawn(whole.data, settings.profiled(whole), settings.seed)

    def profiled(fitted: Fit) -> Profile:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The profiles found a better")
            return profile(_part(fitted, rows), progress=settings.progress)

    result = profiled(whole)
    if not len(better := result.improved):
        return whole, result, 0
    model, options = whole.model, Options(starts=settings.starts, seed=settings.seed)
    warm = np.full((len(whole.table), 1, len(model.parameters)), np.nan)  # a start of NaN finds nothing
    warm[[whole.data.participants.index(label) for label in better.index], 0] = better[model.parameters]
    whole = run(model, whole.data, whole.identifiability, options, warm=warm)
    # The profiles are already around the better optima, unless these have moved a shared parameter.
    return whole, profiled(whole) if model.shared else result, len(better)


def _recover_parameters(whole: Fit, settings: Settings) -> ParameterRecovery:
    # A shared parameter's precision depends on the number of people, so that must be the study's.
    people = None if whole.model.shared else settings.subset
    return recover_parameters(whole, participants=people, seed=settings.seed, progress=settings.progress)


def _recover_models(fits: dict[str, Fit], settings: Settings) -> ModelRecovery:
    people = None if any(each.model.shared for each in fits.values()) else settings.subset
    return recover_models(
        fits, participants=people and people // 2, seed=settings.seed, progress=settings.progress
    )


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
