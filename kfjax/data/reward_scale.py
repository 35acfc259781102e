"""The rewards' mean and SD, which set every default, found so that one stray value cannot move them."""

import numpy as np

_STRAY = ((10, 0.01), (1000, 0.25))  # how many times further out than all others, and at most what fraction


def reward_scale(rewards: np.ndarray) -> tuple[float, float]:
    """The mean and SD of the rewards' `inliers`. Constant ones have their own size as their scale."""
    if not rewards.size:
        return 0.0, 1.0
    rewards = rewards[inliers(rewards)]
    center = float(rewards.mean())
    return center, float(rewards.std()) if np.ptp(rewards) > 0 else abs(center) or 1.0


def inliers(rewards: np.ndarray) -> np.ndarray:
    """False for the few rewards, such as a stray 999999, that lie far beyond all the others.

    Those are over 10 times as far from the median as any other and at most 1% of all, or over 1,000 times and
    at most a quarter. A gap is asked for, and not a multiple of a robust SD, since real payoffs have long
    tails: the Iowa gambling task's −1,250 is kept. So are rare wins among zeros, which are all the spread.
    """
    if not rewards.size:
        return np.ones(rewards.shape, bool)
    median = np.median(rewards)
    distance = np.abs(rewards - median)
    ranked = np.sort(distance, axis=None)
    rounding = 1e-10 * (abs(median) + min(ranked[-1], 1))
    spread_out = int(np.count_nonzero(ranked > rounding))  # half of these must stay, to give a scale
    limit = np.inf
    for factor, fraction in _STRAY:
        most = min(max(int(fraction * ranked.size), int(ranked.size >= 20)), spread_out // 2)
        tail = ranked[-most - 1 :]
        limit = tail[:-1][tail[1:] / factor > tail[:-1]].min(initial=limit)
    return distance <= limit
