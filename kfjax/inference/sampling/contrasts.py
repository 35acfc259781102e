"""Differences between groups of people, or between conditions within people, in natural units."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kfjax.errors import unknown
from kfjax.inference.sampling import groups
from kfjax.inference.sampling.assembly import assemble, is_shared
from kfjax.inference.sampling.estimates import estimates
from kfjax.models import names
from kfjax.models.editing import replace
from kfjax.models.known import Columns
from kfjax.models.model import Model
from kfjax.storage.text import listing

if TYPE_CHECKING:
    from kfjax.inference.sampling.posterior import Posterior

Differences = dict[tuple[str, str], np.ndarray]  # by parameter and contrast


def contrast(posterior: "Posterior", parameter: str, column: str | None, level: float) -> pd.DataFrame:
    model, find = posterior.model, posterior.data.find
    base = names.checked_base(model, parameter)
    members = [name for name in model.parameters if parameter in (name, names.base(name))]
    levels = _levels(model, parameter)
    effects = names.setting(posterior.effects, parameter)
    between = {find(each): rows for each, rows in effects.settings.items()} if effects else {}
    within = [find(each) for name, each in model.varied if name == parameter and len(levels) > 1]
    if not members or not (options := [*within, *between]):
        raise ValueError(
            f"Nothing divides {parameter} in this posterior. Compare people with kf.sample(..., effects="
            f'{{"{base}": "~ group"}}), or conditions within people with model.vary({base}="condition").'
        )
    if column is None and len(options) > 1:
        raise ValueError(f"Name the column to contrast {parameter} by: {listing(options, 'or')}.")
    if (column := options[0] if column is None else find(column)) not in options:
        raise ValueError(unknown("contrastable column", column, options))
    if column in within:
        meaning, differences = _within(posterior, levels)
    else:
        meaning, differences = "difference of group medians", _between(posterior, members, between[column])
    table = estimates(differences, level).rename_axis(["parameter", "contrast"])
    table["probability_positive"] = [np.mean(draws > 0) for draws in differences.values()]
    return table.assign(meaning=meaning + _relative(posterior, members))


def _levels(model: Model, base: str) -> list[str]:
    """The parameter's levels that are free, or fixed at one number."""
    fixed = {name: value for name, value in model.fixed.items() if not isinstance(value, Columns)}
    usable = {*model.parameters, *(name for name, value in fixed.items() if np.ndim(value) == 0)}
    return [name for name in names.expanded(model) if names.base(name) == base and name in usable]


def _pairs(name: str, by_level: dict[str, np.ndarray]) -> Differences:
    pairs = itertools.combinations(by_level, 2)
    return {(name, f"{second} − {first}"): by_level[second] - by_level[first] for first, second in pairs}


def _within(posterior: "Posterior", levels: list[str]) -> tuple[str, Differences]:
    model, values, base = posterior.model, dict(posterior.values), names.base(levels[0])
    free = [name for name in levels if name not in model.fixed]
    for name in set(levels) - set(free):
        values[name] = np.broadcast_to(np.asarray(model.fixed[name]), values[free[0]].shape)
        values[f"group_{name}"] = values[name][..., 0]
    if all(f"group_{name}" in values for name in levels):
        by_level = {names.level(name): values[f"group_{name}"] for name in levels}
        pooled = posterior.pooling == "partial" and not all(is_shared(model, name) for name in free)
        return "difference of " + ("group medians" if pooled else "everyone's values"), _pairs(base, by_level)
    # Without pooling, a person's value for a condition that they never met is only the prior.
    met = {name: names.met(model, posterior.data, name) for name in levels}
    differences: Differences = {}
    for first, second in itertools.combinations(levels, 2):
        if (both := met[first] & met[second]).any():
            by_level = {names.level(name): values[name][..., both].mean(axis=-1) for name in (first, second)}
            differences |= _pairs(base, by_level)
    if not differences:
        raise ValueError(
            f"Nobody met two of the conditions that {base} varies by, so there is no difference within "
            'people. Compare groups of people with pooling="partial" and `effects`.'
        )
    return "mean difference of the participants who met both", differences


def _between(posterior: "Posterior", members: list[str], rows: dict[str, np.ndarray]) -> Differences:
    # Priors play no part here, and a loaded posterior may lack a user's own.
    model = replace(posterior.model, priors={}, group_priors={})
    joint = assemble(model, posterior.data, posterior.pooling, posterior.effects)
    return {
        key: draws
        for name in members
        if not is_shared(model, name)
        for key, draws in _pairs(
            name, {label: groups.typical(joint, posterior.values, name, row) for label, row in rows.items()}
        ).items()
    }


def _relative(posterior: "Posterior", members: list[str]) -> str:
    structure = posterior.identifiability
    if set(members) & set(structure.entangled):
        return ", which a symmetry leaves to the prior"
    if structure.unit is not None and set(members) & set(structure.unit.parameters):
        return f", relative to the fixed {listing(structure.anchors)}"
    return ""
