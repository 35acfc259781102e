"""`kf.recover_models`: how often a criterion picks the model that made the choices."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import unknown
from kfjax.evaluation import criteria, designs, populations
from kfjax.evaluation.cross_validate import validated
from kfjax.evaluation.folds import plan
from kfjax.evaluation.group_selection import wins
from kfjax.evaluation.recover_parameters import costly, listed_people, refitting, study_size
from kfjax.evaluation.sources import Values, require_named
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fit import Options, prepare_model, run, warn_of_symmetry
from kfjax.models.model import Model
from kfjax.simulation.base import AbstractTask
from kfjax.simulation.simulate import play
from kfjax.storage.result import Result
from kfjax.utils.progress import bar
from kfjax.utils.text import count, listing, summary
from kfjax.utils.validation import check_int

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RELIABLE = 0.8
_PEOPLE, _PEOPLE_IF_COSTLY = 200, 50
_STUDIES = 2_000
_BY_STUDY = (
    "The models pay different penalties for what they estimate from everyone together (shared parameters, or "
    "EM's group), so single people cannot be counted. The tables count whole studies of this size, resampled "
    "from the simulated people."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelRecovery(Result):
    """What `kf.recover_models` found.

    Attributes:
        table: The confusion matrix: of the people that each model simulated (rows), the share for whom each
            model is best (columns).
        unit: `"study"` if the criterion scores only a whole study, as with shared parameters. The matrix is
            then the share of studies, resampled from the simulated people, in which each total is best.
        unknown: The models whose people differ by a made-up amount, and so get no verdict.
        scores: The criterion of each model, for each simulating model and participant.
        failed: How many fits did not converge. They take part with their best values.
    """

    saved_as: ClassVar[str] = "model_recovery"

    table: pd.DataFrame
    scores: pd.DataFrame
    criterion: str
    setting: str
    failed: int
    unit: str = "participant"
    unknown: list[str] = dataclasses.field(default_factory=list)

    @property
    def inverse(self) -> pd.DataFrame:
        """Of the people for whom each model is best (rows), the share that each model simulated (columns).

        It takes the models to be equally common, and has NaN for one that is never best.
        """
        return (self.table / self.table.sum()).T

    def conclusion(self) -> str:
        """The result in one or two sentences."""
        shares, names = self.table.to_numpy(), self.table.index
        right = np.diagonal(shares)
        label = criteria.CRITERIA[self.criterion].label
        cases = "studies" if self.unit == "study" else "people"
        if self.unknown:
            return (
                f"There is no verdict, because real people's parameters under {listing(self.unknown)} are "
                "unknown. The table holds only for the values that were simulated. State realistic ones with "
                "`params`."
            )
        overall = f"The {label} picks the true model for {right.mean():.0%} of simulated {cases}."
        if right.min() == 1:
            return overall
        if right.min() >= _RELIABLE:
            return f"{overall} Every model is recovered for at least {right.min():.0%} of its own {cases}."
        worst = right.argmin()
        rival = np.where(np.arange(len(names)) == worst, -1, shares[worst]).argmax()
        return (
            f"{overall} {names[worst]} is recovered for only {right[worst]:.0%} of its own {cases}, and is "
            f"taken for {names[rival]} in {shares[worst, rival]:.0%}."
        )

    def __str__(self) -> str:
        people = count(len(self.scores) // len(self.table), "simulated participant")
        blank = self.scores.isna().any(axis=1).sum() if self.criterion == "held_out" else 0
        return summary(
            f"Recovery of {len(self.table)} models from {people} each, by "
            + criteria.CRITERIA[self.criterion].label,
            self.setting,
            _BY_STUDY if self.unit == "study" else "",
            "Which model is best, given the one that simulated:",
            self.table.round(2),
            "Which model simulated, given the one that is best:",
            self.inverse.round(2),
            self.conclusion(),
            f"{count(self.failed, 'fit')} did not converge; their best values are included."
            if self.failed
            else "",
            f"{count(blank, 'participant')} had a fold with a flat likelihood, and could not be counted."
            if blank
            else "",
        )

    def plot(self) -> "Figure":
        """The confusion matrix and its inverse."""
        from kfjax.evaluation.plots.recovery import confusion

        return confusion(self)


def recover_models(
    sources: Mapping[str, Any],
    task: Any = None,
    *,
    params: Mapping[str, Mapping[str, Any]] | None = None,
    participants: int | None = None,
    criterion: str | None = None,
    method: Literal["ml", "map", "em"] | None = None,
    starts: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ModelRecovery:
    """Simulate people from each model, fit every model to all of them, and count which is best.

    Args:
        sources: Two or more models, fits or posteriors, by name. Each gives true values as it does for
            `kf.recover_parameters`, and `task` is as there.
        params: For any of the names, true values in place of its source's.
        participants: How many each model simulates. By default 200, or 50 for costly models. Where only
            whole studies can be scored, it is their size, and by default the data's.
        criterion: As for `kf.compare`, except `"loo"`. By default it suits the method, and
            `"held_out"` uses the default folds.
        method: One for all the models. By default it suits the criterion, or else is the sources'.
    """
    require_named(sources, "models")
    params = params or {}
    for name in set(params) - set(sources):
        raise ValueError(f"`params` is a dict of dicts, by model. {unknown('model', name, sources)}")
    criterion, refit_by = _scoring(sources, criterion, method)
    first = min(sources.values(), key=lambda source: isinstance(source, Model))  # one with data, if any has
    task = designs.recovery_task(task, first)
    models = {
        name: prepare_model(populations.model_of(source), task.example()) for name, source in sources.items()
    }
    options = {name: refitting(sources[name], refit_by, starts, seed) for name in models}
    by_person = criteria.scores_each_person([(models[n], options[n].method) for n in models], criterion)
    listed = max(filter(None, map(listed_people, params.values())), default=None)
    participants = listed if participants is None else participants
    if participants is None:
        participants = _PEOPLE_IF_COSTLY if any(costly(each, task) for each in models.values()) else _PEOPLE
        participants = participants if by_person else study_size(first, task)
    people, rng = check_int("participants", participants), np.random.default_rng([seed, 2])
    candidates, simulated, origins, made_up = {}, {}, {}, []
    for name, model in models.items():
        given = populations.for_design(params.get(name), task)
        truth = populations.population(model, sources[name], given, people, rng)
        simulated[name] = _simulated(model, truth.values, task, people, int(rng.integers(2**31)))
        candidates[name] = _Candidate(model, check_model(model, simulated[name]), options[name])
        if model.parameters:
            origins[name] = truth.origin
        if any(np.isnan(spread.lower) for spread in truth.spreads.values()):
            made_up.append(name)
        if isinstance(sources[name], Model):
            warn_of_symmetry(candidates[name].structure)
    scores, failed = _scores(candidates, simulated, criterion, progress)
    setting = " ".join([f"They played {designs.described(task)}.", *_origins(origins)])
    table = _confusion(scores if by_person else _totals(scores, rng), criterion)
    return ModelRecovery(
        table, scores, criterion, setting, failed, "participant" if by_person else "study", made_up
    )


def _origins(origins: dict[str, str]) -> list[str]:
    return [
        f"True values of {listing(name for name in origins if origins[name] == origin)} came from {origin}."
        for origin in dict.fromkeys(origins.values())
    ]


class _Candidate(NamedTuple):
    model: Model
    structure: Identifiability
    options: Options

    def fitted(self, data: Data, criterion: str) -> Any:
        if criterion == "held_out":
            return validated(self.model, data, self.structure, self.options, plan(data, None, None))
        return run(self.model, data, self.structure, self.options)


def _simulated(model: Model, truth: Values, task: AbstractTask, people: int, seed: int) -> Data:
    """Simulated data with all of the design's columns, since another model may read more of them."""
    template = task.draw(people, seed)
    played = play(model, truth, template, seed)[0].study
    table = template.study.table.assign(choice=played.table["choice"], reward=played.table["reward"])
    return Data(dataclasses.replace(template.study, table=table, choice=played.choice))


def _scores(
    candidates: dict[str, _Candidate], simulated: dict[str, Data], criterion: str, progress: bool | None
) -> tuple[pd.DataFrame, int]:
    """Every candidate's criterion for every simulated person, and the number of fits that failed."""
    scores, failed = {name: pd.DataFrame() for name in simulated}, 0
    with bar("Recovering", len(simulated) * len(candidates), progress, "pair") as shown:
        for origin, data in simulated.items():
            for name, candidate in candidates.items():
                result = candidate.fitted(data, criterion)
                scores[origin][name] = criteria.scores(result)[criterion]
                failed += int((~result.table["converged"] & (result.table["n_trials"] > 0)).sum())
                shown.update()
    return pd.concat(scores, names=["simulated"]), failed


def _totals(scores: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each model's total in many studies, whose people are drawn with replacement from the simulated ones."""
    totals = {
        name: pd.DataFrame(
            rng.choice(rows.to_numpy(), (_STUDIES, len(rows))).sum(axis=1), columns=rows.columns
        )
        for name, rows in scores.groupby("simulated", sort=False)
    }
    return pd.concat(totals, names=["simulated"])


def _confusion(scores: pd.DataFrame, criterion: str) -> pd.DataFrame:
    log_score = (scores * criteria.CRITERIA[criterion].to_log).fillna(-np.inf)
    best = pd.DataFrame(wins(log_score.to_numpy()), scores.index, scores.columns.rename("best"))
    if criterion == "held_out":
        best[scores.isna().any(axis=1)] = np.nan
    return best.groupby("simulated", sort=False).mean()


def _scoring(sources: Mapping[str, Any], criterion: str | None, method: str | None) -> tuple[str, str]:
    """The criterion, and the method that fits every model."""
    if criterion == "loo":
        raise ValueError(
            'PSIS-LOO would need a posterior for every pair of models. Use criterion="held_out".'
        )
    methods = {
        name: refitting(source, method, None, 0).method
        for name, source in sources.items()
        if populations.model_of(source).parameters and (method or not isinstance(source, Model))
    }
    criterion = criterion or criteria.suiting(methods, "Choose one `method` to refit them all by.")
    wanted, by_em = criteria.criterion_named(criterion), set(methods.values()) == {"em"}
    if method == "ml" and criterion in ("log_evidence", "ibic"):
        raise ValueError(f'method="ml" gives no {wanted.label}, which comes from {wanted.source}.')
    suited = "ml" if criterion in criteria.AT_MAXIMUM else "em" if by_em or criterion == "ibic" else "map"
    return criterion, method or suited
