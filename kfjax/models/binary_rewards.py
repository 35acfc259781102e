"""Refuse rewards other than 0 and 1 for a learner that counts on them, and say how to recode."""

from typing import Any

import numpy as np

from kfjax.data.data import Data
from kfjax.data.keys import error_if
from kfjax.data.trials import Trials
from kfjax.errors import DataError
from kfjax.models.learners import AbstractLearner
from kfjax.utils.text import count

_OTHER_LEARNER = "take a learner for rewards of any size, such as the Kalman filter"


def check_rewards(learner: AbstractLearner, data: Data) -> None:
    """Check every reward that was shown. Data under `jit` are left to `guard_rewards`."""
    if not learner.needs_binary_rewards or data.traced:
        return
    _, rewards = data.flat_trials().shown_rewards()
    if _is_other(rewards).any():
        shown = data.study.shown
        wrong = _is_other(shown) & ~np.isnan(shown)
        row, arm = np.argwhere(wrong)[0]
        others = int(wrong.any(axis=1).sum()) - 1
        more = f" (and other values on {count(others, 'more row')})" if others else ""
        raise DataError(
            f"{_need(learner)}, but arm {data.arms[arm]!r} paid {shown[row, arm]:.15g} on "
            f"{data.study.source.place(row)}{more}. {_explain_recoding(rewards)}"
        )


def check_payoffs(learner: AbstractLearner, template: Data) -> None:
    """Check all that the arms on offer could pay in a task that is to be simulated."""
    study = template.study
    if not learner.needs_binary_rewards or study.payoffs is None:
        return
    wrong = _is_other(study.payoffs) & ~np.isnan(study.shown).all(axis=1, keepdims=True)
    if study.available is not None:
        wrong &= study.available | ~np.isnan(study.shown)
    if wrong.any():
        row, arm = np.argwhere(wrong)[0]
        raise DataError(
            f"{_need(learner)}, but in this task arm {study.arms[arm]!r} pays {study.payoffs[row, arm]:.6g} "
            f"on trial {study.trial[row] + 1}. Simulate a task that pays 0 or 1, such as "
            f"kf.tasks.bernoulli(...), or {_OTHER_LEARNER}."
        )


def guard_rewards(learner: AbstractLearner, data: Data, trials: Trials) -> Trials:
    """`trials`, which raise an error when they are used under `jit` if they hold another reward."""
    if not (learner.needs_binary_rewards and data.traced):
        return trials
    wrong = _is_other(trials.reward).any()  # a reward that was not shown is 0
    if trials.unchosen_reward is not None:
        wrong |= _is_other(trials.unchosen_reward).any()
    message = f"{_need(learner)}, but the data hold another, whose row is named outside `jit`."
    return trials._replace(reward=error_if(wrong, message, trials.reward))


def _is_other(rewards: Any) -> Any:
    return (rewards != 0) & (rewards != 1)


def _need(learner: AbstractLearner) -> str:
    return f"{learner.name} needs binary rewards, 0 or 1"


def _explain_recoding(rewards: np.ndarray) -> str:
    values = np.unique(rewards)
    if len(values) == 2 and _is_other(rewards).mean() > 0.01:
        low, high = (f"{value:.15g}" for value in values)
        return (
            f'Recode the rewards before reading them, as in frame["reward"].map({{{low}: 0, {high}: 1}}), or '
            f"{_OTHER_LEARNER}."
        )
    return (
        "Recode each win as 1 and each loss as 0 before reading, and name any code for no feedback with "
        f"`missing_reward`. Or {_OTHER_LEARNER}. To simulate, use a task such as kf.tasks.bernoulli(...)."
    )
