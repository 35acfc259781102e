"""One simulated study that the tests of fitting share, and a fit of it that uses nothing from kfjax."""

import functools
import math

import numpy as np
from scipy import optimize

import kfjax as kf

TRIALS = 120
KNOWN = {"prior_mean": 50, "prior_variance": 100, "noise_variance": 16}
TRUTH = {"innovation_variance": 8.0, "inverse_temperature": 0.15, "exploration_bonus": 0.5}
MODEL = kf.preset("kf-ucb").fix(**KNOWN)
TASK = kf.tasks.restless(arms=4, trials=TRIALS)


@functools.cache
def study(participants=16):
    return kf.simulate(MODEL, TRUTH, TASK, participants=participants, seed=1)


@functools.cache
def fit():
    return kf.fit(MODEL, study())


class Person:
    """One participant's UCB likelihood in plain Python, with SciPy to maximise it within a model's bounds."""

    def __init__(self, model, data, participant):
        rows = data.select(participant).to_frame()
        self.trials = [
            (int(arm) - 1, reward) for arm, reward in zip(rows["choice"], rows["reward"], strict=True)
        ]
        self.fixed = {name: float(value) for name, value in model.fixed.items()}
        self.bounds = {name: (float(r.lower), float(r.upper)) for name, r in model.ranges.items()}

    def log_likelihood(self, **params):
        p = {name: float(value) for name, value in (self.fixed | params).items()}
        gamma, beta, drift = p["inverse_temperature"], p["exploration_bonus"], p["innovation_variance"]
        mean, variance, total = [p["prior_mean"]] * 4, [p["prior_variance"]] * 4, 0.0
        for arm, reward in self.trials:
            variance = [v + drift for v in variance]
            utility = [gamma * (m + beta * math.sqrt(v)) for m, v in zip(mean, variance, strict=True)]
            top = max(utility)
            total += utility[arm] - top - math.log(sum(math.exp(u - top) for u in utility))
            gain = variance[arm] / (variance[arm] + p["noise_variance"])
            mean[arm] += gain * (reward - mean[arm])
            variance[arm] *= 1 - gain
        return total

    def of(self, names):
        """The log-likelihood as a function of one vector."""
        return lambda values: self.log_likelihood(**dict(zip(names, values, strict=True)))

    def best(self, *starts, **held):
        """The highest log-likelihood from these starts, with some parameters held."""
        free = [name for name in self.bounds if name not in held]
        positive = [self.bounds[name][0] > 0 for name in free]

        def inward(values):
            return [math.log(v) if log else math.asinh(v) for v, log in zip(values, positive, strict=True)]

        def loss(x):
            values = np.where(positive, np.exp(x), np.sinh(x))
            return -self.log_likelihood(**dict(zip(free, values, strict=True)), **held)

        box = optimize.Bounds(*(inward([self.bounds[name][side] for name in free]) for side in (0, 1)))
        points = [np.clip(inward([start[name] for name in free]), box.lb, box.ub) for start in starts]
        return -min(optimize.minimize(loss, x, method="L-BFGS-B", bounds=box).fun for x in points)


def hessian(function, point):
    """By central differences with relative steps."""
    steps = np.diag(1e-3 * np.maximum(np.abs(point), 0.1))

    def entry(a, b):
        corners = [i * j * function(point + i * a + j * b) for i in (1, -1) for j in (1, -1)]
        return sum(corners) / (4 * a.sum() * b.sum())

    return np.array([[entry(a, b) for b in steps] for a in steps])
