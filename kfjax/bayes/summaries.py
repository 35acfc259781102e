"""A posterior as tables: the full one of `summary()`, and the short one that is printed."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.bayes.quantities import EFFECT_ON, Element, elements
from kfjax.inference.diagnosis.convergence import Convergence, check_convergence
from kfjax.models.site_names import CORRELATION
from kfjax.population.draws import NOT_IDENTIFIABLE, PopulationDraws, summarize
from kfjax.population.terms import Term
from kfjax.utils.text import listing

_CHECKS = ["r_hat", "ess_bulk", "ess_tail"]


class _Row(NamedTuple):
    """One scalar's draws, or None where the data cannot determine it, and what it is in full and in brief."""

    draws: np.ndarray | None
    meaning: str
    brief: str = ""


_NOT_IDENTIFIABLE = _Row(None, NOT_IDENTIFIABLE, "not identifiable")
_NEVER_MET = _Row(None, "unknown: this participant never met the condition")


@dataclasses.dataclass(frozen=True, eq=False)
class Summaries:
    """The tables of some draws. The other attributes are those of a `Posterior`."""

    draws: PopulationDraws
    group: Mapping[str, Any]
    convergence: Convergence | None
    participant_convergence: pd.DataFrame | None

    def full(self, participants: bool, level: float) -> pd.DataFrame:
        """The group's rows, and then each participant's if they are asked for or nothing is pooled."""
        table = self._group_table(level)
        if not participants and self.draws.pooling != "none":
            return table
        local, labels = self._participant_table(level), self.draws.data.participants
        owners = [""] * len(table) + labels * (len(local) // len(labels))
        index = pd.Index(owners, object, name="participant", tupleize_cols=False)
        return pd.concat([table, local] if len(table) else [local]).set_index(index, append=True)

    def short(self) -> pd.DataFrame:
        """Fewer rows and columns, with brief meanings. Without pooling it describes the participants."""
        if self.draws.pooling == "none" and len(self.draws.data.participants) > 1:
            return self._quartiles()
        rows = self._group_rows()
        table = self.full(False, 0.95).drop(columns=["median", "ess_tail"], errors="ignore")
        table = table.set_axis(table.index.get_level_values("parameter").rename(None))
        table["meaning"] = [
            rows[name].brief if name in rows else _NOT_IDENTIFIABLE.brief if np.isnan(mean) else "value"
            for name, mean in table["mean"].items()
        ]
        if self.convergence is not None:
            for column, style in {"r_hat": "{:.3f}", "ess_bulk": "{:,.0f}"}.items():
                table[column] = table[column].map(style.format, na_action="ignore")
        # The correlations are printed as a table of their own.
        pairs = [each.name for each in elements(self.draws.values, self.group) if each.site == CORRELATION]
        return table.loc[~table.index.isin([*redundant_sites(self.draws.terms), *pairs])]

    def _quartiles(self) -> pd.DataFrame:
        medians = {
            name: np.where(self.draws.observed(name), np.median(values, axis=(0, 1)), np.nan)
            for name, values in self.draws.with_combinations().items()
            if name not in self.draws.identifiability.entangled
        }
        quartiles = pd.DataFrame(medians, dtype=float).quantile([0.5, 0.25, 0.75]).T
        return quartiles.set_axis(["median of participants", "25%", "75%"], axis=1)

    def _group_table(self, level: float) -> pd.DataFrame:
        rows = self._group_rows()
        table = summarize({name: row.draws for name, row in rows.items()}, level).rename_axis("parameter")
        if self.convergence is not None:
            checks, combinations = [self.convergence.table], self.draws.identifiability.combinations
            if derived := {name: rows[name].draws for name in combinations if name in rows}:
                checks.append(check_convergence(derived).table)
            table[_CHECKS] = pd.concat(checks).reindex(table.index)
        table["meaning"] = [row.meaning for row in rows.values()]
        return table

    def _participant_table(self, level: float) -> pd.DataFrame:
        rows, parameters = self._participant_rows(), self.draws.model.parameters
        table = summarize({key: row.draws for key, row in rows.items()}, level)
        if self.participant_convergence is not None:
            checks = [self.participant_convergence]
            derived = {f"{name} {n}": row.draws for (name, n), row in rows.items() if name not in parameters}
            if derived:
                known = {key: values for key, values in derived.items() if values is not None}
                checks.append(check_convergence(known).table.reindex(list(derived)))
            table[_CHECKS] = pd.concat(checks)[_CHECKS].to_numpy()
        table["meaning"] = [row.meaning for row in rows.values()]
        return table.set_axis(pd.Index([name for name, _ in rows], name="parameter"))

    def _participant_rows(self) -> dict[tuple[str, int], _Row]:
        """By parameter or combination, and the participant's index."""
        draws, rows = self.draws, {}
        shared = {row.name for row in draws.model.table.free if row.scope == "shared"}
        for name, values in draws.with_combinations().items():
            for participant, observed in enumerate(draws.observed(name)):
                if name in draws.identifiability.entangled:
                    rows[name, participant] = _NOT_IDENTIFIABLE
                elif draws.pooling == "none" and name not in shared and not observed:
                    rows[name, participant] = _NEVER_MET
                else:
                    rows[name, participant] = _Row(values[..., participant], "participant's value")
        return rows

    def _group_rows(self) -> dict[str, _Row]:
        draws, nonidentified = self.draws, self.draws.nonidentified_sites()
        rows = {
            element.name: _NOT_IDENTIFIABLE if element.site in nonidentified else self._describe(element)
            for element in elements(draws.values, self.group)
        }
        if draws.pooling != "none":
            values = draws.with_combinations()
            for formula in draws.identifiability.combinations:
                median = np.median(values[formula][..., draws.observed(formula)], axis=-1)
                rows[formula] = _Row(median, "median of the participants' values", "median")
        return rows

    def _describe(self, element: Element) -> _Row:
        """The meaning of a whole array, made specific to one of its elements."""
        if element.site == CORRELATION:
            return self._describe_correlation(element)
        for term in self.draws.terms:
            if element.site == term.site("sigma"):
                return _Row(element.draws, element.meaning, "SD")
            if element.site == term.site("mu"):
                meaning = self._describe_shift(term, element) if term.shape else element.meaning
                return _Row(element.draws, meaning, "shift" if term.shift else "mean")
            if element.site == term.site("effect"):
                return self._describe_effect(term, element)
        return _Row(element.draws, element.meaning, re.sub(r"^(group|everyone's) ", "", element.meaning))

    def _describe_correlation(self, element: Element) -> _Row:
        pair = self.draws.correlations.iloc[element.place[0]]
        if pair["note"]:
            return _Row(None, pair["note"])
        terms = [term for term in self.draws.terms if term.name in pair.name]
        subjects = listing([term.describe(self.draws.model.table) for term in terms])
        beyond = ", beyond the effects" if any(term.design is not None for term in terms) else ""
        return _Row(element.draws, f"{element.meaning} of {subjects}{beyond}")

    def _describe_effect(self, term: Term, element: Element) -> _Row:
        subject = (
            self._describe_shift(term, element) if term.shape else element.meaning.removeprefix(EFFECT_ON)
        )
        coefficient, *_ = element.place
        brief = term.effects(self.draws.effects).meanings[coefficient]
        kind, _, condition = brief.partition(" where ")
        meaning = f"slope of {subject}" if kind == "slope" else f"{kind} on {subject}"
        return _Row(element.draws, f"{meaning}, where {condition}" if condition else meaning, brief)

    def _describe_shift(self, term: Term, element: Element) -> str:
        """One of three or more levels against those before it, weighted as in `level_contrasts`."""
        table, (*_, component) = self.draws.model.table, element.place
        first, k = table[term.members[0]], component + 1
        levels = [str(table[name].level) for name in term.members]
        difference = f"{levels[k]} - {levels[0]}"
        if k > 1:
            difference = (
                f"{np.sqrt(2 * k / (k + 1)):.3g} * ({levels[k]} - the average of {listing(levels[:k])})"
            )
        return f"shift in {first.link.formula(first.base)}: {difference}"


def redundant_sites(terms: list[Term]) -> list[str]:
    """The mu sites that only give a `group_<name>` again, on the linked scale."""
    return [term.site("mu") for term in terms if not term.shift]
