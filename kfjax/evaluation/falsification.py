"""`PredictiveCheck`: where observed behaviour lies among a model's simulations."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from kfjax.storage.result import Result
from kfjax.utils.text import count, listing, number, summary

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
        curves, singles, bands, surprises = {}, {}, {}, {}
        for statistic, example in observed[0].items():
            real, made = (
                _aligned([run[statistic] for run in runs], example) for runs in (observed, simulated)
            )
            if not (np.isfinite(real) & np.isfinite(made)).any():
                raise ValueError(f"The statistic {statistic!r} is never finite in the data and a simulation.")
            surprises[statistic], band = _surprises(real, made), _band(real, made)
            if isinstance(example, pd.Series):
                curves[statistic] = band.set_axis(example.index)
            else:
                singles[statistic], bands[statistic] = made[:, 0], band.iloc[0]
        tests = _tests(surprises)
        table = pd.DataFrame(bands, _COLUMNS, dtype=float).T.reindex(tests.index).join(tests)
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


def _surprises(real: Runs, made: Runs) -> np.ndarray:
    """How far the data (first row) and each simulation (second) lie from the centre, at their worst point.

    Distances become −log of a normal tail times the number of points, which puts curves and single numbers
    on one scale. The data count as one more run, so under a true model all runs are exchangeable.
    """
    pooled = pd.DataFrame(np.vstack([made, pd.DataFrame(real).mean()]))
    center, sd = pooled.mean().to_numpy(), pooled.std().to_numpy()
    varies = sd > 1e-12 * np.abs(center)
    distance = np.abs(np.stack([real, made]) - center) / np.where(varies, sd, np.inf)
    worst = np.fmax.reduce(np.where(np.isfinite(real + made), distance, np.nan), axis=2)
    return -special.log_ndtr(-worst) - np.log(max(varies.sum(), 1))


def _tests(surprises: dict[str, np.ndarray]) -> pd.DataFrame:
    """Monte Carlo p-values, and those against each simulation's greatest surprise over all the statistics."""
    greatest = np.fmax.reduce([made for _, made in surprises.values()])
    alone = [_p_value(real, made) for real, made in surprises.values()]
    adjusted = np.fmax([_p_value(real, greatest) for real, _ in surprises.values()], alone)
    columns = {"p_value": alone, "adjusted_p_value": adjusted, "rejected": adjusted <= _SIGNIFICANCE}
    return pd.DataFrame(columns, pd.Index(list(surprises), name="statistic"))


def _p_value(real: np.ndarray, made: np.ndarray) -> float:
    return float((1 + np.sum(made >= real - 1e-9)) / (1 + np.isfinite(real).sum()))
