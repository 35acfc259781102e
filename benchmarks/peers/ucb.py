"""Minus the log-likelihood of four-armed Kalman UCB with a noise variance of 16.

In NumPy it is a plain loop. In Numba it comes with its gradient, derived by hand.
"""

import numba
import numpy as np

from benchmarks.peers.search import natural

ARMS, NOISE = 4, 16.0
STEP = 1e-5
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


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def in_numba(
    x: np.ndarray,
    origin: np.ndarray,
    unit: np.ndarray,
    positive: np.ndarray,
    choices: np.ndarray,
    rewards: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The loss and its gradient, in one pass that carries each belief's derivatives forward.

    With the gain k = v/(v + r), an update has dk = (1 − k)dv/(v + r), dm ← (1 − k)dm + (reward − m)dk and
    dv ← (1 − k)²dv. A choice adds Σ(p − chosen)du to the gradient, where u = γ(m + β√v).
    """
    prior_mean, prior_variance, innovation, inverse_temperature, bonus = _natural(x, origin, unit, positive)
    mean, variance, sd, value, weight, dm_dm0, dm_dv0, dm_dq, dv_dv0, dv_dq = np.zeros((10, ARMS))
    mean[:], variance[:], dm_dm0[:], dv_dv0[:] = prior_mean, prior_variance, 1, 1
    total = by_m0 = by_v0 = by_q = by_gamma = by_beta = 0.0
    for trial, choice in enumerate(choices):
        largest, mass = -1e300, 0.0
        for arm in range(ARMS):
            variance[arm] += innovation
            dv_dq[arm] += 1
            sd[arm] = np.sqrt(variance[arm])
            value[arm] = mean[arm] + bonus * sd[arm]
            largest = max(largest, value[arm])
        if choice < 0:
            continue
        for arm in range(ARMS):
            weight[arm] = np.exp(inverse_temperature * (value[arm] - largest))
            mass += weight[arm]
        total += np.log(mass) + inverse_temperature * (largest - value[choice])
        for arm in range(ARMS):
            excess, by_variance = weight[arm] / mass - (arm == choice), bonus / (2 * sd[arm])
            by_m0 += excess * dm_dm0[arm]
            by_v0 += excess * (dm_dv0[arm] + by_variance * dv_dv0[arm])
            by_q += excess * (dm_dq[arm] + by_variance * dv_dq[arm])
            by_gamma += excess * value[arm]
            by_beta += excess * sd[arm]
        precision, error = 1 / (variance[choice] + NOISE), rewards[trial] - mean[choice]
        gain, kept = variance[choice] * precision, NOISE * precision
        dm_dm0[choice] *= kept
        dm_dv0[choice] = kept * (dm_dv0[choice] + error * precision * dv_dv0[choice])
        dm_dq[choice] = kept * (dm_dq[choice] + error * precision * dv_dq[choice])
        dv_dv0[choice] *= kept * kept
        dv_dq[choice] *= kept * kept
        mean[choice] += gain * error
        variance[choice] = gain * NOISE
    gradient = inverse_temperature * np.array([by_m0, by_v0, by_q, 0.0, by_beta])
    gradient[3] = by_gamma
    return total, gradient * unit * np.where(positive, np.exp(x), np.cosh(x))
