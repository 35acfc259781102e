"""MAP estimates with their Laplace evidence, and empirical Bayes by EM."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.engine.curvature import hessians
from kfjax.engine.multistart import AGREEMENT, Multistart, Optima
from kfjax.engine.sharing import Shared
from kfjax.inference.objective import Prior
from kfjax.models import checks, names
from kfjax.models.model import Model
from kfjax.models.space import Space

_FARTHEST = 8.0  # prior SDs from a value of 0 or 1, which a normal prior on its logarithm never reaches
_NARROWEST = 0.02  # group SD, in SDs of the default prior
_CYCLES, _RESTARTS = 75, 3
_LEAP_GROWTH = 4.0
_SETBACK = 1.0  # in log evidence, which under Laplace's approximation even a plain step can lower a little


class Laplace(NamedTuple):
    """A normal approximation to each participant's posterior in standard coordinates, and its integral."""

    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: np.ndarray


class Bayes(NamedTuple):
    optima: Optima
    prior: Prior
    laplace: Laplace
    converged: bool = True


def user_priors(model: Model) -> dict[str, Any]:
    found = {name: names.setting(model.priors, name) for name in model.parameters}
    return {name: prior for name, prior in found.items() if prior is not None}


def prior_box(space: Space, priors: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in search coordinates, drawn in from wherever a prior has no density."""
    lower, upper = space.ranges.lower.copy(), space.ranges.upper.copy()
    far = space.from_standard(np.outer([-_FARTHEST, _FARTHEST], np.ones(len(space))))
    lower = np.where(
        np.isin(space.supports, ["positive", "unit"]) & (lower == 0), np.minimum(far[0], upper / 2), lower
    )
    upper = np.where(
        np.isin(space.supports, ["unit"]) & (upper == 1), np.maximum(far[1], (1 + lower) / 2), upper
    )
    for name, prior in priors.items():
        index, (low, high) = space.names.index(name), checks.prior_limits(prior)
        low, high = max(low, lower[index]), min(high, upper[index])
        if low >= high:
            raise ValueError(
                f"The prior of {name} lies outside its bounds. Widen them with model.bound(...)."
            )
        inside = 1e-9 * min(high - low, space.ranges.unit[index])
        lower[index], upper[index] = (
            low + inside * (low > lower[index]),
            high - inside * (high < upper[index]),
        )
    return space.to_search(lower), space.to_search(upper)


def maximum_a_posteriori(search: Multistart, shared: np.ndarray) -> Bayes:
    """A user's prior counts as a density in natural units, so the estimate is the usual mode."""
    prior = _default_prior(search, shared)
    optima = Shared(search, np.flatnonzero(shared), prior).solve()
    linked, mode = prior._replace(jacobian=np.ones(1)), optima
    # Laplace's method needs the mode in the coordinates that it integrates over.
    if search.pool.objective.priors:
        mode = Shared(search, np.flatnonzero(shared), linked).solve(optima.peaks)
    return Bayes(optima, prior, _laplace(search, mode, linked, shared))


def expectation_maximisation(search: Multistart, shared: np.ndarray, *, tolerance: float = 5e-3) -> Bayes:
    """Alternate everyone's MAP under the group's normal with that normal's moments (Huys et al. 2011).

    It has converged when a step is worth less than `tolerance` in the log evidence of the whole group.
    """
    prior, columns = _default_prior(search, shared), np.flatnonzero(shared)

    def step(prior: Prior, warm: np.ndarray) -> Bayes:
        optima = Shared(search, columns, prior).solve(warm, cold=False)
        return Bayes(optima, prior, _laplace(search, optima, prior, shared))

    optima = Shared(search, columns, prior).solve()
    for _ in range(_RESTARTS):
        start = Bayes(optima, prior, _laplace(search, optima, prior, shared))
        followed, prior, _, converged = _climb(step, start, shared, tolerance)
        # Warm starts follow one peak, which under the final prior may not be the highest.
        optima = search.pinned(columns, followed.x[0, columns]).solve(prior, warm=followed.x)
        if np.mean(optima.value < followed.value - AGREEMENT) < 0.01:
            break
    return Bayes(optima, prior, _laplace(search, optima, prior, shared), converged)


def _climb(
    step: Callable[[Prior, np.ndarray], Bayes], state: Bayes, shared: np.ndarray, tolerance: float
) -> Bayes:
    """EM steps in pairs, each pair followed by a leap along its path (SQUAREM; Varadhan and Roland 2008)."""
    longest = _LEAP_GROWTH
    for _ in range(_CYCLES):
        first = step(_group_prior(state.laplace, state.prior, shared), state.optima.x)
        second = _group_prior(first.laplace, first.prior, shared)
        if len(first.optima.x) * _divergence(second, first.prior) < tolerance:
            return first
        prior, length = _leap(state.prior, first.prior, second, longest)
        state = step(prior, first.optima.x)
        if _evidence(state) < _evidence(first) - _SETBACK:
            state, longest = step(second, first.optima.x), max(length / _LEAP_GROWTH, 1)
        elif length == longest:
            longest *= _LEAP_GROWTH
    return state._replace(converged=False)


def _leap(start: Prior, first: Prior, second: Prior, longest: float) -> tuple[Prior, float]:
    """Where two steps that shrink by a constant ratio would end, and how many steps' length away that is."""
    origin, one, two = (np.stack([each.mean, np.log(each.sd)]) for each in (start, first, second))
    move, bend = one - origin, two - 2 * one + origin
    length = float(np.clip(np.linalg.norm(move) / max(np.linalg.norm(bend), 1e-12), 1, longest))
    mean, log_sd = two + np.clip(origin + 2 * length * move + length**2 * bend - two, -1, 1)
    return start._replace(mean=mean, sd=np.maximum(np.exp(log_sd), _NARROWEST)), length


def _evidence(state: Bayes) -> float:
    return float(np.sum(state.laplace.log_evidence, where=np.isfinite(state.laplace.log_evidence)))


def _divergence(new: Prior, old: Prior) -> float:
    ratio, shift = new.sd / old.sd, (new.mean - old.mean) / old.sd
    return float(np.sum((ratio**2 + shift**2 - 1) / 2 - np.log(ratio)))


def _default_prior(search: Multistart, shared: np.ndarray) -> Prior:
    return Prior(
        np.zeros(len(shared)), np.ones(len(shared)), np.where(shared, 1 / search.count, 1), np.zeros(1)
    )


def _group_prior(laplace: Laplace, prior: Prior, shared: np.ndarray) -> Prior:
    usable = np.isfinite(laplace.log_evidence)
    if not usable.any():
        raise ValueError(
            "No participant has a finite likelihood under this model, so there is no group to fit."
        )
    points, variances = laplace.mean[usable], np.diagonal(laplace.covariance[usable], axis1=1, axis2=2)
    sd = np.maximum(np.sqrt(points.var(axis=0) + variances.mean(axis=0)), _NARROWEST)
    return prior._replace(mean=np.where(shared, 0, points.mean(axis=0)), sd=np.where(shared, 1, sd))


def _laplace(search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray) -> Laplace:
    space, own = search.pool.objective.space, np.flatnonzero(~shared)
    values = space.from_search(optima.x)
    stretch = space.standard_slope(values) / space.search_slope(values)
    hessian = search.checkpoint.step(
        lambda: hessians(search.pool, np.arange(search.count), optima.x, search.box, prior)
    )
    hessian = np.nan_to_num(hessian * stretch[:, :, None] * stretch[:, None, :])
    inverse, log_volume = _inverse(hessian[:, own[:, None], own], prior.sd[own])
    covariance = np.zeros_like(hessian)
    covariance[:, own[:, None], own] = inverse
    common = np.sum(
        hessian[:, shared][:, :, shared] - hessian[:, shared] @ covariance @ hessian[:, :, shared], axis=0
    )
    log_volume = log_volume + _inverse(common, prior.sd[shared])[1] / search.count
    return Laplace(space.to_standard(values), covariance, log_volume - optima.value)


def _inverse(hessian: np.ndarray, prior_sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance and the log volume of a normal, which on a bound or a shoulder is at most twice the prior's width."""
    scales = np.outer(prior_sd, prior_sd)
    curvature, vectors = np.linalg.eigh(hessian * scales)
    curvature = np.maximum(curvature, 0.25)
    covariance = (vectors / curvature[..., None, :]) @ vectors.swapaxes(-1, -2) * scales
    return covariance, np.sum(np.log(2 * np.pi / curvature) / 2 + np.log(prior_sd), axis=-1)


def group_table(space: Space, prior: Prior, shared: np.ndarray) -> pd.DataFrame:
    """The fitted population: its median, the range that holds 95% of people, and its normal's moments."""
    median, low, high = space.from_standard(prior.mean + np.outer([0, -1.96, 1.96], prior.sd))
    center, spread = space.prior_moments
    scale = [
        {"real": "natural", "positive": "log", "unit": "log-odds"}[support] for support in space.supports
    ]
    columns = {"median": median, "2.5%": low, "97.5%": high, "scale": scale}
    columns |= {"mean": center + spread * prior.mean, "sd": spread * prior.sd}
    return pd.DataFrame(columns, index=pd.Index(space.names, name="parameter"))[~shared]
