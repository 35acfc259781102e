"""Studies of the sticky model in several sessions, and their marginal likelihood as a sum over a grid."""

import numpy as np
import pandas as pd
from scipy import special

import kfjax as kf

PEOPLE, TRIALS = 60, 50
GRID = np.linspace(-4, 5, 181)


def true_values(correlation, sd=0.8, means=(0.3, 0.6), seed=0):
    """People × sessions of perseveration, with one correlation for every two sessions."""
    own, common = np.split(np.random.default_rng(seed).normal(size=(PEOPLE, len(means) + 1)), [-1], axis=1)
    return means + np.multiply(sd, np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own)


def frame_of(values, seed=0):
    """Each choice repeats the last with the probability sigmoid(value). Half of the people are patients."""
    rng, shape = np.random.default_rng([seed, 1]), (*values.shape, TRIALS)
    switches = rng.random(shape) > special.expit(values)[..., None]
    person, session, trial = np.indices(shape).reshape(3, -1)
    columns = {"participant": person + 1, "session": session + 1, "trial": trial + 1}
    columns |= {"choice": 1 + np.cumsum(switches, axis=-1).ravel() % 2, "reward": rng.normal(size=len(trial))}
    return pd.DataFrame(columns | {"group": np.where(person % 2, "patient", "control")})


def read(frame):
    return kf.read(frame, block="session")


def stays(frame):
    """People × sessions: how many choices repeat the last."""
    return np.sum(np.diff(frame["choice"].to_numpy().reshape(PEOPLE, -1, TRIALS)) == 0, axis=-1)


def marginal_log_likelihood(frame):
    """A function of the two sessions' means (which may be by person), their SDs, and their correlation."""
    count = stays(frame)[..., None]
    likelihood = np.exp(count * special.log_expit(GRID) + (TRIALS - 1 - count) * special.log_expit(-GRID))

    def log_likelihood(means, sds, correlation):
        means, total = np.broadcast_to(means, (PEOPLE, 2)), 0.0
        for mean in np.unique(means, axis=0):
            x, y = (GRID[:, None] - mean[0]) / sds[0], (GRID - mean[1]) / sds[1]
            weights = special.softmax(-(x**2 + y**2 - 2 * correlation * x * y) / (2 - 2 * correlation**2))
            first, second = likelihood[(means == mean).all(axis=1)].swapaxes(0, 1)
            total += np.log(np.sum(first @ weights * second, axis=1)).sum()
        return total

    return log_likelihood
