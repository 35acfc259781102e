"""The learners that `kf.Model` can take, and the interface for writing your own."""

from kfjax.models.delta_rule import DeltaRule
from kfjax.models.experience_weighted import ExperienceWeightedAttraction
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.kalman_filter import KalmanFilter
from kfjax.models.learners import AbstractLearner, NoLearning
from kfjax.models.linear_kalman_filter import LinearKalmanFilter
from kfjax.models.reward_punishment import RewardPunishment

__all__ = [
    "AbstractLearner",
    "DeltaRule",
    "ExperienceWeightedAttraction",
    "GaussianProcess",
    "KalmanFilter",
    "LinearKalmanFilter",
    "NoLearning",
    "RewardPunishment",
]
