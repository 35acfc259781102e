"""Tasks that repeat a data set's own design: its blocks, conditions, feedback and kinds of trial."""

import dataclasses
import functools
import weakref
from typing import Any, Self

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.binary_rewards import BinaryRewards, ByArm, find_binary_rewards
from kfjax.data.data import Data, as_data
from kfjax.data.padding import fill_padding
from kfjax.data.reward_scale import inliers
from kfjax.data.source import format_argument
from kfjax.data.study import Study, one_hot_rows
from kfjax.data.trials import Trials
from kfjax.errors import DataError, unknown
from kfjax.models import checks
from kfjax.simulation.base import (
    AbstractTask,
    Feedback,
    check_feedback,
    check_variance,
    show_all_arms,
    with_features,
)
from kfjax.simulation.imputation import ImputedWins
from kfjax.simulation.limits import check_size
from kfjax.simulation.linear import LinearPayoffs
from kfjax.simulation.probabilities import READINGS, Reading, choose_reading, win_probabilities
from kfjax.simulation.tasks import Variance, add_noise
from kfjax.utils.ragged import Ragged, bucket_by_length
from kfjax.utils.validation import check_int

_MOST_PADDING = 2 * 10**6  # trials of random walks that may be drawn in vain
_IMPUTED: weakref.WeakKeyDictionary[Study, ImputedWins] = weakref.WeakKeyDictionary()
_PARTS: weakref.WeakKeyDictionary[Study, tuple["Matched", ...]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Replay(AbstractTask):
    """Each participant's own trials again. More participants than the data have take their designs in turn.

    Data that pay a win or a loss keep their two rewards. If their schedule holds means or probabilities, each
    draw has new wins and losses. A task that pays 0 and 1 pays the data's rewards in their place.

    Args:
        data: The design to repeat.
        payoffs: A task to take the payoffs from, trial by trial, with any features that they follow. By
            default they are the data's `schedule`.
        noise_variance: Noise to add, for a schedule of true means: one value, or one for each arm.
        schedule_as: What the schedule of such data holds: `"means"`, `"win_probabilities"` or
            `"loss_probabilities"`. By default the rewards that were shown decide.
        feedback: By default each trial shows as many arms as it did. `"full"` shows every arm on offer
            wherever the chosen one was shown, and `"partial"` only the chosen one.

    Returns:
        A task for `kf.simulate` and the other verbs.

    Example:
        >>> again = kf.simulate(model, params, kf.tasks.replay(data), seed=1)
        >>> np.array_equal(again.schedule, data.schedule)
        True
    """

    data: Data = dataclasses.field(repr=False)
    payoffs: AbstractTask | None = dataclasses.field(default=None, kw_only=True)
    noise_variance: Variance = dataclasses.field(default=0.0, kw_only=True)
    schedule_as: Reading | None = dataclasses.field(default=None, kw_only=True)
    feedback: Feedback | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        study = as_data(self.data).study
        if study.payoffs is None and self.payoffs is None:
            raise DataError(_explain_missing_schedule(study))
        check_variance("noise_variance", self.noise_variance, self.data.n_arms)
        if self.feedback is not None:
            check_feedback(self.feedback)
        elif getattr(self.payoffs, "feedback", None) == "full" and study.unchosen is None:
            raise DataError(
                "The task has full feedback, but it only supplies the payoffs, and these data show no "
                "unchosen "
                'arm. If the people saw those, read the data with `feedback="full"` or `unchosen`. To change '
                'the design, use kf.tasks.replay(data, payoffs=task, feedback="full").'
            )
        object.__setattr__(self, "participants", len(self.data.participants))
        if self.schedule_as is not None:
            self._check_reading()
        elif self.payoffs is None and not np.any(self.noise_variance) and self.rewards is not None:
            object.__setattr__(self, "schedule_as", choose_reading(study, self.rewards))

    @functools.cached_property
    def rewards(self) -> BinaryRewards | None:
        """The data's two rewards, if they pay a win or a loss."""
        return find_binary_rewards(self.data.study)

    @functools.cached_property
    def probabilities(self) -> ByArm | None:
        """Of a win, if the schedule gives them."""
        if self.schedule_as is None or self.rewards is None:
            return None
        return win_probabilities(self.data.study, self.rewards, self.schedule_as)

    def draw(self, participants: int, seed: int) -> Data:
        study = _cycle_designs(self.data.study, participants)
        if self.payoffs is None:
            study = dataclasses.replace(study, cancelled=self._keep_cancelled(study))
        else:
            study = borrow_payoffs(self.payoffs, study, seed)
        payoffs = study.payoffs
        rng = np.random.default_rng([seed, 1])  # not the stream that drew the borrowed payoffs
        if self.rewards is not None and payoffs is not None:
            rows = _source_rows(self.data.study, study)
            if self.probabilities is not None:
                payoffs = self.rewards.take(rows).pay(rng.random(payoffs.shape) < self.probabilities[rows])
            elif self.payoffs is not None and study.cancelled is None and np.isin(payoffs, (0, 1)).all():
                payoffs = self.rewards.take(rows).pay(payoffs == 1)
        if np.any(self.noise_variance):
            payoffs = add_noise(np.array(payoffs, float), self.noise_variance, rng)
        return Data(_set_feedback(dataclasses.replace(study, payoffs=payoffs), self.feedback))

    def example(self) -> Data:
        return self.data if self.feedback is None else super().example()

    def with_trials(self, trials: int) -> Self:
        study = self.data.study
        if check_int("trials", trials) > study.lengths.max():
            raise ValueError(f"The data's own design has only {study.lengths.max()} trials, not {trials}.")
        grid, early = study.grid, np.empty(study.lengths.sum(), bool)
        early[study.time_order] = grid.positions()[1] < trials  # interleaved contexts are stored one by one
        moved = dataclasses.replace(study, trial=grid.by_row(grid.cumsum(early) - 1).astype(np.int32))
        return dataclasses.replace(self, data=Data(moved.take_rows(np.flatnonzero(grid.by_row(early)))))

    def _keep_cancelled(self, study: Study) -> np.ndarray | None:
        """The study's `cancelled`, which holds only if its schedule is paid as it is, and was paid."""
        if study.cancelled is None or study.payoffs is None:
            return None
        shown = study.shown
        was_paid = np.all(np.isclose(shown, study.payoffs, rtol=1e-9, atol=0) | np.isnan(shown))
        return study.cancelled if was_paid and not np.any(self.noise_variance) else np.nan * study.cancelled

    def _check_reading(self) -> None:
        if self.schedule_as not in READINGS:
            raise ValueError(unknown("schedule_as", self.schedule_as, READINGS))
        if self.payoffs is not None or np.any(self.noise_variance):
            raise ValueError(
                "`schedule_as` draws wins and losses, so it takes no `payoffs` or `noise_variance`."
            )
        if self.rewards is None:
            raise DataError(
                "`schedule_as` is for data that pay a win or a loss, and these do not show just two rewards. "
                "Give kf.tasks.bernoulli(...) as the `payoffs` instead."
            )
        if self.probabilities is None:
            raise DataError(f"Read as {self.schedule_as!r}, the schedule gives probabilities beyond 0 to 1.")


@dataclasses.dataclass(frozen=True, eq=False)
class Matched(AbstractTask):
    """The data's own design, with stand-in payoffs that match its rewards.

    Data that pay a win or a loss keep every reward that was shown. The others are drawn from a hidden Markov
    model of the arms' probabilities, which may stay, drift or reverse, fitted to those rewards.

    Where arms have features, payoffs are linear in those, with drifting weights that are fitted to them.

    Other data get random walks. In each block, an arm's mean is a stationary AR(1) process,
    μ ← m + λ(μ − m) + N(0, v(1 − λ²)), and it pays μ + N(0, r). The attributes `mean` (m), `variance` (v),
    `decay` (λ) and `noise_variance` (r) are estimated by the method of moments from every reward that was
    shown. These walks and the linear payoffs serve for recovery, and are no basis for a predictive check.

    If one trial can bring both a gain and a loss, each part is matched in that way, and drawn independently.

    Args:
        data: The design to repeat, and the rewards to match.
        feedback: As for `kf.tasks.replay`: by default, the data's own.

    Returns:
        A task for `kf.simulate` and the other verbs.

    Example:
        >>> kf.simulate(model, params, kf.tasks.matched(data)).schedule.shape
        (8, 60, 4)
    """

    data: Data = dataclasses.field(repr=False)
    feedback: Feedback | None = dataclasses.field(default=None, kw_only=True)
    mean: float = dataclasses.field(init=False)
    variance: float = dataclasses.field(init=False)
    decay: float = dataclasses.field(init=False)
    noise_variance: float = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        if self.feedback is not None:
            check_feedback(self.feedback)
        found = _match_moments(as_data(self.data).study) | {"participants": len(self.data.participants)}
        for name, value in found.items():
            object.__setattr__(self, name, value)

    @functools.cached_property
    def rewards(self) -> BinaryRewards | None:
        """The data's two rewards, if they pay a win or a loss."""
        return find_binary_rewards(self.data.study)

    @property
    def imputes(self) -> bool:
        """Whether the payoffs are the data's own wins and losses, with those that were not shown imputed."""
        if self._parts:
            return all(part.imputes or part.variance + part.noise_variance == 0 for part in self._parts)
        return self.rewards is not None and not self.data.study.features

    def draw(self, participants: int, seed: int) -> Data:
        study = _cycle_designs(self.data.study, participants)
        if self._parts:
            gains, losses = self._parts
            study = pay_parts(study, gains._pay(study, seed), losses._pay(study, second_seed(seed)))
        else:
            study = dataclasses.replace(study, payoffs=self._pay(study, seed))
        return Data(_set_feedback(study, self.feedback))

    def example(self) -> Data:
        return self.data if self.feedback is None else super().example()

    @property
    def _parts(self) -> tuple["Matched", ...]:
        """The stand-ins for the gains and for the losses, if one trial can bring both."""
        study = self.data.study
        if study.cancelled is not None and study not in _PARTS:
            _PARTS[study] = tuple(Matched(Data(each)) for each in _split_parts(study))
        return _PARTS.get(study, ())

    def _pay(self, study: Study, seed: int) -> np.ndarray:
        """Rows × arms of payoffs, for a `study` that takes the data's designs in turn."""
        rng = np.random.default_rng(seed)
        if self.imputes and self.rewards is not None:
            rows = _source_rows(self.data.study, study)
            return self.rewards.take(rows).pay(_impute(self.data.study).draw(rows, rng))
        if study.features:
            return self._draw_linear(study, rng)
        walks = _draw_walks(study, len(study.arms), self.variance, self.decay, rng)
        return add_noise(self.mean + walks, self.noise_variance, rng)

    @functools.cached_property
    def _linear(self) -> LinearPayoffs:
        return LinearPayoffs.fit(self.data.study)

    def _draw_linear(self, study: Study, rng: np.random.Generator) -> np.ndarray:
        """Under binary rewards, the linear payoff is the mean, as far as the two rewards allow."""
        linear = self._linear
        means = linear.means(
            study, _draw_walks(study, linear.whitening.shape[1], linear.variance, linear.decay, rng)
        )
        if self.rewards is None:
            return add_noise(means, linear.noise_variance, rng)
        rewards = self.rewards.take(_source_rows(self.data.study, study))
        return rewards.pay(rng.uniform(*rewards) < means)


def _draw_walks(
    study: Study, size: int, variance: float, decay: float, rng: np.random.Generator
) -> np.ndarray:
    """Rows × `size` of stationary AR(1) processes around 0, which start anew in each block."""
    first, walks = Ragged(study.flat_trials.first, study.lengths, fill_padding), []
    buckets = bucket_by_length(study.lengths, _MOST_PADDING)
    for bucket in buckets:
        kept = np.where(first.take(*bucket), 0, decay)[..., None]
        walk = rng.standard_normal((*kept.shape[:2], size))
        walk *= np.sqrt(variance * (1 - kept**2))
        for trial in range(1, walk.shape[1]):
            walk[:, trial] += kept[:, trial] * walk[:, trial - 1]
        walks.append(walk)
    return study.grid.by_row(first.merge_entries(buckets, walks))


def _impute(study: Study) -> ImputedWins:
    """It is kept for as long as the study is, since every model of a report needs the same."""
    if study not in _IMPUTED:
        rewards = find_binary_rewards(study)
        assert rewards is not None
        _IMPUTED[study] = ImputedWins.of(study, rewards.wins(study.shown))
    return _IMPUTED[study]


def _split_parts(study: Study) -> list[Study]:
    """The study as if only its gains had been shown, and as if only its losses had, as negative numbers."""
    assert study.cancelled is not None
    shown, chosen = study.shown, one_hot_rows(study.choice, len(study.arms))
    both, plain = np.nan_to_num(study.cancelled), dataclasses.replace(study, cancelled=None, payoffs=None)
    # Rounding undoes the subtraction's error, so that two sizes of gain stay two.
    parts = (np.round(each, 10) for each in (np.maximum(shown, 0) + both, np.minimum(shown, 0) - both))
    return [
        plain.with_outcomes(
            study.choice,
            np.where(study.choice >= 0, part[np.arange(len(part)), study.choice], np.nan),
            None if study.unchosen is None else np.where(chosen, np.nan, part),
        )
        for part in parts
    ]


def pay_parts(study: Study, first: Any, second: Any) -> Study:
    """The study whose arms pay the sum of two parts, of which one may be a gain and the other a loss."""
    cancelled = np.where(first * second < 0, np.minimum(np.abs(first), np.abs(second)), 0.0)
    return dataclasses.replace(study, payoffs=first + second, cancelled=cancelled)


def second_seed(seed: int) -> int:
    """For the losses, which must not repeat the gains' random numbers."""
    return int(np.random.default_rng([seed, 2]).integers(2**31))


def _explain_missing_schedule(study: Study) -> str:
    """The refusal to replay, which proposes the reward columns if they hold every arm's payoffs."""
    problem = "The data have no schedule of what the unchosen arms would have paid."
    names, chosen = list(study.outcome_columns), study.choice >= 0
    if len(names) == len(study.arms):
        values = np.column_stack([cells.as_numbers(study.table[name])[0] for name in names])[chosen]
        paid = values[np.arange(len(values)), study.choice[chosen]]
        by_arm = any(np.array_equal(sign * paid, study.reward[chosen]) for sign in (1, -1))  # or as losses
        if by_arm and np.isfinite(values).all():
            return (
                f"{problem} The reward columns are filled in on every trial, so if they hold that, read the "
                f"data with {format_argument('schedule', names)} too."
            )
    return (
        f"{problem} Read them with `schedule=[...]`, one column for each arm, or give a task such as "
        "kf.tasks.restless(...), or kf.tasks.matched(data) for stand-in payoffs."
    )


def _set_feedback(study: Study, feedback: Feedback | None) -> Study:
    if feedback is None:
        return study
    return (
        show_all_arms(study) if feedback == "full" else study.with_outcomes(study.choice, study.reward, None)
    )


def _cycle_designs(study: Study, participants: int) -> Study:
    """A study of so many participants, numbered from 1, who take the designs of `study` in turn."""
    if participants == len(study.participants):
        return study
    check_size(1, int(study.lengths.max()), len(study.arms))
    check_size(participants, int(np.ceil(study.lengths[:participants].mean())), len(study.arms))
    sources = np.arange(participants) % len(study.participants)
    by_participant, n_rows = np.argsort(study.participant, kind="stable"), np.bincount(study.participant)
    participant = np.repeat(np.arange(participants), n_rows[sources])
    old_start, new_start = np.cumsum(n_rows) - n_rows, np.cumsum(n_rows[sources]) - n_rows[sources]
    offset = old_start[sources] - new_start
    copies = study.take_rows(by_participant[np.arange(len(participant)) + offset[participant]])
    table = copies.table.assign(participant=participant + 1).reset_index(drop=True)
    labels = list(range(1, participants + 1))
    return dataclasses.replace(copies, table=table, file=None, participant=participant, participants=labels)


def _source_rows(study: Study, cycled: Study) -> np.ndarray:
    """The row of `study` that each row of `_cycle_designs` repeats."""
    rows, starts = study.grid.flatten(np.arange(len(study.choice)), 0), study.grid.starts
    return rows[starts[cycled.participant % len(starts)] + cycled.trial]


def borrow_payoffs(task: AbstractTask, study: Study, seed: int) -> Study:
    """`study` with the payoffs of `task`, and its features if it has any."""
    payoffs = checks.as_task(task).pay_any_design(len(study.choice), seed)
    if payoffs is not None and payoffs.shape[1] == len(study.arms):
        return dataclasses.replace(study, payoffs=payoffs, cancelled=None)
    drawn = task.draw(len(study.participants), seed).study
    if len(drawn.arms) != len(study.arms) or drawn.lengths.max() < study.lengths.max():
        raise DataError(
            f"The data have {len(study.arms)} arms and up to {study.lengths.max()} trials, but the task has "
            f"{len(drawn.arms)} arms and {drawn.lengths.max()} trials."
        )
    # Beyond the end of one of the task's participants, their last payoffs repeat.
    trial = np.minimum(study.trial, drawn.lengths[study.participant] - 1)
    places = drawn.grid.starts[study.participant] + trial
    if ((drawn.flat_trials.first[places] & (trial == study.trial)) != study.first).any():
        raise DataError("The task's blocks do not start on the same trials as the data's.")
    assert drawn.payoffs is not None

    def take(by_arm: np.ndarray) -> np.ndarray:
        return np.column_stack([drawn.grid.flatten_nearest(arm)[places] for arm in by_arm.T])

    features = {name: take(drawn.table[names].to_numpy(float)) for name, names in drawn.features.items()}
    cancelled = None if drawn.cancelled is None else drawn.grid.flatten(drawn.cancelled, 0.0)[places]
    return with_features(
        dataclasses.replace(study, payoffs=take(drawn.payoffs), cancelled=cancelled), features
    )


def _match_moments(study: Study) -> dict[str, Any]:
    """The mean, variance, decay and noise of an AR(1) process that would give rewards like these."""
    shown = _tabulate_shown(study.flat_trials)
    if shown.empty:
        raise DataError("The data have no rewards to match a task to.")
    shown = shown[inliers(shown["reward"].to_numpy())]
    total = shown["reward"].var(ddof=0)
    change = shown.groupby(["block", "arm"])[["reward", "trial"]].diff().dropna()
    variance, decay = total / 2, 1.0
    if len(change):
        semivariance = change["reward"].to_numpy() ** 2 / 2
        variance, decay = _fit_variogram(semivariance, change["trial"].to_numpy(), total)
    spreads = {"variance": variance, "decay": decay, "noise_variance": total - variance}
    # Six digits of each, counted for the mean on the rewards' spread, however far from 0 they lie.
    mean = round(float(shown["reward"].mean()), 5 - int(np.floor(np.log10(total or 1) / 2)))
    return {"mean": mean} | {name: float(f"{value:.6g}") for name, value in spreads.items()}


def _tabulate_shown(trials: Trials) -> pd.DataFrame:
    """One row for each reward that was shown, chosen or not, in order of block and trial."""
    trial = np.flatnonzero(trials.feedback)  # numbered through the whole study
    if trials.unchosen_feedback is not None:
        trial = np.append(trial, np.nonzero(trials.unchosen_feedback)[0])
    (arm, reward), block = trials.shown_rewards(), np.cumsum(trials.first)[trial]
    shown = pd.DataFrame({"block": block, "trial": trial, "arm": arm, "reward": reward})
    return shown.sort_values(["block", "trial"])


def _fit_variogram(semivariance: np.ndarray, lag: np.ndarray, total: float) -> tuple[float, float]:
    """Estimate v and λ from E[(yₜ − yₜ₋ₕ)²/2] = `total` − vλʰ, for one arm's rewards at the lag h.

    The shortest lag gives v for each λ of a grid, and the mean over all lags chooses among them.
    """
    lags, counts = np.unique(lag, return_counts=True)
    decays = 1 - np.geomspace(1e-5, 0.5, 120)
    covariance = total - semivariance[lag == lags[0]].mean()
    variances = np.clip(covariance / np.maximum(decays ** lags[0], 1e-12), 0, total)
    predicted = total - variances * np.average(decays[:, None] ** lags[None, :], axis=1, weights=counts)
    best = np.argmin(np.abs(predicted - semivariance.mean())) if len(lags) > 1 else 0
    return variances[best], decays[best]
