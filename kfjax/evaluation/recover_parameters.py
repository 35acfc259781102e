"""`kf.recover_parameters`: simulate people whose parameters are known, and fit them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.evaluation import designs, populations
from kfjax.evaluation.estimation import Spread
from kfjax.evaluation.parameter_recovery import ParameterRecovery
from kfjax.evaluation.power import power_table
from kfjax.evaluation.sources import Values
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import combinations, combined
from kfjax.inference.fit import Options, prepare_model, run, warn_of_symmetry
from kfjax.inference.fit_result import Fit
from kfjax.models.influence import level_observed
from kfjax.models.model import Model
from kfjax.models.scan import Scan
from kfjax.simulation.simulate import play
from kfjax.utils.progress import bar
from kfjax.utils.validation import check_int

_PEOPLE = 1_000  # from whom a rank correlation has a standard error of 0.03 at most
_PEOPLE_IF_COSTLY, _PEOPLE_FOR_POWER, _STUDY_SIZE = 200, 500, 100
_MOST_STUDIES = 20
_MOST_CLIPPED = 0.05  # the share of people whom an effect may push onto a bound


def recover_parameters(
    source: Any,
    task: Any = None,
    *,
    params: Mapping[str, Any] | None = None,
    participants: int | None = None,
    trials: int | Sequence[int] | None = None,
    effect: Mapping[str, float] | None = None,
    group_sizes: int | Sequence[int] = (10, 20, 40, 80),
    method: Literal["ml", "map", "em"] | None = None,
    starts: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ParameterRecovery:
    """Simulate people with known parameters, fit them, and measure how close the estimates come.

    Args:
        source: A fit or a posterior, from whose estimated population the people are drawn. Or a model,
            which gets a verdict on the parameters that `params` or its own priors describe.
        task: One of `kf.tasks`, or data whose design to use. By default it is the source's own data. Data
            without a schedule get stand-in payoffs from `kf.tasks.matched`.
        params: True values in place of the source's. Each is a number, a `(low, high)` tuple to draw from
            uniformly, a list or array with one for each participant, or a NumPyro distribution.
        participants: How many to simulate. By default 1,000, or 200 for a costly model. With shared
            parameters they are by default divided into studies of the data's size.
        trials: One length or several. A shorter study is the first trials of the longest.
        effect: A difference to plant between two groups, as `{"exploration_bonus": 0.5}`. The result's
            `power` is then the chance of finding it, with each of `group_sizes` people in each group.
        method, starts: As for `kf.fit`. By default they are the source's.
    """
    options = refitting(source, method, starts, seed, separately=effect is not None)
    lengths = [] if trials is None else designs.sizes("trials", trials)
    group_sizes, task = designs.sizes("group_sizes", group_sizes, 2), designs.recovery_task(task, source)
    task = designs.lasting(task, lengths[-1]) if lengths else task
    model = prepare_model(populations.model_of(source), task.example())
    if not model.parameters:
        raise ValueError(f"{model.name} has no free parameter to recover.")
    params = populations.for_design(params, task)
    participants, studies = listed_people(params) if participants is None else participants, 1
    if participants is None:
        participants = _PEOPLE_IF_COSTLY if costly(model, task) else _PEOPLE
        participants = max(participants, _PEOPLE_FOR_POWER) if effect else participants
        if model.shared:  # whose error depends on the size of the study
            size = study_size(source, task)
            participants, studies = size, min(-(-participants // size), _MOST_STUDIES)
    size = check_int("participants", participants, 3)
    templates = [task.draw(size, seed + study) for study in range(studies)]
    rng = np.random.default_rng([seed, 2])
    people = populations.population(model, source, params, size * studies, rng)
    truths = [people.values] + ([] if effect is None else [_planted(model, people.values, effect, options)])
    structure = check_model(model, templates[0])
    if isinstance(source, Model):
        warn_of_symmetry(structure)
    groups = _recovered(model, structure, options, templates, truths, lengths, progress)
    divided = f", in {studies} studies of {size:,}" if studies > 1 else ""
    setting = f"They played {designs.described(task)}{divided}. True values came from {people.origin}."
    power = None if effect is None else power_table(groups[0], groups[1], group_sizes, rng)
    spreads = people.spreads | _of_combinations(structure, people.spreads)
    return ParameterRecovery.of(model, structure, options.method, setting, groups[0], power, spreads)


def _recovered(
    model: Model,
    structure: Identifiability,
    options: Options,
    templates: list[Data],
    truths: list[Values],
    lengths: list[int],
    progress: bool | None,
) -> list[pd.DataFrame]:
    """Each population's true values and estimates. They all meet the same payoffs and random numbers."""
    lengths, size = lengths or [int(templates[0].study.lengths.max())], len(templates[0].participants)
    searches, groups = options.total(model, templates[0]), []
    total = searches and searches * len(lengths) * len(truths) * len(templates)
    with bar("Recovering", total, progress) as shown:
        for truth in truths:
            rows = []
            for study, template in enumerate(templates):
                true = {name: each[study * size : (study + 1) * size] for name, each in truth.items()}
                data = play(model, true, template, options.seed + study)[0]
                for trials in lengths:
                    fit = run(model, designs.first_trials(data, trials), structure, options, shown.update)
                    rows.append(_beside(true, fit, trials, first=1 + study * size))
            groups.append(pd.concat(rows, ignore_index=True))
    return groups


def _of_combinations(structure: Identifiability, spreads: dict[str, Spread]) -> dict[str, Spread]:
    """The spread of what a symmetry leaves is known as well as that of the least known parameter in it."""
    found = {}
    for name, formula in combinations(structure.symmetries).items():
        lower, upper = np.transpose([spreads[each] for each in (name, *structure.remedy)])
        found[formula] = Spread(lower.min(), upper.max())
    return found


def refitting(
    source: Any, method: str | None, starts: int | None, seed: int, *, separately: bool = False
) -> Options:
    """How to fit simulated people: as asked, or as the source was, with EM or MAP in place of sampling."""
    populations.model_of(source)
    if isinstance(source, Model):
        return Options(method or "ml", starts, seed)
    if isinstance(source, Fit):
        own, starts = source.method, (source.starts or None) if starts is None else starts
    else:
        own = "em" if source.pooling == "partial" and not source.model.priors else "map"
    return Options(method or ("map" if separately and own == "em" else own), starts, seed)


def study_size(source: Any, task: Any) -> int:
    """As many people as the source or the design has."""
    own = task.participants if isinstance(source, Model) else len(source.data.participants)
    return max(own or _STUDY_SIZE, 3)


def costly(model: Model, task: Any) -> bool:
    """Whether fitting one person is much work."""
    return Scan.of(model, task.example()).workload.heavy or not model.rule.smooth


def listed_people(params: Any) -> int | None:
    """The number of people that `params` lists values for, if it does."""
    settings = dict(params).values() if hasattr(params, "keys") else ()
    lengths = [np.size(each) for each in settings if isinstance(each, list) or hasattr(each, "__array__")]
    return max(lengths) if max(lengths, default=1) > 2 else None


def _planted(model: Model, truth: Values, effect: Mapping[str, float], options: Options) -> Values:
    """The same people with the effect added."""
    if options.method == "em" or model.shared:
        raise ValueError(
            'Power is found by reusing separate fits in many studies, so it needs method="ml" or "map", '
            "and no shared parameter."
        )
    shifts = populations.by_parameter(model, effect, "effect")
    if not shifts or not all(isinstance(size, int | float | np.number) and size for size in shifts.values()):
        raise ValueError(
            f'`effect` needs a number other than 0, as in {{"exploration_bonus": 0.5}}, not {effect!r}.'
        )
    shifted = {}
    for name, size in shifts.items():
        shifted[name] = np.clip(moved := truth[name] + size, *model.ranges[name][2:4])
        if np.mean(shifted[name] != moved) > _MOST_CLIPPED:
            populations.require_within_bounds(model, name, moved, "`effect`")
    return truth | shifted


def _beside(truth: Values, fit: Fit, trials: int, first: int) -> pd.DataFrame:
    """A row for each person's true value and estimate of each parameter, and of what a symmetry leaves."""
    table, params, rows = fit.table, dict(fit.params), []
    for name, true in (truth | combined(fit.identifiability.symmetries, truth)).items():
        free = name in params
        met = level_observed(fit.model, fit.data, name) if free else True
        columns = {
            "trials": trials,
            "participant": first + np.arange(len(table)),
            "parameter": name,
            "true": true,
            "estimate": np.where(met, params[name] if free else table[name], np.nan),
            "se": table[f"{name}_se"],
            "at_bound": fit.on_bound[name] if free else False,
            "converged": table["converged"],
        }
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows)
