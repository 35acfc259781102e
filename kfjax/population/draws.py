"""Draws of a population and its participants, and which of them the data determine.

A symmetry of the model moves some parameters without changing the likelihood. Their draws reflect only the
priors, so tables leave them blank, and show the combinations that the symmetry leaves unchanged.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.identifiability.structural import Identifiability
from kfjax.identifiability.symmetries import Symmetry, combination_formulas, evaluate_combinations
from kfjax.models.influence import level_observed
from kfjax.models.model import Model
from kfjax.models.site_names import CORRELATION, site_name
from kfjax.models.table import Row
from kfjax.population.correlations import Estimability, Interval, draws_show_spread, tabulate_correlations
from kfjax.population.effects import Effects
from kfjax.population.terms import Term, build_terms, group_median

NOT_IDENTIFIABLE = "not identifiable: only the priors decide it"


@dataclasses.dataclass(frozen=True, eq=False)
class PopulationDraws:
    """What summaries and contrasts are computed from, whichever method made the draws.

    Attributes:
        values: By site or parameter, as chain × draw × its own axes. A parameter's axis is the participants.
        variational: Whether they come from a variational fit.
        clipped: Whether a value beyond a bound counts as the bound, as in EM. Links then ignore the bounds.
    """

    model: Model
    data: Data
    pooling: str
    effects: Mapping[str, Effects]
    identifiability: Identifiability
    values: Mapping[str, np.ndarray]
    correlated: bool = False
    variational: bool = False
    clipped: bool = False

    @functools.cached_property
    def terms(self) -> list[Term]:
        return build_terms(self.model.table, self.pooling, self.effects, correlated=self.correlated)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        chains, draws, _ = self.values[self.model.parameters[0]].shape
        return chains, draws

    def median(self, row: Row, design_row: np.ndarray | None) -> np.ndarray:
        """The population's median of a pooled parameter, at this row of its between-person design."""
        if not self.clipped or row.range is None:
            return group_median(self.terms, self.values, row, design_row)
        median = group_median(self.terms, self.values, row._replace(bounds=None), design_row)
        return np.clip(median, row.range.lower, row.range.upper)

    def with_combinations(self) -> dict[str, np.ndarray]:
        """Each parameter and then each identifiable combination, as chain × draw × participant."""
        params = {name: self.values[name] for name in self.model.parameters}
        return params | evaluate_combinations(self.identifiability.symmetries, params)

    def observed(self, name: str) -> np.ndarray:
        """For each participant, whether they met the level that a parameter or a combination is for."""
        formulas = combination_formulas(self.identifiability.symmetries)
        parameter_of = {formula: parameter for parameter, formula in formulas.items()}
        return level_observed(self.model, self.data, parameter_of.get(name, name))

    @functools.cached_property
    def estimability(self) -> Estimability:
        """Of the correlations of a correlated population."""
        names = [term.name for term in sorted(self.terms, key=lambda term: term.columns)]
        sds = np.column_stack([self.values[site_name("sigma", name)].ravel() for name in names])
        moved = self.nonidentified_sites()
        return Estimability(
            names,
            has_spread=draws_show_spread(sds, variational=self.variational),
            observed=np.column_stack([self.observed(name) for name in names]),
            entangled=[name for name in names if site_name("sigma", name) in moved],
        )

    @functools.cached_property
    def correlations(self) -> pd.DataFrame:
        """Those of a correlated population, as medians with central 95% intervals."""
        return tabulate_correlations(self.estimability, lambda *pair: self.mean_correlation([pair]))

    def mean_correlation(self, pairs: list[tuple[int, int]]) -> Interval:
        """The mean correlation of these pairs of places in `estimability.names`, with its 95% interval."""
        every = list(itertools.combinations(range(len(self.estimability.names)), 2))
        draws = self.values[CORRELATION][..., [every.index((min(pair), max(pair))) for pair in pairs]]
        median, lower, upper = np.quantile(draws.mean(axis=-1), [0.5, 0.025, 0.975])
        return median, lower, upper

    def nonidentified_sites(self) -> set[str]:
        """The population's sites that a symmetry moves."""
        sites = {site_name("group", name) for name in self.identifiability.entangled}
        for term in self.terms:
            for symmetry in self.identifiability.symmetries:
                if set(term.members) & set(symmetry.parameters):
                    sites |= self._moved_sites(term, symmetry)
        return sites

    def identifies_difference(self, first: str, second: str) -> bool:
        """Whether every symmetry leaves the difference of two parameters unchanged, in natural units."""
        return all(
            {first, second}.isdisjoint(symmetry.parameters)
            or (first in symmetry.shifts and symmetry.shifts[first] == symmetry.shifts.get(second))
            for symmetry in self.identifiability.symmetries
        )

    def _moved_sites(self, term: Term, symmetry: Symmetry) -> set[str]:
        """A symmetry that adds one constant to each level's linked value leaves their differences alone."""
        table, weights, first = self.model.table, symmetry.exponents or symmetry.shifts, term.members[0]
        translates = (
            first in weights
            and all(weights.get(name) == weights[first] for name in term.members)
            and table[first].link.formula("x") == ("log(x)" if symmetry.exponents else "x")
        )
        if translates and term.shift:
            return set()
        # With a shared parameter in the symmetry, that constant is the same for every participant too.
        if translates and any(table[name].scope == "shared" for name in symmetry.parameters):
            return {term.site("mu")}
        return {term.site("mu"), term.site("sigma"), term.site("effect")}


def summarize(draws: Mapping[Any, np.ndarray | None], level: float) -> pd.DataFrame:
    """The `mean`, `sd`, `median` and central interval of each entry's draws. None gives a blank row."""
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, as 0.95 does, not {level!r}.")
    probabilities = [0.5, (1 - level) / 2, (1 + level) / 2]
    rows = [
        [np.nan] * 5 if each is None else [each.mean(), each.std(), *np.quantile(each, probabilities)]
        for each in draws.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(draws)), ["mean", "sd", "median", "lower", "upper"], float)
