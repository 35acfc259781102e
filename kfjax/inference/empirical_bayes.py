"""The normal population of people's own parameters, and the shared parameters, by marginal likelihood.

The E step integrates out each person's own parameters (`marginal.py`). The M step is Newton's on the marginal
likelihood itself, as in ECME (Liu and Rubin 1994), because plain EM crawls wherever the data say little.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from kfjax.inference import laplace
from kfjax.inference.hyperpriors import Hyperprior, hyperprior
from kfjax.inference.marginal import Integrator, Marginal, Surrogate
from kfjax.inference.objective import Prior, build_minimizer, default_prior, prior_box
from kfjax.models.model import Model
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.multistart import Multistart, Optima
from kfjax.utils.modules import replace
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from kfjax.inference.fit_result import Fit

_FEWEST = 3  # participants from whom a population is estimated
_STEPS, _ADAPTING_STEPS, _RESTARTS = 60, 20, 3
_TOLERANCE = 2e-3  # in log-likelihood, which is a step of about 0.06 standard errors
_TOLERANCE_WHEN_HELD = 0.05  # `profile_slope` allows for what is left
_LONGEST_STEP = 0.7  # in any coordinate of φ
_LEAST_CURVATURE = 1e-3
_FLAT = 10.0  # a standard error in search coordinates, which is as wide as the bounds
_HALF_NORMAL = 0.5  # 1/var(σ²) under the default prior of an SD
_MISSED_MASS = 1.0  # in log-likelihood
_SCALES = {"real": "natural", "positive": "log", "unit": "log-odds"}
_REMEDY = 'rule them out: declare the support, as in kf.parameter("positive"), or use model.bound(...).'


class UndefinedLikelihoodError(ValueError):
    """The likelihood is NaN or 0 where the integral needs it, so there is no population to estimate."""


class Population(NamedTuple):
    """A value of φ (see `Hyperprior`), with the log posterior of φ there and its derivatives."""

    phi: np.ndarray
    shared: np.ndarray
    value: float
    gradient: np.ndarray
    information: np.ndarray
    marginal: Marginal
    converged: bool = False

    @property
    def mean(self) -> np.ndarray:
        return self.phi[: len(self.shared)]

    @property
    def sd(self) -> np.ndarray:
        """Of the parameters that are not shared."""
        return np.exp(self.phi[len(self.shared) :])

    @property
    def common(self) -> np.ndarray:
        """The shared parameters, in search coordinates."""
        return self.mean[self.shared]

    def covariance(self, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of φ given the parameters that are `held`, and which parameters the data leave flat."""
        free = np.flatnonzero(np.pad(~held, (0, len(self.sd)), constant_values=True))
        covariance = np.zeros_like(self.information)
        covariance[np.ix_(free, free)] = np.linalg.inv(_positive(self.information[np.ix_(free, free)]))
        return covariance, self.shared & (np.diagonal(covariance)[: len(held)] > _FLAT**2)

    @property
    def prior(self) -> Prior:
        """The population as each person's prior. Shared parameters keep their own."""
        prior = default_prior(self.shared, len(self.marginal.value))
        prior.mean[~self.shared], prior.sd[~self.shared] = self.mean[~self.shared], self.sd
        return prior


@dataclasses.dataclass(frozen=True)
class MarginalLikelihood:
    """The sum of everyone's marginal log-likelihoods and the log hyperprior, as a function of φ.

    Attributes:
        held: A shared parameter that `maximize` leaves where it starts.
    """

    search: Multistart
    shared: np.ndarray
    hyperprior: Hyperprior
    held: int | None = None

    @classmethod
    def of(cls, model: Model, search: Multistart, method: str) -> "MarginalLikelihood":
        """The population takes the place of any priors in `search`."""
        if search.minimizer.objective.priors:
            minimizer = dataclasses.replace(
                search.minimizer, objective=replace(search.minimizer.objective, priors={})
            )
            search = dataclasses.replace(search, minimizer=minimizer)
        shared = model.table.is_shared
        return cls(search, shared, hyperprior(model, shared, search.box, method))

    def estimate(self, modes: Optima) -> tuple[Population, Optima]:
        """The best φ, from everyone's `modes` under the default priors, and their modes under it."""
        prior, columns = default_prior(self.shared, self.search.count), np.flatnonzero(self.shared)
        mean = np.where(self.shared, modes.x[0], 0)
        phi = np.concatenate([mean, np.zeros(np.sum(~self.shared))])
        surrogate = self._at_modes(modes, prior)[0]
        for _ in range(_RESTARTS):
            population = self.maximize(phi, surrogate)
            phi, prior = population.phi, population.prior
            modes = self.search.pinned(columns, population.common).solve(prior, warm=modes.x)
            # The nodes follow one mode, which under the final population may not hold the most mass.
            fresh, evidence = self._at_modes(modes, prior)
            missed = evidence > population.marginal.value + _MISSED_MASS
            if missed.mean() < 0.01:
                break
            surrogate = Surrogate(
                *(
                    np.where(missed, new.T, old.T).T
                    for new, old in zip(fresh, population.marginal.surrogate, strict=True)
                )
            )
        return population, modes

    def maximize(self, phi: np.ndarray, surrogate: Surrogate) -> Population:
        """Damped Newton steps from `phi`, within the hyperprior's limits."""
        lower, upper = self._limits(phi)
        current, damping, adapting = self.at(np.clip(phi, lower, upper), surrogate), 1.0, True
        for number in range(_STEPS):
            step = _newton_step(current, lower, upper)
            gain = damping * (current.gradient @ step) / 2
            if (number and gain < _TOLERANCE) or (self.held is not None and gain < _TOLERANCE_WHEN_HELD):
                return current._replace(converged=True)
            if adapting:
                surrogate = current.marginal.surrogate
                # Near the optimum the surrogates are kept, so that the search ends on one smooth function.
                adapting = number < 1 or (number < _ADAPTING_STEPS and gain > len(phi) / 2)
            step *= damping * _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
            new = self.at(np.clip(current.phi + step, lower, upper), surrogate)
            overshot = new.gradient @ step < -(current.gradient @ step) / 2
            current, damping = new, damping / 2 if overshot else min(1.25 * damping, 1)
        return current

    def profile_slope(self, at: Population) -> float:
        """The derivative in the held parameter, once the rest of φ has taken its last step."""
        return (at.gradient - at.information @ _newton_step(at, *self._limits(at.phi)))[self.held]

    def _limits(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        held = np.arange(len(phi)) == self.held
        return np.where(held, phi, self.hyperprior.lower), np.where(held, phi, self.hyperprior.upper)

    def at(self, phi: np.ndarray, surrogate: Surrogate) -> Population:
        """The derivatives in σ follow from those in μ, since ∂p/∂σ² = ½ ∂²p/∂μ² for a normal mixture."""
        own, size = ~self.shared, len(self.shared)
        variance = np.exp(2 * phi[size:])
        marginal = Integrator(self.search, self.shared, self.held)(phi[:size], np.sqrt(variance), surrogate)
        if not (usable := np.isfinite(marginal.value)).any():
            raise UndefinedLikelihoodError(
                "Everyone's likelihood is NaN or 0 at values that the search for the population reached, so "
                f"it cannot be estimated. If your rule or learner fails for some values, {_REMEDY}"
            )
        slope, curvature = marginal.gradient[:, own], marginal.neg_hessian[:, own][:, :, own]
        by_log_sd = variance * np.sum(slope**2 - np.diagonal(curvature, axis1=1, axis2=2), axis=0)
        cross = 2 * variance * np.einsum("pij,pj->ij", marginal.neg_hessian[:, :, own], slope)
        among_sds = np.einsum("pi,pij,pj->ij", slope, curvature, slope) - np.sum(curvature**2, axis=0) / 2
        among_sds = 4 * np.outer(variance, variance) * among_sds - 2 * np.diag(by_log_sd)
        information = np.block([[marginal.neg_hessian.sum(axis=0), cross], [cross.T, among_sds]])
        log_prior, prior_gradient, prior_curvature = self.hyperprior(phi)
        return Population(
            phi,
            self.shared,
            marginal.value[usable].sum() + log_prior,
            np.concatenate([marginal.gradient.sum(axis=0), by_log_sd]) + prior_gradient,
            information + np.diag(prior_curvature),
            marginal,
        )

    def _at_modes(self, modes: Optima, prior: Prior) -> tuple[Surrogate, np.ndarray]:
        """The surrogate and each person's log marginal likelihood, by Laplace's approximation."""
        own = np.flatnonzero(~self.shared)
        found = laplace.approximate(self.search, modes, prior, self.shared)
        if found.undefined.any():
            names = np.compress(found.undefined.any(axis=0), self.search.minimizer.objective.transform.names)
            raise UndefinedLikelihoodError(
                f"The model gives NaN for values of {listing(names.tolist())} next to some estimates. EM and "
                f"shared parameters average the likelihood over such values, so {_REMEDY}"
            )
        point = Integrator(self.search, self.shared).coordinates(modes.x)
        gradient = np.where(self.shared, 0, (found.mode - prior.mean) / prior.sd**2 - found.slope)
        covariance, neg_hessian = found.covariance[:, own[:, None], own], np.zeros_like(found.covariance)
        neg_hessian[:, own[:, None], own] = np.linalg.inv(covariance) - np.diag(prior.sd[own] ** -2.0)
        unweighted = prior._replace(weight=~self.shared * 1.0)
        height = self.search.minimizer.evaluate(np.arange(self.search.count), modes.x, unweighted).value
        log_volume = np.linalg.slogdet(2 * np.pi * covariance).logabsdet / 2
        return Surrogate(point, gradient, neg_hessian), log_volume - height


def _newton_step(at: Population, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    held = ((at.phi <= lower) & (at.gradient <= 0)) | ((at.phi >= upper) & (at.gradient >= 0))
    free, step = np.flatnonzero(~held), np.zeros(len(held))
    step[free] = np.linalg.solve(_positive(at.information[np.ix_(free, free)]), at.gradient[free])
    return step


def _positive(matrix: np.ndarray) -> np.ndarray:
    """The matrix with positive eigenvalues, so that a step is finite and uphill far from the optimum too."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), _LEAST_CURVATURE)) @ vectors.T


def has_population(model: Model, participants: int) -> bool:
    """Whether a population can be estimated, which needs gradients, own parameters and a few people."""
    return participants >= _FEWEST and model.rule.smooth and not model.table.is_shared.all()


def population_of(fit: "Fit") -> pd.DataFrame | None:
    """The `group_table` for a fit by any method, or None where no population can be estimated."""
    if not has_population(fit.model, len(fit.table)):
        return None
    if fit.group is not None and "sd_ml" in fit.group and fit.group["sd"].notna().all():
        return fit.group
    try:
        return group_table(fit.model.transform, estimate_from(fit)[1])
    except UndefinedLikelihoodError:
        return None


def estimate_from(fit: "Fit", **options: Any) -> tuple[MarginalLikelihood, Population]:
    """The marginal likelihood of a fit's model and data, without the user's priors, and its maximum.

    `options` are the search's checkpoint and progress.
    """
    model, transform, shared = fit.model, fit.model.transform, fit.model.table.is_shared
    box = prior_box(transform, {})
    search = Multistart(
        build_minimizer(model, fit.data), box, transform.starts(4 + len(transform), 0), **options
    )
    peaks = np.clip(transform.to_optimizer(fit.peaks), *box)
    pinned = search.pinned(np.flatnonzero(shared), peaks[0, 0, shared])
    modes = pinned.solve(default_prior(shared, search.count), warm=peaks, cold=False)
    likelihood = MarginalLikelihood.of(model, search, "ml")
    return likelihood, likelihood.estimate(modes)[0]


def group_table(transform: ParameterTransform, population: Population) -> pd.DataFrame:
    """The population's median, the range that holds 95% of people, its normal's moments and their errors."""
    prior, own = population.prior, ~population.shared
    quantiles = transform.from_standard(prior.mean + np.outer([0, -1.96, 1.96], prior.sd))
    median, low, high = np.clip(quantiles, transform.ranges.lower, transform.ranges.upper)[:, own]
    center, spread = (each[own] for each in transform.prior_moments)
    covariance = population.covariance(np.zeros(len(own), bool))[0]
    columns = {"median": median, "2.5%": low, "97.5%": high}
    columns["scale"] = np.array([_SCALES[support] for support in transform.supports])[own]
    columns |= {"mean": center + spread * prior.mean[own], "sd": spread * population.sd}
    columns["mean_se"] = spread * np.sqrt(np.diagonal(covariance)[: len(own)][own])
    columns |= {name: spread * sd for name, sd in _spread(population).items()}
    return pd.DataFrame(columns, index=pd.Index(np.array(transform.names)[own].tolist(), name="parameter"))


def _spread(population: Population) -> dict[str, np.ndarray]:
    """Each SD's 95% interval, which may reach 0, and its mode on a scale on which it may be 0.

    People's estimates vary by v = σ² + (their error)². From n people, n·v̂/v is χ² with n − 1 degrees of
    freedom, and the information about σ² is n/2v². That gives v from the information, once the other SDs
    have adjusted. n counts people by how much each tells (Satterthwaite 1946).
    """
    own, variance, marginal = ~population.shared, population.sd**2, population.marginal
    slope, curvature = marginal.gradient[:, own], marginal.neg_hessian[:, own][:, :, own]
    precision = np.diagonal(curvature, axis1=1, axis2=2)
    telling = np.maximum(precision, 1e-12)
    # About the people's own mean: if its prior has pulled it away from them all, they do not differ for that.
    slope = slope - telling * slope.sum(axis=0) / telling.sum(axis=0)
    score, joint = np.sum(slope**2 - precision, axis=0) / 2, np.sum(curvature**2, axis=0) / 2
    of_prior = 1 / (2 * variance**2)  # which is all that holds an SD of which the data say nothing
    information = 1 / np.diagonal(np.linalg.inv(joint + np.diag(of_prior))) - of_prior + _HALF_NORMAL
    people = np.maximum(telling.sum(axis=0) ** 2 / np.sum(telling**2, axis=0), _FEWEST)
    total = np.sqrt(people / (2 * information))
    error, total = total - variance, total + np.maximum(score / information, -variance)
    lower, upper = total * people / stats.chi2.ppf([[0.975], [0.025]], people - 1) - error
    return {
        "sd_lower": np.sqrt(np.clip(lower, 0, variance)),
        "sd_upper": np.sqrt(np.maximum(upper, variance)),
        "sd_ml": np.sqrt(np.maximum(variance - 1 / (2 * variance * information), 0)),
    }
