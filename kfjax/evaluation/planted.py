"""Plant in simulated participants what a study is to find: an effect, an interaction or a reliability."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special, stats

from kfjax.evaluation import true_parameters
from kfjax.evaluation.sources import Values
from kfjax.models.model import Model
from kfjax.models.table import Row
from kfjax.utils.text import listing

_MAX_CLIPPED_FRACTION = 0.05  # of the participants, whom an effect may push onto a bound


def add_effect(model: Model, true: Values, effect: Mapping[str, float]) -> Values:
    """The same participants' values with the effect added, within the bounds."""
    shifts = _check_sizes("effect", true_parameters.by_parameter(model, effect, "effect"), effect)
    return true | {name: _clip(model, name, true[name] + size, "effect") for name, size in shifts.items()}


def interaction_sizes(model: Model, interaction: Any) -> dict[str, float]:
    """The planted mean of each coefficient. A parameter's bare name stands for its formula's interaction."""
    if not isinstance(interaction, Mapping):
        raise TypeError(f"`interaction` must be a dict by parameter, not a {type(interaction).__name__}.")
    sizes = {_find_coefficient(model, name): size for name, size in interaction.items()}
    return _check_sizes("interaction", sizes, interaction)


def set_means(model: Model, true: Values, means: Mapping[str, float]) -> Values:
    """The same participants' values, moved so that they have these means."""
    moved = {name: true[name] - true[name].mean() + mean for name, mean in means.items()}
    return true | {name: _clip(model, name, values, "interaction") for name, values in moved.items()}


def reliabilities(model: Model, reliability: Any) -> dict[str, float]:
    """The planted correlation of each parameter. One number stands for them all."""
    by_name = reliability if hasattr(reliability, "keys") else dict.fromkeys(model.parameters, reliability)
    found = true_parameters.by_parameter(model, by_name, "reliability")
    if not found or not all(_is_number(each) and 0 < each <= 1 for each in found.values()):
        raise ValueError(
            f"`reliability` is a correlation above 0 and up to 1, or a dict of those, not {reliability!r}."
        )
    return found


def draw_retest(true: Values, correlations: Mapping[str, float], rng: np.random.Generator) -> Values:
    """The participants' values in a second session, by a normal copula. Other parameters keep theirs.

    The normal scores z of the ranks become r·z + √(1 − r²)·e, and each person takes the value of their new
    rank. e is another person's z, so the parameters keep their distribution, and their mutual correlations.
    """
    retest, partner = dict(true), rng.permutation(len(next(iter(true.values()))))
    for name, r in correlations.items():
        if np.ptp(true[name]) > 0:
            z = stats.zscore(special.ndtri(stats.rankdata(true[name]) / (len(partner) + 1)))
            noise = z[partner] - np.mean(z[partner] * z) * z  # so that even a small sample has this r
            scores = r * z + np.sqrt(1 - r**2) * noise / (noise.std() or 1)
            retest[name] = np.sort(true[name])[np.argsort(np.argsort(scores))]
    return retest


def _find_coefficient(model: Model, name: str) -> str:
    table = model.table
    design = table.designs.get(base := table.check_name(name).base)
    if design is None:
        raise ValueError(
            f'`interaction` needs {base} to vary by a formula, as in model.vary({base}="~ drug * horizon").'
        )

    def order(row: Row) -> int:
        return len(design.coefficients[str(row.level)])

    rows = [row for row in table.free if row.base == base and order(row) > 0]
    found = [row for row in rows if row.name == name or (name == base and order(row) > 1)]
    if len(found) != 1:
        options = listing((row.name for row in rows), "or") or "none is free"
        raise ValueError(f"`interaction` must name one coefficient of the formula for {base}: {options}.")
    return found[0].name


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _check_sizes(argument: str, sizes: dict[str, Any], given: Any) -> dict[str, float]:
    if not sizes or not all(_is_number(size) and size for size in sizes.values()):
        raise ValueError(
            f'`{argument}` needs a number other than 0, as in {{"exploration_bonus": 0.5}}, not {given!r}.'
        )
    return sizes


def _clip(model: Model, name: str, values: np.ndarray, argument: str) -> np.ndarray:
    clipped = np.clip(values, model.ranges[name].lower, model.ranges[name].upper)
    if np.mean(clipped != values) > _MAX_CLIPPED_FRACTION:
        true_parameters.check_within_bounds(model, name, values, f"`{argument}`")
    return clipped
