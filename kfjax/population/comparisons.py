"""Which cells of a design a contrast compares, and with which signs. No draws enter here.

The contrast of one column is a difference, f(second) − f(first). That of several is their interaction, a
difference of differences, whose cells are all combinations of each column's pair, with the product of their
signs. What the contrast does not name stays at its average.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kfjax.data.trials import level_code
from kfjax.models.design import Design, Moments
from kfjax.population.effects import Effects

SLOPE = "slope per SD"


class Pair(NamedTuple):
    """Two values of one factor or column."""

    label: str
    first: Any
    second: Any


class Comparison(NamedTuple):
    """A signed sum over cells. Each cell holds one value of each `Pair`."""

    label: str
    signs: list[int]
    cells: list[tuple[Any, ...]]


def compare(pairs_by_factor: Sequence[Sequence[Pair]]) -> list[Comparison]:
    """One comparison for each way of taking a pair from every factor."""
    return [
        Comparison(
            " × ".join(f"({pair.label})" for pair in pairs) if len(pairs) > 1 else pairs[0].label,
            [math.prod(signs) for signs in itertools.product((-1, 1), repeat=len(pairs))],
            list(itertools.product(*((pair.first, pair.second) for pair in pairs))),
        )
        for pairs in itertools.product(*pairs_by_factor)
    ]


def level_pairs(levels: Sequence[str]) -> list[Pair]:
    """Each later level less each earlier one, by index."""
    indices = itertools.combinations(range(len(levels)), 2)
    return [Pair(f"{levels[second]} − {levels[first]}", first, second) for first, second in indices]


def factor_pairs(design: Design, index: int) -> list[Pair]:
    """Those of a within-person factor: its levels, or a covariate's mean (0) and one SD above (1)."""
    return level_pairs(design.levels[index]) or [Pair(SLOPE, 0, 1)]


def within_row(design: Design, moments: Mapping[str, Moments], cell: Mapping[int, int]) -> np.ndarray:
    """The row x of a within-person design where these factors have these values of their `factor_pairs`."""

    def columns(index: int) -> Any:
        if not (levels := design.levels[index]):
            own = design.moments_of(index, moments)
            return design.code(index, own.mean + cell.get(index, 0) * own.sd, moments)
        if index in cell:
            return design.code(index, level_code(levels[cell[index]]), moments)
        return design.codings[index].contrasts.mean(axis=1).round(12)

    return np.array(design.products([columns(index) for index in range(len(design.levels))]), float)


def column_pairs(effects: Effects, column: str) -> list[Pair]:
    """Those of a between-person column, in the same form."""
    return level_pairs(list(effects.settings[column])) if column in effects.settings else [Pair(SLOPE, 0, 1)]


def between_row(effects: Effects, cell: Mapping[str, int]) -> np.ndarray:
    """The mean row of a between-person design, where up to two columns have these values."""
    for first, second in itertools.permutations(cell, 2):
        if second in effects.pairs.get(first, {}):
            return effects.pairs[first][second][cell[first], cell[second]]
    rows = effects.slopes | {column: np.array([*each.values()]) for column, each in effects.settings.items()}
    return sum((rows[column][value] for column, value in cell.items()), np.zeros(len(effects.terms)))
