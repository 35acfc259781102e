"""Payoffs for a schedule of true means, with noise like that of the real rewards."""

import dataclasses

import numpy as np
from scipy import stats

from kfjax.data.data import Data
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.models.ranges import inliers
from kfjax.simulation.replay import Replay
from kfjax.simulation.tasks import add_noise

_OFTEN = 30  # choices, from which an arm's own noise can be measured
_ROUNDING = 1e-6  # of the rewards' SD
_SIGNIFICANCE = 1e-4


def own_design(data: Data) -> Replay:
    """The data's design and schedule. A schedule of true means gets the noise that the rewards show."""
    replay = Replay(data)
    rows, errors = _squared_errors(data.study)
    reward, arm = data.study.table["reward"].to_numpy()[rows], data.study.choice[rows]
    if not len(rows) or np.sqrt(errors.max()) <= _ROUNDING * reward.std() + 1e-12 * np.abs(reward).max():
        return replay
    if errors.mean() > 2 * reward.var():
        raise DataError(
            "The data's `schedule` is far from the rewards that the chosen arms paid. Check that its columns "
            "follow the order of the arms, and are in the rewards' units."
        )
    outcomes, means = np.unique(reward), np.asarray(data.study.payoffs)
    if len(outcomes) == 2 and outcomes[0] <= np.nanmin(means) and np.nanmax(means) <= outcomes[1]:
        return TwoOutcomes(data, outcomes=tuple(outcomes.tolist()))
    if _differ(errors, _blocks(data.study)[rows] * data.n_arms + arm, within=arm):
        return NoiseByBlock(data)
    if not _differ(errors, arm, within=0 * arm):
        return dataclasses.replace(replay, noise_variance=float(errors.mean()))
    by_arm = [errors[arm == each] if np.sum(arm == each) >= _OFTEN else errors for each in range(data.n_arms)]
    return dataclasses.replace(replay, noise_variance=[float(each.mean()) for each in by_arm])


@dataclasses.dataclass(frozen=True, eq=False)
class TwoOutcomes(Replay):
    """Each payoff is one of two `outcomes`, with the probability that gives the schedule's mean."""

    outcomes: tuple[float, ...] = dataclasses.field(default=(0, 1), kw_only=True)

    def draw(self, participants: int, seed: int) -> Data:
        study, (low, high) = super().draw(participants, seed).study, self.outcomes
        means = np.asarray(study.payoffs)
        won = np.random.default_rng([seed, 1]).uniform(low, high, means.shape) < means
        return Data(dataclasses.replace(study, payoffs=np.where(won, high, low)))


@dataclasses.dataclass(frozen=True, eq=False)
class NoiseByBlock(Replay):
    """An arm has the noise that it showed in each block, or its average where it was not chosen."""

    def draw(self, participants: int, seed: int) -> Data:
        study = super().draw(participants, seed).study
        (rows, errors), block = _squared_errors(study), _blocks(study)
        total, count = np.zeros((2, block.max() + 1, len(study.arms)))
        np.add.at(total, (block[rows], study.choice[rows]), errors)
        np.add.at(count, (block[rows], study.choice[rows]), 1)
        average = (total.sum(axis=0) + errors.mean() * ~count.any(axis=0)) / np.maximum(count.sum(axis=0), 1)
        variance = np.where(count > 0, total / np.maximum(count, 1), average)[block]
        payoffs = add_noise(np.array(study.payoffs), variance, np.random.default_rng([seed, 1]))
        return Data(dataclasses.replace(study, payoffs=payoffs))


def _squared_errors(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a reward that is no stray, and its squared distance from the schedule."""
    assert study.payoffs is not None
    reward = study.table["reward"].to_numpy()
    rows = np.flatnonzero((study.choice >= 0) & ~np.isnan(reward))
    rows = rows[inliers(reward[rows])] if len(rows) else rows
    return rows, (reward[rows] - study.payoffs[rows, study.choice[rows]]) ** 2


def _blocks(study: Study) -> np.ndarray:
    """Each row's block, numbered through the whole study."""
    first = study.trials.first
    return np.cumsum(first).reshape(first.shape)[study.participant, study.trial]


def _differ(errors: np.ndarray, group: np.ndarray, within: np.ndarray) -> bool:
    """Whether the noise differs between groups that lie `within` one larger group, by Levene's test."""
    size = np.sqrt(errors)

    def residual(labels: np.ndarray) -> tuple[float, int]:
        codes = np.unique(labels, return_inverse=True)[1]
        return np.sum((size - (np.bincount(codes, size) / np.bincount(codes))[codes]) ** 2), codes.max() + 1

    (fine, groups), (coarse, larger) = residual(group), residual(within)
    if groups in (larger, len(size)):
        return False
    between, left = groups - larger, len(size) - groups
    return bool((coarse - fine) / between > stats.f.isf(_SIGNIFICANCE, between, left) * fine / left)
