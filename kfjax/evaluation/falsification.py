"""`PredictiveCheck`: where observed behaviour lies among a model's simulations."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from kfjax.storage.result import Result
from kfjax.storage.text import count, listing, number, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGNIFICANCE = 0.05
_COLUMNS = ["observed", "simulated", "lower", "upper"]

Runs = Float[np.ndarray, "simulations points"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Result):
    """What `kf.predictive_check` found.

    Attributes:
        table: For each statistic: the observed value, the simulations' mean and central 95%, and the share of
            them that stray as far (`p_value`). `adjusted_p_value` allows for looking at all the statistics,
            and decides `rejected`. A curve is judged by its worst point, and has its values in `curves`.
        curves: The same four values for each point of each curve.
        simulations: Each simulation's value of each single-number statistic.
        by_participant: Each person's observed and mean simulated rates.
    """

    saved_as: ClassVar[str] = "predictive_check"

    name: str
    setting: str
    table: pd.DataFrame
    curves: dict[str, pd.DataFrame]
    simulations: pd.DataFrame
    by_participant: pd.DataFrame

    @classmethod
    def of(
        cls,
        name: str,
        setting: str,
        observed: list[dict[str, Any]],
        simulated: list[dict[str, Any]],
        by_participant: pd.DataFrame,
    ) -> Self:
        """Judge the statistics of each simulation against those of the data under the same parameters."""
        rows, curves, singles, strays = {}, {}, {}, {}
        for statistic, example in observed[0].items():
            real, made = (
                _aligned([run[statistic] for run in runs], example) for runs in (observed, simulated)
            )
            if not (np.isfinite(real) & np.isfinite(made)).any():
                raise ValueError(
                    f"The statistic {statistic!r} is never finite in both the data and a simulation."
                )
            strays[statistic], band = _strays(real, made), _band(real, made)
            if isinstance(example, pd.Series):
                rows[statistic], curves[statistic] = (
                    np.full(len(_COLUMNS), np.nan),
                    band.set_axis(example.index),
                )
            else:
                rows[statistic], singles[statistic] = band.iloc[0].to_numpy(), made[:, 0]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("statistic")
        worst = np.fmax.reduce([made for _, made in strays.values()])
        table["p_value"] = [_p_value(real, made) for real, made in strays.values()]
        table["adjusted_p_value"] = np.fmax(
            [_p_value(real, worst) for real, _ in strays.values()], table["p_value"]
        )
        table["rejected"] = table["adjusted_p_value"] <= _SIGNIFICANCE
        return cls(name, setting, table, curves, pd.DataFrame(singles), by_participant)

    @property
    def passed(self) -> bool:
        """Whether no statistic rejects the model."""
        return not self.table["rejected"].any()

    def conclusion(self) -> str:
        """The result in one or two sentences."""
        words = {name: str(name).replace("_", " ") for name in self.table.index}
        missed = [
            words[name]
            + f" ({number(row['observed'])} observed, {number(row['simulated'])} simulated)"
            * (name not in self.curves)
            for name, row in self.table[self.table["rejected"]].iterrows()
        ]
        matched = listing(words[name] for name in self.table.index[~self.table["rejected"]])
        if not missed:
            return f"Playing on its own, the model is consistent with the observed {matched}."
        rest = f" It is consistent with the {matched}." * bool(matched)
        return f"Playing on its own, the model fails to reproduce the {listing(missed)}.{rest}"

    def __str__(self) -> str:
        return summary(
            f"Predictive check of {self.name}: {count(len(self.simulations), 'simulation')} of "
            + count(len(self.by_participant), "participant"),
            self.setting,
            self.table.rename_axis(None),
            self.conclusion(),
        )

    def plot(self) -> "Figure":
        """Each observed statistic against its simulations, and each participant's switch rate."""
        from kfjax.evaluation.plots.predictions import predictive_check

        return predictive_check(self)


def _aligned(values: list[Any], example: Any) -> Runs:
    """Each run's values at the points that the data have, with NaN for any that it lacks."""
    if isinstance(example, pd.Series):
        values = [
            each if each.index.equals(example.index) else each.reindex(example.index) for each in values
        ]
    array = np.array(values, float).reshape(len(values), -1)
    return np.where(np.isfinite(array), array, np.nan)


def _band(real: Runs, made: Runs) -> pd.DataFrame:
    runs = pd.DataFrame(made)
    columns = [pd.DataFrame(real).mean(), runs.mean(), runs.quantile(0.025), runs.quantile(0.975)]
    return pd.concat(columns, axis=1, keys=_COLUMNS)


def _strays(real: Runs, made: Runs) -> tuple[np.ndarray, np.ndarray]:
    """How many SDs the data and each simulation lie from the centre, at their worst point.

    The data count toward the centre and the SD as one more run, so under a true model all runs are exchangeable.
    """
    pooled = pd.DataFrame(np.vstack([made, pd.DataFrame(real).mean()]))
    center, sd = pooled.mean().to_numpy(), pooled.std().to_numpy()
    sd = np.where(sd > 1e-12 * np.abs(center), sd, np.inf)
    compared = np.isfinite(real) & np.isfinite(made)
    found = [
        np.fmax.reduce(np.where(compared, np.abs(runs - center) / sd, np.nan), axis=1)
        for runs in (real, made)
    ]
    return found[0], found[1]


def _p_value(real: np.ndarray, made: np.ndarray) -> float:
    return float((1 + np.sum(made >= real - 1e-9)) / (1 + np.isfinite(real).sum()))
