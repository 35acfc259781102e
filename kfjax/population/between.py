"""Check what a user asks of a population, for EM and the sampler alike: its effects and its correlations."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kfjax.data.data import Data
from kfjax.models.design import level_contrasts
from kfjax.models.influence import level_observed
from kfjax.models.model import Model
from kfjax.population.effects import Effects, check_unconfounded, evaluate_formula
from kfjax.population.terms import Term
from kfjax.utils.text import listing


def check_correlated(pooled: Collection[str]) -> None:
    """Refuse correlations among fewer than two `pooled` parameters."""
    if len(pooled) < 2:
        raise ValueError(
            "correlated=True needs two or more parameters that are neither fixed nor shared, but this model "
            f"has {f'only {listing(pooled)}' if pooled else 'none'}. Free or vary one, or leave it out."
        )


def evaluate_effects(model: Model, data: Data, families: set[str], formulas: Any) -> dict[str, Effects]:
    """The design of each formula that has terms. `families` are those that have a population."""
    if not isinstance(formulas, Mapping):
        raise TypeError('Give `effects` as a dict, such as {"inverse_temperature": "~ group"}.')
    table = model.table
    for name in formulas:
        base = table.check_name(name).base
        if name != base and base in families:
            raise ValueError(f"Give the effects for {base}. They then apply to its average and its shifts.")
        if not any(name in (family, table[family].base) for family in families):
            raise ValueError(
                f"Effects compare people, so {name} must be neither fixed nor shared"
                + ("." if families else ', and a sampler needs pooling="partial".')
            )
    designs = {name: evaluate_formula(formula, data) for name, formula in formulas.items()}
    return {name: design for name, design in designs.items() if design.terms}


def check_design(model: Model, data: Data, term: Term, effects: Effects) -> None:
    """Refuse effects that are confounded with each other, or with the conditions that participants met.

    The full design has a row for each participant and level: the Kronecker product of the between-person
    and the within-person designs, without the levels that a participant never met.
    """
    first, contrasts = model.table[term.members[0]], level_contrasts(len(term.members))
    between = np.column_stack([np.ones(len(effects.matrix)), effects.matrix])
    within = np.column_stack([np.ones(len(term.members)), contrasts.T])
    observed = np.column_stack([level_observed(model, data, name) for name in term.members]).ravel()
    labels = [
        " × ".join(filter(None, pair)) or "the group's mean"
        for pair in itertools.product(["", *effects.terms], ["", *[first.column] * len(contrasts)])
    ]
    check_unconfounded(first.base, np.kron(between, within)[observed], labels)
