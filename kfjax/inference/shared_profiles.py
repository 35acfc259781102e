"""Profile likelihoods of a model in which some parameters are shared by all participants.

marginal_profile        of a shared parameter, with the local ones integrated out over their population
build_outer_minimize    of a shared parameter, with the local ones maximised, if there is no population
free_shared_parameters  of a local parameter, with the shared ones free to move
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import interpolate

from kfjax.identifiability.profile_intervals import (
    IDENTIFIABLE,
    PRACTICAL,
    STRUCTURAL,
    Quantity,
    likelihood_ratio_threshold,
)
from kfjax.identifiability.profile_path import Minimize
from kfjax.inference.empirical_bayes import MarginalLikelihood, PopulationEstimate, UndefinedLikelihoodError
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer, Solutions
from kfjax.optimize.multistart import on_bound
from kfjax.optimize.nested import NestedMinimizer, total_value
from kfjax.optimize.solver import Status

_DEPTH = 3.0  # in thresholds, to which a curve is traced
_STEP = 1.1  # in the root of twice the fall, which counts standard errors where the profile is quadratic
_MAX_STEP = 1.0  # in optimiser coordinates
_MIN_STEP = 0.1  # in standard errors, when closing in on values at which the likelihood is NaN
_MAX_POINTS = 50


def marginal_profile(
    likelihood: MarginalLikelihood,
    best: PopulationEstimate,
    transform: ParameterTransform,
    quantity: Quantity,
    estimate: float,
    level: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table's row and the curve of one shared parameter's profile of the marginal likelihood.

    At each value, the population and the other shared parameters are at their best.
    """
    column, threshold = quantity.column, likelihood_ratio_threshold(level)
    constrained = dataclasses.replace(likelihood, profiled=column)

    def to_natural(x: Any) -> np.ndarray:
        vectors = np.where(np.arange(len(transform)) == column, np.c_[x], transform.starts(1, 0))
        return quantity.to_natural(vectors)

    branches = [np.array([*_trace(constrained, best, sign, _DEPTH * threshold)]) for sign in (-1, 1)]
    maximum = max(log_likelihood.max() for _, log_likelihood in (each.T for each in branches))
    # The search stops a little short of a natural limit such as 0, where a normal prior has no density.
    searched = likelihood.hyperprior.lower[column], likelihood.hyperprior.upper[column]
    ends, closed = [np.nan, np.nan], False
    for side, (x, log_likelihood) in enumerate(each.T for each in branches):
        limit = quantity.limits[side]
        if (crossing := _find_crossing(x, maximum - log_likelihood, threshold)) is not None:
            ends[side], closed = to_natural(crossing).item(), True
        elif on_bound(x[-1], searched)[side] and to_natural(transform.box[side][column]).item() == limit:
            ends[side] = limit
    verdict = IDENTIFIABLE if closed and not np.isnan(ends).any() else PRACTICAL
    if quantity.structural:
        ends, verdict = [np.nan, np.nan], STRUCTURAL
    (lower, upper), (below, above) = ends, branches
    row = {"parameter": quantity.name, "estimate": estimate, "lower": lower, "upper": upper}
    row |= {"verdict": verdict, "lower_held_by": "", "upper_held_by": ""}
    x, log_likelihood = np.vstack([below[::-1], above[1:]]).T  # both start at the optimum
    curve = {"parameter": quantity.name, "value": to_natural(x), "fall": maximum - log_likelihood}
    return pd.DataFrame([row]), pd.DataFrame(curve)


def _find_crossing(x: np.ndarray, fall: np.ndarray, threshold: float) -> float | None:
    """Where a branch last crosses the threshold, by interpolating √fall. None if it ends within it."""
    if len(x) == 1 or fall[-1] <= threshold:
        return None
    root = interpolate.PchipInterpolator(np.abs(x - x[0]), np.sqrt(fall))
    return x[0] + np.sign(x[-1] - x[0]) * root.solve(threshold**0.5, extrapolate=False).max(initial=0)


def _trace(
    likelihood: MarginalLikelihood, best: PopulationEstimate, sign: int, max_fall: float
) -> Iterator[tuple[float, float]]:
    """The profiled coordinate and the relative log-likelihood, outward from `best`, by predictor–corrector.

    It ends at `max_fall`, at a bound, or where the likelihood is NaN. The log-likelihood is the integral of
    its derivative by the trapezoid rule, since the derivative has far less Monte Carlo error.
    """
    column: Any = likelihood.profiled
    bound = (likelihood.hyperprior.lower if sign < 0 else likelihood.hyperprior.upper)[column]
    covariance, _ = best.covariance(np.zeros(len(best.shared), bool))
    standard_error = np.sqrt(covariance[column, column])
    direction, step = covariance[column] / covariance[column, column], _STEP * standard_error
    point, derivative, value = best, likelihood.profile_gradient(best), 0.0
    yield point.phi[column], value
    for _ in range(_MAX_POINTS):
        if -value > max_fall or (room := sign * (bound - point.phi[column])) < 1e-9:
            return
        step = min(step, _MAX_STEP, room)
        try:
            new = likelihood.maximize(point.phi + sign * step * direction, point.marginal.surrogate)
        except UndefinedLikelihoodError:
            step /= 3
            if step < _MIN_STEP * standard_error:
                return
            continue
        new_derivative = likelihood.profile_gradient(new)
        new_value = value + sign * step * (derivative + new_derivative) / 2
        covered = np.sqrt(2 * max(-new_value, 0)) - np.sqrt(2 * max(-value, 0))
        if covered < 2 * _STEP:  # or else the step was too long for the trapezoid rule
            yield new.phi[column], new_value
            direction = sign * (new.phi - point.phi) / step
            point, derivative, value = new, new_derivative, new_value
        step *= _STEP / np.clip(covered, _STEP / 3, 4 * _STEP)


def build_outer_minimize(nested: NestedMinimizer, warm: np.ndarray) -> Minimize:
    """The whole study as one row: problems in the shared coordinates, with everyone's local ones minimised.

    They are solved one at a time. In a solution, the local coordinates stay as they start.
    """
    columns = nested.columns

    @functools.cache
    def solve(*problem: tuple[float, ...]) -> tuple[np.ndarray, float, np.ndarray]:
        start, lower, upper = map(np.array, problem)
        # Away from the optimum, someone's local parameters may be best in a basin that the fit never saw.
        fresh = nested.search.fix(columns, np.clip(start, lower, upper)).solve(warm=warm)
        optima = nested.descend(start, fresh.local_optima, (lower, upper))
        return optima.x[0, columns], total_value(optima), optima.gradient[:, columns].sum(axis=0)

    def minimize(row: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Solutions:
        start, lower, upper = np.broadcast_arrays(np.clip(start, lower, upper), lower, upper)
        x, value, gradient = start.copy(), np.zeros(start.shape[:-1]), np.zeros(start.shape)
        for index in np.ndindex(value.shape):
            problem = (tuple(each[index][columns]) for each in (start, lower, upper))
            x[index][columns], value[index], gradient[index][columns] = solve(*problem)
        return Solutions(
            x, value, gradient, np.full(value.shape, Status.CONVERGED), np.zeros(value.shape, int)
        )

    return minimize


class _ObjectiveWithOthers(eqx.Module):
    """One participant's objective, plus a quadratic for everyone else's in the shared coordinates.

        f(x) + ½ dᵀ P d − gᵀ d,    d = x − center

    g is this participant's gradient at the estimates. The study's is 0 there, so the others' is −g.
    """

    objective: Any
    center: Array
    precision: Array

    def __call__(self, x: Array, rows: Any, extra: None) -> Array:
        (trials, gradient), d = rows, x - self.center[None]
        return self.objective(x, trials, extra) + jnp.sum(d * (d @ self.precision / 2 - gradient), axis=1)


def free_shared_parameters(
    minimizer: BatchedMinimizer, optima: np.ndarray, covariance: np.ndarray, freed: np.ndarray
) -> BatchedMinimizer:
    """A minimiser in which the `freed` shared parameters can leave their estimates."""
    n_participants, precision, block = len(optima), np.zeros_like(covariance), np.ix_(freed, freed)
    precision[block] = np.linalg.pinv(covariance[block]) * (n_participants - 1) / n_participants
    gradient = np.nan_to_num(minimizer.evaluate(np.arange(n_participants), optima).gradient) * freed
    objective = _ObjectiveWithOthers(minimizer.objective, optima[0], precision)  # type: ignore[arg-type]
    return dataclasses.replace(minimizer, objective=objective, rows=(minimizer.rows, gradient))
