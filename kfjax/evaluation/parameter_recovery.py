"""`ParameterRecovery`: how close estimates come to known values."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from kfjax.evaluation.estimation import STATED, Spread
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.fit_result import METHOD_NAMES
from kfjax.inference.stored_likelihood import ModelResult
from kfjax.models.model import Model
from kfjax.utils.text import count, listing, number, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENOUGH_POWER = 0.8
_GOOD, _FAIR = 0.8, 0.5  # rank correlations
_VERDICTS = {"good": (_GOOD, 1), "fair": (_FAIR, _GOOD), "poor": (-1, _FAIR)}
_OF_ESTIMATES = "correlation rank_correlation rank_lower rank_upper bias rmse median_error needed_sd"
_UNDER_SYMMETRY = dict.fromkeys(_OF_ESTIMATES.split(), np.nan) | {"verdict": "symmetry"}
_LEEWAY = 0.1  # how far the interval of a rank correlation may reach beyond the range of its verdict
_LINKS = {"real": ("natural", np.asarray), "positive": ("log", np.log), "unit": ("log-odds", special.logit)}
_TRADE_OFF = 0.5
_MOST = 0.9
_FEW_SIMULATED = 200
_WALD = 1.959964


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ParameterRecovery(ModelResult):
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
        spreads: dict[str, Spread],
    ) -> Self:
        groups = estimates.groupby(["trials", "parameter"], sort=False)
        rows = {
            (trials, name): _measures(rows, spreads[name], _support(model, name, rows["true"]))
            | (_UNDER_SYMMETRY if name in structure.entangled else {})
            for (trials, name), rows in groups
        }
        if power is not None:
            unknown = [np.isnan(spreads[name].lower) for name in power.index.get_level_values("parameter")]
            power.loc[unknown, power.columns != "effect"] = np.nan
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
        """The result in a few sentences."""
        sentences = [self._verdicts(), *self._without_verdict()]
        if not any(sentences):
            sentences = ["No parameter's recovery can be judged by a correlation."]
        if entangled := self.identifiability.entangled:
            sentences.append(f"Because of a symmetry, no number of trials can recover {listing(entangled)}.")
        sentences.append(self._trading() if self.power is None else self._power())
        return " ".join(filter(None, sentences))

    def _verdicts(self) -> str:
        table, words = self.table, {"good": "good", "fair": "only fair", "poor": "poor"}
        parts = [
            f"{word} for {listing(f'{name} ({value:.2f})' for name, value in ranks.items())}"
            for verdict, word in words.items()
            if len(ranks := table.loc[table["verdict"] == verdict, "rank_correlation"])
        ]
        lead = f"With {count(self.trials[-1], 'trial')}, the rank correlation of true and recovered values is"
        return f"{lead} {'; '.join(parts)}." if parts else ""

    def _without_verdict(self) -> list[str]:
        """Why some parameters have no verdict, and what can be said of them."""
        table, sentences = self.table, []
        uncertain, unknown = (table[table["verdict"] == each] for each in ("uncertain", "spread unknown"))
        if len(uncertain):
            ranks = (
                f"{name} ({row['rank_correlation']:.2f}; 95% interval {row['rank_lower']:.2f} to "
                f"{row['rank_upper']:.2f})"
                for name, row in uncertain.iterrows()
            )
            sentences.append(
                f"The rank correlation is too uncertain for a verdict on {listing(ranks)}. It depends on how "
                "much people differ, which takes more participants to measure."
            )
            if (simulated := self.estimates["participant"].max()) < _FEW_SIMULATED:
                sentences.append(f"Simulating more than {simulated} people would narrow the interval too.")
        if len(unknown):
            sentences.append(
                f"There is no verdict on {listing(unknown.index)}, because recovery depends on how much "
                "people differ, and that is unknown. State it with `params`."
            )
        for name, row in table.loc[[*uncertain.index, *unknown.index]].iterrows():
            error = f"Half of the estimates of {name} are within {number(row['median_error'])} of the truth"
            scale = "" if row["scale"] == "natural" else f" on the {row['scale']} scale"
            needed = f"good recovery needs an SD between people of about {row['needed_sd']:.2g}{scale}"
            sentences.append(f"{error}." if np.isnan(row["needed_sd"]) else f"{error}, and {needed}.")
        return sentences

    def _trading(self) -> str:
        free = [name for name in self.trade_offs if name not in self.identifiability.entangled]
        pairs = {pair: self.trade_offs.loc[pair] for pair in itertools.combinations(free, 2)}
        strong = sorted(
            (pair for pair in pairs if abs(pairs[pair]) >= _TRADE_OFF), key=lambda p: -abs(pairs[p])
        )
        words = [f"{a} with {b} ({pairs[a, b]:.2f})" for a, b in strong]
        lead = "Some parameters trade off, so that their errors are correlated"
        return f"{lead}: {listing(words, limit=3)}." if words else ""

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
            if power.isna().all():
                continue
            size = (power >= ENOUGH_POWER).idxmax() if (power >= ENOUGH_POWER).any() else power.index[-1]
            only = "only " if power[size] < ENOUGH_POWER else ""
            parts.append(
                f"a difference of {rows['effect'].iloc[0]:.3g} in {name} with a power of "
                f"{only}{power[size]:.2f} from {size:,} people a group"
            )
        if not parts:
            return "The power depends on how much people differ too, and is left blank."
        return f"A t test finds {listing(parts)}."

    def __str__(self) -> str:
        structure, estimates = self.identifiability, self.estimates
        ranks = ["rank_correlation", "rank_lower", "rank_upper", "coverage", "verdict"]
        errors = ["bias", "rmse", "median_error", "true_sd", "needed_sd", "scale"]
        failed = len(estimates[~estimates["converged"]].drop_duplicates(["trials", "participant"]))
        people = count(estimates["participant"].max(), "simulated participant")
        parts: list[Any] = [
            self.setting,
            *(self.table.filter(each).rename_axis(None) for each in (ranks, errors)),
        ]
        if "needed_sd" in self.table:
            parts.append(
                "true_sd is the SD between the simulated people, and needed_sd the SD at which recovery "
                "would be good. Both are on the scale shown."
            )
        if len(self.trials) > 1:
            measure = "rank_correlation" if self.table["rank_correlation"].notna().any() else "median_error"
            by_length = self.sweep[measure].unstack("trials").loc[self.table.index].rename_axis(index=None)
            parts += [f"The {measure.replace('_', ' ')} by the number of trials:", by_length]
        if self.power is not None and self.planted()["power"].notna().any():
            parts += ["Power of a t test:", self.planted()["power"].unstack("group_size")]
        return summary(
            f"Recovery of {self.model.name} from {people}, by {METHOD_NAMES[self.method]}",
            *parts,
            self.conclusion(),
            "" if self.power is None else self._trading(),
            self._without_intervals(),
            "" if structure.identifiable else structure.explanation(),
            structure.scale_note(),
            f"{count(failed, 'fit')} did not converge; their best values are included." if failed else "",
        )

    def plot(self) -> "Figure":
        """Estimates against true values; then recovery by the number of trials, and power, where studied."""
        from kfjax.evaluation.plots.recovery import parameters

        return parameters(self)

    def plot_trade_offs(self) -> "Figure":
        """The rank correlations between the parameters' errors."""
        from kfjax.evaluation.plots.recovery import trade_offs

        return trade_offs(self)


def _support(model: Model, name: str, true: pd.Series) -> str:
    """The values that a parameter can take, or that a combination of parameters has taken."""
    if name in model.parameters:
        return model.table[name].declaration.support
    return "positive" if (true > 0).all() else "real"


def _measures(rows: pd.DataFrame, spread: Spread, support: str) -> dict[str, Any]:
    pair, error = rows[["true", "estimate"]].dropna(), rows["estimate"] - rows["true"]
    rank, has_interval = pair.corr("spearman").iloc[0, 1], rows["se"].notna()
    scale, link = _LINKS[support]
    with np.errstate(divide="ignore"):
        sd = np.ma.masked_invalid(link(rows["true"].to_numpy())).compressed().std() if len(pair) > 1 else 0.0
    lower, upper, growth = _extrapolated(rank, len(pair), spread)
    known = not np.isnan(spread.lower)
    verdict = _verdict(rank, lower, upper, spread) if known else "spread unknown"
    return {
        "correlation": pair.corr().iloc[0, 1] if known else np.nan,
        "rank_correlation": rank if known else np.nan,
        "rank_lower": lower,
        "rank_upper": upper,
        "bias": error.mean(),
        "rmse": np.sqrt((error**2).mean()),
        "median_error": error.abs().median(),
        "coverage": (error.abs() <= _WALD * rows["se"])[has_interval].mean(),
        "with_interval": has_interval.mean(),
        "at_bound": rows["at_bound"].mean(),
        "scale": scale,
        "true_sd": round(sd, 12),
        "needed_sd": sd * growth,
        "verdict": "one true value" if rows["true"].nunique() == 1 else verdict,
    }


def _extrapolated(rank: float, people: int, spread: Spread) -> tuple[float, float, float]:
    """A rank correlation's 95% interval, and the multiple of the simulated SD that would make it good.

    If the errors keep their size e, an SD of σ gives the correlation ρ = σ/√(σ² + e²), so Fisher's
    z = artanh(ρ) has sinh z = σ/e. The simulation adds a variance of (1 + ρ²/2)/(n − 3) to z (Bonett and
    Wright 2000). A correlation that is within that error of 0 says nothing of e.
    """
    z, se = np.arctanh(np.clip(rank, -0.9999, 0.9999)), np.sqrt((1 + rank**2 / 2) / max(people - 3, 1))
    signal = np.maximum(z, se)
    reach = np.hypot(np.arcsinh(np.sinh(signal) * np.array(spread)) - signal, _WALD * se)
    lower, upper = np.tanh(z + reach * [-1, 1])
    return lower, upper, np.sinh(np.arctanh(_GOOD)) / np.sinh(z) if z > _WALD * se else np.nan


def _verdict(rank: float, lower: float, upper: float, spread: Spread) -> str:
    printed = round(rank, 2)
    verdict = "good" if printed >= _GOOD else "fair" if printed >= _FAIR else "poor"
    least, most = _VERDICTS[verdict]
    uncertain = spread != STATED and (lower < least - _LEEWAY or upper > most + _LEEWAY)
    return "uncertain" if uncertain else verdict


def _trade_offs(model: Model, estimates: pd.DataFrame) -> pd.DataFrame:
    """Errors are on the search's scales, where a variance twice too large always counts the same."""
    longest, transform = estimates[estimates["trials"] == estimates["trials"].max()], model.transform
    wide = longest.pivot(index="participant", columns="parameter", values=["true", "estimate"])
    true, estimate = (
        transform.to_optimizer(wide[side][model.parameters].to_numpy()) for side in ("true", "estimate")
    )
    return pd.DataFrame(estimate - true, columns=model.parameters).corr("spearman")
