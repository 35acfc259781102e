"""`Comparison`: which model accounts best for the choices, in sum and for most people."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from kfjax.evaluation.criteria import CRITERIA
from kfjax.storage.result import Result
from kfjax.utils.text import count, listing, number, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLEAR_GAP = 2  # standard errors
_CLEAR_MAJORITY = 0.95


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What `kf.compare` found.

    Attributes:
        table: A row for each model. `difference` is how much worse its total is than the best one's, in the
            criterion's own units, with a standard error over participants.
        scores: The criterion for each participant and model.
        omnibus_risk: The probability that all the models are equally common. It is NaN, as are the
            table's counts and shares of people, where the criterion scores only the whole study.
        notes: What a reader of these numbers must know, such as failed fits.
    """

    saved_as: ClassVar[str] = "comparison"

    table: pd.DataFrame
    scores: pd.DataFrame
    criterion: str
    omnibus_risk: float
    notes: list[str]

    @property
    def ranked(self) -> pd.DataFrame:
        """The table with the best total first."""
        return self.table.sort_values("difference", kind="stable")

    @property
    def best(self) -> str | None:
        """The name of the model with the best total, or None if some model has no total."""
        return None if self.table[self.criterion].isna().any() else self.ranked.index[0]

    def conclusion(self) -> str:
        """The result in two or three sentences."""
        table = self.table
        if self.best is None:
            return (
                f"The models cannot be ranked, because PSIS-LOO is unreliable for "
                f"{listing(table.index[table[self.criterion].isna()])}."
            )
        sentences = [self._total(), self._most_common()]
        if failed := table.get("n_failed", pd.Series()).sum():
            sentences.append(f"The totals include {count(failed, 'failed fit')}.")
        if high := table.get("n_high_k", pd.Series()).sum():
            sentences.append(f"The totals include {count(high, 'unreliable term')}, with a high Pareto k.")
        return " ".join(sentences)

    def _total(self) -> str:
        table, label = self.ranked, CRITERIA[self.criterion].label
        if not np.isfinite(table[self.criterion].iloc[0]):
            return f"No model has a finite total {label}."
        gap, error = table.iloc[1][["difference", "difference_se"]]
        total = f"{self.best} has the best total {label}, ahead of {table.index[1]} by {number(gap)}"
        if np.isfinite(error):
            total += f" (SE {number(error)})"
        return f"{total}, which is within the noise." if gap <= _CLEAR_GAP * error else f"{total}."

    def _most_common(self) -> str:
        if np.isnan(self.omnibus_risk):
            return (
                "Which model is the most common is left blank: the models pay different penalties for what "
                "they estimate from everyone together (shared parameters, or EM's group), and dividing those "
                "among people could tip them all the same way. Compare cross-validations to count people."
            )
        common = self.ranked["protected_exceedance"].idxmax()
        people, probability = self.table.loc[common, ["n_best", "protected_exceedance"]]
        verdict = "is the most common" if probability >= _CLEAR_MAJORITY else "is not clearly the most common"
        return (
            f"{common} is best for {people:,g} of {count(len(self.scores), 'participant')}, and "
            f"{verdict} model (protected exceedance probability {probability:.3f})."
        )

    def __str__(self) -> str:
        shown = [self.criterion, "difference", "difference_se", "n_best", "frequency", "protected_exceedance"]
        return summary(
            f"Comparison of {len(self.table)} models on {count(len(self.scores), 'participant')}, by "
            + CRITERIA[self.criterion].label,
            self.ranked[shown].dropna(axis=1, how="all").round(3).rename_axis(None),
            self.conclusion(),
            *self.notes,
        )

    def plot(self) -> "Figure":
        """Each model's distance from the best total, and its estimated share of the population."""
        from kfjax.evaluation.plots.comparisons import comparison

        return comparison(self)
