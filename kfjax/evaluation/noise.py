"""Replay a study whose schedule may hold true means, with noise like that of the rewards that were shown.

The residuals, reward − schedule, choose the simplest model of the payoffs that they allow:

1. None, if they are all 0. The schedule then holds the payoffs themselves.
2. Wins and losses, if there are only two rewards and the schedule gives their probabilities.
3. Gaussian, with a variance for each arm in each block, for each arm, or for all, by Levene's (1960) test.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import stats

from kfjax.data.data import Data
from kfjax.data.reward_scale import inliers
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.simulation.replay import Replay
from kfjax.simulation.tasks import add_noise

_MIN_REWARDS_PER_ARM = 30  # from which an arm's own variance can be estimated
_ROUNDING = 1e-6  # of the rewards' SD
_SIGNIFICANCE = 1e-4


class _Residuals(NamedTuple):
    """Rewards that were shown, chosen or not, each with its squared distance from the schedule."""

    block: np.ndarray
    arm: np.ndarray
    reward: np.ndarray
    square: np.ndarray


def replay_with_noise(data: Data) -> Replay:
    """The data's design and schedule as a task, with the noise that the rewards show."""
    replay = Replay(data)
    study, rewards, probabilities = data.study, replay.rewards, replay.probabilities
    if rewards is not None and probabilities is not None:
        means = rewards.low + np.nan_to_num(probabilities) * (rewards.high - rewards.low)
        study = dataclasses.replace(study, payoffs=means)
    block, arm, reward, squares = _find_residuals(study)
    if not len(reward) or np.sqrt(squares.max()) <= _ROUNDING * reward.std() + 1e-12 * np.abs(reward).max():
        return replay
    if squares.mean() > 2 * reward.var():
        raise DataError(
            "The data's `schedule` is far from the rewards that the chosen arms paid. Check that its columns "
            "follow the order of the arms, and are in the rewards' units."
        )
    if probabilities is not None:
        return replay
    if rewards is not None:
        raise DataError(
            "These data pay a win or a loss, but their `schedule` holds neither those payoffs, nor means "
            "between them, nor probabilities. Check its columns."
        )
    if _variances_differ(squares, block * data.n_arms + arm, within=arm):
        return BlockNoiseReplay(data)
    if not _variances_differ(squares, arm, within=np.zeros_like(arm)):
        return dataclasses.replace(replay, noise_variance=float(squares.mean()))
    by_arm = (squares[arm == each] for each in range(data.n_arms))
    variances = [float((own if len(own) >= _MIN_REWARDS_PER_ARM else squares).mean()) for own in by_arm]
    return dataclasses.replace(replay, noise_variance=variances)


@dataclasses.dataclass(frozen=True, eq=False)
class BlockNoiseReplay(Replay):
    """An arm has the variance that it showed in each block, or its average where it showed no reward."""

    def draw(self, participants: int, seed: int) -> Data:
        study = super().draw(participants, seed).study
        residuals, block = _find_residuals(study), study.block
        total, n_rewards = np.zeros((2, block.max() + 1, len(study.arms)))
        np.add.at(total, (residuals.block, residuals.arm), residuals.square)
        np.add.at(n_rewards, (residuals.block, residuals.arm), 1)
        arm_total, arm_n_rewards = total.sum(axis=0), n_rewards.sum(axis=0)
        arm_variance = np.where(
            arm_n_rewards > 0, arm_total / np.maximum(arm_n_rewards, 1), residuals.square.mean()
        )
        variance = np.where(n_rewards > 0, total / np.maximum(n_rewards, 1), arm_variance)[block]
        payoffs = add_noise(np.array(study.payoffs), variance, np.random.default_rng([seed, 1]))
        return Data(dataclasses.replace(study, payoffs=payoffs))


def _find_residuals(study: Study) -> _Residuals:
    """Outliers are left out, and so are missed trials, on which the schedule need not be known."""
    assert study.payoffs is not None
    shown = study.shown
    row, arm = np.nonzero(~np.isnan(shown) & (study.choice >= 0)[:, None])
    if len(row):
        kept = inliers(shown[row, arm])
        row, arm = row[kept], arm[kept]
    reward = shown[row, arm]
    return _Residuals(study.block[row], arm, reward, (reward - study.payoffs[row, arm]) ** 2)


def _variances_differ(squares: np.ndarray, group: np.ndarray, within: np.ndarray) -> bool:
    """Levene's test for groups that are nested `within` larger ones: an F test on the absolute residuals."""
    absolute = np.sqrt(squares)

    def fit_group_means(labels: np.ndarray) -> tuple[float, int]:
        """The residual sum of squares, and the number of means."""
        _, codes = np.unique(labels, return_inverse=True)
        means = np.bincount(codes, absolute) / np.bincount(codes)
        return np.sum((absolute - means[codes]) ** 2), len(means)

    (rss, n_means), (null_rss, null_n_means) = fit_group_means(group), fit_group_means(within)
    df_between, df_within = n_means - null_n_means, len(absolute) - n_means
    if not df_between or not df_within:
        return False
    critical = stats.f.isf(_SIGNIFICANCE, df_between, df_within)
    return bool((null_rss - rss) / df_between > critical * rss / df_within)
