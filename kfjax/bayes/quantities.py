"""The arrays of draws that describe the group: their names, their axes and what they mean."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.inference.diagnosis.convergence import element_names
from kfjax.models.site_names import CORRELATION, PARTIAL_CORRELATION, site_name
from kfjax.models.table import ParameterTable
from kfjax.population.effects import Effects
from kfjax.population.terms import group_median, pairwise_correlations

EFFECT_ON = "effect on "  # how the meaning of an effect begins


class Quantity(NamedTuple):
    """An array of draws that describes the group. `axes` has the labels of each axis after chain and draw."""

    meaning: str
    axes: dict[str, list[str]]


class Element(NamedTuple):
    """One scalar of such an array. Its `name` is that of a row in a summary, such as `effect_bonus[age]`."""

    name: str
    site: str
    place: tuple[int, ...]
    meaning: str
    draws: np.ndarray


def add_derived(
    joint: HierarchicalModel, table: ParameterTable, sites: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`sites`, with each `group_<name>`, any correlations, and every parameter for each participant."""
    values, terms = dict(sites), [each.term for each in joint.random_effects]
    for name in dict.fromkeys(name for term in terms for name in term.members):
        values[site_name("group", name)] = group_median(terms, sites, table[name])
    if joint.partial_correlation is not None:
        values[CORRELATION] = pairwise_correlations(terms, sites[PARTIAL_CORRELATION])
    for site in joint.shared:
        value = values[site_name("group", site.name)] = sites[site.name]
        values[site.name] = np.broadcast_to(value[..., None], (*value.shape, joint.likelihood.n_participants))
    return values


def describe_group(
    joint: HierarchicalModel, table: ParameterTable, effects: Mapping[str, Effects]
) -> dict[str, Quantity]:
    """The group's arrays by site, in the order of a summary."""
    group, terms = {}, sorted((each.term for each in joint.random_effects), key=lambda term: term.columns)
    for term in terms:
        subject, rows = term.describe(table), [table[name] for name in term.members]
        for row in rows:
            meaning = "group mean and median" if row.link.ends == "none" else "group median"
            if row.is_coefficient:
                meaning += f", on the {table.scale(row.name)} scale"
            group[site_name("group", row.name)] = Quantity(meaning, {})
        levels = {f"{term.name}_level": [str(row.level) for row in rows[1:]]} if term.shape else {}
        group[term.site("mu")] = Quantity(f"group mean of {subject}", levels)
        if term.design is not None:
            coefficients = {f"{term.name}_term": term.effects(effects).terms}
            group[term.site("effect")] = Quantity(EFFECT_ON + subject, coefficients | levels)
            subject += ", beyond the effects"
        group[term.site("sigma")] = Quantity(f"SD between people of {subject}", {})
    if joint.partial_correlation is not None:
        pairs = [f"{first.name}, {second.name}" for first, second in itertools.combinations(terms, 2)]
        group[CORRELATION] = Quantity("correlation between people", {"parameter_pair": pairs})
    return group | {site_name("group", site.name): Quantity("everyone's value", {}) for site in joint.shared}


def elements(values: Mapping[str, np.ndarray], group: Mapping[str, Any]) -> Iterator[Element]:
    """Every scalar of the `Quantity` arrays in `group`."""
    for site, (meaning, axes) in group.items():
        shape = tuple(map(len, axes.values()))
        for name, place in zip(element_names(site, shape, axes.values()), np.ndindex(shape), strict=True):
            yield Element(name, site, place, meaning, values[site][(..., *place)])


def group_draws(values: Mapping[str, np.ndarray], group: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The draws of each of the group's `elements`, by name."""
    return {element.name: element.draws for element in elements(values, group)}


def participant_name(parameter: str, participant: Any) -> str:
    """How one participant's value is named in checks and plots."""
    return f"{parameter}[{participant}]"
