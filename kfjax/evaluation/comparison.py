"""`Comparison`: which model accounts best for the choices, in sum and for most people."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from kfjax.evaluation.criteria import CRITERIA
from kfjax.storage.result import Result
from kfjax.storage.text import count, number, summary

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
        omnibus_risk: The probability that all the models are equally common.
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
    def best(self) -> str:
        """The name of the model with the best total."""
        return self.ranked.index[0]

    def conclusion(self) -> str:
        """The result in two or three sentences."""
        table, label = self.ranked, CRITERIA[self.criterion].label
        gap, error = table.iloc[1][["difference", "difference_se"]]
        total = f"{self.best} has the best total {label}, ahead of {table.index[1]} by {number(gap)}"
        total += f" (SE {number(error)})" * bool(np.isfinite(error))
        total += ", which is within the noise" * bool(gap <= _CLEAR_GAP * error)
        if not np.isfinite(table[self.criterion].iloc[0]):
            total = f"No model has a finite total {label}"
        common = table["protected_exceedance"].idxmax()
        people, probability = table.loc[common, ["n_best", "protected_exceedance"]]
        verdict = "is the most common" if probability >= _CLEAR_MAJORITY else "is not clearly the most common"
        failed, unreliable = (table[name].sum() if name in table else 0 for name in ("n_failed", "n_high_k"))
        return (
            f"{total}. {common} is best for {people:,g} of {count(len(self.scores), 'participant')}, and "
            f"{verdict} model (protected exceedance probability {probability:.3f})."
            + f" The totals include {count(failed, 'failed fit')}." * bool(failed)
            + " Some Pareto k are high, so these numbers are unreliable." * bool(unreliable)
        )

    def __str__(self) -> str:
        shown = [self.criterion, "difference", "difference_se", "n_best", "frequency", "protected_exceedance"]
        return summary(
            f"Comparison of {len(self.table)} models on {count(len(self.scores), 'participant')}, by "
            + CRITERIA[self.criterion].label,
            self.ranked[shown].round(3).rename_axis(None),
            self.conclusion(),
            *self.notes,
        )

    def plot(self) -> "Figure":
        """Each model's distance from the best total, and its estimated share of the population."""
        from kfjax.evaluation.plots.comparisons import comparison

        return comparison(self)
