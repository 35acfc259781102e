"""`kf.recover_models`: how often a criterion picks the model that made the choices."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.dataset import Data
from kfjax.errors import unknown
from kfjax.evaluation import criteria, designs, populations
from kfjax.evaluation.folds import plan
from kfjax.evaluation.recovering import head_count, refitting
from kfjax.evaluation.selection import wins
from kfjax.evaluation.sources import Values, require_named
from kfjax.evaluation.validation import validated
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fitting import Options, prepared, run, warn_of_symmetry
from kfjax.models.model import Model
from kfjax.simulation.design import AbstractTask, whole_number
from kfjax.simulation.playing import play
from kfjax.storage.progress import bar
from kfjax.storage.result import Result
from kfjax.storage.text import count, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RELIABLE = 0.8
_METHODS = {"log_evidence": ("map", "em"), "ibic": ("em",)}  # where not every method gives the criterion


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelRecovery(Result):
    """What `kf.recover_models` found.

    Attributes:
        table: The confusion matrix: of the people that each model simulated (rows), the share for whom each
            model is best (columns).
        scores: The criterion of each model, for each simulating model and participant.
        failed: How many fits did not converge. They take part with their best values.
    """

    saved_as: ClassVar[str] = "model_recovery"

    table: pd.DataFrame
    scores: pd.DataFrame
    criterion: str
    setting: str
    failed: int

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
        overall = f"The {label} picks the true model for {right.mean():.0%} of simulated people."
        if right.min() == 1:
            return overall
        if right.min() >= _RELIABLE:
            return f"{overall} Every model is recovered for at least {right.min():.0%} of its own."
        worst = right.argmin()
        rival = np.where(np.arange(len(names)) == worst, -1, shares[worst]).argmax()
        return (
            f"{overall} {names[worst]} is recovered for only {right[worst]:.0%} of its own, and is taken for "
            f"{names[rival]} in {shares[worst, rival]:.0%}."
        )

    def __str__(self) -> str:
        people = count(len(self.scores) // len(self.table), "simulated participant")
        return summary(
            f"Recovery of {len(self.table)} models from {people} each, by "
            + criteria.CRITERIA[self.criterion].label,
            self.setting,
            "Which model is best, given the one that simulated:",
            self.table.round(2),
            "Which model simulated, given the one that is best:",
            self.inverse.round(2),
            self.conclusion(),
            f"{count(self.failed, 'fit')} did not converge; their best values are included."
            * bool(self.failed),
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
    criterion: str = "bic",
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
        participants: How many each model simulates. By default as many as the data have, or 100.
        criterion: As for `kf.compare`, except `"loo"`. `"held_out"` uses the default folds.
    """
    require_named(sources, "models")
    params = params or {}
    for name in set(params) - set(sources):
        raise ValueError(f"`params` is a dict of dicts, by model. {unknown('model', name, sources)}")
    options = {name: _options(source, criterion, method, starts, seed) for name, source in sources.items()}
    first = min(sources.values(), key=lambda source: isinstance(source, Model))  # one with data, if any has
    task = designs.recovery_task(task, first)
    people = whole_number("participants", head_count(first, task) if participants is None else participants)
    example, rng = task.example(), np.random.default_rng([seed, 2])
    candidates, simulated = {}, {}
    for name, source in sources.items():
        model = prepared(populations.model_of(source), example)
        truth = populations.population(model, source, params.get(name), people, rng)
        simulated[name] = _simulated(model, truth, task, people, int(rng.integers(2**31)))
        candidates[name] = _Candidate(model, check_model(model, simulated[name]), options[name])
        if isinstance(source, Model):
            warn_of_symmetry(candidates[name].structure)
    scores, failed = _scores(candidates, simulated, criterion, progress)
    setting = f"They played {designs.described(task)}."
    return ModelRecovery(_confusion(scores, criterion), scores, criterion, setting, failed)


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


def _confusion(scores: pd.DataFrame, criterion: str) -> pd.DataFrame:
    log_score = (scores * criteria.CRITERIA[criterion].to_log).fillna(-np.inf)
    best = pd.DataFrame(wins(log_score.to_numpy()), scores.index, scores.columns.rename("best"))
    return best.groupby("simulated", sort=False).mean()


def _options(source: Any, criterion: str, method: str | None, starts: int | None, seed: int) -> Options:
    if criterion == "loo":
        raise ValueError(
            'PSIS-LOO would need a posterior for every pair of models. Use criterion="held_out".'
        )
    wanted, able = criteria.criterion_named(criterion), _METHODS.get(criterion)
    options = refitting(source, method, starts, seed)
    if able is None or options.method in able:
        return options
    if method is not None:
        raise ValueError(f'method="{method}" gives no {wanted.label}, which comes from {wanted.source}.')
    return dataclasses.replace(options, method=able[0])
