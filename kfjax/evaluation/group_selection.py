"""Random-effects model selection, which lets each person follow a different model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import integrate, special

_ITERATIONS, _TOLERANCE = 100_000, 1e-9


class Selection(NamedTuple):
    """The Dirichlet posterior over how common each model is.

    Attributes:
        exceedance: The probability that each model is the most common.
        omnibus_risk: The probability that all are equally common.
    """

    alpha: Float[np.ndarray, " models"]
    exceedance: Float[np.ndarray, " models"]
    omnibus_risk: float

    @property
    def protected_exceedance(self) -> Float[np.ndarray, " models"]:
        return (1 - self.omnibus_risk) * self.exceedance + self.omnibus_risk / len(self.alpha)


def random_effects(log_evidence: Float[np.ndarray, "participants models"]) -> Selection:
    """Variational Bayes under a Dirichlet(1) prior (Stephan et al. 2009; Rigoux et al. 2014)."""
    people, models = log_evidence.shape
    alpha = np.ones(models)
    for _ in range(_ITERATIONS):
        log_frequency = special.digamma(alpha) - special.digamma(alpha.sum())
        old, alpha = alpha, 1 + special.softmax(log_evidence + log_frequency[None], axis=1).sum(axis=0)
        if np.abs(alpha - old).max() < _TOLERANCE * people:
            break
    from_prior = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum() - special.gammaln(models)
    from_prior += np.sum((alpha - 1) * log_frequency)
    unequal = special.logsumexp(log_evidence + log_frequency[None], axis=1).sum() - from_prior
    equal = special.logsumexp(log_evidence - np.log(models), axis=1).sum()
    return Selection(alpha, exceedance(alpha), float(special.expit(equal - unequal)))


def exceedance(alpha: Float[np.ndarray, " models"]) -> Float[np.ndarray, " models"]:
    """The probability that each part of a Dirichlet is the largest, from independent gamma variables."""

    def given(quantile: float) -> np.ndarray:
        below = special.gammainc(alpha[None], special.gammaincinv(alpha, quantile)[:, None])
        return np.prod(below, axis=1, where=~np.eye(len(alpha), dtype=bool))

    probability = integrate.quad_vec(given, 0, 1, epsabs=1e-9)[0]
    return probability / probability.sum()


def wins(scores: Float[np.ndarray, "participants models"]) -> Float[np.ndarray, "participants models"]:
    """1 for each participant's highest score, shared equally in a tie."""
    best = scores >= scores.max(axis=1, keepdims=True) - 1e-6
    return best / best.sum(axis=1, keepdims=True)
