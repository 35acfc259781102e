"""The pins' inputs. They come from `RandomState`, whose stream is frozen, and not from the simulator."""

import functools

import numpy as np
import pandas as pd

import kfjax as kf

KNOWN = {"prior_mean": 50, "prior_variance": 100, "innovation_variance": 8, "noise_variance": 16}
UCB = kf.preset("kf-ucb").fix(**KNOWN)
SOFTMAX = kf.preset("kf-softmax").fix(**KNOWN)
RANDOM = kf.preset("random")
TRUTH = {"inverse_temperature": 0.2, "exploration_bonus": 0.6}


@functools.cache
def study():
    """Eight people who follow UCB for three blocks of 40 trials, with every arm's payoffs."""
    random, rows = np.random.RandomState(0), []
    for person in range(8):
        temperature, bonus = 0.15 * np.exp(0.35 * random.randn()), 0.4 + 0.8 * (person % 2) + random.randn()
        for block in range(3):
            means, mean, variance = 50 + 8 * random.randn(3), np.full(3, 50.0), np.full(3, 100.0)
            for trial in range(40):
                means, variance = means + 2.8 * random.randn(3), variance + 8
                payoffs = np.round(means + 4 * random.randn(3))
                arm = np.argmax(temperature * (mean + bonus * np.sqrt(variance)) + random.gumbel(size=3))
                gain = variance[arm] / (variance[arm] + 16)
                mean[arm] += gain * (payoffs[arm] - mean[arm])
                variance[arm] *= 1 - gain
                about = ["control", "patient"][person % 2], 20 + person * 11 % 30, "ab"[trial % 2]
                rows.append((person + 1, block + 1, trial + 1, arm + 1, payoffs[arm], *payoffs, *about))
    names = "participant block trial choice reward pay1 pay2 pay3 group age condition"
    table = pd.DataFrame(rows, columns=names.split())
    return kf.read(table, block="block", schedule=["pay1", "pay2", "pay3"])


@functools.cache
def fitted(name="ucb", method="ml"):
    return kf.fit({"ucb": UCB, "softmax": SOFTMAX, "random": RANDOM}[name], study(), method=method)


def awkward_table(arms=3, lengths=((8, 8), (9, 5), (6, 7))):
    """Three people's arbitrary choices, with missed, forced, unscored and unrewarded trials."""
    random, rows = np.random.RandomState(1), []
    for person, blocks in zip(["ann", "bob", "cy"], lengths, strict=True):
        for block, length in enumerate(blocks):
            for trial in range(length):
                arm, reward = random.randint(arms), round(50 + 12 * random.randn(), 1)
                missed = (person, trial) in [("ann", 3), ("cy", 2)]
                row = {
                    "participant": person,
                    "block": block + 1,
                    "trial": trial + 1,
                    "choice": None if missed else "xyz"[arm],
                    "reward": np.nan if missed or (person, trial) == ("bob", 4) else reward,
                    "instructed": trial == 0 and block == 1,
                    "counts": trial != 5,
                    "condition": "ab"[(trial // 2 + block) % 2],
                    "pair": "pq"[random.randint(2)],
                    "drift": 2.0 + trial % 3,
                }
                for other, label in enumerate("xyz"[:arms]):
                    row[f"noise_{label}"] = float(random.randint(4, 30))
                    row[f"open_{label}"] = other != (arm + 1) % arms or trial % 3 != 1
                rows.append(row)
    return pd.DataFrame(rows)


@functools.cache
def awkward(kind="blocks"):
    options = {"block": "block", "forced": "instructed", "scored": "counts"}
    table, more = {
        "blocks": (awkward_table(), {}),
        "equal blocks": (awkward_table(lengths=[(8, 8)] * 3), {}),
        "two arms": (awkward_table(arms=2), {}),
        "offered": (awkward_table(), {"available": ["open_x", "open_y", "open_z"]}),
        "contexts": (awkward_table(), {"context": "pair"}),
    }[kind]
    return kf.read(table, **options, **more)
