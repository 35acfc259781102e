"""Minus the log-likelihood of four-armed Kalman UCB with a noise variance of 16, in NumPy and in Numba."""

import numba
import numpy as np

from benchmarks.peers.search import natural

ARMS, NOISE = 4, 16.0
_natural = numba.njit(cache=True)(natural)


def in_numpy(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    positive: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> float:
    prior_mean, prior_variance, innovation, inverse_temperature, bonus = natural(x, origin, unit, positive)
    mean, variance, total = np.full(ARMS, prior_mean), np.full(ARMS, prior_variance), 0.0
    for choice, reward in zip(choices, rewards, strict=True):
        variance += innovation
        if choice >= 0:
            utility = inverse_temperature * (mean + bonus * np.sqrt(variance))
            utility -= utility.max()
            total += np.log(np.exp(utility).sum()) - utility[choice]
            gain = variance[choice] / (variance[choice] + NOISE)
            mean[choice] += gain * (reward - mean[choice])
            variance[choice] = gain * NOISE
    return total


@numba.njit(cache=True, fastmath=True)
def in_numba(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    positive: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> float:
    prior_mean, prior_variance, innovation, inverse_temperature, bonus = _natural(x, origin, unit, positive)
    mean, variance, utility, total = (
        np.full(ARMS, prior_mean),
        np.full(ARMS, prior_variance),
        np.empty(ARMS),
        0.0,
    )
    for trial, choice in enumerate(choices):
        largest, mass = -1e300, 0.0
        for arm in range(ARMS):
            variance[arm] += innovation
            utility[arm] = inverse_temperature * (mean[arm] + bonus * np.sqrt(variance[arm]))
            largest = max(largest, utility[arm])
        if choice >= 0:
            for arm in range(ARMS):
                mass += np.exp(utility[arm] - largest)
            total += np.log(mass) + largest - utility[choice]
            gain = variance[choice] / (variance[choice] + NOISE)
            mean[choice] += gain * (rewards[trial] - mean[choice])
            variance[choice] = gain * NOISE
    return total
