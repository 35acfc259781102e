"""A model whose every result has a closed form, on data of one shape, so that it compiles once.

Both arms' means stay at 0, so a choice repeats the last with probability sigmoid(perseveration).
"""

import numpy as np

import kfjax as kf

PEOPLE, TRIALS = 40, 100
TASK = kf.tasks.restless(arms=2, trials=TRIALS)
STICKY = (
    kf.preset("delta-softmax", perseveration=True)
    .fix(prior_mean=0, learning_rate=0, inverse_temperature=1)
    .resolve(center=0, scale=1)
)
GUESS = kf.preset("random")


def simulated(seed=0):
    return kf.simulate(
        STICKY, {"perseveration": np.random.default_rng(seed).normal(0.3, 0.5, PEOPLE)}, TASK, seed=seed
    )


def stays(data):
    """Whether each choice but the first repeats the one before."""
    return np.diff(data.trials().choice) == 0


def log_probabilities(stayed, rate):
    return np.log(np.where(stayed, rate[:, None], 1 - rate[:, None]))
