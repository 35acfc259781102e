"""The learners that `kf.Model` can take, and the interface for writing your own."""

from kfjax.models.beta_bernoulli import BetaBernoulli
from kfjax.models.delta_rule import DeltaRule
from kfjax.models.experience_weighted import ExperienceWeightedAttraction
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.hierarchical_gaussian_filter import HierarchicalGaussianFilter
from kfjax.models.kalman_filter import KalmanFilter
from kfjax.models.learners import AbstractLearner, NoLearning
from kfjax.models.linear_kalman_filter import LinearKalmanFilter
from kfjax.models.reward_punishment import RewardPunishment
from kfjax.models.volatile_kalman_filter import VolatileKalmanFilter

__all__ = [
    "AbstractLearner",
    "BetaBernoulli",
    "DeltaRule",
    "ExperienceWeightedAttraction",
    "GaussianProcess",
    "HierarchicalGaussianFilter",
    "KalmanFilter",
    "LinearKalmanFilter",
    "NoLearning",
    "RewardPunishment",
    "VolatileKalmanFilter",
]
