"""What the draws say of the group, in natural units and in words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kfjax.bayes.model.hierarchical_model import HierarchicalModel, RandomEffect
from kfjax.inference.diagnosis.convergence import element_names
from kfjax.models import names
from kfjax.models.table import ParameterTable
from kfjax.population.effects import Effects


class Quantity(NamedTuple):
    """An array of draws that describes the group. `axes` has the labels of each axis after chain and draw."""

    meaning: str
    axes: dict[str, list[str]]


def typical(
    joint: HierarchicalModel, sites: Mapping[str, np.ndarray], name: str, row: Any = None
) -> np.ndarray:
    """The group's median of a pooled parameter, at the sample's mean terms or at this `row` of the design."""
    index = joint.names.index(name)
    rows = None if row is None else row[None]
    linked = sum(term.mean(dict(sites), rows)[..., 0, index] for term in joint.terms if index in term.columns)
    return joint.scaling.links[index](np.asarray(linked))


def completed(joint: HierarchicalModel, sites: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`sites`, with `group_<name>` for what is pooled or shared, and every parameter for each participant."""
    values = dict(sites)
    for index in dict.fromkeys(column for term in joint.terms for column in term.columns):
        values[f"group_{joint.names[index]}"] = typical(joint, sites, joint.names[index])
    for site in joint.shared:
        value = values[f"group_{site.name}"] = sites[site.name]
        values[site.name] = np.broadcast_to(value[..., None], (*value.shape, joint.likelihood.count))
    return values


def subject(joint: HierarchicalModel, term: RandomEffect) -> str:
    """What is normally distributed over people, in words."""
    members = [joint.names[column] for column in term.columns]
    link = joint.scaling.links[term.columns[0]]
    if len(members) == 1:
        return link.formula(members[0])
    if not term.mu.name.endswith("_shift"):
        return f"the levels' average {link.formula(names.base(members[0]))}"
    if len(members) == 2:
        return f"{link.formula(members[1])} − {link.formula(members[0])}"
    return f"each level's shift in {link.formula(names.base(members[0]))} from the levels before it"


def repeats_typical(row: str) -> bool:
    """Whether a row of a summary only gives a `group_<name>` again, on the link's scale."""
    return row.startswith("mu_") and not names.base(row).endswith("_shift")


def effects_of(effects: Mapping[str, Effects], joint: HierarchicalModel, term: RandomEffect) -> Effects:
    return names.lookup(effects, joint.names[term.columns[0]])


def quantities(
    joint: HierarchicalModel, table: ParameterTable, effects: Mapping[str, Effects]
) -> dict[str, Quantity]:
    """The group's arrays, in the order of a summary."""
    found = {}
    for term in joint.terms:
        about, members = subject(joint, term), [joint.names[column] for column in term.columns]
        stem = term.mu.name.removeprefix("mu_")
        shifts = {f"{stem}_level": [str(table[name].level) for name in members[1:]]} if term.mu.shape else {}
        for column, name in zip(term.columns, members, strict=True):
            symmetric = joint.scaling.links[column].ends == "none"
            found[f"group_{name}"] = Quantity("group mean and median" if symmetric else "group median", {})
        found[term.mu.name] = Quantity(f"group mean of {about}", shifts)
        if term.effect is not None:
            terms = {f"{stem}_term": effects_of(effects, joint, term).terms}
            found[term.effect.name] = Quantity(f"effect on {about}", terms | shifts)
        residual = ", beyond the effects" * (term.effect is not None)
        found[term.sigma.name] = Quantity(f"SD between people of {about}{residual}", {})
    return found | {f"group_{site.name}": Quantity("everyone's value", {}) for site in joint.shared}


def scalars(
    values: Mapping[str, np.ndarray], found: Mapping[str, Quantity]
) -> dict[str, tuple[str, np.ndarray]]:
    """Each single number of the group, by a name such as `effect_bonus[age]`, with its meaning and draws."""
    result = {}
    for name, (meaning, axes) in found.items():
        shape = tuple(map(len, axes.values()))
        for row, index in zip(element_names(name, shape, axes.values()), np.ndindex(shape), strict=True):
            result[row] = meaning, values[name][(..., *index)]
    return result
