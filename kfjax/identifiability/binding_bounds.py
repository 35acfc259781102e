"""Find the sides of profile intervals that are closed only because another parameter's bound is active.

Such a side would be open if the other parameters could go further. So where a crossing has an active bound,
its branch is traced on with the other bounds relaxed, until it crosses the threshold after all or reaches its
own bound.
"""

import numpy as np

from kfjax.identifiability.profile_path import ProfileBranches
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.multistart import on_bound

Bounds = tuple[np.ndarray, np.ndarray]

_RELAXATION = 14.0  # in optimiser coordinates, which is a factor of a million
_STAGES = 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1  # of the way from the crossing to the branch's bound
_MIN_FRACTION_OF_GAIN = 0.1


def find_binding_bounds(
    branches: ProfileBranches, transform: ParameterTransform, wanted: np.ndarray
) -> np.ndarray:
    """Which coordinates' bounds alone close each `wanted` branch, as branches × coordinates."""
    (lower, upper), crossings = branches.box, branches.crossings
    profiled = np.arange(len(lower)) == branches.column[:, None]
    wide_lower, wide_upper = _relax_bounds(transform, lower, upper)
    wide_lower, wide_upper = np.where(profiled, lower, wide_lower), np.where(profiled, upper, wide_upper)
    at_lower, at_upper = on_bound(crossings, branches.box)
    room = np.where(at_lower, lower - wide_lower, 0) + np.where(at_upper, wide_upper - upper, 0)
    which = np.flatnonzero(wanted & branches.closed & room.any(axis=1))
    which = _select_open(branches, which, crossings[which], (wide_lower, wide_upper))
    # The gradient on an active bound is its Lagrange multiplier. A bound with little to gain is not named.
    x = crossings[which]
    gain = np.abs(branches.minimize(branches.row[which], x, x, x).gradient) * np.minimum(room[which], 1)
    binding = np.zeros(crossings.shape, bool)
    binding[which] = (room[which] > 0) & (gain >= _MIN_FRACTION_OF_GAIN * gain.max(axis=1, keepdims=True))
    return binding


def _relax_bounds(transform: ParameterTransform, lower: np.ndarray, upper: np.ndarray) -> Bounds:
    """The parameters' bounds far out, but within their supports. Fixed and extra coordinates keep theirs."""
    size, supports = len(transform), np.array(transform.supports)
    zero, one = transform.to_optimizer(np.outer([0.0, 1.0], np.ones(size)))
    wide_lower, wide_upper = lower.copy(), upper.copy()
    wide_lower[:size] = np.where(supports == "real", lower[:size] - _RELAXATION, zero)
    wide_upper[:size] = np.where(supports == "unit", one, upper[:size] + _RELAXATION)
    return np.where(lower < upper, wide_lower, lower), np.where(lower < upper, wide_upper, upper)


def _select_open(branches: ProfileBranches, which: np.ndarray, x: np.ndarray, wide: Bounds) -> np.ndarray:
    """Of the branches that cross at `x`, those that stay within the threshold under the `wide` bounds."""
    crossing, previous = x[np.arange(len(x)), branches.column[which]], x
    starts = np.stack([branches.optimum[which], x], axis=1)
    lower, upper = (side[which, None] for side in wide)
    min_nll = branches.minimize(branches.row[which, None], starts, lower, upper).best().value
    for stage in _STAGES:
        value = crossing + stage * (branches.bound[which] - crossing)
        profiled = np.arange(x.shape[1]) == branches.column[which, None]
        lower, upper = (np.where(profiled, value[:, None], side[which])[:, None] for side in wide)
        # Ridges are nearly straight in optimiser coordinates, so starts extrapolate the last step.
        starts = np.stack([x, 2 * x - previous, 3 * x - 2 * previous], axis=1)
        best = branches.minimize(branches.row[which, None], starts, lower, upper).best()
        within = best.value <= min_nll + branches.threshold
        which, crossing, min_nll = which[within], crossing[within], np.minimum(min_nll, best.value)[within]
        previous, x = x[within], best.x[within]
    return which
