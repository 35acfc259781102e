"""Minus the log-likelihood of a four-armed delta rule with two rates under softmax.

In NumPy it is a plain loop. In Numba it comes with its gradient, derived by hand.
"""

import numba
import numpy as np

ARMS = 4
STEP = 1e-7  # small, since the likelihood has a kink wherever a prediction error is 0


def natural(x: np.ndarray, origin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The prior mean, the two rates and the inverse temperature, from kfjax's coordinates."""
    curves = np.sinh(x[0]), 2 * np.tanh(x[1] / 2), 2 * np.tanh(x[2] / 2), np.expm1(x[3])
    return origin + unit * np.array(curves)


_natural = numba.njit(cache=True)(natural)


def in_numpy(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    _: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> float:
    prior_mean, positive, negative, inverse_temperature = natural(x, origin, unit)
    mean, total = np.full(ARMS, prior_mean), 0.0
    for choice, reward in zip(choices, rewards, strict=True):
        if choice >= 0:
            utility = inverse_temperature * (mean - mean.max())
            total += np.log(np.exp(utility).sum()) - utility[choice]
            error = reward - mean[choice]
            mean[choice] += (positive if error >= 0 else negative) * error
    return total


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def in_numba(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    _: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The loss and its gradient, in one pass that carries each mean's derivatives forward.

    An update at the rate η has dm ← (1 − η)dm + (reward − m)dη. A choice adds Σ(p − chosen)d(γm).
    """
    prior_mean, positive, negative, inverse_temperature = _natural(x, origin, unit)
    mean, weight, dm_dm0, dm_dpositive, dm_dnegative = np.zeros((5, ARMS))
    mean[:], dm_dm0[:] = prior_mean, 1
    total = by_m0 = by_positive = by_negative = by_gamma = 0.0
    for trial, choice in enumerate(choices):
        if choice < 0:
            continue
        largest, mass = -1e300, 0.0
        for arm in range(ARMS):
            largest = max(largest, mean[arm])
        for arm in range(ARMS):
            weight[arm] = np.exp(inverse_temperature * (mean[arm] - largest))
            mass += weight[arm]
        total += np.log(mass) + inverse_temperature * (largest - mean[choice])
        for arm in range(ARMS):
            excess = weight[arm] / mass - (arm == choice)
            by_m0 += excess * dm_dm0[arm]
            by_positive += excess * dm_dpositive[arm]
            by_negative += excess * dm_dnegative[arm]
            by_gamma += excess * mean[arm]
        error = rewards[trial] - mean[choice]
        rate = positive if error >= 0 else negative
        dm_dm0[choice] *= 1 - rate
        dm_dpositive[choice] = (1 - rate) * dm_dpositive[choice] + max(error, 0)
        dm_dnegative[choice] = (1 - rate) * dm_dnegative[choice] + min(error, 0)
        mean[choice] += rate * error
    gradient = (
        inverse_temperature * by_m0 * np.cosh(x[0]),
        inverse_temperature * by_positive / np.cosh(x[1] / 2) ** 2,
        inverse_temperature * by_negative / np.cosh(x[2] / 2) ** 2,
        by_gamma * np.exp(x[3]),
    )
    return total, unit * np.array(gradient)
