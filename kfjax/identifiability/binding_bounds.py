"""Find the sides of intervals that are closed only by another parameter's bound.

Such a side would be open if the other parameters could go further. So its ray is followed on, with their
bounds moved far out, until it crosses the threshold after all or reaches its own bound.
"""

import numpy as np

from kfjax.identifiability.profile_path import ProfileBranches
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.multistart import on_bound

_FURTHER = 14.0  # in search coordinates, which is a factor of a million
_STAGES = 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1  # of the way from the crossing to the ray's own bound
_SHARE_OF_PULL = 0.1


def held_by(rays: ProfileBranches, transform: ParameterTransform, wanted: np.ndarray) -> np.ndarray:
    """Which bounds alone close each ray, as rays × coordinates."""
    (lower, upper), ends = rays.box, rays.ends()
    own = np.arange(len(lower)) == rays.column[:, None]
    wide = tuple(
        np.where(own, *sides) for sides in zip(rays.box, _widened(transform, lower, upper), strict=True)
    )
    low, high = on_bound(ends, rays.box)
    room = np.where(low, lower - wide[0], 0) + np.where(high, wide[1] - upper, 0)
    which = np.flatnonzero(wanted & rays.closed & room.any(axis=1))
    which = _reaching_the_wall(rays, which, ends[which], wide)
    # A bound is named for what there is to gain beyond it, so not one that a parameter merely rests on.
    gradient = rays.solver(rays.row[which], ends[which], ends[which], ends[which]).gradient
    pull = np.abs(gradient) * np.minimum(room[which], 1)
    held = np.zeros(ends.shape, bool)
    held[which] = (room[which] > 0) & (pull >= _SHARE_OF_PULL * pull.max(axis=1, keepdims=True))
    return held


def _widened(
    transform: ParameterTransform, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The box with its bounds far out, but within each support. What it holds still stays so."""
    size, supports, wide_lower, wide_upper = (
        len(transform),
        np.array(transform.supports),
        lower.copy(),
        upper.copy(),
    )
    zero, one = transform.to_optimizer(np.outer([0.0, 1.0], np.ones(size)))
    wide_lower[:size] = np.where(supports == "real", lower[:size] - _FURTHER, zero)
    wide_upper[:size] = np.where(supports == "unit", one, upper[:size] + _FURTHER)
    return np.where(lower < upper, wide_lower, lower), np.where(lower < upper, wide_upper, upper)


def _reaching_the_wall(
    rays: ProfileBranches, which: np.ndarray, x: np.ndarray, wide: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Of the rays that cross at `x`, those that stay within the threshold all the way in the `wide` box."""
    crossing, before = x[np.arange(len(x)), rays.column[which]], x
    starts = np.stack([rays.origin[which], x], axis=1)
    base = rays.solver(rays.row[which, None], starts, *(side[which, None] for side in wide)).best().value
    for stage in _STAGES:
        place = crossing + stage * (rays.wall[which] - crossing)
        own = np.arange(x.shape[1]) == rays.column[which, None]
        lower, upper = (np.where(own, place[:, None], side[which])[:, None] for side in wide)
        # Ridges are nearly straight in search coordinates, so the last step is worth repeating.
        starts = np.stack([x, 2 * x - before, 3 * x - 2 * before], axis=1)
        found = rays.solver(rays.row[which, None], starts, lower, upper).best()
        within = found.value <= base + rays.threshold
        kept = which, crossing, x, found.x, np.minimum(base, found.value)
        which, crossing, before, x, base = (each[within] for each in kept)
    return which
