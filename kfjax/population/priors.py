"""The default priors of a population, for EM, NUTS and recovery.

Each parameter declares a typical range. Let N(m, s) be the normal on the linked scale that puts 95% of its
mass there, which is also the default prior of one participant's value. Then

    μ ~ Normal(m, s)          σ ~ HalfNormal(s)            the mean and SD (Gelman 2006)
    μ ~ Normal(0, s)          σ ~ HalfNormal(s/2)          the same for a difference between conditions
    β ~ Normal(0, 2s)                                      a difference between groups
    Ω ~ LKJ(1)                                             any correlations: uniform over their matrices

The scales below are in units of s, which are those of the standard coordinates (η − m)/s.
"""

import numpy as np

MEAN_SCALE = 1.0
SD_SCALE = 1.0
SHIFT_SD_SCALE = 0.5
EFFECT_SCALE = 2.0  # two groups may lie at opposite ends of the typical range, which is 2 × 1.96 wide
LKJ_CONCENTRATION = 1.0


def mean_log_prior(mean: np.ndarray, scale: float = MEAN_SCALE) -> np.ndarray:
    """log p(μ) in standard coordinates, up to a constant."""
    return -((mean / scale) ** 2) / 2


def sd_log_prior(sd: np.ndarray) -> np.ndarray:
    """log p(σ) in standard coordinates, up to a constant."""
    return -((sd / SD_SCALE) ** 2) / 2
