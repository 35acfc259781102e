"""The learners that `kf.Model` can take, and the interface for writing your own."""

from kfjax.models.delta_rule import DeltaRule
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.kalman_filter import KalmanFilter
from kfjax.models.learners import AbstractLearner, NoLearning

__all__ = [
    "AbstractLearner",
    "DeltaRule",
    "GaussianProcess",
    "KalmanFilter",
    "NoLearning",
]
