"""`kf.recover_parameters`: simulate people whose parameters are known, and fit them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from kfjax.data.dataset import Data
from kfjax.evaluation import designs, populations
from kfjax.evaluation.parameter_recovery import ParameterRecovery
from kfjax.evaluation.power import power_table
from kfjax.evaluation.sources import Values
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import combined
from kfjax.inference.fits import Fit
from kfjax.inference.fitting import Options, prepared, run, warn_of_symmetry
from kfjax.models.model import Model
from kfjax.simulation.design import whole_number
from kfjax.simulation.playing import play
from kfjax.storage.progress import bar

_PEOPLE, _PEOPLE_FOR_POWER = 100, 500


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
        source: A model, whose priors give the true values; a fit, whose estimates do; or a posterior.
        task: One of `kf.tasks`, or data whose design to use. By default it is the source's own data. Data
            without a schedule get stand-in payoffs from `kf.tasks.matched`.
        params: True values in place of the source's. Each is a number, a `(low, high)` tuple to draw from
            uniformly, a list or array with one for each participant, or a NumPyro distribution.
        participants: How many to simulate. By default as many as the data have, or 100, or 500 for power.
        trials: One length or several. A shorter study is the first trials of the longest.
        effect: A difference to plant between two groups, as `{"exploration_bonus": 0.5}`. The result's
            `power` is then the chance of finding it, with each of `group_sizes` people in each group.
        method, starts: As for `kf.fit`. By default they are the source's.
    """
    options = refitting(source, method, starts, seed, separately=effect is not None)
    lengths = [] if trials is None else designs.sizes("trials", trials)
    group_sizes, task = designs.sizes("group_sizes", group_sizes, 2), designs.recovery_task(task, source)
    task = designs.lasting(task, lengths[-1]) if lengths else task
    model = prepared(populations.model_of(source), task.example())
    if not model.parameters:
        raise ValueError(f"{model.name} has no free parameter to recover.")
    if participants is None:
        participants = _listed(params) or (_PEOPLE_FOR_POWER if effect else head_count(source, task))
    template = task.draw(whole_number("participants", participants, 3), seed)
    rng = np.random.default_rng([seed, 2])
    truths = [populations.population(model, source, params, participants, rng)]
    truths += [] if effect is None else [_planted(model, truths[0], effect, options)]
    structure = check_model(model, template)
    if isinstance(source, Model):
        warn_of_symmetry(structure)
    groups = _recovered(model, structure, options, template, truths, lengths, progress)
    origin = populations.origin(model, source, params)
    setting = f"They played {designs.described(task)}. True values came from {origin}."
    power = None if effect is None else power_table(groups[0], groups[1], group_sizes, rng)
    return ParameterRecovery.of(model, structure, options.method, setting, groups[0], power)


def _recovered(
    model: Model,
    structure: Identifiability,
    options: Options,
    template: Data,
    truths: list[Values],
    lengths: list[int],
    progress: bool | None,
) -> list[pd.DataFrame]:
    """Each population's true values and estimates. They all meet the same payoffs and random numbers."""
    lengths, groups = lengths or [int(template.study.lengths.max())], []
    searches = options.total(model, template)
    with bar("Recovering", searches and searches * len(lengths) * len(truths), progress) as shown:
        for truth in truths:
            data = play(model, truth, template, options.seed)[0]
            fits = (
                run(model, designs.first_trials(data, n), structure, options, shown.update) for n in lengths
            )
            rows = [_beside(truth, fit, n) for fit, n in zip(fits, lengths, strict=True)]
            groups.append(pd.concat(rows, ignore_index=True))
    return groups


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
        own = "em" if source.pooling == "partial" else "map"
    return Options(method or ("map" if separately and own == "em" else own), starts, seed)


def head_count(source: Any, task: Any) -> int:
    """As many people as the source or the design has, if that is enough to judge by."""
    own = task.participants if isinstance(source, Model) else len(source.data.participants)
    return _PEOPLE if not own else own * -(-20 // own)


def _listed(params: Any) -> int | None:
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
    shifted = {name: truth[name] + size for name, size in shifts.items()}
    for name, values in shifted.items():
        populations.require_within_bounds(model, name, values, "`effect`")
    return truth | shifted


def _beside(truth: Values, fit: Fit, trials: int) -> pd.DataFrame:
    """A row for each person's true value and estimate of each parameter, and of what a symmetry leaves."""
    table, ranges = fit.table, fit.model.ranges
    return pd.concat(
        pd.DataFrame(
            {
                "trials": trials,
                "participant": np.arange(1, len(table) + 1),
                "parameter": name,
                "true": true,
                "estimate": table[name],
                "se": table[f"{name}_se"],
                "at_bound": table[name].isin(np.array(ranges[name][2:4]) if name in ranges else []),
                "converged": table["converged"],
            }
        )
        for name, true in (truth | combined(fit.identifiability.symmetries, truth)).items()
    )
