"""MAP estimates, and empirical Bayes by EM."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.engine.multistart import AGREEMENT, Multistart, Optima
from kfjax.engine.sharing import Shared
from kfjax.inference.laplace import Laplace, approximate, means, within_bounds
from kfjax.inference.objective import Prior
from kfjax.models import checks, names
from kfjax.models.model import Model
from kfjax.models.space import Space

_FARTHEST = 8.0  # prior SDs from a value of 0 or 1, which a normal prior on its logarithm never reaches
_NARROWEST = 0.02  # group SD, in SDs of the default prior
_CYCLES, _RESTARTS = 75, 3
_SCALES = {"real": "natural", "positive": "log", "unit": "log-odds"}
_LEAP_GROWTH = 4.0
_SETBACK = 1.0  # in log evidence, which under Laplace's approximation even a plain step can lower a little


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
    unit, signed = np.equal(space.supports, "unit"), np.equal(space.supports, "real")
    lower = np.where(~signed & (lower == 0), np.minimum(far[0], upper / 2), lower)
    upper = np.where(unit & (upper == 1), np.maximum(far[1], (1 + lower) / 2), upper)
    for name, prior in priors.items():
        index, (low, high) = space.names.index(name), checks.prior_limits(prior)
        low, high = max(low, lower[index]), min(high, upper[index])
        if low >= high:
            raise ValueError(
                f"The prior of {name} lies outside its bounds. Widen them with model.bound(...)."
            )
        inside = 1e-9 * min(high - low, space.ranges.unit[index])
        lower[index] = low + inside * (low > lower[index])
        upper[index] = high - inside * (high < upper[index])
    return space.to_search(lower), space.to_search(upper)


def maximum_a_posteriori(search: Multistart, shared: np.ndarray) -> Bayes:
    """A user's prior counts as a density in natural units, so the estimate is the usual mode."""
    prior = _default_prior(search, shared)
    optima = Shared(search, np.flatnonzero(shared), prior).solve()
    linked, mode = prior._replace(jacobian=np.ones(1)), optima
    # Laplace's method needs the mode in the coordinates that it integrates over.
    if search.pool.objective.priors:
        mode = Shared(search, np.flatnonzero(shared), linked).solve(optima.peaks)
    return Bayes(optima, prior, within_bounds(search, approximate(search, mode, linked, shared), prior))


def expectation_maximisation(search: Multistart, shared: np.ndarray, *, tolerance: float = 5e-3) -> Bayes:
    """Alternate everyone's MAP under the group's normal with that normal's moments (Huys et al. 2011).

    It has converged when a step is worth less than `tolerance` in the log evidence of the whole group.
    """
    prior, columns = _default_prior(search, shared), np.flatnonzero(shared)

    def step(prior: Prior, warm: np.ndarray) -> Bayes:
        optima = Shared(search, columns, prior).solve(warm, cold=False)
        return Bayes(optima, prior, approximate(search, optima, prior, shared))

    optima = Shared(search, columns, prior).solve()
    for _ in range(_RESTARTS):
        start = Bayes(optima, prior, approximate(search, optima, prior, shared))
        followed, prior, _, converged = _climb(
            step, functools.partial(_group_prior, search, shared), start, tolerance
        )
        # Warm starts follow one peak, which under the final prior may not be the highest.
        optima = search.pinned(columns, followed.x[0, columns]).solve(prior, warm=followed.x)
        if np.mean(optima.value < followed.value - AGREEMENT) < 0.01:
            break
    laplace = approximate(search, optima, prior, shared)
    return Bayes(optima, prior, within_bounds(search, laplace, prior), converged)


def _climb(
    step: Callable[[Prior, np.ndarray], Bayes],
    regroup: Callable[[Bayes], Prior],
    state: Bayes,
    tolerance: float,
) -> Bayes:
    """EM steps in pairs, each pair followed by a leap along its path (SQUAREM; Varadhan and Roland 2008)."""
    longest = _LEAP_GROWTH
    for _ in range(_CYCLES):
        first = step(regroup(state), state.optima.x)
        second = regroup(first)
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
    length = float(np.clip(np.linalg.norm(move) / np.maximum(np.linalg.norm(bend), 1e-12), 1, longest))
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


def _group_prior(search: Multistart, shared: np.ndarray, state: Bayes) -> Prior:
    prior, laplace = state.prior, state.laplace
    usable = np.isfinite(laplace.log_evidence)
    if not usable.any():
        raise ValueError(
            "No participant has a finite likelihood under this model, so there is no group to fit."
        )
    points, variances = means(search, laplace, prior, shared)[usable], laplace.variance[usable]
    sd = np.maximum(np.sqrt(points.var(axis=0) + variances.mean(axis=0)), _NARROWEST)
    return prior._replace(mean=np.where(shared, 0, points.mean(axis=0)), sd=np.where(shared, 1, sd))


def group_table(space: Space, prior: Prior, shared: np.ndarray) -> pd.DataFrame:
    """The fitted population: its median, the range that holds 95% of people, and its normal's moments."""
    median, low, high = space.from_standard(prior.mean + np.outer([0, -1.96, 1.96], prior.sd))
    center, spread = space.prior_moments
    scale = [_SCALES[support] for support in space.supports]
    columns = {"median": median, "2.5%": low, "97.5%": high, "scale": scale}
    columns |= {"mean": center + spread * prior.mean, "sd": spread * prior.sd}
    return pd.DataFrame(columns, index=pd.Index(space.names, name="parameter"))[~shared]
