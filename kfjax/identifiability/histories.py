"""Random histories of choices and rewards on which to compare a model's probabilities."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.data.reading.read import read
from kfjax.data.trials import Trials, unchosen_after_switch
from kfjax.models.fixed_values import Columns
from kfjax.models.influence import level_observed
from kfjax.models.model import Model
from kfjax.models.ranges import inliers
from kfjax.utils.modules import replace

HISTORIES = 8
_BLOCKS = (5, 15, 40)  # short blocks show what the prior does, and a long one what drift does


def synthetic_design(model: Model, rng: np.random.Generator) -> tuple[Model, Data]:
    """A design with as many arms as `model` needs, every column that it reads, and rewards on its scale."""
    if isinstance(getattr(model.learner, "positions", None), Columns):
        positions = rng.uniform(0, 3, (model.n_arms, 2))
        model = replace(model, learner=replace(model.learner, positions=positions))
    rows = HISTORIES * sum(_BLOCKS)
    table = model.table
    labelled = [axes.elements for axes in table.axes.values() if axes.elements]
    arms: list[Any] = [*(labelled[0] if labelled else range(1, 1 + model.n_arms))]
    center, scale = _reward_scale(model)
    columns = {
        "_person": np.repeat(np.arange(HISTORIES), sum(_BLOCKS)),
        "_block": np.tile(np.repeat(np.arange(len(_BLOCKS)), _BLOCKS), HISTORIES),
        "_trial": np.tile(np.arange(sum(_BLOCKS)), HISTORIES),
        "_choice": rng.choice(arms, rows),
        "_reward": center + scale * rng.standard_normal(rows),
    }
    for base, axes in sorted(table.axes.items()):
        if axes.column is not None:
            rows_set = [table[name] for name in (*model.fixed, *model.bounds)]
            named = [row.level for row in rows_set if row.base == base and row.level is not None]
            levels = axes.levels or list(dict.fromkeys([*named, "A", "B"]))[: max(2, len(named))]
            columns[axes.column] = rng.choice(levels, rows)
    for name, value in model.fixed.items():
        declared = model.table[name].declaration
        unit = scale ** (declared.reward + 2 * declared.variance)
        for column in value.names if isinstance(value, Columns) else ():
            columns.setdefault(
                column, center * declared.location + unit * rng.uniform(*declared.typical, rows)
            )
    roles = {role: f"_{role}" for role in ("block", "trial", "choice", "reward")}
    plain = {"where": {}, "reward_as": "payoff", "missing_reward": []}  # whatever the conditions are called
    data = read(pd.DataFrame(columns), participant="_person", arms=arms, **roles, **plain)  # type: ignore[arg-type]
    return model, data


def _reward_scale(model: Model) -> tuple[float, float]:
    """The model's own reward scale, or else the one on which its fixed values are typical."""
    if model.scales is not None:
        return float(model.scales.center), float(model.scales.reward)
    centers: list[float] = []
    direct: list[float] = []
    by_variance: list[float] = []
    for name, value in model.fixed.items():
        declared = model.table[name].declaration
        power = declared.reward + 2 * declared.variance
        if isinstance(value, Columns):
            continue
        if declared.location:
            centers.append(float(np.mean(value)))
        elif power and np.any(value):
            typical = np.sqrt(np.prod(np.abs(declared.typical)))
            (by_variance if declared.variance else direct).append(
                np.log(np.max(np.abs(value)) / typical) / power
            )
    logs = (direct if model.rule.scale_free else by_variance) or direct or by_variance or [0.0]
    return float(np.mean(centers or [0.0])), float(np.exp(np.mean(logs)))


def resample_choices(model: Model, data: Data, rng: np.random.Generator) -> tuple[Trials, np.ndarray]:
    """Some participants' designs with random free choices, and for each trial an arm on offer to ask about.

    Someone's real choices may say little, but that is a fact about them and not about the design.
    """
    every = data.trials(model.table.columns)
    scored = every.scored.sum(axis=1)
    best = np.flatnonzero(scored >= scored.max() / 2)
    people = list(best[np.linspace(0, len(best) - 1, HISTORIES).astype(int)])
    for name in model.parameters:
        if not (met := level_observed(model, data, name))[people].any():
            people.append(np.argmax(met * (1 + scored)))
    trials = jax.tree.map(lambda array: array[people], every)
    offered = np.ones((*trials.choice.shape, data.n_arms)) if trials.available is None else trials.available
    drawn, asked = np.argmax(offered * rng.random((2, *offered.shape)), axis=-1).astype(np.int32)
    free = (trials.choice >= 0) & ~data.study.grid.pad(data.study.forced, False)[people]
    choice, reward = np.where(free, drawn, trials.choice), trials.reward.copy()
    seen_choice, seen_reward = (each[:100_000] for each in every.shown_rewards())
    usual = inliers(seen_reward)
    seen_choice, seen_reward = seen_choice[usual], seen_reward[usual]
    for arm in np.unique(choice[free & trials.feedback]):
        here, own = free & trials.feedback & (choice == arm), seen_reward[seen_choice == arm]
        reward[here] = rng.choice(own if own.size else seen_reward, here.sum())
    if trials.unchosen_feedback is not None:
        before, after = (np.arange(data.n_arms) == each[..., None] for each in (trials.choice, choice))
        shown = unchosen_after_switch(trials.unchosen_feedback, before, after)
        paid = np.where(before, trials.reward[..., None], trials.unchosen_reward)
        trials = trials._replace(unchosen_reward=np.where(shown, paid, 0), unchosen_feedback=shown)
    return trials._replace(choice=choice, reward=reward), asked
