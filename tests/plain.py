"""Every learner and rule as a plain NumPy loop, written from the equations and sharing no code with kfjax.

It reads a table with one row a trial and arms numbered from 1. The columns `block`, `forced`, `scored` and
`on_1`, `on_2`, ... are optional. A parameter is a number, one for each arm, or a function of the row.
"""

from typing import NamedTuple

import numpy as np
from scipy import integrate, special, stats

KERNELS = {
    "rbf": lambda d: np.exp(-0.5 * d * d),
    "matern12": lambda d: matern(d, 0.5),
    "matern32": lambda d: matern(d, 1.5),
    "matern52": lambda d: matern(d, 2.5),
}


def matern(distance, order):
    """The general form, with the Bessel function."""
    x = np.sqrt(2 * order) * np.where(distance > 0, distance, 1)
    return np.where(
        distance > 0, 2 ** (1 - order) / special.gamma(order) * x**order * special.kv(order, x), 1
    )


class Kalman:
    def __init__(self, arms, p):
        self.mean, self.variance = p["prior_mean"] * np.ones(arms), p["prior_variance"] * np.ones(arms)

    def drift(self, p):
        decay = p.get("decay", 1)
        self.mean = decay * self.mean + (1 - decay) * p.get("decay_center", 0)
        self.variance = decay**2 * self.variance + p["innovation_variance"]

    def learn(self, arm, reward, p):
        total = (self.variance + p["noise_variance"])[arm]
        gain = self.variance[arm] / total if total else 0
        self.mean[arm] += gain * (reward - self.mean[arm])
        self.variance[arm] *= 1 - gain
        return gain


class Delta:
    variance = None

    def __init__(self, arms, p):
        self.mean = p["prior_mean"] * np.ones(arms)

    def drift(self, p):
        pass

    def learn(self, arm, reward, p):
        self.mean[arm] += p["learning_rate"] * (reward - self.mean[arm])
        return p["learning_rate"]


class GaussianProcess:
    """Solves the regression afresh from all of the block's rewards, with no sequential update."""

    def __init__(self, arms, p, *, positions, kernel="rbf"):
        distance = np.linalg.norm(positions[:, None] - positions[None, :], axis=-1)
        sd = np.sqrt(p["prior_variance"]) * np.ones(arms)
        self.covariance = np.outer(sd, sd) * KERNELS[kernel](distance / p["length_scale"])
        self.prior_mean = p["prior_mean"] * np.ones(arms)
        self.mean, self.variance, self.history = self.prior_mean, sd**2, []

    def drift(self, p):
        pass

    def learn(self, arm, reward, p):
        self.history.append((arm, reward, np.broadcast_to(p["noise_variance"], self.mean.shape)[arm]))
        arms, rewards, noises = map(np.array, zip(*self.history, strict=True))
        weights = np.linalg.solve(
            self.covariance[np.ix_(arms, arms)] + np.diag(noises), self.covariance[arms]
        )
        self.mean = self.prior_mean + (rewards - self.prior_mean[arms]) @ weights
        self.variance = np.diag(self.covariance - self.covariance[:, arms] @ weights)
        return weights[-1, arm]


# Rules see only the arms on offer, and give their log-probabilities.


def softmax(mean, variance, p):
    return special.log_softmax(p["inverse_temperature"] * mean)


def ucb(mean, variance, p):
    return softmax(mean + p["exploration_bonus"] * np.sqrt(variance), None, p)


def greedy_ucb(mean, variance, p):
    bound = mean + p["exploration_bonus"] * np.sqrt(variance)
    best = np.isclose(bound, bound.max(), rtol=1e-13, atol=1e-13)
    return np.where(best, -np.log(best.sum()), -np.inf)


def thompson(mean, variance, p):
    sd = np.sqrt(variance)
    x = np.linspace(np.min(mean - 10 * sd), np.max(mean + 10 * sd), 2001)
    z = (x - mean[:, None]) / sd[:, None]
    below = special.log_ndtr(z)
    density = np.exp(-(z**2) / 2 + below.sum(axis=0) - below) / (np.sqrt(2 * np.pi) * sd[:, None])
    return np.log(integrate.trapezoid(density, x))


def hybrid(mean, variance, p):
    if len(mean) == 1:
        return np.zeros(1)
    value, sd = mean[0] - mean[1], np.sqrt(variance)
    preference = p["value_weight"] * value + p["directed_weight"] * (sd[0] - sd[1])
    preference += p["random_weight"] * value / np.sqrt(variance.sum())
    return np.array([stats.norm.logcdf(preference), stats.norm.logsf(preference)])


def random(mean, variance, p):
    return np.full(len(mean), -np.log(len(mean)))


class Step(NamedTuple):
    """One trial: the belief and the probabilities before the choice, and what was learned."""

    mean: np.ndarray
    variance: np.ndarray | None
    log_probabilities: np.ndarray
    score: float
    gain: float
    prediction_error: float


def steps(frame, arms, learner, rule, params, *, belief="predictive", drift_first=True):
    """One participant's trials."""
    block = state = previous = None
    for row in frame.to_dict("records"):
        p = {name: np.asarray(value(row) if callable(value) else value) for name, value in params.items()}
        first = row.get("block", 1) != block
        if first:
            block, state, previous = row.get("block", 1), learner(arms, p), None
        mean, variance = np.copy(state.mean), _copy(state.variance)
        if drift_first or not first:
            state.drift(p)
        if belief != "posterior":
            mean, variance = np.copy(state.mean), _copy(state.variance)
        if belief == "outcome":
            variance = variance + p["noise_variance"]
        offered = np.array([row.get(f"on_{arm + 1}", True) for arm in range(arms)], bool)
        log_p = _choose(rule, mean, variance, previous, offered, p)
        arm = previous = None if np.isnan(row["choice"]) else int(row["choice"]) - 1
        scored = arm is not None and not row.get("forced", False) and row.get("scored", True)
        gain = error = np.nan
        if arm is not None and not np.isnan(row["reward"]):
            error = row["reward"] - state.mean[arm]
            gain = state.learn(arm, row["reward"], p)
        yield Step(mean, variance, log_p, log_p[arm] if scored else 0.0, gain, error)


def _choose(rule, mean, variance, previous, offered, p):
    seen = mean + p.get("bias", 0)
    if previous is not None:
        seen[previous] += p.get("perseveration", 0)
    log_p = rule(seen[offered], None if variance is None else variance[offered], p)
    if p.get("lapse"):
        log_p = np.log((1 - p["lapse"]) * np.exp(log_p) + p["lapse"] / offered.sum())
    every = np.full(len(mean), -np.inf)
    every[offered] = log_p
    return every


def _copy(array):
    return None if array is None else array.copy()


def everyone(frame, *model, **options):
    """Each participant's list of steps."""
    return [list(steps(rows, *model, **options)) for _, rows in frame.groupby("participant", sort=False)]


def log_likelihood(frame, *model, **options):
    return np.array([sum(step.score for step in person) for person in everyone(frame, *model, **options)])
