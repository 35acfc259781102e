"""Laplace's approximation to each participant's posterior, and to its integral within the bounds."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from kfjax.inference.objective import Prior
from kfjax.models import checks
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.hessian import borders_nan, hessians
from kfjax.optimize.multistart import Multistart, Optima

_LEAST_CURVATURE = 0.25  # of the prior's, so that a shoulder counts as at most twice as wide as the prior
_STEP = 1e-4
_DRAWS = 100_000


class Laplace(NamedTuple):
    """A normal for each participant, in standard coordinates.

    Attributes:
        covariance: Of a person's own parameters given the shared ones, of which it has only the variances.
        slope: Of the negative log posterior at the mode, which is 0 except on a bound.
        log_evidence: The integral. Everyone has an equal part of that over the shared parameters.
        undefined: The parameters in which a mode lies against NaN. Then no normal fits, and there is no
            evidence.
    """

    mode: np.ndarray
    covariance: np.ndarray
    slope: np.ndarray
    log_evidence: np.ndarray
    undefined: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.diagonal(self.covariance, axis1=1, axis2=2)


def approximate(search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray) -> Laplace:
    """The approximation at these modes, with an evidence that takes no notice of the bounds."""
    transform, own = search.minimizer.objective.transform, np.flatnonzero(~shared)
    hessian = search.checkpoint.step(
        lambda: hessians(search.minimizer, np.arange(search.count), optima.x, search.box, prior)
    )
    undefined = borders_nan(hessian) & np.isfinite(optima.value)[:, None]
    mode = transform.to_standard(transform.from_optimizer(optima.x))
    slope, hessian = _in_standard(transform, mode, optima.gradient, hessian)
    covariance = np.zeros_like(hessian)
    covariance[:, own[:, None], own], log_volume = _inverse(hessian[:, own[:, None], own], prior.sd[own])
    # The shared parameters' curvature is what is left once everyone's own have adjusted.
    left = hessian - hessian @ covariance @ hessian
    common, common_volume = _inverse(left.sum(axis=0)[np.ix_(shared, shared)], prior.sd[shared])
    covariance[:, shared, shared], slope[:, shared] = np.diagonal(common), slope[:, shared].sum(axis=0)
    log_evidence = log_volume + common_volume / search.count - optima.value
    return Laplace(mode, covariance, slope, np.where(undefined.any(axis=1), np.nan, log_evidence), undefined)


def with_marginal_slope(
    search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray, laplace: Laplace
) -> Laplace:
    """The same, with the shared parameters' slope taken after everyone's own are integrated out.

    It is by differences over one SD to either side, and lets `within_bounds` allow for shared parameters that
    are not at the peak of that integral.
    """
    transform, columns, slope = (
        search.minimizer.objective.transform,
        np.flatnonzero(shared),
        laplace.slope.copy(),
    )
    lower, upper = transform.to_standard(transform.from_optimizer(np.stack(search.box)))
    own, usable = ~shared, np.isfinite(laplace.log_evidence)

    def loss(mode: np.ndarray) -> float:
        common = np.clip(transform.to_optimizer(transform.from_standard(mode)), *search.box)[columns]
        moved = search.pinned(columns, common).solve(prior, warm=optima.x, cold=False)
        covariance = approximate(search, moved, prior, shared).covariance
        volume = np.linalg.slogdet(covariance[:, own][:, :, own])[1] / 2
        return float(np.sum((moved.value - volume)[usable]))

    for column in columns:
        step = np.sqrt(laplace.variance[0, column]) * np.eye(len(shared))[column]
        below, above = np.clip([laplace.mode[0] - step, laplace.mode[0] + step], lower, upper)
        width, middle = (above - below)[column], (above + below)[column] / 2
        off_center = (laplace.mode[0, column] - middle) / laplace.variance[0, column]
        slope[:, column] = (loss(above) - loss(below)) / width + off_center
    return laplace._replace(slope=slope)


def within_bounds(search: Multistart, laplace: Laplace, prior: Prior) -> Laplace:
    """The same, with the evidence under the prior that is cut to the bounds and scaled up to a mass of 1.

    Each parameter's bounds are taken on their own, which is exact for a normal that meets only one pair.
    """
    transform, variance, mode = search.minimizer.objective.transform, laplace.variance, laplace.mode
    slope, log_evidence = laplace.slope, laplace.log_evidence
    limits = transform.from_optimizer(np.stack(search.box))
    lower, upper = transform.to_standard(limits)
    peak, sd = mode - variance * slope, np.sqrt(variance)
    posterior_mass = variance * slope**2 / 2 + _log_mass((lower - peak) / sd, (upper - peak) / sd)
    prior_mass = _log_mass((lower - prior.mean) / prior.sd, (upper - prior.mean) / prior.sd)
    for name, distribution in search.minimizer.objective.priors.items():
        index = transform.names.index(name)
        prior_mass[index] = np.log(_mass(distribution, limits[:, index]))
    return laplace._replace(log_evidence=log_evidence + (posterior_mass - prior_mass) @ prior.weight)


def _in_standard(
    transform: ParameterTransform, mode: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chain rule, from search coordinates to standard ones."""
    values = transform.from_standard(mode + _STEP * np.array([-1, 0, 1])[:, None, None])
    before, stretch, after = transform.standard_jacobian(values) / transform.optimizer_jacobian(values)
    bend = gradient * (after - before) / (2 * _STEP)
    hessian = hessian * stretch[:, :, None] * stretch[:, None, :] + bend[:, :, None] * np.eye(len(transform))
    return np.nan_to_num(gradient * stretch), np.nan_to_num(hessian)


def _inverse(hessian: np.ndarray, prior_sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance and the log volume of a normal with this curvature."""
    scales = np.outer(prior_sd, prior_sd)
    curvature, vectors = np.linalg.eigh(hessian * scales)
    curvature = np.maximum(curvature, _LEAST_CURVATURE)
    covariance = (vectors / curvature[..., None, :]) @ vectors.swapaxes(-1, -2) * scales
    return covariance, np.sum(np.log(2 * np.pi / curvature) / 2 + np.log(prior_sd), axis=-1)


def _log_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log(Φ(upper) − Φ(lower)), mirrored into the left tail, where Φ keeps its digits."""
    low, high = special.log_ndtr(np.where(lower > 0, [-upper, -lower], [lower, upper]))
    return high + np.log(-np.expm1(low - high))


def _mass(distribution: Any, limits: np.ndarray) -> float:
    """The share of a user's prior that lies within `limits`: from draws, if it has no CDF."""
    with jax.enable_x64(True):
        try:
            low, high = np.asarray(distribution.cdf(np.clip(limits, *checks.prior_limits(distribution))))
        except NotImplementedError:
            draws = np.asarray(distribution.sample(jax.random.key(0), (_DRAWS,)))
            low, high = np.mean(draws[:, None] <= limits, axis=0)
    return float(high - low)
