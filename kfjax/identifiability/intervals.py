"""Likelihood-ratio intervals and their verdicts, from the profiles of any batch of bounded problems."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kfjax.engine.multistart import AGREEMENT
from kfjax.identifiability.rays import Rays, Solver
from kfjax.identifiability.structure import Identifiability
from kfjax.models.parameters import LIMITS
from kfjax.models.space import Space

VERDICTS = IDENTIFIABLE, PRACTICAL, STRUCTURAL = (
    "identifiable",
    "practically_unidentifiable",
    "structurally_unidentifiable",
)
_HELD = 0.1  # the gain in log-likelihood, once other bounds are widened, that shows they closed an interval


class Axis(NamedTuple):
    """A quantity to profile: its coordinate, and how that turns into natural units."""

    name: str
    column: int
    natural: Callable[[np.ndarray], np.ndarray]  # from whole solutions
    limits: tuple[float, float]  # the ends of its support
    structural: bool


@dataclasses.dataclass(frozen=True)
class Landscape:
    """Problems with known optima.

    Attributes:
        peaks: Each row's optimum and then its other peaks, as rows × peaks × coordinates.
        scale: A rough standard error of each row's coordinates.
    """

    solver: Solver
    space: Space
    box: tuple[np.ndarray, np.ndarray]
    cold: np.ndarray
    peaks: np.ndarray
    scale: np.ndarray
    axes: list[Axis]

    @classmethod
    def of(
        cls, solver: Solver, space: Space, peaks: np.ndarray, errors: np.ndarray, axes: list[Axis]
    ) -> "Landscape":
        scale = np.clip(
            np.nan_to_num(errors / space.search_slope(space.values(peaks[:, 0])), nan=0.5), 1e-6, 1
        )
        return cls(solver, space, space.box, space.starts(64, 1), peaks, scale, axes)


class Intervals(NamedTuple):
    """Tables whose column `row` numbers the problems, and the optima that the intervals are around."""

    table: pd.DataFrame
    curves: pd.DataFrame
    optima: np.ndarray
    gain: np.ndarray  # over the optimum that was given


def parameter_axes(space: Space, names: list[str], structure: Identifiability) -> list[Axis]:
    def axis(name: str, index: int) -> Axis:
        limits = LIMITS[space.supports[index]]
        return Axis(name, index, lambda x: space.values(x)[..., index], limits, name in structure.entangled)

    return [axis(name, space.names.index(name)) for name in names]


def intervals(
    landscape: Landscape, level: float, rows: np.ndarray | None = None, tries: int = 3
) -> Intervals:
    """Profile every axis of every row. Rows that turn out to have a better optimum are profiled again from it."""
    rows = np.arange(len(landscape.peaks)) if rows is None else rows
    rays, axis = _followed(landscape, rows, special.chdtri(1, 1 - level) / 2)
    table, curves = _table(landscape, rays, axis), _curves(landscape, rays, axis)
    optima, gain = landscape.peaks[:, 0].copy(), np.zeros(len(landscape.peaks))
    rise = np.nan_to_num(rays.points.rise, nan=np.inf, posinf=np.inf).reshape(len(rows), -1)
    if not tries or not (beaten := rise.min(axis=1) < -AGREEMENT).any():
        return Intervals(table, curves, optima, gain)
    start = rays.points.x.reshape(*rise.shape, -1)[beaten, rise[beaten].argmin(axis=1)]
    better = landscape.solver(rows[beaten], start, *landscape.box)
    peaks = landscape.peaks.copy()
    peaks[rows[beaten]] = np.concatenate([better.x[:, None], peaks[rows[beaten], :-1]], axis=1)
    again = intervals(dataclasses.replace(landscape, peaks=peaks), level, rows[beaten], tries - 1)
    again.gain[rows[beaten]] += rays.base.reshape(len(rows), -1)[beaten, 0] - better.value
    table, curves = (
        pd.concat([old[~old["row"].isin(rows[beaten])], new])
        for old, new in zip((table, curves), again, strict=False)
    )
    return again._replace(table=table, curves=curves)


def _followed(landscape: Landscape, rows: np.ndarray, threshold: float) -> tuple[Rays, np.ndarray]:
    """Both rays of each axis for each row, and each ray's axis."""
    optimum = landscape.peaks[rows, 0]
    base = landscape.solver(rows, optimum, optimum, optimum).value
    place, axis, side = np.indices((len(rows), len(landscape.axes), 2)).reshape(3, -1)
    column = np.array([each.column for each in landscape.axes])[axis]
    common = landscape.solver, landscape.box, landscape.cold, threshold
    rays = Rays(
        *common, rows[place], column, 2 * side - 1, optimum[place], np.where(base < np.inf, base, 0)[place]
    )
    rays.sweep(landscape.scale[rays.row, column], landscape.peaks[rays.row])
    rays.refine(~np.array([each.structural for each in landscape.axes])[axis] & np.isfinite(base)[place])
    rays.reach = np.where(np.isfinite(base)[place], rays.reach, np.nan)
    return rays, axis


def _table(landscape: Landscape, rays: Rays, axis: np.ndarray) -> pd.DataFrame:
    closed, ends, held_by, parts = rays.closed, rays.ends(), _held_by(landscape, rays), []
    at_wall = np.where(np.arange(ends.shape[1]) == rays.column[:, None], rays.wall[:, None], ends)
    for index, each in enumerate(landscape.axes):
        own = np.flatnonzero(axis == index).reshape(-1, 2)
        wall = each.natural(at_wall[own])
        sides = np.where(closed[own], each.natural(ends[own]), np.where(wall == each.limits, wall, np.nan))
        sides = np.where(each.structural | np.isnan(rays.reach[own]), np.nan, sides)
        # An interval that only runs from one natural limit to the other says nothing.
        bounded = ~np.isnan(sides).any(axis=1) & closed[own].any(axis=1)
        columns = {
            "row": rays.row[own[:, 0]],
            "parameter": each.name,
            "estimate": each.natural(rays.origin[own[:, 0]]),
        }
        columns |= {"lower": sides[:, 0], "upper": sides[:, 1]}
        columns["verdict"] = STRUCTURAL if each.structural else np.where(bounded, IDENTIFIABLE, PRACTICAL)
        holders = np.where(np.isnan(sides), "", held_by[own])
        parts.append(pd.DataFrame(columns | {"lower_held_by": holders[:, 0], "upper_held_by": holders[:, 1]}))
    return pd.concat(parts)


def _held_by(landscape: Landscape, rays: Rays) -> np.ndarray:
    """For each ray, the other parameters whose bounds are what brings it to the threshold where it ends."""
    space, ends, (lower, upper) = landscape.space, rays.ends(), landscape.box
    size, supports = len(space), np.array(space.supports)
    wide_lower, wide_upper = lower.copy(), upper.copy()
    limits = space.to_search(np.outer([0.0, 1.0], np.ones(size)))
    wide_lower[:size] = np.where(supports == "real", lower[:size] - 5, limits[0])
    wide_upper[:size] = np.where(supports == "unit", limits[1], upper[:size] + 8)
    still = (np.arange(len(lower)) == rays.column[:, None]) | (lower == upper)
    which = np.flatnonzero(rays.closed & np.any(((ends <= lower) | (ends >= upper)) & ~still, axis=1))
    wide = (np.where(still, ends, side)[which] for side in (wide_lower, wide_upper))
    found = landscape.solver(rays.row[which], ends[which], *wide)
    beyond = ((found.x < lower) | (found.x > upper)) & (
        found.value < rays.base[which] + rays.threshold - _HELD
    )[:, None]
    names = np.full(len(ends), "", object)
    names[which] = [", ".join(np.array(space.names)[each[:size]]) for each in beyond]
    return names


def _curves(landscape: Landscape, rays: Rays, axis: np.ndarray) -> pd.DataFrame:
    parts = []
    for index, each in enumerate(landscape.axes):
        ray, place = np.nonzero((axis == index)[:, None] & np.isfinite(rays.points.rise))
        columns = {
            "row": rays.row[ray],
            "parameter": each.name,
            "value": each.natural(rays.points.x[ray, place]),
        }
        parts.append(pd.DataFrame(columns | {"fall": rays.points.rise[ray, place]}).sort_values("value"))
    return pd.concat(parts).drop_duplicates()
