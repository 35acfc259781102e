"""Empirical Bayes: the population and the shared parameters, by maximum marginal likelihood.

The unknowns are φ = (μ, log σ). μ holds the population's mean of each local parameter, in standard
coordinates, and the value of each shared one, in optimiser coordinates. σ holds the local parameters' SDs.

    φ̂ = argmax ∑ₙ ℓₙ(φ) + log p(φ)

ℓₙ is participant n's marginal log-likelihood (`marginal.py`), and p(φ) is the `Hyperprior`. This is the
objective of EM for hierarchical models of choice (Huys et al. 2011). The E step is the same, but the M step
is Newton's on the marginal likelihood itself, as in ECME (Liu and Rubin 1994), because plain EM converges
slowly wherever the data say little.

The E step gives each participant's g = ∂ℓ/∂μ and H = −∂²ℓ/∂μ². The derivatives in σ follow from those, since
a normal density obeys the heat equation ∂p/∂σ² = ½·∂²p/∂μ²:

    ∂ℓ/∂log σⱼ = σⱼ²·(gⱼ² − Hⱼⱼ)
    −∂²ℓ/∂μᵢ ∂log σⱼ ≈ 2σⱼ²·Hᵢⱼ·gⱼ
    −∂²ℓ/∂log σᵢ ∂log σⱼ ≈ 4σᵢ²σⱼ²·(gᵢ·Hᵢⱼ·gⱼ − Hᵢⱼ²/2) − 2δᵢⱼ·∂ℓ/∂log σⱼ

The gradient is exact. The other two are exact where ℓ is quadratic in μ.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import scipy  # its modules load on first use, which keeps a plain fit's start short

from kfjax.data.data import Data
from kfjax.inference import laplace
from kfjax.inference.hyperpriors import Hyperprior, build_hyperprior
from kfjax.inference.marginal import Integrator, Marginal, Surrogate
from kfjax.inference.objective import Prior, build_minimizer, default_prior, prior_box
from kfjax.models.model import Model
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.multistart import Multistart, Optima
from kfjax.population import priors
from kfjax.population.distribution import NormalPopulation
from kfjax.utils.modules import replace
from kfjax.utils.text import listing

MIN_PARTICIPANTS = 3
_MAX_STEPS, _MAX_ADAPTING_STEPS, _MAX_RESTARTS = 60, 20, 3
_TOLERANCE = 2e-3  # on a step's predicted gain in log-likelihood: a step of about 0.06 standard errors
_PROFILE_TOLERANCE = 0.05  # looser, since `profile_gradient` corrects for the step that is left
_TRUST_RADIUS = 0.7  # in any coordinate of φ
_MIN_EIGENVALUE = 1e-3  # of the information
_FLAT_SE = 10.0  # a standard error in optimiser coordinates that is as wide as the bounds
_MISSED_LOG_MASS = 1.0
_SCALES = {"real": "natural", "positive": "log", "unit": "log-odds"}
_REMEDY = 'rule them out: declare the support, as in kf.parameter("positive"), or use model.bound(...).'


class UndefinedLikelihoodError(ValueError):
    """The likelihood is NaN or 0 where the integral needs it, so there is no population to estimate."""


class Fitted(Protocol):
    """What a population is estimated from. A `Fit` has it."""

    @property
    def model(self) -> Model: ...

    @property
    def data(self) -> Data: ...

    @property
    def peaks(self) -> np.ndarray:
        """The local optima in natural units, as participants × optima × parameters, with the best first."""

    @property
    def group(self) -> pd.DataFrame | None: ...


class PopulationEstimate(NamedTuple):
    """An estimate φ of the population, with the objective's value, gradient and negative Hessian there.

    Attributes:
        shared: For each free parameter, whether it is shared.
        marginal: Each participant's part of the objective.
    """

    phi: np.ndarray
    shared: np.ndarray
    value: float
    gradient: np.ndarray
    information: np.ndarray
    marginal: Marginal
    converged: bool = False

    @property
    def distribution(self) -> NormalPopulation:
        return _to_distribution(self.phi, self.shared)

    @property
    def mean(self) -> np.ndarray:
        """μ."""
        return self.distribution.loc

    @property
    def sd(self) -> np.ndarray:
        """σ, of the local parameters only."""
        return np.diagonal(self.distribution.cholesky)

    @property
    def shared_values(self) -> np.ndarray:
        return self.mean[self.shared]

    @property
    def prior(self) -> Prior:
        """The population as each participant's prior. Shared parameters keep the default one."""
        prior, local = default_prior(self.shared, len(self.marginal.value)), ~self.shared
        prior.mean[local], prior.sd[local] = self.mean[local], self.sd
        return prior

    def covariance(self, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse information about φ given the `fixed` entries of μ, and which shared ones are flat."""
        free = np.flatnonzero(np.pad(~fixed, (0, len(self.sd)), constant_values=True))
        block, covariance = np.ix_(free, free), np.zeros_like(self.information)
        covariance[block] = np.linalg.inv(_make_positive_definite(self.information[block]))
        return covariance, self.shared & (np.diagonal(covariance)[: len(fixed)] > _FLAT_SE**2)


def _to_distribution(phi: np.ndarray, shared: np.ndarray) -> NormalPopulation:
    """The population that φ stands for, in the coordinates of μ."""
    mean, log_sd = np.split(phi, [len(shared)])
    return NormalPopulation.independent(mean, np.exp(log_sd), np.eye(len(shared))[:, ~shared])


@dataclasses.dataclass(frozen=True)
class MarginalLikelihood:
    """The objective ∑ₙ ℓₙ(φ) + log p(φ).

    Attributes:
        search: Evaluates each participant's likelihood, and finds their modes.
        profiled: For a profile, the index of a shared parameter that `maximize` keeps fixed.
    """

    search: Multistart
    shared: np.ndarray
    hyperprior: Hyperprior
    profiled: int | None = None

    @classmethod
    def of(cls, model: Model, search: Multistart, method: str) -> "MarginalLikelihood":
        """The population takes the place of any priors in `search`."""
        if search.minimizer.objective.priors:
            objective = replace(search.minimizer.objective, priors={})
            minimizer = dataclasses.replace(search.minimizer, objective=objective)
            search = dataclasses.replace(search, minimizer=minimizer)
        return cls(search, model.table.is_shared, build_hyperprior(model, search.box, method))

    def estimate(self, modes: Optima) -> tuple[PopulationEstimate, Optima]:
        """φ̂, starting from everyone's `modes` under the default priors, and their modes under φ̂.

        The nodes of an integral follow one mode, which under φ̂ may not be the one with the most mass. So the
        modes are searched for again, and if that finds mass that the nodes missed, the search for φ̂ restarts.
        """
        columns = np.flatnonzero(self.shared)
        phi = np.concatenate([np.where(self.shared, modes.x[0], 0), np.zeros(np.sum(~self.shared))])
        surrogate, _ = self._expand_at_modes(modes, default_prior(self.shared, self.search.n_rows))
        for _ in range(_MAX_RESTARTS):
            best = self.maximize(phi, surrogate)
            modes = self.search.fix(columns, best.shared_values).solve(best.prior, warm=modes.x)
            at_modes, log_evidence = self._expand_at_modes(modes, best.prior)
            missed = log_evidence > best.marginal.value + _MISSED_LOG_MASS
            if missed.mean() < 0.01:
                break
            fields = zip(at_modes, best.marginal.surrogate, strict=True)
            phi, surrogate = best.phi, Surrogate(*(np.where(missed, new.T, old.T).T for new, old in fields))
        return best, modes

    def maximize(self, phi: np.ndarray, surrogate: Surrogate) -> PopulationEstimate:
        """Damped, projected Newton steps from `phi`, within the hyperprior's support.

        The value has more sampling error than the gradient, so there is no line search. Instead the damping
        is halved whenever the gradient along a step shows that it overshot.
        """
        lower, upper = self._bounds(phi)
        current, damping, adapting = self.evaluate(np.clip(phi, lower, upper), surrogate), 1.0, True
        for iteration in range(_MAX_STEPS):
            step = _newton_step(current, lower, upper)
            gain = damping * (current.gradient @ step) / 2
            if (iteration and gain < _TOLERANCE) or (self.profiled is not None and gain < _PROFILE_TOLERANCE):
                return current._replace(converged=True)
            if adapting:
                surrogate = current.marginal.surrogate
                # Near the optimum the surrogates are frozen, so that the search ends on one smooth function.
                adapting = iteration == 0 or (iteration < _MAX_ADAPTING_STEPS and gain > len(phi) / 2)
            step *= damping * _TRUST_RADIUS / max(np.abs(step).max(), _TRUST_RADIUS)
            new = self.evaluate(np.clip(current.phi + step, lower, upper), surrogate)
            overshot = new.gradient @ step < -(current.gradient @ step) / 2
            current, damping = new, damping / 2 if overshot else min(1.25 * damping, 1)
        return current

    def profile_gradient(self, at: PopulationEstimate) -> float:
        """The derivative in the `profiled` parameter, after one more Newton step in the rest of φ."""
        return (at.gradient - at.information @ _newton_step(at, *self._bounds(at.phi)))[self.profiled]

    def evaluate(self, phi: np.ndarray, surrogate: Surrogate) -> PopulationEstimate:
        """The objective and its derivatives at `phi`, by the equations of the module's docstring."""
        local, distribution = ~self.shared, _to_distribution(phi, self.shared)
        marginal = Integrator(self.search, self.shared, self.profiled)(distribution, surrogate)
        if not (usable := np.isfinite(marginal.value)).any():
            raise UndefinedLikelihoodError(
                "Everyone's likelihood is NaN or 0 at values that the search for the population reached, so "
                f"it cannot be estimated. If your rule or learner fails for some values, {_REMEDY}"
            )
        variance, (g, h) = distribution.sd[local] ** 2, _local_derivatives(marginal, local)
        by_log_sd = variance * np.sum(g**2 - np.diagonal(h, axis1=1, axis2=2), axis=0)
        cross = 2 * variance * np.einsum("pij,pj->ij", marginal.neg_hessian[:, :, local], g)
        by_variances = np.einsum("pi,pij,pj->ij", g, h, g) - np.sum(h**2, axis=0) / 2
        among_sds = 4 * np.outer(variance, variance) * by_variances - 2 * np.diag(by_log_sd)
        information = np.block([[marginal.neg_hessian.sum(axis=0), cross], [cross.T, among_sds]])
        log_prior, prior_gradient, prior_information = self.hyperprior(phi)
        return PopulationEstimate(
            phi=phi,
            shared=self.shared,
            value=marginal.value[usable].sum() + log_prior,
            gradient=np.concatenate([marginal.gradient.sum(axis=0), by_log_sd]) + prior_gradient,
            information=information + np.diag(prior_information),
            marginal=marginal,
        )

    def _bounds(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fixed = np.arange(len(phi)) == self.profiled
        return np.where(fixed, phi, self.hyperprior.lower), np.where(fixed, phi, self.hyperprior.upper)

    def _expand_at_modes(self, modes: Optima, prior: Prior) -> tuple[Surrogate, np.ndarray]:
        """Each log-likelihood's Taylor expansion at its posterior mode, and Laplace's approximation to ℓ."""
        local, normal = (
            np.flatnonzero(~self.shared),
            laplace.approximate(self.search, modes, prior, self.shared),
        )
        if normal.undefined.any():
            names = np.compress(normal.undefined.any(axis=0), self.search.minimizer.objective.transform.names)
            raise UndefinedLikelihoodError(
                f"The model gives NaN for values of {listing(names.tolist())} next to some estimates. EM and "
                f"shared parameters average the likelihood over such values, so {_REMEDY}"
            )
        # The likelihood's derivatives are the posterior's less the prior's.
        gradient = np.where(self.shared, 0, (normal.mode - prior.mean) / prior.sd**2 - normal.gradient)
        covariance, neg_hessian = (
            normal.covariance[:, local[:, None], local],
            np.zeros_like(normal.covariance),
        )
        neg_hessian[:, local[:, None], local] = np.linalg.inv(covariance) - np.diag(prior.sd[local] ** -2.0)
        point = Integrator(self.search, self.shared).from_optimizer(modes.x)

        local_prior = prior._replace(weight=np.where(self.shared, 0.0, 1.0))
        log_joint = -self.search.minimizer.evaluate(np.arange(self.search.n_rows), modes.x, local_prior).value
        log_volume = np.linalg.slogdet(2 * np.pi * covariance).logabsdet / 2
        return Surrogate(point, gradient, neg_hessian), log_joint + log_volume


def _local_derivatives(marginal: Marginal, local: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each participant's g and H in the means of the local parameters."""
    return marginal.gradient[:, local], marginal.neg_hessian[:, local][:, :, local]


def _newton_step(at: PopulationEstimate, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """information⁻¹·gradient, in the coordinates that no bound is active on."""
    active = ((at.phi <= lower) & (at.gradient <= 0)) | ((at.phi >= upper) & (at.gradient >= 0))
    free, step = np.flatnonzero(~active), np.zeros(len(active))
    information = _make_positive_definite(at.information[np.ix_(free, free)])
    step[free] = np.linalg.solve(information, at.gradient[free])
    return step


def _make_positive_definite(matrix: np.ndarray) -> np.ndarray:
    """Take each eigenvalue's size, so that a step is finite and uphill (Nocedal and Wright 2006, §3.4)."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), _MIN_EIGENVALUE)) @ vectors.T


def has_population(model: Model, n_participants: int) -> bool:
    """Whether a population can be estimated, which needs gradients, local parameters and a few people."""
    return n_participants >= MIN_PARTICIPANTS and model.smooth and not model.table.is_shared.all()


def estimate_group_table(fit: Fitted) -> pd.DataFrame | None:
    """The `group_table` for a fit by any method, or None where no population can be estimated."""
    if not has_population(fit.model, len(fit.data.participants)):
        return None
    if fit.group is not None and "sd_ml" in fit.group and fit.group["sd"].notna().all():
        return fit.group
    try:
        _, best = maximize_marginal_likelihood(fit)
    except UndefinedLikelihoodError:
        return None
    return group_table(fit.model.transform, best)


def maximize_marginal_likelihood(
    fit: Fitted, **options: Any
) -> tuple[MarginalLikelihood, PopulationEstimate]:
    """The marginal likelihood of a fit's model and data, without the user's priors, and its maximum.

    `options` are the search's checkpoint and progress.
    """
    model, transform, shared = fit.model, fit.model.transform, fit.model.table.is_shared
    box, starts = prior_box(transform, {}), transform.starts(4 + len(transform), 0)
    search = Multistart(build_minimizer(model, fit.data), box, starts, **options)
    optima = np.clip(transform.to_optimizer(fit.peaks), *box)
    given_shared = search.fix(np.flatnonzero(shared), optima[0, 0, shared])
    modes = given_shared.solve(default_prior(shared, search.n_rows), warm=optima, cold=False)
    likelihood = MarginalLikelihood.of(model, search, "ml")
    best, _ = likelihood.estimate(modes)
    return likelihood, best


def group_table(transform: ParameterTransform, estimate: PopulationEstimate) -> pd.DataFrame:
    """For each local parameter: its quantiles in natural units, and its linked mean and SD with errors."""
    local, (center, unit) = ~estimate.shared, transform.prior_moments
    standard = estimate.distribution._replace(loc=estimate.prior.mean)
    columns = {
        name: np.clip(quantile, transform.ranges.lower, transform.ranges.upper)
        for name, quantile in standard.summary(transform.from_standard).items()
    }
    covariance, _ = estimate.covariance(np.zeros(len(local), bool))
    columns |= {
        "scale": np.array([_SCALES[support] for support in transform.supports]),
        "mean": center + unit * standard.loc,
        "sd": unit * standard.sd,
        "mean_se": unit * np.sqrt(np.diagonal(covariance)[: len(local)]),
    }
    table = pd.DataFrame(columns, index=pd.Index(list(transform.names), name="parameter"))[local]
    return table.assign(**{name: unit[local] * sd for name, sd in _sd_intervals(estimate).items()})


def _sd_intervals(estimate: PopulationEstimate) -> dict[str, np.ndarray]:
    """Each SD's 95% interval, which may reach 0, and `sd_ml`, its mode on a scale on which it may be 0.

    It treats each parameter as a one-way random-effects model. Participants' estimates vary by v = σ² + e²,
    where e is their standard error. From n participants, n·v̂/v is χ² with n − 1 degrees of freedom, and the
    information about σ² is n/2v². So v follows from the information, after the other SDs have adjusted.
    n is the effective number of participants, (∑H)²/∑H² (Satterthwaite 1946).
    """
    variance, (g, h) = estimate.sd**2, _local_derivatives(estimate.marginal, ~estimate.shared)
    precision = np.diagonal(h, axis1=1, axis2=2)
    weight = np.maximum(precision, 1e-12)
    n_effective = np.maximum(weight.sum(axis=0) ** 2 / np.sum(weight**2, axis=0), MIN_PARTICIPANTS)
    # Centre g. If its prior has pulled μ away from everyone, that is no sign that they differ.
    g = g - weight * g.sum(axis=0) / weight.sum(axis=0)
    score = np.sum(g**2 - precision, axis=0) / 2  # in σ², with the expected information ∑H²/2
    # The Jacobian of log σ adds information of its own, which keeps the matrix invertible.
    from_jacobian, from_prior = 1 / (2 * variance**2), 1 / (2 * priors.SD_SCALE**4)  # 1/Var(σ²)
    joint = np.sum(h**2, axis=0) / 2 + np.diag(from_jacobian)
    information = 1 / np.diagonal(np.linalg.inv(joint)) - from_jacobian + from_prior

    total = np.sqrt(n_effective / (2 * information))
    error = total - variance
    total_at_maximum = total + np.maximum(score / information, -variance)  # by one step of Fisher scoring
    chi_square = scipy.stats.chi2.ppf([[0.975], [0.025]], n_effective - 1)
    lower, upper = total_at_maximum * n_effective / chi_square - error
    return {
        "sd_lower": np.sqrt(np.clip(lower, 0, variance)),
        "sd_upper": np.sqrt(np.maximum(upper, variance)),
        "sd_ml": np.sqrt(np.maximum(variance - 1 / (2 * variance * information), 0)),
    }
