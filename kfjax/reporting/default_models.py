"""The presets that a report compares if it is given none."""

import numpy as np

from kfjax.data.binary_rewards import find_binary_rewards
from kfjax.data.data import Data


def choose_presets(data: Data) -> list[str]:
    """The Kalman filter under each rule, or where rewards are wins and losses, beside its usual rivals."""
    study = data.study
    if study.features:
        return ["linear-softmax", "linear-ucb", "kf-softmax"]
    if find_binary_rewards(study) is None:
        return ["kf-softmax", "kf-ucb", "kf-thompson"]
    _, rewards = study.flat_trials.shown_rewards()
    bayesian = "beta-forgetting" if np.isin(rewards, (0, 1)).all() else "kf-ucb"
    return ["kf-softmax", bayesian, "delta-softmax", "delta-signed"]
