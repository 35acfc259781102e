"""Minus the log-likelihood of GP-UCB on an 8 × 8 grid, in NumPy. A round's first choice is not scored."""

import numpy as np

from benchmarks.peers.search import natural

GRID = np.column_stack([np.arange(64) % 8, np.arange(64) // 8])
_SQUARED_DISTANCE = np.square(GRID[:, None] - GRID[None]).sum(axis=-1)


def by_trial(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    positive: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> float:
    """A loop over rounds and trials, with one rank-one update each. Both arrays are rounds × trials."""
    noise, length_scale, inverse_temperature, bonus = natural(x, origin, unit, positive)
    kernel, total = np.exp(-_SQUARED_DISTANCE / (2 * length_scale**2)), 0.0
    for arms, payoffs in zip(choices, rewards, strict=True):
        mean, variance, factors = np.zeros(64), np.ones(64), np.empty((len(arms), 64))
        for trial, (arm, reward) in enumerate(zip(arms, payoffs, strict=True)):
            if trial:
                utility = inverse_temperature * (mean + bonus * np.sqrt(variance + noise))
                utility -= utility.max()
                total += np.log(np.exp(utility).sum()) - utility[arm]
            spread = np.sqrt(variance[arm] + noise)
            factors[trial] = factor = (kernel[arm] - factors[:trial, arm] @ factors[:trial]) / spread
            mean += factor * ((reward - mean[arm]) / spread)
            variance = np.maximum(variance - factor**2, 0)
    return total


def across_rounds(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    positive: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> float:
    """The same, vectorised by hand over all of a participant's rounds, which must have one length."""
    noise, length_scale, inverse_temperature, bonus = natural(x, origin, unit, positive)
    kernel, total, each = np.exp(-_SQUARED_DISTANCE / (2 * length_scale**2)), 0.0, np.arange(len(choices))
    mean, variance, factors = (
        np.zeros((len(each), 64)),
        np.ones((len(each), 64)),
        np.empty((*choices.shape, 64)),
    )
    for trial, (arm, reward) in enumerate(zip(choices.T, rewards.T, strict=True)):
        if trial:
            utility = inverse_temperature * (mean + bonus * np.sqrt(variance + noise))
            utility -= utility.max(axis=1, keepdims=True)
            total += np.sum(np.log(np.exp(utility).sum(axis=1)) - utility[each, arm])
        spread = np.sqrt(variance[each, arm] + noise)[:, None]
        explained = (factors[each, :trial, arm][:, None] @ factors[:, :trial])[:, 0]
        factors[:, trial] = factor = (kernel[arm] - explained) / spread
        mean += factor * ((reward - mean[each, arm])[:, None] / spread)
        variance = np.maximum(variance - factor**2, 0)
    return total
