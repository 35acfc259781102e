"""The terms of a population: which random effects there are, and what each adds to each parameter.

Term t gives participant n the normal variable

    bₙₜ = muₜ + xₙₜ·effectₜ + sigmaₜ·offsetₙₜ,    offsetₙₜ ~ N(0, I)

where xₙₜ is their row of a between-person design. Their linked parameters are ηₙ = ∑ₜ bₙₜ·loadingsₜ.

A plain parameter has one term, with a loading of 1. One that varies over K conditions has two: the average
of its levels, and a *shift* with K − 1 components, whose loadings are `level_contrasts`. So a person's
difference between any two levels has the shift's SD, and with two levels the shift is that difference.

In a *correlated* population the sigma·offset of all terms are jointly normal. Each level of a condition then
has a term of its own, so that the covariance is unrestricted and no order of the levels is favoured. Each
coefficient of a within-person formula always has its own.

Terms know nothing of priors, or of how mu, effect and sigma are estimated.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from kfjax.models import names
from kfjax.models.design import level_contrasts
from kfjax.models.site_names import PARTIAL_CORRELATION, Kind, site_name, term_name
from kfjax.models.table import ParameterTable, Row
from kfjax.population.distribution import NormalPopulation, array_namespace
from kfjax.population.effects import Effects


class Term(eqx.Module):
    """One random effect, with its fixed effects.

    Attributes:
        design: The centred between-person design, if there is one.
        family: The parameter's name, without its level if all its levels are pooled together.
        shift: Whether it is the differences between those levels, and not their average.
        members: The names of the free parameters that it adds to.
        columns: Their places among all free parameters.
    """

    design: Float[np.ndarray, "participants coefficients"] | None
    loadings: Float[np.ndarray, "components parameters"]
    family: str = eqx.field(static=True)
    shift: bool = eqx.field(static=True)
    members: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[int, ...] = eqx.field(static=True)

    @property
    def name(self) -> str:
        return term_name(self.family, shift=self.shift)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of mu, which is a scalar if there is one component."""
        return (len(self.loadings),) if len(self.loadings) > 1 else ()

    @property
    def site_names(self) -> list[str]:
        """The names of its mu, its effect if it has a design, and its sigma."""
        effect = [] if self.design is None else [self.site("effect")]
        return [self.site("mu"), *effect, self.site("sigma")]

    def site(self, kind: Kind) -> str:
        return site_name(kind, self.family, shift=self.shift)

    def effects(self, by_parameter: Mapping[str, Effects]) -> Any:
        """Its formula among the user's, as `Effects`, or None."""
        return names.lookup(by_parameter, self.family)

    def mean(self, values: Mapping[str, Any], design: Any) -> Any:
        """(mu + x·effect)·loadings for each row x of `design`, or for x = 0 if that is None.

        `values` holds the sites by name, with any leading axes of draws. The result has those axes, and then
        rows × parameters.
        """
        mu, components = values[self.site("mu")], len(self.loadings)
        draws = mu.shape[: mu.ndim - len(self.shape)]
        mean = mu.reshape(*draws, 1, components)
        if self.design is not None and design is not None:
            mean = mean + design @ values[self.site("effect")].reshape(*draws, -1, components)
        return mean @ self.loadings

    def describe(self, table: ParameterTable) -> str:
        """What is normally distributed over participants, in words."""
        first = table[self.members[0]]
        formula = first.link.formula
        if len(self.members) == 1:
            return formula(first.name)
        if not self.shift:
            return f"the levels' average {formula(first.base)}"
        if len(self.members) == 2:
            return f"{formula(self.members[1])} − {formula(first.name)}"
        return f"each level's shift in {formula(first.base)} from the levels before it"


def build_terms(
    table: ParameterTable, pooling: str, effects: Mapping[str, Effects], *, correlated: bool = False
) -> list[Term]:
    """The terms of every parameter that has a population. Only partial pooling has any."""
    free, terms = [row.name for row in table.free], []
    families = _single_rows(table) if correlated else _families(table)
    for family, rows in (families if pooling == "partial" else {}).items():
        members = tuple(row.name for row in rows)
        columns = tuple(map(free.index, members))
        selection = np.eye(len(free))[list(columns)]
        formula = names.lookup(effects, family)
        design = None if formula is None else formula.matrix
        terms.append(Term(design, selection.sum(axis=0, keepdims=True), family, False, members, columns))
        if len(rows) > 1:
            terms.append(Term(design, level_contrasts(len(rows)) @ selection, family, True, members, columns))
    return terms


def _families(table: ParameterTable) -> dict[str, list[Row]]:
    """The rows that are not shared. Levels are kept together if they have one link and are of one element."""
    families: dict[str, list[Row]] = {}
    local = [row for row in table.free if row.scope == "participant"]
    for base, group in itertools.groupby(local, lambda row: row.base):
        rows = list(group)
        alike = len({(row.stem, row.link.formula("")) for row in rows}) == 1
        alike &= base not in table.designs
        families |= {base: rows} if alike and len(rows) > 1 else {row.name: [row] for row in rows}
    return families


def _single_rows(table: ParameterTable) -> dict[str, list[Row]]:
    """Each row that is not shared, by itself, with the unbounded ones last.

    That is the order of the Cholesky factor, so no variance or inverse temperature depends on the offset of a
    weight. The sampler needs that, to standardise the weights given those.
    """
    local = [row for row in table.free if row.scope == "participant"]
    return {row.name: [row] for row in sorted(local, key=lambda row: row.link.ends == "none")}


def build_population(terms: Sequence[Term], values: Mapping[str, Any]) -> NormalPopulation:
    """The population of one or more `terms`, given their mu, effect, sigma and any correlations by site.

    Its random effects are the terms' components in order. A parameter in no term has a mean and an SD of 0.
    """
    xp = array_namespace((terms, dict(values)))
    loc = sum(term.mean(values, term.design) for term in terms)
    sd = xp.stack([values[term.site("sigma")] for term in terms for _ in range(len(term.loadings))], axis=-1)
    loadings = xp.concatenate([term.loadings for term in terms]).T
    if PARTIAL_CORRELATION in values:
        return NormalPopulation.from_partial_correlations(loc, sd, values[PARTIAL_CORRELATION], loadings)
    return NormalPopulation.independent(loc, sd, loadings)


def pairwise_correlations(terms: Sequence[Term], partial: Any) -> Any:
    """The correlation of each pair of parameters, in the model's order, from the terms' partial ones."""
    ones = np.ones(len(terms), partial.dtype)
    cholesky = NormalPopulation.from_partial_correlations(None, ones, partial, None).cholesky
    order = np.argsort([term.columns[0] for term in terms])
    first, second = np.triu_indices(len(terms), 1)
    return (cholesky @ cholesky.mT)[..., order[first], order[second]]


def group_median(
    terms: Sequence[Term], values: Mapping[str, np.ndarray], row: Row, design_row: np.ndarray | None = None
) -> np.ndarray:
    """link⁻¹(loc) of a pooled parameter, at this row of its design or else at the sample's average."""
    design = None if design_row is None else design_row[None]
    loc = sum(
        term.mean(values, design)[..., 0, term.columns[term.members.index(row.name)]]
        for term in terms
        if row.name in term.members
    )
    return row.link.from_linked(np.asarray(loc))
