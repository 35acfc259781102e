"""Differences between groups of people, or between conditions within people, in natural units.

A contrast is computed draw by draw, as a difference of the population's medians: link⁻¹(loc₂) − link⁻¹(loc₁).
The two locations are those of two levels of a condition, or of two rows of the between-person design.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import unknown
from kfjax.models import names
from kfjax.models.site_names import site_name
from kfjax.models.table import Row
from kfjax.population.draws import NOT_IDENTIFIABLE, PopulationDraws, summarize
from kfjax.population.terms import group_median
from kfjax.utils.text import listing

_NOBODY_MET_BOTH = "unknown: nobody met both"


class _Difference(NamedTuple):
    """One row of a contrast. Its draws are None where it cannot be known, and `meaning` then says why."""

    parameter: str
    label: str
    draws: np.ndarray | None
    meaning: str


class _DesignPair(NamedTuple):
    """Two rows of a between-person design, and what the difference between them means."""

    first: np.ndarray
    second: np.ndarray
    meaning: str


def contrast(draws: PopulationDraws, parameter: str, column: str | None, level: float) -> pd.DataFrame:
    """The difference in `parameter` for each pair of values of `column`, with its `level` interval."""
    table, find = draws.model.table, draws.data.find
    named, rows = table.check_name(parameter), table.matching(parameter)
    formulas = [effects for row in rows if (effects := names.lookup(draws.effects, row.name))]
    between = [find(name) for effects in formulas for name in [*effects.settings, *effects.slopes]]
    varies = len(rows) > len({row.stem for row in rows})
    within = [find(named.column)] if varies and named.column else []
    options = list(dict.fromkeys([*within, *between]))
    if not options or all(row.base != named.base for row in table.free):
        raise ValueError(
            f"Nothing divides {parameter} into groups or conditions in this posterior. Compare people with "
            f'kf.sample(..., effects={{"{named.base}": "~ group"}}), or conditions within people with '
            f'model.vary({named.base}="condition").'
        )
    if column is None and len(options) > 1:
        raise ValueError(f"Name the column to contrast {parameter} by: {listing(options, 'or')}.")
    column = options[0] if column is None else find(column)
    if column not in options:
        raise ValueError(unknown("contrastable column", column, options))
    differences = _within_people(draws, rows) if column in within else _between_people(draws, rows, column)
    return _tabulate(differences, level)


def _tabulate(differences: list[_Difference], level: float) -> pd.DataFrame:
    draws = {(row.parameter, row.label): row.draws for row in differences}
    table = summarize(draws, level).rename_axis(["parameter", "contrast"])
    table["probability_positive"] = [
        np.nan if each is None or not each.any() else np.mean(each > 0) for each in draws.values()
    ]
    return table.assign(meaning=[row.meaning for row in differences])


def _within_people(draws: PopulationDraws, rows: list[Row]) -> list[_Difference]:
    differences = [
        _Difference(first.stem, f"{second.level} − {first.level}", *_subtract_levels(draws, first, second))
        for first, second in itertools.combinations(rows, 2)
        if first.stem == second.stem
    ]
    if all(row.meaning == _NOBODY_MET_BOTH for row in differences):
        raise ValueError(
            f"Nobody met two of the conditions that {differences[0].parameter} varies by, so there is no "
            'difference within people. Compare groups of people with pooling="partial" and `effects`.'
        )
    return differences


def _subtract_levels(draws: PopulationDraws, first: Row, second: Row) -> tuple[np.ndarray | None, str]:
    """The draws of `second` less `first`, and their meaning. A fixed level enters at its value."""
    if not draws.identifies_difference(first.name, second.name):
        return None, NOT_IDENTIFIABLE
    free = [row for row in (first, second) if row.scope != "fixed"]
    start, end = _group_value(draws, first), _group_value(draws, second)
    if start is not None and end is not None:
        pooled = draws.pooling == "partial" and any(row.scope == "participant" for row in free)
        kind = "group medians" if pooled else "everyone's values" if free else "two fixed values"
        return end - start, f"difference of {kind}{_scale_note(draws, free)}"
    # Without pooling, a participant's value for a condition that they never met is only the prior.
    both = draws.observed(first.name) & draws.observed(second.name)
    if not both.any():
        return None, _NOBODY_MET_BOTH
    before, after = (draws.values.get(row.name, np.asarray(row.value)) for row in (first, second))
    meaning = f"mean difference of the participants who met both{_scale_note(draws, free)}"
    return (after - before)[..., both].mean(axis=-1), meaning


def _group_value(draws: PopulationDraws, row: Row) -> np.ndarray | None:
    """The draws of the one value that stands for the whole group, if there is one."""
    if row.scope == "fixed":
        return np.broadcast_to(np.asarray(row.value), draws.shape)
    return draws.values.get(site_name("group", row.name))


def _between_people(draws: PopulationDraws, rows: list[Row], column: str) -> list[_Difference]:
    pairs = {row.name: _design_pairs(draws, row, column) for row in rows}
    labels, differences = next(filter(None, pairs.values())), []
    for row in rows:
        if row.scope != "participant" or not pairs[row.name]:
            why = "fixed" if row.scope == "fixed" else "modelled"
            meaning = f"0 by assumption: {why} as the same in every group"
            differences += [_Difference(row.name, label, np.zeros(draws.shape), meaning) for label in labels]
        elif row.name in draws.identifiability.entangled:
            differences += [_Difference(row.name, label, None, NOT_IDENTIFIABLE) for label in pairs[row.name]]
        else:
            for label, pair in pairs[row.name].items():
                first = group_median(draws.terms, draws.values, row, pair.first)
                second = group_median(draws.terms, draws.values, row, pair.second)
                meaning = pair.meaning + _scale_note(draws, [row])
                differences.append(_Difference(row.name, label, second - first, meaning))
    return differences


def _design_pairs(draws: PopulationDraws, row: Row, column: str) -> dict[str, _DesignPair]:
    """The contrasts of `column` by their labels. There are none unless this parameter's formula reads it."""
    if (effects := names.lookup(draws.effects, row.name)) is None:
        return {}
    for name, (at_mean, one_sd_above) in effects.slopes.items():
        if draws.data.find(name) == column:
            meaning = f"slope: the change in the group median as {name} rises from its mean by one SD"
            return {"slope per SD": _DesignPair(at_mean, one_sd_above, meaning)}
    return {
        f"{second} − {first}": _DesignPair(groups[first], groups[second], "difference of group medians")
        for name, groups in effects.settings.items()
        if draws.data.find(name) == column
        for first, second in itertools.combinations(groups, 2)
    }


def _scale_note(draws: PopulationDraws, rows: Sequence[Row]) -> str:
    """Says so if the size of these parameters depends on the value at which another was fixed."""
    structure = draws.identifiability
    if structure.unit is not None and any(row.name in structure.unit.parameters for row in rows):
        return f", relative to the fixed {listing(structure.anchors)}"
    return ""
