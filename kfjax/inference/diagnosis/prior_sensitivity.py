"""How much of each parameter's posterior comes from the prior, and how much from the data."""

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis.context import Survey, spread
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT

# The power that the prior or the likelihood is raised to, and its inverse.
_POWER = 1.01


def table(survey: Survey, r_hat: pd.Series) -> pd.DataFrame:
    """The mean, SD, contraction and sensitivities of each reported parameter.

    Contraction is 1 − posterior variance / prior variance, with both taken from central 68% intervals so that
    it exists for heavy tails. Sensitivity is that of Kallioinen, Paananen, Bürkner and Vehtari (2024),
    *Detecting and diagnosing prior and likelihood sensitivity with power-scaling*. As they advise, the random
    effects' distribution is not scaled with the prior.
    """
    reported = survey.parameters(survey.reported)
    draws = survey.values.reshape(-1, len(reported))[:, reported]
    contraction = 1 - (spread(draws) / spread(survey.prior_values[:, reported])) ** 2
    # Chains that have not covered the posterior would make it look narrow beside the prior.
    unknown = survey.parameters(survey.without_sampler) | (r_hat.to_numpy() > COVERED_R_HAT)
    top = [name not in survey.effects for name in survey.density.sites]
    columns = {
        "mean": draws.mean(axis=0),
        "sd": draws.std(axis=0, ddof=1),
        "contraction": np.where(unknown[reported], np.nan, contraction),
        "prior_sensitivity": sensitivity(
            draws, survey.log_priors[..., top if any(top) else slice(None)].sum(-1)
        ),
        "likelihood_sensitivity": sensitivity(draws, survey.terms[..., 1]),
    }
    return pd.DataFrame(columns, index=pd.Index(survey.names(reported), name="parameter"))


def sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """How far each column moves, in cumulative Jensen–Shannon distance, per doubling of the power."""
    from arviz_stats.base import array_stats

    finite = np.isfinite(log_density.ravel())
    draws, log_density = draws[finite], log_density.ravel()[finite]
    if np.ptp(log_density) < 1e-9:
        return np.zeros(draws.shape[1])
    # Powers this near 1 give nearly equal weights, which need no Pareto smoothing.
    centred = log_density - np.median(log_density)
    lower, upper = (np.exp((power - 1) * centred)[None] for power in (1 / _POWER, _POWER))
    return np.array(
        [array_stats.power_scale_sense(each[None], lower, upper, 1 / _POWER, _POWER) for each in draws.T]
    )
