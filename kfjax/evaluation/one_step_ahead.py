"""`kf.one_step_ahead`: predict each choice from the person's real history before it."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from kfjax.data.trials import Trials
from kfjax.evaluation.sources import kind, parameter_sets, require_fitted
from kfjax.evaluation.statistics import mean_where, over_block, previous
from kfjax.inference.latents import trial_arrays
from kfjax.inference.tables import chance_log_likelihood
from kfjax.storage.result import Result
from kfjax.utils.progress import bar
from kfjax.utils.text import count, summary
from kfjax.utils.validation import check_int

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OneStepAhead(Result):
    """What `kf.one_step_ahead` found.

    Attributes:
        table: For each participant: how often the likeliest arm was chosen (`accuracy`), the geometric mean
            probability of their choices (`per_choice`) and that of guessing (`chance`), and their observed
            and predicted switch rates.
        calibration: For arms grouped by their predicted probability, how often they were chosen.
        switching: The observed and predicted switch rates, by trial within a block.
        probability: Of each arm, as participants × trials × arms, with NaN on trials that are not scored.
    """

    saved_as: ClassVar[str] = "one_step_ahead"

    name: str
    table: pd.DataFrame
    calibration: pd.DataFrame
    switching: pd.DataFrame
    probability: np.ndarray

    def conclusion(self) -> str:
        """The result in two sentences."""
        mean = self.table.mean()
        return (
            "Given each person's real history, the model's likeliest arm is the one chosen on "
            f"{mean['accuracy']:.0%} of trials, against {mean['chance']:.0%} for guessing. These choices "
            "were also fitted, and a model can follow them step by step yet behave unlike people on its own."
        )

    def __str__(self) -> str:
        quartiles = self.table.drop(columns="n_trials").quantile([0.5, 0.25, 0.75]).T
        return summary(
            f"One-step-ahead prediction of {count(len(self.table), 'participant')} by {self.name}",
            quartiles.set_axis(["median", "25%", "75%"], axis=1),
            self.conclusion(),
            "kf.cross_validate predicts new choices, and kf.predictive_check lets the model play on its own.",
        )

    def plot(self) -> "Figure":
        """The calibration of the probabilities, and the switch rate over a block."""
        from kfjax.evaluation.plots.predictions import one_step_ahead

        return one_step_ahead(self)


def one_step_ahead(
    result: Any, *, draws: int = 100, seed: int = 0, progress: bool | None = None
) -> OneStepAhead:
    """Predict every scored choice from the real choices and rewards before it.

    Args:
        result: A fit, or a posterior, whose probabilities are averaged over so many `draws`.
    """
    require_fitted(result, "one_step_ahead")
    draws, data = check_int("draws", draws) if kind(result) == "posterior" else 1, result.data
    trials = data.trials()
    probability = np.zeros((*trials.choice.shape, data.n_arms))
    with bar("Predicting", draws, progress, "draw") as shown:
        for params in parameter_sets(result, draws, check_int("seed", seed, 0)):
            probability += np.exp(trial_arrays(result.model, params, data)["log_probability"]) / draws
            shown.update()
    probability[~trials.scored] = np.nan

    before, likeliest = previous(trials), probability >= probability.max(axis=2, keepdims=True) - 1e-12
    could_switch, scored = trials.scored & (before >= 0), trials.scored.sum(axis=1)
    switches = {"observed": trials.choice != before, "predicted": 1 - _at(probability, before)}
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "n_trials": scored,
            "accuracy": mean_where(_at(likeliest, trials.choice) / likeliest.sum(axis=2), trials.scored),
            "per_choice": np.exp(mean_where(np.log(_at(probability, trials.choice)), trials.scored)),
            "chance": np.exp(chance_log_likelihood(data) / scored),
            "switch_rate": mean_where(switches["observed"], could_switch),
            "predicted_switch_rate": mean_where(switches["predicted"], could_switch),
        }
    switching = pd.DataFrame(
        {name: over_block(trials, values, could_switch) for name, values in switches.items()}
    )
    table, calibration = pd.DataFrame(columns, data.study.index), _calibration(trials, probability)
    return OneStepAhead(result.model.name, table, calibration, switching.rename_axis("trial"), probability)


def _at(per_arm: np.ndarray, arm: np.ndarray) -> np.ndarray:
    return np.take_along_axis(per_arm, arm[..., None], axis=2)[..., 0]


def _calibration(trials: Trials, probability: np.ndarray) -> pd.DataFrame:
    counted = np.isfinite(probability) & (True if trials.available is None else trials.available)
    chosen = trials.choice[..., None] == np.arange(probability.shape[2])
    arms = pd.DataFrame({"predicted": probability[counted], "observed": chosen[counted]})
    groups = arms.groupby(np.minimum(arms["predicted"].to_numpy() * _BINS, _BINS - 1).astype(int))
    return groups.mean().assign(n=groups.size()).reset_index(drop=True)
