"""`ParameterRecovery`: how close estimates come to known values."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fits import METHOD_NAMES
from kfjax.models.model import Model
from kfjax.storage.result import Result
from kfjax.storage.text import count, listing, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENOUGH_POWER = 0.8
_GOOD, _FAIR = 0.8, 0.5  # rank correlations
_TRADE_OFF = 0.5
_MOST = 0.9
_WALD = 1.959964


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParameterRecovery(Result):
    """What `kf.recover_parameters` found.

    Attributes:
        sweep: The measures of recovery, by number of trials and parameter.
        estimates: Every simulated person's true values and estimates.
        trade_offs: Rank correlations between the parameters' errors, in the longest study.
        power: By parameter, trials and group size, if an effect was planted.
        setting: The task and the source of the true values, in words.
    """

    saved_as: ClassVar[str] = "parameter_recovery"

    model: Model
    identifiability: Identifiability
    method: str
    setting: str
    sweep: pd.DataFrame
    estimates: pd.DataFrame
    trade_offs: pd.DataFrame
    power: pd.DataFrame | None

    @classmethod
    def of(
        cls,
        model: Model,
        structure: Identifiability,
        method: str,
        setting: str,
        estimates: pd.DataFrame,
        power: pd.DataFrame | None,
    ) -> Self:
        groups = estimates.groupby(["trials", "parameter"], sort=False)
        rows = {key: _measures(rows, key[1] in structure.entangled) for key, rows in groups}
        sweep = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["trials", "parameter"])
        return cls(model, structure, method, setting, sweep, estimates, _trade_offs(model, estimates), power)

    @property
    def trials(self) -> list[int]:
        """The lengths of the studies, in rising order."""
        return self.sweep.index.unique("trials").tolist()

    @property
    def table(self) -> pd.DataFrame:
        """The measures of recovery in the longest study, with a row for each parameter."""
        return self.sweep.xs(self.trials[-1])

    def conclusion(self) -> str:
        """The result in one to three sentences."""
        table = self.table
        words = {"good": "good", "fair": "only fair", "poor": "poor"}
        parts = [
            f"{word} for {listing(f'{name} ({value:.2f})' for name, value in ranks.items())}"
            for verdict, word in words.items()
            if len(ranks := table.loc[table["verdict"] == verdict, "rank_correlation"])
        ]
        sentences = [
            f"With {count(self.trials[-1], 'trial')}, the rank correlation of true and recovered values is "
            f"{'; '.join(parts)}."
            if parts
            else "No parameter's recovery can be judged by a correlation."
        ]
        if entangled := self.identifiability.entangled:
            sentences.append(f"Because of a symmetry, no number of trials can recover {listing(entangled)}.")
        return " ".join([*sentences, self._power() if self.power is not None else self._trading()]).strip()

    def _trading(self) -> str:
        free = [name for name in self.trade_offs if name not in self.identifiability.entangled]
        pairs = {pair: self.trade_offs.loc[pair] for pair in itertools.combinations(free, 2)}
        strong = sorted(
            (pair for pair in pairs if abs(pairs[pair]) >= _TRADE_OFF), key=lambda p: -abs(pairs[p])
        )
        words = [f"{a} with {b} ({pairs[a, b]:.2f})" for a, b in strong]
        return f"Some errors go together: {listing(words, limit=3)}." * bool(words)

    def _without_intervals(self) -> str:
        shares = self.table["with_interval"].drop(self.identifiability.entangled)
        few = listing(f"{share:.0%} for {name}" for name, share in shares[shares < _MOST].items())
        return f"Coverage counts only the estimates that have a standard error: {few}." if few else ""

    def planted(self) -> pd.DataFrame:
        """The rows of `power` for parameters that truly differ between the groups, and can be recovered."""
        if self.power is None:
            raise ValueError("No effect was planted. Give kf.recover_parameters an `effect`.")
        differing = self.power[self.power["effect"] != 0]
        recoverable = differing.drop(self.identifiability.entangled, level="parameter", errors="ignore")
        return recoverable if len(recoverable) else differing

    def _power(self) -> str:
        parts = []
        for name, rows in self.planted().xs(self.trials[-1], level="trials").groupby("parameter"):
            power = rows["power"].droplevel("parameter")
            size = (power >= ENOUGH_POWER).idxmax() if (power >= ENOUGH_POWER).any() else power.index[-1]
            parts.append(
                f"a difference of {rows['effect'].iloc[0]:.3g} in {name} with a power of "
                f"{'only ' * int(power[size] < ENOUGH_POWER)}{power[size]:.2f} from {size:,} people a group"
            )
        return f"A t test finds {listing(parts)}."

    def __str__(self) -> str:
        structure, estimates = self.identifiability, self.estimates
        shown = ["correlation", "rank_correlation", "bias", "rmse", "coverage", "verdict"]
        failed = len(estimates[~estimates["converged"]].drop_duplicates(["trials", "participant"]))
        people = count(estimates["participant"].max(), "simulated participant")
        parts: list[Any] = [self.setting, self.table[shown].rename_axis(None)]
        if len(self.trials) > 1:
            by_length = self.sweep["rank_correlation"].unstack("trials").loc[self.table.index]
            parts += ["Rank correlations by the number of trials:", by_length.rename_axis(index=None)]
        if self.power is not None:
            parts += ["Power of a t test:", self.planted()["power"].unstack("group_size")]
        return summary(
            f"Recovery of {self.model.name} from {people}, by {METHOD_NAMES[self.method]}",
            *parts,
            self.conclusion(),
            "" if self.power is None else self._trading(),
            self._without_intervals(),
            "" if structure.identifiable else structure.explanation(),
            structure.scale_note(),
            f"{count(failed, 'fit')} did not converge; their best values are included." * bool(failed),
        )

    def plot(self) -> "Figure":
        """Estimates against true values; then recovery by the number of trials, and power, where studied."""
        from kfjax.evaluation.plots.recovery import parameters

        return parameters(self)

    def plot_trade_offs(self) -> "Figure":
        """The rank correlations between the parameters' errors."""
        from kfjax.evaluation.plots.recovery import trade_offs

        return trade_offs(self)


def _measures(rows: pd.DataFrame, entangled: bool) -> dict[str, Any]:
    pair, error = rows[["true", "estimate"]].dropna(), rows["estimate"] - rows["true"]
    rank, has_interval = pair.corr("spearman").iloc[0, 1], rows["se"].notna()
    printed = round(rank, 2)
    verdict = "good" if printed >= _GOOD else "fair" if printed >= _FAIR else "poor"
    return {
        "correlation": pair.corr().iloc[0, 1],
        "rank_correlation": rank,
        "bias": error.mean(),
        "rmse": np.sqrt((error**2).mean()),
        "median_error": error.abs().median(),
        "coverage": (error.abs() <= _WALD * rows["se"])[has_interval].mean(),
        "with_interval": has_interval.mean(),
        "at_bound": rows["at_bound"].mean(),
        "verdict": "symmetry" if entangled else "one true value" if rows["true"].nunique() == 1 else verdict,
    }


def _trade_offs(model: Model, estimates: pd.DataFrame) -> pd.DataFrame:
    """Errors are on the search's scales, where a variance twice too large always counts the same."""
    longest, space = estimates[estimates["trials"] == estimates["trials"].max()], model.space
    wide = longest.pivot(index="participant", columns="parameter", values=["true", "estimate"])
    true, estimate = (
        space.to_search(wide[side][model.parameters].to_numpy()) for side in ("true", "estimate")
    )
    return pd.DataFrame(estimate - true, columns=model.parameters).corr("spearman")
