"""`kf.predictive_check`: let a fitted model play on its own, and see if it behaves as the people did."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import DataError
from kfjax.evaluation import designs
from kfjax.evaluation import statistics as behaviour
from kfjax.evaluation.falsification import PredictiveCheck
from kfjax.evaluation.noise import own_design
from kfjax.evaluation.sources import Values, parameter_sets, require_fitted
from kfjax.models import checks
from kfjax.models.model import Model
from kfjax.simulation.replay import Matched, Replay
from kfjax.simulation.simulate import play
from kfjax.utils.progress import bar
from kfjax.utils.validation import check_int

Statistic = Callable[[pd.DataFrame], Any]

_FEWEST = 40  # simulations that can give a p-value clearly below 0.05


class Measured(NamedTuple):
    """One study's statistics for the whole group, and each person's rates."""

    group: dict[str, Any]
    rates: dict[str, np.ndarray]


def predictive_check(
    result: Any,
    task: Any = None,
    *,
    statistics: Mapping[str, Statistic] | None = None,
    simulations: int = 200,
    seed: int = 0,
    progress: bool | None = None,
) -> PredictiveCheck:
    """Repeat the study with simulated people, who learn from their own choices, and compare their behaviour.

    It measures the switch rate, the share of exploratory choices, the mean reward, the learning curve and the
    lengths of runs.

    Args:
        result: A fit, whose estimates play, or a posterior, of which each simulation takes one draw.
        task: Where the payoffs come from if the data have no `schedule`. The design is always the data's.
        statistics: More of your own, by name. Each takes a study's table, with an `exploited` column added,
            and gives a number or a pandas Series.
        simulations: How many times to repeat the whole study.
    """
    require_fitted(result, "predictive_check")
    check_int("simulations", simulations, _FEWEST)
    own, model = _as_statistics(statistics), result.model
    design = _design(result.data if own else _bare(model, result.data), task)
    keys = np.random.default_rng(check_int("seed", seed, 0)).integers(2**31, size=simulations).tolist()
    sets, people = parameter_sets(result, simulations, seed), result.data.study.index
    observed: list[Measured] = []
    simulated: list[Measured] = []
    with bar("Simulating", simulations, progress, "simulation") as shown:
        for params, key in zip(sets, keys, strict=True):
            # Which real choices explored depends on the parameters, so each draw judges them anew.
            if not observed or params is not sets[0]:
                real = _measured(design.data, _exploited(model, params, design.data), own)
            observed.append(real)
            simulated.append(_measured(*play(model, params, design.draw(len(people), key), key), own))
            shown.update()
    seen, made = ([each.group for each in runs] for runs in (observed, simulated))
    by_person = _by_person({"observed": observed, "simulated": simulated}).set_axis(people)
    return PredictiveCheck.of(model.name, _setting(design, task), seen, made, by_person)


def _by_person(sides: dict[str, list[Measured]]) -> pd.DataFrame:
    """Each person's rates, averaged over the runs."""
    return pd.DataFrame(
        {
            (name, side): pd.DataFrame([each.rates[name] for each in runs]).mean()
            for name in sides["observed"][0].rates
            for side, runs in sides.items()
        }
    )


def _design(data: Data, task: Any) -> Replay:
    if task is None:
        return own_design(data)
    if isinstance(task, Matched):
        raise DataError(
            "kf.tasks.matched only invents payoffs, so a mismatch could be its fault and not the model's. "
            "Give the task that the people played, or read the data with `schedule=[...]`."
        )
    return Replay(data, payoffs=own_design(task) if isinstance(task, Data) else checks.as_task(task))


def _setting(design: Replay, task: Any) -> str:
    caution = (
        " Each got new payoffs. If the real people shared a few sequences of payoffs, read those with "
        "`schedule`: an unusual sequence could fail the checks of reward through no fault of the model."
    )
    fresh = task is not None and not isinstance(design.payoffs, Replay)
    return f"Simulated people played {designs.described(design)}.{caution if fresh else ''}"


def _bare(model: Model, data: Data) -> Data:
    """The data without the columns that only a user's statistic could read, which slow each simulation."""
    study = data.study
    needed = {"participant", "block", "trial", "choice", "reward", *map(data.find, model.table.columns)}
    table = study.table[[name for name in study.table if name in needed]]
    aliases = {old: new for old, new in study.aliases.items() if new in needed}
    return Data(dataclasses.replace(study, table=table, aliases=aliases))


def _exploited(model: Model, params: Values, data: Data) -> np.ndarray:
    """Whether each real choice exploited, by forcing the already compiled simulator through them."""
    study = data.study
    paid = np.repeat(np.nan_to_num(study.table["reward"].to_numpy())[:, None], data.n_arms, axis=1)
    return play(model, params, Data(dataclasses.replace(study, forced=study.choice >= 0, payoffs=paid)), 0)[1]


def _as_statistics(statistics: Any) -> dict[str, Statistic]:
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise TypeError(
            '`statistics` is a dict of functions, as {"spread": lambda table: table["reward"].std()}.'
        )
    return dict(statistics)


def _measured(data: Data, exploited: np.ndarray, own: dict[str, Statistic]) -> Measured:
    trials = data.trials()
    rates = behaviour.rates(trials, exploited)
    group: dict[str, Any] = {
        name: np.nanmean(each) for name, each in rates.items() if np.isfinite(each).any()
    }
    curves = {
        "learning_curve": behaviour.learning_curve(trials),
        "run_lengths": behaviour.run_lengths(trials),
    }
    group |= {name: curve for name, curve in curves.items() if len(curve) > 1}
    for name, statistic in own.items():
        if name in rates or name in curves:
            raise ValueError(f"{name!r} is one of the standard statistics. Give yours another name.")
        flags = pd.arrays.BooleanArray(exploited[data.positions()], data.study.choice < 0)
        group[name] = _applied(name, statistic, data.to_frame().assign(exploited=flags))
    return Measured(group, rates)


def _applied(name: str, statistic: Statistic, table: pd.DataFrame) -> float | pd.Series:
    try:
        value = statistic(table)
    except (KeyError, AttributeError) as error:
        error.add_note(
            f"The statistic {name!r} was given the columns {', '.join(table)}. Simulations have no "
            "column that may depend on the real choices, such as a reaction time."
        )
        raise
    try:
        return float(value) if np.ndim(value) == 0 else pd.Series(value).astype(float)
    except (TypeError, ValueError):
        raise TypeError(
            f"The statistic {name!r} must give a number or a Series of numbers, not {value!r}."
        ) from None
