"""Differences between groups of people, or between conditions within people, in natural units.

A contrast is computed draw by draw, as a difference of the population's medians: link⁻¹(loc₂) − link⁻¹(loc₁).
The two locations are those of two levels of a condition, or of two rows of the between-person design.
`interactions.py` has those that take more cells.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import DataError, unknown
from kfjax.models import names
from kfjax.models.design import Design
from kfjax.models.site_names import site_name
from kfjax.models.table import Row
from kfjax.population.draws import NOT_IDENTIFIABLE, PopulationDraws, summarize
from kfjax.population.interactions import NOBODY_MET_BOTH, Difference, Factors, contrast_cells, scale_note
from kfjax.utils.text import listing


class _DesignPair(NamedTuple):
    """Two rows of a between-person design, and what the difference between them means."""

    first: np.ndarray
    second: np.ndarray
    meaning: str


def contrast(draws: PopulationDraws, parameter: str, column: str | None, level: float) -> pd.DataFrame:
    """The difference in `parameter` for each pair of values of `column`, with its `level` interval.

    `column` can also be an interaction, `"a:b"`. Without it, a within-person formula gives all its terms.
    """
    table, find = draws.model.table, draws.data.find
    named, rows = table.check_name(parameter), table.matching(parameter)
    formulas = [effects for row in rows if (effects := names.lookup(draws.effects, row.name))]
    between = list(dict.fromkeys(find(name) for each in formulas for name in [*each.settings, *each.slopes]))
    varies = len(rows) > len({row.stem for row in rows})
    design = table.designs.get(named.base) if varies else None
    if design is not None:
        within = [coding.name for coding in design.codings]
    else:
        within = [find(named.column)] if varies and named.column else []
    options = list(dict.fromkeys([*within, *between]))
    if not options or all(row.base != named.base for row in table.free):
        raise ValueError(
            f"Nothing divides {parameter} into groups or conditions in this result. Compare people with "
            f'effects={{"{named.base}": "~ group"}}, or conditions within people with '
            f'model.vary({named.base}="condition").'
        )
    if column is None and design is not None:
        return _tabulate(_of_terms(draws, rows, design, [Factors(term) for term in design.terms[1:]]), level)
    if column is None and len(options) > 1:
        raise ValueError(f"Name the column to contrast {parameter} by: {listing(options, 'or')}.")
    found = _find_factors(draws, options[0] if column is None else column, design, within, between)
    if design is not None and found[0].within:
        return _tabulate(_of_terms(draws, rows, design, found), level)
    (factors,) = found
    if len(factors.within) + len(factors.between) > 1:
        groups = _by_stem(rows) if factors.within else [[row] for row in rows]
        return _tabulate([each for own in groups for each in contrast_cells(draws, own, factors)], level)
    differences = (
        _within_people(draws, rows) if factors.within else _between_people(draws, rows, *factors.between)
    )
    return _tabulate(differences, level)


def _find_factors(
    draws: PopulationDraws, text: str, design: Design | None, within: list[str], between: list[str]
) -> list[Factors]:
    """What `text` asks for. A column that several of a formula's factors read stands for each of them."""

    def matches(name: str) -> list[int | str]:
        if design is not None and name in within:
            return [within.index(name)]
        try:
            column = draws.data.find(name.strip().strip("`"))
        except DataError:
            return []
        reads = (
            [[each] for each in within]
            if design is None
            else [each.factor.columns for each in design.codings]
        )
        own: list[int | str] = [i for i, each in enumerate(reads) if column in map(draws.data.find, each)]
        return own or [each for each in between if each == column]

    if not isinstance(text, str):
        raise TypeError(f'Name one column, or an interaction as "drug:horizon", not {text!r}.')
    parts = (
        [text]
        if matches(text)
        else [each.strip() for each in re.findall(r"(?:`[^`]*`|\([^()]*\)|[^:*×])+", text)]
    )
    if absent := [part for part in parts or [text] if not matches(part)]:
        raise ValueError(unknown("contrastable column", absent[0], [*within, *between]))
    found = []
    for each in itertools.product(*map(matches, parts)):
        own = tuple(sorted(index for index in each if isinstance(index, int)))
        columns = tuple(column for column in each if isinstance(column, str))
        if (
            len(set(each)) == len(each)
            and (design is None or own in design.terms)
            and _interact(draws, columns)
        ):
            found.append(Factors(own, columns))
    if not found:
        raise ValueError(
            f"The model has no interaction {text!r}, so it is 0 by assumption. Put it in the formula, as in "
            f'"~ {" * ".join(parts)}". A contrast can take at most two columns that compare people.'
        )
    return found


def _interact(draws: PopulationDraws, columns: tuple[str, ...]) -> bool:
    """Whether some between-person formula has the interaction of these columns, if there are several."""
    pairs = [(a, b) for each in draws.effects.values() for a, others in each.pairs.items() for b in others]
    return len(columns) < 2 or any(set(map(draws.data.find, pair)) == set(columns) for pair in pairs)


def _by_stem(rows: list[Row]) -> list[list[Row]]:
    return [list(own) for _, own in itertools.groupby(rows, lambda row: row.stem)]


def _of_terms(
    draws: PopulationDraws, rows: list[Row], design: Design, terms: list[Factors]
) -> list[Difference]:
    """The contrasts of some terms of a within-person formula. If there are several, labels name them."""
    return [
        each._replace(label=f"{design.term_name(factors.within)}: {each.label}") if len(terms) > 1 else each
        for own in _by_stem(rows)
        for factors in terms
        for each in contrast_cells(draws, own, factors)
    ]


def _tabulate(differences: list[Difference], level: float) -> pd.DataFrame:
    draws = {(row.parameter, row.label): row.draws for row in differences}
    table = summarize(draws, level).rename_axis(["parameter", "contrast"])
    table["probability_positive"] = [
        np.nan if each is None or not each.any() else np.mean(each > 0) for each in draws.values()
    ]
    return table.assign(meaning=[row.meaning for row in differences])


def _within_people(draws: PopulationDraws, rows: list[Row]) -> list[Difference]:
    differences = [
        Difference(first.stem, f"{second.level} − {first.level}", *_subtract_levels(draws, first, second))
        for first, second in itertools.combinations(rows, 2)
        if first.stem == second.stem
    ]
    if all(row.meaning == NOBODY_MET_BOTH for row in differences):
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
        return end - start, f"difference of {kind}{scale_note(draws, free)}"
    # Without pooling, a participant's value for a condition that they never met is only the prior.
    both = draws.observed(first.name) & draws.observed(second.name)
    if not both.any():
        return None, NOBODY_MET_BOTH
    before, after = (draws.values.get(row.name, np.asarray(row.value)) for row in (first, second))
    meaning = f"mean difference of the participants who met both{scale_note(draws, free)}"
    return (after - before)[..., both].mean(axis=-1), meaning


def _group_value(draws: PopulationDraws, row: Row) -> np.ndarray | None:
    """The draws of the one value that stands for the whole group, if there is one."""
    if row.scope == "fixed":
        return np.broadcast_to(np.asarray(row.value), draws.shape)
    return draws.values.get(site_name("group", row.name))


def _between_people(draws: PopulationDraws, rows: list[Row], column: str) -> list[Difference]:
    pairs = {row.name: _design_pairs(draws, row, column) for row in rows}
    labels, differences = next(filter(None, pairs.values())), []
    for row in rows:
        if row.scope != "participant" or not pairs[row.name]:
            why = "fixed" if row.scope == "fixed" else "modelled"
            meaning = f"0 by assumption: {why} as the same in every group"
            differences += [Difference(row.name, label, np.zeros(draws.shape), meaning) for label in labels]
        elif row.name in draws.identifiability.entangled:
            differences += [Difference(row.name, label, None, NOT_IDENTIFIABLE) for label in pairs[row.name]]
        else:
            for label, pair in pairs[row.name].items():
                first = draws.median(row, pair.first)
                second = draws.median(row, pair.second)
                meaning = pair.meaning + scale_note(draws, [row])
                differences.append(Difference(row.name, label, second - first, meaning))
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
