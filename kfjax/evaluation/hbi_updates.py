"""The variational updates of hierarchical Bayesian inference (HBI; Piray et al. 2019).

    m ~ Dirichlet(1, …, 1)                            the frequencies of K models
    zₙ ~ Categorical(m)                               participant n's model
    τ ~ Gamma(½, σ₀),    μ ~ N(a₀, 1/τ)               for each parameter of each model
    xₙ ~ N(μ, 1/τ)                                    participant n's value, on the linked scale

The posterior is approximated by q(m)·q(μ, τ)·∏ₙ q(zₙ)·q(xₙ | zₙ), where each q(xₙ | zₙ) is Laplace's normal,
with the mode xₙ and the variance vₙ. With the responsibilities rₙ = q(zₙ = k), each model repeats

    N = ∑rₙ,    b = 1 + N,    ν = ½ + N/2,    a = (a₀ + ∑rₙ·xₙ)/b
    σ = σ₀ + (∑rₙ·((xₙ − a)² + vₙ) + (a − a₀)²)/2
    log ρₙ = log ∫ p(dataₙ | x)·N(x; a, σ/ν) dx + (d/2)·(ψ(ν) − log ν − 1/b)

and then rₙ ∝ ρₙ·exp ψ(1 + N) over the models. d is the number of parameters, and ψ the digamma function.

The authors' a₀ = 0 and σ₀ = 0.01 are for logits and logarithms, and for rewards of ±1. So a parameter is
first divided by its declared unit, in which the scale of rewards with two values is half their distance. a₀
is kept within one SD of the default prior's mean, since a logit of 0 is no typical lapse. All is computed in
the standard coordinates of `models/transforms.py`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from kfjax.data.data import Data
from kfjax.inference import laplace
from kfjax.inference.fit import FitOptions, build_search
from kfjax.inference.objective import default_prior
from kfjax.models.likelihood import log_likelihoods
from kfjax.models.model import Model
from kfjax.optimize.multistart import AGREEMENT, Multistart
from kfjax.optimize.solver import Status
from kfjax.utils.modules import replace

_PRIOR_SHAPE, _PRIOR_RATE = 0.5, 0.01  # of τ
_FIRST_SD = 2.5  # of the prior under which everyone is first fitted to every model
_MAX_ITERATIONS, _MAX_RESTARTS = 1000, 3
_TOLERANCE = 5e-4  # on the change of any responsibility, and of any mean or log SD
_NULL_TOLERANCE = 5e-3  # only its bound is used, whose error is of second order
_PRIOR_DRAWS = 10_001


class NormalGamma(NamedTuple):
    """τ ~ Gamma(shape, rate) and μ ~ N(mean, 1/(weight·τ)), for each parameter."""

    mean: np.ndarray
    weight: float
    shape: float
    rate: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        """1/√E τ, which is the SD between participants."""
        return np.sqrt(self.rate / self.shape)

    @property
    def mean_scale(self) -> np.ndarray:
        """The scale of μ's marginal, which is Student's t with 2·shape degrees of freedom."""
        return self.sd / np.sqrt(self.weight)

    def update(self, responsibility: np.ndarray, mode: np.ndarray, variance: np.ndarray) -> "NormalGamma":
        """The posterior from this prior. It never divides by N, which is 0 for a model that nobody uses."""
        weight = self.weight + (n := responsibility.sum())
        mean = (self.weight * self.mean + responsibility @ mode) / weight
        squares = responsibility @ ((mode - mean) ** 2 + variance) + self.weight * (mean - self.mean) ** 2
        return NormalGamma(mean, weight, self.shape + n / 2, self.rate + squares / 2)

    def divergence(self, prior: "NormalGamma") -> float:
        """KL(self ‖ prior)."""
        ratio = prior.weight / self.weight
        of_mean = (ratio - 1 - np.log(ratio) + prior.weight * ((self.mean - prior.mean) / self.sd) ** 2) / 2
        of_precision = (
            (self.shape - prior.shape) * special.digamma(self.shape)
            + (special.gammaln(prior.shape) - special.gammaln(self.shape))
            + prior.shape * np.log(self.rate / prior.rate)
            + self.shape * (prior.rate / self.rate - 1)
        )
        return float(np.sum(of_mean + of_precision))


class Individuals(NamedTuple):
    """Everyone's q(x | z) under one model.

    Attributes:
        x: The modes in optimiser coordinates, from which the next search starts.
        log_evidence: Under the normal prior that they were fitted with. It is NaN next to a NaN likelihood.
    """

    x: np.ndarray
    mode: np.ndarray
    covariance: np.ndarray
    log_evidence: np.ndarray
    converged: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.diagonal(self.covariance, axis1=1, axis2=2)


@dataclasses.dataclass(frozen=True)
class Component:
    """One model of the mixture.

    Attributes:
        search: For its participants' modes, or None if it has no parameter.
        first: Everyone's separate fit, under a wide prior.
    """

    search: Multistart | None
    prior: NormalGamma
    first: Individuals

    @classmethod
    def of(cls, model: Model, data: Data, options: FitOptions) -> "Component":
        if not model.parameters:
            log_evidence, none = log_likelihoods(model, {}, data), np.zeros((len(data.participants), 0))
            first = Individuals(
                none, none, np.zeros((len(none), 0, 0)), log_evidence, np.ones(len(none), bool)
            )
            return cls(None, NormalGamma(np.zeros(0), 1.0, _PRIOR_SHAPE, np.zeros(0)), first)
        search, (mean, unit) = (
            build_search(replace(model, priors={}), data, options),
            _prior_mean_and_unit(model, data),
        )
        prior = NormalGamma(mean, 1.0, _PRIOR_SHAPE, _PRIOR_RATE * unit**2)
        return cls(search, prior, _fit(search, mean, _FIRST_SD * unit, None, cold=True))

    def refit(self, group: NormalGamma, before: Individuals, *, cold: bool = False) -> Individuals:
        """Everyone's fit under the `group`, from their modes `before`, and if `cold` from all starts too."""
        return before if self.search is None else _fit(self.search, group.mean, group.sd, before.x, cold=cold)


def _prior_mean_and_unit(model: Model, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """a₀, and the length of 1 in the authors' coordinates. A user's prior puts a₀ at its median."""
    transform = model.transform
    supports, ranges, (_, sd) = np.array(transform.supports), transform.ranges, transform.prior_moments
    unit, outcomes = ranges.unit, np.unique(data.flat_trials().shown_rewards()[1])
    if len(outcomes) == 2 and model.scales is not None and not model.scales.stated:
        unit = model.resolve(scale=float(np.ptp(outcomes)) / 2).transform.ranges.unit
    neutral = np.select([supports == "real", supports == "positive"], [ranges.origin, unit], 0.5)
    values = transform.from_standard(np.clip(transform.to_standard(neutral), -1, 1))
    for name, prior in model.table.stated_priors.items():
        with jax.enable_x64(True):
            try:
                median = prior.icdf(0.5)
            except (NotImplementedError, ImportError):
                median = np.median(prior.sample(jax.random.key(0), (_PRIOR_DRAWS,)))
        values[transform.names.index(name)] = median
    mean = transform.to_standard(np.clip(values, ranges.lower, ranges.upper))
    return mean, np.where(supports == "real", unit, 1) / sd


def _fit(
    search: Multistart, mean: np.ndarray, sd: np.ndarray, warm: np.ndarray | None, *, cold: bool
) -> Individuals:
    shared = np.zeros(len(mean), bool)
    prior = default_prior(shared, search.n_rows)._replace(mean=mean, sd=sd)
    optima = search.solve(prior, warm=warm, cold=cold)
    with np.errstate(invalid="ignore", over="ignore"):  # where a likelihood is 0
        normal = laplace.truncate_to_bounds(search, laplace.approximate(search, optima, prior, shared), prior)
    possible = np.isfinite(optima.value)
    log_evidence = np.where(possible, normal.log_evidence, -np.inf)
    return Individuals(
        optima.x, normal.mode, normal.covariance, log_evidence, optima.status == Status.CONVERGED
    )


def mean_standard_error(
    group: NormalGamma, individuals: Individuals, responsibility: np.ndarray
) -> np.ndarray:
    """Of μ, with each participant's x integrated out.

    q(μ) takes every xₙ as known, and so is too narrow where the trials say little. With T = diag(τ) and the
    covariance Cₙ of q(xₙ), the information about μ is only T + ∑rₙ·(T − T·Cₙ·T) (Louis 1982).
    """
    relative = np.eye(len(group.sd)) - individuals.covariance / np.outer(group.sd, group.sd)
    values, vectors = np.linalg.eigh(np.einsum("n,nij->ij", responsibility, relative))
    return group.sd * np.sqrt(vectors**2 @ (1 / (1 + np.maximum(values, 0))))


class Mixture(NamedTuple):
    """The approximate posterior.

    Attributes:
        responsibilities: Participants × models.
        lower_bound: On the log evidence of the whole study.
    """

    groups: list[NormalGamma]
    individuals: list[Individuals]
    responsibilities: np.ndarray
    lower_bound: float
    converged: bool = False


def fit_mixture(components: Sequence[Component], *, null: bool, progress: Callable[[], object]) -> Mixture:
    """Iterate to a fixed point. Under the `null` hypothesis, every responsibility stays at 1/K.

    Each participant's search follows one mode. So at the end all starts are tried again, and if they find a
    better mode that matters, the iteration goes on from there.
    """
    individuals = [each.first for each in components]
    possible = np.column_stack([np.isfinite(each.log_evidence) for each in individuals])
    current, restarts = Mixture([each.prior for each in components], individuals, 1.0 * possible, -np.inf), 0
    for _ in range(_MAX_ITERATIONS):
        previous, current = current, _step(components, current, null=null)
        progress()
        if np.isnan(current.lower_bound):
            break
        if _change(previous, current) < (_NULL_TOLERANCE if null else _TOLERANCE):
            if null or restarts == _MAX_RESTARTS:
                return current._replace(converged=True)
            restarts, searched = restarts + 1, _step(components, current, null=null, cold=True)
            if not searched.lower_bound > current.lower_bound + AGREEMENT:
                return current._replace(converged=True)
            current = searched
    return current


def _step(components: Sequence[Component], before: Mixture, *, null: bool, cold: bool = False) -> Mixture:
    """Update the groups and the frequencies, then the individuals, and then the responsibilities."""
    groups, individuals, log_rho = [], [], []
    for component, own, responsibility in zip(
        components, before.individuals, before.responsibilities.T, strict=True
    ):
        groups.append(group := component.prior.update(responsibility, own.mode, own.variance))
        individuals.append(own := component.refit(group, own, cold=cold))
        uncertainty = special.digamma(group.shape) - np.log(group.shape) - 1 / group.weight
        log_rho.append(own.log_evidence + len(group.mean) / 2 * uncertainty)
    scores = np.column_stack(log_rho)
    penalty = sum(group.divergence(each.prior) for group, each in zip(groups, components, strict=True))
    if null:
        equal = np.full(scores.shape, 1 / len(components))
        return Mixture(groups, individuals, equal, float(scores.mean(axis=1).sum() - penalty))
    alpha = 1 + before.responsibilities.sum(axis=0)
    log_frequency = special.digamma(alpha) - special.digamma(alpha.sum())
    penalty += special.gammaln(alpha.sum()) - special.gammaln(alpha).sum() - special.gammaln(len(alpha))
    penalty += (alpha - 1) @ log_frequency
    bound = special.logsumexp(scores + log_frequency, axis=1).sum() - penalty
    return Mixture(groups, individuals, special.softmax(scores + log_frequency, axis=1), float(bound))


def _change(before: Mixture, after: Mixture) -> float:
    changes = [(after.responsibilities - before.responsibilities).ravel()]
    for old, new in zip(before.groups, after.groups, strict=True):
        changes += [new.mean - old.mean, np.log(new.sd / old.sd)]
    return float(np.abs(np.concatenate(changes)).max())
