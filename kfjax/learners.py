"""The learners that `kf.Model` can take, and the interface for writing your own."""

from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.learners import AbstractLearner, DeltaRule, KalmanFilter, NoLearning

__all__ = ["AbstractLearner", "DeltaRule", "GaussianProcess", "KalmanFilter", "NoLearning"]
