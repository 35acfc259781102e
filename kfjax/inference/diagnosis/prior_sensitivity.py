"""How much of each parameter's posterior comes from the prior, and how much from the data.

Contraction is 1 − posterior variance / prior variance (Schad, Betancourt and Vasishth 2021, *Toward a
principled Bayesian workflow in cognitive science*). Both come from `robust_sd`, so it exists for heavy tails.

Power-scaling raises the prior or the likelihood to a power α, by importance weights ∝ p^(α − 1). Sensitivity
is the cumulative Jensen–Shannon distance that a marginal moves per unit of log₂ α, and counts from 0.05
(Kallioinen, Paananen, Bürkner and Vehtari 2024, *Detecting and diagnosing prior and likelihood sensitivity
with power-scaling*). As they advise, the random effects' distribution is not scaled with the prior.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from kfjax.inference.diagnosis.context import DiagnosticContext, robust_sd
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT, load_arviz

_ALPHAS = 1 / 1.01, 1.01


def tabulate_sensitivity(context: DiagnosticContext, r_hat: pd.Series) -> pd.DataFrame:
    """The mean, SD, contraction and sensitivities of each reported parameter."""
    reported = context.is_reported
    draws = context.pooled_values[:, reported]
    contraction = 1 - (robust_sd(draws) / robust_sd(context.prior_draws.values[:, reported])) ** 2
    # Chains that have not covered the posterior would make it look narrow beside the prior.
    unknown = context.parameter_mask(context.prior_draws.unsampled_sites) | (r_hat.to_numpy() > COVERED_R_HAT)
    scaled = [name not in context.random_effects for name in context.density.sites]
    log_priors = context.site_log_priors[..., scaled] if any(scaled) else context.site_log_priors
    columns = {
        "mean": draws.mean(axis=0),
        "sd": draws.std(axis=0, ddof=1),
        "contraction": np.where(unknown[reported], np.nan, contraction),
        "prior_sensitivity": _power_scale(draws, log_priors.sum(axis=-1).ravel()),
        "likelihood_sensitivity": _power_scale(draws, context.terms.likelihood.ravel()),
    }
    return pd.DataFrame(columns, index=pd.Index(context.reported_names(reported), name="parameter"))


def _power_scale(
    draws: Float[np.ndarray, "draws parameters"], log_term: Float[np.ndarray, " draws"]
) -> Float[np.ndarray, " parameters"]:
    """Each parameter's sensitivity to a power on one term of the density."""
    finite = np.isfinite(log_term)
    draws, log_term = draws[finite], log_term[finite]
    if np.ptp(log_term) < 1e-9:
        return np.zeros(draws.shape[1])
    # Powers this near 1 give nearly equal weights, which need no Pareto smoothing.
    weights = [np.exp((alpha - 1) * (log_term - np.median(log_term)))[None] for alpha in _ALPHAS]
    arviz = load_arviz()
    return np.array([arviz.power_scale_sense(each[None], *weights, *_ALPHAS) for each in draws.T])
