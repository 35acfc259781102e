"""Differences between groups of people, or between conditions within people, in natural units."""

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from kfjax.bayes import entangled, groups
from kfjax.bayes.estimates import estimates
from kfjax.bayes.model.assembly import build_model
from kfjax.errors import unknown
from kfjax.models import names
from kfjax.models.influence import level_observed
from kfjax.utils.modules import replace
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from kfjax.bayes.posterior import Posterior

_NOBODY = "unknown: nobody met both"


class Difference(NamedTuple):
    """One row of a contrast. Its draws are None where it cannot be known, and `meaning` then says why."""

    parameter: str
    label: str
    draws: np.ndarray | None
    meaning: str


def contrast(posterior: "Posterior", parameter: str, column: str | None, level: float) -> pd.DataFrame:
    model, find = posterior.model, posterior.data.find
    base = model.table.check_name(parameter).base
    levels = [row.name for row in model.table.matching(parameter)]
    effects = [each for name in levels if (each := names.lookup(posterior.effects, name))]
    between = [find(each) for own in effects for each in [*own.settings, *own.slopes]]
    varies = len(levels) > len({model.table[name].stem for name in levels})
    within = [find(column)] if varies and (column := model.table[base].column) else []
    options = list(dict.fromkeys([*within, *between]))
    if not options or base not in map(names.base, model.parameters):
        raise ValueError(
            f"Nothing divides {parameter} into groups or conditions in this posterior. Compare people with "
            f'kf.sample(..., effects={{"{base}": "~ group"}}), or conditions within people with '
            f'model.vary({base}="condition").'
        )
    if column is None and len(options) > 1:
        raise ValueError(f"Name the column to contrast {parameter} by: {listing(options, 'or')}.")
    if (column := options[0] if column is None else find(column)) not in options:
        raise ValueError(unknown("contrastable column", column, options))
    rows = _within(posterior, levels) if column in within else _between(posterior, levels, column)
    draws = {(row.parameter, row.label): row.draws for row in rows}
    table = estimates(draws, level).rename_axis(["parameter", "contrast"])
    table["probability_positive"] = [
        np.nan if each is None or not each.any() else np.mean(each > 0) for each in draws.values()
    ]
    return table.assign(meaning=[row.meaning for row in rows])


def _within(posterior: "Posterior", levels: list[str]) -> list[Difference]:
    table = posterior.model.table
    pairs = [(a, b) for a, b in itertools.combinations(levels, 2) if table[a].stem == table[b].stem]
    rows = [
        Difference(
            table[first].stem,
            f"{table[second].level} − {table[first].level}",
            *_between_levels(posterior, first, second),
        )
        for first, second in pairs
    ]
    if all(row.meaning == _NOBODY for row in rows):
        raise ValueError(
            f"Nobody met two of the conditions that {rows[0].parameter} varies by, so there is no difference "
            'within people. Compare groups of people with pooling="partial" and `effects`.'
        )
    return rows


def _between_levels(posterior: "Posterior", first: str, second: str) -> tuple[np.ndarray | None, str]:
    model, values, pair = posterior.model, dict(posterior.values), (first, second)
    free = [name for name in pair if name in model.parameters]
    for name in set(pair) - set(free):
        values[name] = np.broadcast_to(np.asarray(model.table[name].value), values[model.parameters[0]].shape)
        values[f"group_{name}"] = values[name][..., 0]
    if entangled.moves_difference(posterior, first, second):
        return None, entangled.REASON
    if all(f"group_{name}" in values for name in pair):
        pooled = posterior.pooling == "partial" and not all(
            model.table[name].scope == "shared" for name in free
        )
        kind = "group medians" if pooled else "everyone's values" if free else "two fixed values"
        meaning = f"difference of {kind}{_relative(posterior, free)}"
        return values[f"group_{second}"] - values[f"group_{first}"], meaning
    # Without pooling, a person's value for a condition that they never met is only the prior.
    both = level_observed(model, posterior.data, first) & level_observed(model, posterior.data, second)
    if not both.any():
        return None, _NOBODY
    meaning = f"mean difference of the participants who met both{_relative(posterior, free)}"
    return (values[second] - values[first])[..., both].mean(axis=-1), meaning


def _between(posterior: "Posterior", levels: list[str], column: str) -> list[Difference]:
    # Priors play no part here, and a loaded posterior may lack a user's own.
    model, data = replace(posterior.model, priors={}, group_priors={}), posterior.data
    joint = build_model(model, data, posterior.pooling, posterior.effects)
    pairs = {name: _design_rows(posterior, name, column) for name in levels}
    labels, rows = next(filter(None, pairs.values())), []
    for name in levels:
        if name not in model.parameters or model.table[name].scope == "shared" or not pairs[name]:
            why = "fixed" if name not in model.parameters else "modelled"
            zero = np.zeros(posterior.values[model.parameters[0]].shape[:2])
            rows += [
                Difference(name, label, zero, f"0 by assumption: {why} as the same in every group")
                for label in labels
            ]
        elif name in posterior.identifiability.entangled:
            rows += [Difference(name, label, None, entangled.REASON) for label in pairs[name]]
        else:
            for label, (first, second, meaning) in pairs[name].items():
                low, high = (groups.typical(joint, posterior.values, name, row) for row in (first, second))
                rows.append(Difference(name, label, high - low, meaning + _relative(posterior, [name])))
    return rows


def _design_rows(
    posterior: "Posterior", name: str, column: str
) -> dict[str, tuple[np.ndarray, np.ndarray, str]]:
    """For each contrast of `column`: the two rows of the design that it compares, and its meaning."""
    if (effects := names.lookup(posterior.effects, name)) is None:
        return {}
    for each, (middle, above) in effects.slopes.items():
        if posterior.data.find(each) == column:
            meaning = f"slope: the change in the group median as {each} rises from its mean by one SD"
            return {"slope per SD": (middle, above, meaning)}
    return {
        f"{second} − {first}": (rows[first], rows[second], "difference of group medians")
        for each, rows in effects.settings.items()
        if posterior.data.find(each) == column
        for first, second in itertools.combinations(rows, 2)
    }


def _relative(posterior: "Posterior", members: list[str]) -> str:
    structure = posterior.identifiability
    if structure.unit is not None and set(members) & set(structure.unit.parameters):
        return f", relative to the fixed {listing(structure.anchors)}"
    return ""
