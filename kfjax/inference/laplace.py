"""Laplace's approximation to each participant's posterior, and to their model evidence.

With the mode ẑ of the log joint density f in d standard coordinates, and H = −∇²f(ẑ), the posterior is about
N(ẑ, H⁻¹), and (Tierney and Kadane 1986)

    log ∫ exp f ≈ f(ẑ) + (d/2)·log 2π − ½·log det H

Shared parameters are integrated once for the whole study, with the Schur complement of the local ones as
their H. `truncate_to_bounds` then corrects for the mass that lies beyond the parameters' bounds.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy  # its modules load on first use, which keeps a plain fit's start short

from kfjax.inference.objective import Prior
from kfjax.models import checks
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.hessian import borders_nan, hessians, schur_complement
from kfjax.optimize.multistart import Multistart, Optima

_MIN_PRECISION = 0.25  # relative to the prior's, so that a flat posterior is at most twice as wide
_DIFFERENCE_STEP = 1e-4
_PRIOR_DRAWS = 100_000


class Laplace(NamedTuple):
    """A normal for each participant, in standard coordinates.

    Attributes:
        covariance: Of the local parameters given the shared ones, and on its diagonal the latter's variances.
        gradient: Of the negative log posterior at the mode, which is 0 except on a bound.
        log_evidence: Each participant's, with an equal part of the integral over the shared parameters.
        undefined: The parameters in which a mode lies next to NaN. Then no normal fits, and the evidence is
            NaN.
    """

    mode: np.ndarray
    covariance: np.ndarray
    gradient: np.ndarray
    log_evidence: np.ndarray
    undefined: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.diagonal(self.covariance, axis1=1, axis2=2)


def approximate(search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray) -> Laplace:
    """The approximation at these modes, with an evidence that ignores the bounds."""
    transform, local = search.minimizer.objective.transform, np.flatnonzero(~shared)
    hessian = search.checkpoint.step(
        lambda: hessians(search.minimizer, np.arange(search.n_rows), optima.x, search.box, prior)
    )
    undefined = borders_nan(hessian) & np.isfinite(optima.value)[:, None]
    mode = transform.to_standard(transform.from_optimizer(optima.x))
    gradient, hessian = _to_standard(transform, mode, optima.gradient, hessian)
    block, covariance = np.s_[:, local[:, None], local], np.zeros_like(hessian)
    covariance[block], log_volume = _invert(hessian[block], prior.cholesky[np.ix_(local, local)])
    schur = schur_complement(hessian, covariance).sum(axis=0)[np.ix_(shared, shared)]
    shared_covariance, shared_log_volume = _invert(schur, np.diag(prior.sd[shared]))
    covariance[:, shared, shared] = np.diagonal(shared_covariance)
    gradient[:, shared] = gradient[:, shared].sum(axis=0)
    log_evidence = log_volume + shared_log_volume / search.n_rows - optima.value
    log_evidence = np.where(undefined.any(axis=1), np.nan, log_evidence)
    return Laplace(mode, covariance, gradient, log_evidence, undefined)


def with_marginal_gradient(
    search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray, laplace: Laplace
) -> Laplace:
    """The same, with the shared parameters' gradient taken after the local ones are integrated out.

    It is by differences over one SD to either side. With it, `truncate_to_bounds` also corrects for shared
    values that are not at the mode of that integral.
    """
    transform, columns = search.minimizer.objective.transform, np.flatnonzero(shared)
    lower, upper = transform.to_standard(transform.from_optimizer(np.stack(search.box)))
    local, usable, gradient = ~shared, np.isfinite(laplace.log_evidence), laplace.gradient.copy()
    mode, variance = laplace.mode[0], laplace.variance[0]  # any participant's shared entries will do

    def neg_log_marginal(point: np.ndarray) -> float:
        shared_values = np.clip(transform.to_optimizer(transform.from_standard(point)), *search.box)[columns]
        modes = search.fix(columns, shared_values).solve(prior, warm=optima.x, cold=False)
        covariance = approximate(search, modes, prior, shared).covariance
        log_volume = np.linalg.slogdet(covariance[:, local][:, :, local]).logabsdet / 2
        return float(np.sum((modes.value - log_volume)[usable]))

    for column in columns:
        step = np.sqrt(variance[column]) * np.eye(len(shared))[column]
        below, above = np.clip([mode - step, mode + step], lower, upper)
        width, middle = (above - below)[column], (above + below)[column] / 2
        at_middle = (neg_log_marginal(above) - neg_log_marginal(below)) / width
        gradient[:, column] = at_middle + (mode[column] - middle) / variance[column]
    return laplace._replace(gradient=gradient)


def truncate_to_bounds(search: Multistart, laplace: Laplace, prior: Prior) -> Laplace:
    """The same, with the evidence under the prior that is truncated to the bounds.

    A quadratic with the gradient g and the variance v at ẑ has its optimum at ẑ − v·g, better by v·g²/2. So
    each parameter adds v·g²/2, and the log of that normal's mass within the bounds, less the log of the
    prior's. Taking the parameters one at a time is exact if only one of them is near a bound.
    """
    transform, variance, gradient = search.minimizer.objective.transform, laplace.variance, laplace.gradient
    limits = transform.from_optimizer(np.stack(search.box))
    lower, upper = transform.to_standard(limits)
    loc, sd = laplace.mode - variance * gradient, np.sqrt(variance)
    log_posterior_mass = variance * gradient**2 / 2 + _log_normal_mass((lower - loc) / sd, (upper - loc) / sd)
    log_prior_mass = _log_normal_mass((lower - prior.loc) / prior.sd, (upper - prior.loc) / prior.sd)
    for name, distribution in search.minimizer.objective.priors.items():
        index = transform.names.index(name)
        log_prior_mass[..., index] = np.log(_mass_within(distribution, limits[:, index]))
    correction = (log_posterior_mass - log_prior_mass) @ prior.weight
    return laplace._replace(log_evidence=laplace.log_evidence + correction)


def _to_standard(
    transform: ParameterTransform, mode: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chain rule from optimiser coordinates x to standard ones z: g·x′, and x′·H·x′ + diag(g·x″)."""
    values = transform.from_standard(mode + _DIFFERENCE_STEP * np.array([-1, 0, 1])[:, None, None])
    before, jacobian, after = transform.standard_jacobian(values) / transform.optimizer_jacobian(values)
    diagonal = gradient * (after - before) / (2 * _DIFFERENCE_STEP)
    hessian = hessian * jacobian[:, :, None] * jacobian[:, None, :]
    hessian = hessian + diagonal[:, :, None] * np.eye(len(transform))
    return np.nan_to_num(gradient * jacobian), np.nan_to_num(hessian)


def _invert(hessian: np.ndarray, prior_cholesky: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H⁻¹ and ½·log det(2π·H⁻¹), with the eigenvalues of H kept above `_MIN_PRECISION`."""
    precisions, vectors = np.linalg.eigh(prior_cholesky.T @ hessian @ prior_cholesky)
    precisions, vectors = np.maximum(precisions, _MIN_PRECISION), prior_cholesky @ vectors
    log_volume = np.log(2 * np.pi / precisions) / 2 + np.log(np.diagonal(prior_cholesky))
    return (vectors / precisions[..., None, :]) @ vectors.mT, log_volume.sum(axis=-1)


def _log_normal_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log(Φ(upper) − Φ(lower)), mirrored into the left tail, where Φ keeps its digits."""
    low, high = scipy.special.log_ndtr(np.where(lower > 0, [-upper, -lower], [lower, upper]))
    return high + np.log(-np.expm1(low - high))


def _mass_within(distribution: Any, limits: np.ndarray) -> float:
    """The probability that a user's prior puts within `limits`: from draws, if it has no CDF."""
    with jax.enable_x64(True):
        try:
            low, high = np.asarray(distribution.cdf(np.clip(limits, *checks.prior_limits(distribution))))
        except NotImplementedError:
            draws = np.asarray(distribution.sample(jax.random.key(0), (_PRIOR_DRAWS,)))
            low, high = np.mean(draws[:, None] <= limits, axis=0)
    return float(high - low)
