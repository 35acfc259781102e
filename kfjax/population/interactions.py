"""Contrasts that take several cells: the terms of a within-person formula, and any interaction.

Draw by draw, each cell's value is the population's median there, and the contrast is their signed sum. Under
a log or logit link, effects that merely add on the link's scale already interact in natural units. So there
an interaction has a second row, on the link's scale, which is 0 if the formula's term is.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kfjax.models import names
from kfjax.models.design import add_on_link
from kfjax.models.design_checks import is_complete
from kfjax.models.parameters import LIMITS
from kfjax.models.site_names import site_name
from kfjax.models.table import Row
from kfjax.models.transforms import Link
from kfjax.population import comparisons
from kfjax.population.comparisons import Comparison
from kfjax.population.draws import NOT_IDENTIFIABLE, PopulationDraws
from kfjax.population.effects import Effects
from kfjax.utils.text import listing

NOBODY_MET_BOTH = "unknown: nobody met both"


class Difference(NamedTuple):
    """One row of a contrast. Its draws are None where it cannot be known, and `meaning` then says why."""

    parameter: str
    label: str
    draws: np.ndarray | None
    meaning: str


class Factors(NamedTuple):
    """What a contrast is of.

    Attributes:
        within: The indices of a formula's factors, or 0 for the condition that a parameter varies by.
        between: Columns of between-person formulas, under their names in the data.
    """

    within: tuple[int, ...] = ()
    between: tuple[str, ...] = ()


def contrast_cells(draws: PopulationDraws, rows: list[Row], factors: Factors) -> list[Difference]:
    """The contrast of `factors` in the one scalar that `rows` are the levels or the coefficients of."""
    design, support = draws.model.table.designs.get(rows[0].base), rows[0].declaration.support
    if design is None:
        pairs = [comparisons.level_pairs([str(row.level) for row in rows]) for _ in factors.within]
    else:
        pairs = [comparisons.factor_pairs(design, index) for index in factors.within]
    for column in factors.between:
        read = ((each, _as_read(draws, each, column)) for row in rows if (each := _effects(draws, row)))
        pairs.append(next((comparisons.column_pairs(each, name) for each, name in read if name), []))
    differences, link = [], Link(*LIMITS[support])
    for comparison in comparisons.compare(pairs):
        differences.append(_subtract(draws, rows, factors, comparison, None))
        if len(pairs) > 1 and support != "real":
            differences.append(_subtract(draws, rows, factors, comparison, link))
    return differences


def _subtract(
    draws: PopulationDraws, rows: list[Row], factors: Factors, comparison: Comparison, link: Link | None
) -> Difference:
    """One comparison, in natural units or else on the scale of `link`."""
    table, first, split = draws.model.table, rows[0], len(factors.within)
    design, support = table.designs.get(first.base), first.declaration.support
    name, label = first.stem if factors.within else first.name, comparison.label
    if link is not None:
        label += f", on the {'log' if support == 'positive' else 'logit'} scale"
    if design is not None and factors.within:
        cells = [dict(zip(factors.within, cell[:split], strict=True)) for cell in comparison.cells]
        x = np.array([comparisons.within_row(design, table.moments[first.base], cell) for cell in cells])
    else:
        x = np.eye(len(rows))[[cell[0] if split else 0 for cell in comparison.cells]]
    additive = (link is not None or support == "real") and not factors.between
    weights = np.array(comparison.signs) @ x if additive else np.abs(x).sum(axis=0)
    involved = [row for row, weight in zip(rows, weights, strict=True) if abs(weight) > 1e-9]
    if any(row.name in draws.identifiability.entangled for row in involved):
        return Difference(name, label, None, NOT_IDENTIFIABLE)

    total = np.zeros((*draws.shape, 1))
    for sign, cell, own in zip(comparison.signs, comparison.cells, x, strict=True):
        values = [_value(draws, row, dict(zip(factors.between, cell[split:], strict=True))) for row in rows]
        if design is not None and factors.within:
            change = sum(weight * value for weight, value in zip(own[1:], values[1:], strict=True))
            value = add_on_link(support, values[0], change, np)
        else:
            value = values[own.argmax()]
        total = total + sign * (value if link is None else link.to_linked(value))
    free = [row for row in involved if row.scope != "fixed"]
    meaning = _describe(draws, comparison, free) + (scale_note(draws, free) if link is None else "")
    if total.shape[-1] == 1:
        return Difference(name, label, total[..., 0], meaning)
    # Without pooling, a participant's coefficient that their own trials leave open is only the prior.
    if not (complete := is_complete(draws.model, draws.data, first.base)).any():
        return Difference(name, label, None, NOBODY_MET_BOTH)
    return Difference(name, label, total[..., complete].mean(axis=-1), meaning)


def _describe(draws: PopulationDraws, comparison: Comparison, free: list[Row]) -> str:
    local = any(row.scope == "participant" for row in free)
    kind = "everyone's values" if free else "fixed values"
    if local and draws.pooling != "complete":
        kind = "group medians" if draws.pooling == "partial" else "the values, averaged over participants"
    if len(comparison.cells) > 2:
        return f"interaction: difference of differences of {kind}"
    if comparison.label == comparisons.SLOPE:
        return f"slope: difference of {kind} from the covariate's mean to one SD above"
    return f"main effect: difference of {kind}"


def _value(draws: PopulationDraws, row: Row, cell: Mapping[str, int]) -> np.ndarray:
    """A row's draws in one between-person cell, with a last axis of participants if nothing is pooled."""
    if row.scope == "fixed":
        return np.asarray(row.value)
    if cell and row.scope == "participant" and (effects := _effects(draws, row)):
        own = {name: value for column, value in cell.items() if (name := _as_read(draws, effects, column))}
        return draws.median(row, comparisons.between_row(effects, own))[..., None]
    group = draws.values.get(site_name("group", row.name))
    return draws.values[row.name] if group is None else group[..., None]


def _effects(draws: PopulationDraws, row: Row) -> Effects | None:
    return names.lookup(draws.effects, row.name)


def _as_read(draws: PopulationDraws, effects: Effects, column: str) -> str | None:
    """How a between-person formula spells a column of the data, if it reads it."""
    return next(
        (name for name in [*effects.settings, *effects.slopes] if draws.data.find(name) == column), None
    )


def scale_note(draws: PopulationDraws, rows: Sequence[Row]) -> str:
    """Says so if the size of these parameters depends on the value at which another was fixed."""
    structure = draws.identifiability
    if structure.unit is not None and any(row.name in structure.unit.parameters for row in rows):
        return f", relative to the fixed {listing(structure.anchors)}"
    return ""
