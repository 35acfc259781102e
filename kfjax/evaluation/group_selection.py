"""Random-effects Bayesian model selection, in which each participant may follow a different model.

    r ~ Dirichlet(1, …, 1)       the frequencies of K models in the population
    mₙ ~ Categorical(r)          participant n's model, under which their log evidence is Lₙₖ

Variational Bayes gives q(r) = Dirichlet(α) (Stephan et al. 2009). Rigoux et al. (2014) add the null
hypothesis that r = 1/K exactly, whose posterior probability is the Bayesian omnibus risk.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import integrate, special

_MAX_ITERATIONS, _TOLERANCE = 100_000, 1e-9
_TIE = 1e-6  # log scores that are this close count as equal

PerModel = Float[np.ndarray, " models"]
Scores = Float[np.ndarray, "participants models"]


class GroupSelection(NamedTuple):
    """The posterior over the models' frequencies.

    Attributes:
        alpha: The parameters of q(r).
        exceedance: The probability under q(r) that each model is the most common.
        omnibus_risk: The probability that all are equally common.
    """

    alpha: PerModel
    exceedance: PerModel
    omnibus_risk: float

    @property
    def frequency(self) -> PerModel:
        """The mean of q(r)."""
        return self.alpha / self.alpha.sum()

    @property
    def protected_exceedance(self) -> PerModel:
        """The exceedance probability, averaged over the null hypothesis and its alternative."""
        return (1 - self.omnibus_risk) * self.exceedance + self.omnibus_risk / len(self.alpha)


def select_models(log_evidence: Scores) -> GroupSelection:
    """Iterate q(mₙ = k) ∝ exp(Lₙₖ + E log rₖ) and αₖ = 1 + ∑ₙ q(mₙ = k), where E log rₖ = ψ(αₖ) − ψ(∑α).

    The omnibus risk is 1/(1 + exp(F₁ − F₀)). F₀ = ∑ₙ log(∑ₖ exp(Lₙₖ)/K) is the null's exact log evidence, and
    F₁ = ∑ₙ log ∑ₖ exp(Lₙₖ + E log rₖ) − KL(q(r) ‖ p(r)) is the variational bound on the alternative's.
    """
    n_participants, n_models = log_evidence.shape
    alpha = np.ones(n_models)
    for _ in range(_MAX_ITERATIONS):
        expected_log_r = special.digamma(alpha) - special.digamma(alpha.sum())
        log_joint = log_evidence + expected_log_r[None]
        previous, alpha = alpha, 1 + special.softmax(log_joint, axis=1).sum(axis=0)
        if np.abs(alpha - previous).max() < _TOLERANCE * n_participants:
            break
    kl = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum() - special.gammaln(n_models)
    kl += np.sum((alpha - 1) * expected_log_r)
    alternative = special.logsumexp(log_joint, axis=1).sum() - kl
    null = special.logsumexp(log_evidence - np.log(n_models), axis=1).sum()
    return GroupSelection(alpha, exceedance_probability(alpha), float(special.expit(null - alternative)))


def exceedance_probability(alpha: PerModel) -> PerModel:
    """P(rₖ is the largest) for r ~ Dirichlet(α), by quadrature.

    r is proportional to independent Gamma(αₖ) variables. If their CDFs are Gₖ, the probability is
    ∫₀¹ ∏ Gⱼ(Gₖ⁻¹(u)) du, with the product over j ≠ k.
    """

    def integrand(u: float) -> PerModel:
        cdf = special.gammainc(alpha[None], special.gammaincinv(alpha, u)[:, None])
        return np.prod(cdf, axis=1, where=~np.eye(len(alpha), dtype=bool))

    probability, _ = integrate.quad_vec(integrand, 0, 1, epsabs=1e-9)
    return probability / probability.sum()


def mark_best(log_scores: Scores) -> Scores:
    """1 for each participant's highest score, split equally in a tie, and 0 elsewhere."""
    best = log_scores >= log_scores.max(axis=1, keepdims=True) - _TIE
    return best / best.sum(axis=1, keepdims=True)
