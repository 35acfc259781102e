"""Move an SD between people on the log scale below a knee, and on its own scale above it.

Where the data hardly show such an SD, its logarithm has a long lower tail and a short, steep upper one, and
steps that suit the first diverge in the second. Where they do show it, the logarithm is about normal. So each
SD gets the knee under which its draws are most nearly normal.
"""

from typing import Any

import numpy as np

NO_KNEE = 20.0  # so far above a log SD that it makes no difference
_CANDIDATES = np.array([NO_KNEE, 2, 1, 0.5, 0, -0.5, -1])  # above the median log SD


def bent(straight: Any, knee: Any) -> tuple[Any, Any]:
    """The log SD that a coordinate stands for, and the log slope of that map, for NumPy or JAX arrays."""
    xp = straight.__array_namespace__()
    above = xp.log(xp.logaddexp(0, straight - knee))
    return knee + above, -xp.logaddexp(0, knee - straight) - above


def straightened(log_sd: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """The inverse of `bent`."""
    ratio = np.exp(log_sd - knee)
    return knee + ratio + np.log(-np.expm1(-ratio))


def best_knees(log_sds: np.ndarray) -> np.ndarray:
    """For each column of draws, by the likelihood of a normal with the Jacobian, as for a Box–Cox power."""
    knees = np.median(log_sds, axis=0) + _CANDIDATES[:, None, None]
    straight = straightened(log_sds, knees)
    misfit = straight.std(axis=1) * np.exp(bent(straight, knees)[1].mean(axis=1))
    return np.take_along_axis(knees[:, 0], misfit.argmin(axis=0)[None], axis=0)[0]
