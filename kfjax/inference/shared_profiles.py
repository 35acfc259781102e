"""Profiles where some parameters are shared: of those, and of each person's own with them free to move."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import interpolate, special

from kfjax.identifiability.profile_intervals import IDENTIFIABLE, PRACTICAL, STRUCTURAL, Axis
from kfjax.inference.empirical_bayes import MarginalLikelihood, Population, UndefinedLikelihoodError
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer

_BEYOND = 3.0  # times the threshold, to which a curve is drawn
_STRIDE = 1.1  # in the root of twice the fall, which counts standard errors where the profile is quadratic
_LONGEST_STRIDE = 1.0  # in search coordinates
_LEAST_STRIDE = 0.1  # in standard errors, when closing in on values at which the likelihood is NaN
_POINTS = 50


def marginal_profile(
    likelihood: MarginalLikelihood, best: Population, axis: Axis, estimate: float, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table's row and the curve of a shared parameter, with everyone's own integrated out.

    At each value, the population and the other shared parameters are at their best.
    """
    transform: ParameterTransform = likelihood.search.minimizer.objective.transform
    row: dict[str, Any] = {"parameter": axis.name, "estimate": estimate, "lower": np.nan, "upper": np.nan}
    threshold, held = special.chdtri(1, 1 - level) / 2, dataclasses.replace(likelihood, held=axis.column)

    def natural(place: Any) -> np.ndarray:
        return axis.natural(
            np.where(np.arange(len(transform)) == axis.column, np.c_[place], transform.starts(1, 0))
        )

    sides = [np.array([*_follow(held, best, sign, _BEYOND * threshold)]) for sign in (-1, 1)]
    top = max(side[:, 1].max() for side in sides)
    closed = []
    for name, limit, wall, (place, value) in zip(
        ("lower", "upper"), axis.limits, transform.box, (side.T for side in sides), strict=True
    ):
        root = np.sqrt(top - value)
        outer = np.max(np.flatnonzero(root <= threshold**0.5), initial=0) + 1
        closed.append(outer < len(root))
        if closed[-1]:
            distance = np.abs(place - place[0])
            crossings = interpolate.PchipInterpolator(distance, root).solve(threshold**0.5, extrapolate=False)
            row[name] = natural(place[0] + np.sign(place[-1] - place[0]) * crossings.max(initial=0))[0]
        elif natural(wall[axis.column])[0] == limit and np.isclose(place[-1], wall[axis.column], atol=0.01):
            row[name] = limit
    if axis.structural:
        row |= {"lower": np.nan, "upper": np.nan, "verdict": STRUCTURAL}
    else:
        bounded = any(closed) and not np.isnan([row["lower"], row["upper"]]).any()
        row["verdict"] = IDENTIFIABLE if bounded else PRACTICAL
    place, value = np.vstack([sides[0][:0:-1], sides[1]]).T
    curve = pd.DataFrame({"parameter": axis.name, "value": natural(place), "fall": top - value})
    return pd.DataFrame([row | {"lower_held_by": "", "upper_held_by": ""}]), curve


def _follow(
    likelihood: MarginalLikelihood, best: Population, sign: int, farthest: float
) -> Iterator[tuple[float, float]]:
    """Places and heights from `best` outward, until the fall passes `farthest`, or a bound or NaN is met.

    A height is the integral of the slope by the trapezoid rule, since slopes have far less sampling error.
    """
    column: Any = likelihood.held
    wall = (likelihood.hyperprior.lower if sign < 0 else likelihood.hyperprior.upper)[column]
    covariance = best.covariance(np.zeros(len(best.shared), bool))[0][column]
    direction, stride = covariance / covariance[column], _STRIDE * np.sqrt(covariance[column])
    point, slope, height = best, likelihood.profile_slope(best), 0.0
    yield point.phi[column], height
    for _ in range(_POINTS):
        if -height > farthest or (room := sign * (wall - point.phi[column])) < 1e-9:
            return
        stride = min(stride, _LONGEST_STRIDE, room)
        try:
            new = likelihood.maximize(point.phi + sign * stride * direction, point.marginal.surrogate)
        except UndefinedLikelihoodError:
            stride /= 3
            if stride < _LEAST_STRIDE * np.sqrt(covariance[column]):
                return
            continue
        new_slope = likelihood.profile_slope(new)
        new_height = height + sign * stride * (slope + new_slope) / 2
        covered = np.sqrt(2 * max(-new_height, 0)) - np.sqrt(2 * max(-height, 0))
        if covered < 2 * _STRIDE:
            yield new.phi[column], new_height
            direction = sign * (new.phi - point.phi) / stride
            point, slope, height = new, new_slope, new_height
        stride *= _STRIDE / np.clip(covered, _STRIDE / 3, 4 * _STRIDE)


class _GivenOthers(eqx.Module):
    """One person's objective, plus a quadratic for what everyone else's data say of the shared parameters.

    Each row brings the gradient that keeps its optimum at the shared estimates.
    """

    objective: Any
    center: Array
    precision: Array

    def __call__(self, x: Array, rows: Any, extra: None) -> Array:
        (trials, gradient), move = rows, x - self.center[None]
        quadratic = jnp.sum(move * (move @ self.precision / 2 - gradient[:, 0]), axis=1)
        return self.objective(x, trials, extra) + quadratic


def with_shared_free(
    minimizer: BatchedMinimizer, optima: np.ndarray, covariance: np.ndarray, moving: np.ndarray
) -> BatchedMinimizer:
    """The pool in which the `moving` shared parameters, with this `covariance`, can leave their estimates."""
    people, precision = len(optima), np.zeros_like(covariance)
    among = np.ix_(moving, moving)
    precision[among] = np.linalg.pinv(covariance[among]) * (people - 1) / people
    gradient = np.nan_to_num(minimizer.evaluate(np.arange(people), optima).gradient) * moving
    objective = _GivenOthers(minimizer.objective, optima[0], precision)  # type: ignore[arg-type]
    return dataclasses.replace(minimizer, objective=objective, rows=(minimizer.rows, gradient[:, None]))
