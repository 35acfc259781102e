"""Tasks that repeat a data set's own design: its blocks, conditions, and missed and forced trials."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from kfjax.data.data import Data, as_data
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.models import checks
from kfjax.models.ranges import inliers
from kfjax.simulation.base import AbstractTask, check_variance
from kfjax.simulation.limits import check_size
from kfjax.simulation.tasks import Variance, add_noise
from kfjax.utils.validation import check_int


@dataclasses.dataclass(frozen=True, eq=False)
class Replay(AbstractTask):
    """Each participant's own trials again. More participants than the data have take their designs in turn.

    Args:
        payoffs: A task to take the payoffs from, trial by trial. By default they are the data's `schedule`.
        noise_variance: Noise to add, for a schedule of true means: one value, or one for each arm.
    """

    data: Data = dataclasses.field(repr=False)
    payoffs: AbstractTask | None = dataclasses.field(default=None, kw_only=True)
    noise_variance: Variance = dataclasses.field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        if as_data(self.data).study.payoffs is None and self.payoffs is None:
            raise DataError(
                "The data do not say what the unchosen arms would have paid. Read them with "
                "`schedule=[...]`, one column for each arm, or give a task such as kf.tasks.restless(...)."
            )
        check_variance("noise_variance", self.noise_variance, self.data.n_arms)
        object.__setattr__(self, "participants", len(self.data.participants))

    def draw(self, participants: int, seed: int) -> Data:
        study = _in_turn(self.data.study, participants)
        payoffs = study.payoffs if self.payoffs is None else _borrowed(self.payoffs, study, seed)
        if np.any(self.noise_variance):
            payoffs = add_noise(
                np.array(payoffs, float), self.noise_variance, np.random.default_rng([seed, 1])
            )
        return Data(dataclasses.replace(study, payoffs=payoffs))

    def example(self) -> Data:
        return self.data

    def with_trials(self, trials: int) -> Self:
        study = self.data.study
        if check_int("trials", trials) > study.lengths.max():
            raise ValueError(f"The data's own design has only {study.lengths.max()} trials, not {trials}.")
        early = np.argsort(study.time_order, axis=1) < trials  # interleaved contexts are stored one by one
        places = study.participant, study.trial
        moved = dataclasses.replace(study, trial=(np.cumsum(early, axis=1, dtype=np.int32) - 1)[places])
        return dataclasses.replace(self, data=Data(moved.keeping(np.flatnonzero(early[places]))))


def _in_turn(study: Study, participants: int) -> Study:
    """A study of so many participants, who take the designs of `study` in turn."""
    if participants == len(study.participants):
        return study
    check_size(participants, int(study.lengths.max()), len(study.arms))
    return repeated(study, np.arange(participants) % len(study.participants))


def repeated(study: Study, sources: np.ndarray) -> Study:
    """A study whose participants, numbered from 1, are copies of those at `sources`."""
    order, counts = np.argsort(study.participant, kind="stable"), np.bincount(study.participant)
    participant = np.repeat(np.arange(len(sources)), counts[sources])
    shift = (np.cumsum(counts) - counts)[sources] - (np.cumsum(counts[sources]) - counts[sources])
    copies = study.keeping(order[np.arange(len(participant)) + shift[participant]])
    table = copies.table.assign(participant=participant + 1).reset_index(drop=True)
    labels = list(range(1, len(sources) + 1))
    return dataclasses.replace(copies, table=table, file=None, participant=participant, participants=labels)


def _borrowed(task: AbstractTask, study: Study, seed: int) -> np.ndarray:
    """The payoffs of `task`, for each row of `study`."""
    drawn = checks.as_task(task).draw(len(study.participants), seed)
    length, schedule = study.lengths.max(), drawn.schedule
    if drawn.n_arms != len(study.arms) or schedule.shape[1] < length:
        raise DataError(
            f"The data have {len(study.arms)} arms and up to {length} trials, but the task has "
            f"{drawn.n_arms} arms and {schedule.shape[1]} trials."
        )
    if (drawn.trials().first[study.participant, study.trial] != study.first).any():
        raise DataError("The task's blocks do not start on the same trials as the data's.")
    return schedule[study.participant, study.trial]


@dataclasses.dataclass(frozen=True, eq=False)
class Matched(AbstractTask):
    """The data's own design, with payoffs from random walks whose spread, drift and noise match its rewards.

    These payoffs are a stand-in. They serve to judge recovery where the real ones were not recorded, and are
    no basis for a predictive check.
    """

    data: Data = dataclasses.field(repr=False)
    mean: float = dataclasses.field(init=False)
    variance: float = dataclasses.field(init=False)
    decay: float = dataclasses.field(init=False)
    noise_variance: float = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        found = _moments(as_data(self.data)) | {"participants": len(self.data.participants)}
        for name, value in found.items():
            object.__setattr__(self, name, value)

    def draw(self, participants: int, seed: int) -> Data:
        study, rng = _in_turn(self.data.study, participants), np.random.default_rng(seed)
        kept = np.where(study.trials.first, 0, self.decay)[..., None]
        walk = rng.standard_normal((*kept.shape[:2], len(study.arms))) * np.sqrt(
            self.variance * (1 - kept**2)
        )
        for trial in range(1, walk.shape[1]):
            walk[:, trial] += kept[:, trial] * walk[:, trial - 1]
        payoffs = add_noise(self.mean + walk[study.participant, study.trial], self.noise_variance, rng)
        return Data(dataclasses.replace(study, payoffs=payoffs))

    def example(self) -> Data:
        return self.data


def _moments(data: Data) -> dict[str, Any]:
    """The mean, variance, decay and noise of a random walk that would give rewards like these."""
    trials = data.trials()
    block = np.cumsum(trials.first).reshape(trials.first.shape)
    columns = {
        "block": block,
        "arm": trials.choice,
        "reward": trials.reward,
        "trial": np.indices(block.shape)[1],
    }
    seen = pd.DataFrame({name: values[trials.feedback] for name, values in columns.items()})
    if seen.empty:
        raise DataError("The data have no rewards to match a task to.")
    seen = seen[inliers(seen["reward"].to_numpy())]
    total = seen["reward"].var(ddof=0)
    change = seen.groupby(["block", "arm"])[["reward", "trial"]].diff().dropna()
    variance, decay = total / 2, 1.0
    if len(change):
        variance, decay = _walk(change["reward"].to_numpy() ** 2 / 2, change["trial"].to_numpy(), total)
    spreads = {"variance": variance, "decay": decay, "noise_variance": total - variance}
    # Six digits of each, counted for the mean on the rewards' spread, however far from 0 they lie.
    mean = round(float(seen["reward"].mean()), 5 - int(np.floor(np.log10(total or 1) / 2)))
    return {"mean": mean} | {name: float(f"{value:.6g}") for name, value in spreads.items()}


def _walk(half_square: np.ndarray, lag: np.ndarray, total: float) -> tuple[float, float]:
    """Fit v and λ to the variogram: half the squared change in an arm's reward is `total` − vλ^lag.

    The shortest lag gives v for each λ, and the mean over all lags chooses among them.
    """
    lags, counts = np.unique(lag, return_counts=True)
    decays = 1 - np.geomspace(1e-5, 0.5, 120)
    covariance = total - half_square[lag == lags[0]].mean()
    variances = np.clip(covariance / np.maximum(decays ** lags[0], 1e-12), 0, total)
    predicted = total - variances * np.average(decays[:, None] ** lags[None, :], axis=1, weights=counts)
    best = np.argmin(np.abs(predicted - half_square.mean())) if len(lags) > 1 else 0
    return variances[best], decays[best]
