"""The choice rules that `kf.Model` can take."""

from kfjax.models.rules import greedy_ucb, hybrid, random, softmax, thompson, ucb

__all__ = ["greedy_ucb", "hybrid", "random", "softmax", "thompson", "ucb"]
