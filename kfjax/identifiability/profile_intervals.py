"""Likelihood-ratio intervals and their verdicts, from the profiles of any batch of bounded problems."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kfjax.identifiability.binding_bounds import held_by
from kfjax.identifiability.profile_path import ProfileBranches, Solver
from kfjax.identifiability.structure import Identifiability
from kfjax.models.parameters import LIMITS
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.multistart import AGREEMENT
from kfjax.storage.checkpoint import Checkpoint

VERDICTS = IDENTIFIABLE, PRACTICAL, STRUCTURAL = (
    "identifiable",
    "practically_unidentifiable",
    "structurally_unidentifiable",
)
_ATTEMPTS = 4
_ROWS_AT_ONCE = 4096


class Axis(NamedTuple):
    """A quantity to profile: its coordinate, and how that turns into natural units.

    Attributes:
        made_of: For a function, the coordinates of its parameters. Their bounds count as its own.
    """

    name: str
    column: int
    natural: Callable[[np.ndarray], np.ndarray]  # from whole solutions
    limits: tuple[float, float]  # the ends of its support
    structural: bool
    made_of: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class ProfileProblem:
    """Problems with known optima.

    Attributes:
        peaks: Each row's optimum and then its other peaks, as rows × peaks × coordinates.
        scale: A rough standard error of each row's coordinates.
    """

    solver: Solver
    transform: ParameterTransform
    box: tuple[np.ndarray, np.ndarray]
    cold: np.ndarray
    peaks: np.ndarray
    scale: np.ndarray
    axes: list[Axis]

    @classmethod
    def of(
        cls,
        solver: Solver,
        transform: ParameterTransform,
        peaks: np.ndarray,
        errors: np.ndarray,
        axes: list[Axis],
    ) -> "ProfileProblem":
        scale = np.clip(
            np.nan_to_num(errors / transform.optimizer_jacobian(transform.values(peaks[:, 0])), nan=0.5),
            1e-6,
            1,
        )
        return cls(solver, transform, transform.box, transform.starts(64, 1), peaks, scale, axes)


class Intervals(NamedTuple):
    """Tables whose column `row` numbers the problems, and the peaks, with the optimum first."""

    table: pd.DataFrame
    curves: pd.DataFrame
    peaks: np.ndarray


def parameter_axes(transform: ParameterTransform, names: list[str], structure: Identifiability) -> list[Axis]:
    def axis(name: str, index: int) -> Axis:
        limits = LIMITS[transform.supports[index]]
        return Axis(
            name, index, lambda x: transform.values(x)[..., index], limits, name in structure.entangled
        )

    return [axis(name, transform.names.index(name)) for name in names]


def intervals(
    landscapes: list[Callable[[np.ndarray], ProfileProblem]],
    peaks: np.ndarray,
    level: float,
    checkpoint: Checkpoint,
) -> Intervals:
    """Profile every axis of every row, in the landscapes that these functions make around the `peaks`.

    A row for which any profile finds a better optimum has all its profiles taken again from there.
    """
    threshold, peaks = special.chdtri(1, 1 - level) / 2, peaks.copy()
    stale = np.ones((len(landscapes), len(peaks)), bool)
    tables: list[list[pd.DataFrame]] = [[] for _ in landscapes]
    curves: list[list[pd.DataFrame]] = [[] for _ in landscapes]
    # Lanes idle at the end of each batch, so batches are small only when there is a checkpoint to write.
    batch = _ROWS_AT_ONCE if checkpoint.path is None else int(np.clip(len(peaks) // 32, 16, _ROWS_AT_ONCE))
    for attempt, index in np.ndindex(_ATTEMPTS, len(landscapes)):
        if not len(wanted := np.flatnonzero(stale[index])):
            continue
        landscape, stale[index] = landscapes[index](peaks), False
        for parts in tables[index], curves[index]:
            parts[:] = [part[~part["row"].isin(wanted)] for part in parts]
        for rows in np.array_split(wanted, -(-len(wanted) // batch)):
            table, curve, beaten, better = checkpoint.step(
                functools.partial(_batch, landscape, rows, threshold)
            )
            tables[index].append(table)
            curves[index].append(curve)
            if attempt < _ATTEMPTS - 1:
                peaks[beaten] = np.hstack([better[:, None, : peaks.shape[2]], peaks[beaten, :-1]])
                stale[:, beaten] = True
    return Intervals(pd.concat(itertools.chain(*tables)), pd.concat(itertools.chain(*curves)), peaks)


def _batch(landscape: ProfileProblem, rows: np.ndarray, threshold: float) -> list[Any]:
    rays, axis = _followed(landscape, rows, threshold)
    return [
        _table(landscape, rays, axis),
        _curves(landscape, rays, axis),
        *_better_optima(landscape, rays, rows),
    ]


def _better_optima(
    landscape: ProfileProblem, rays: ProfileBranches, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose profiles rose above their optimum, and the optimum that the highest point leads to."""
    rise = np.nan_to_num(rays.points.rise, nan=np.inf, posinf=np.inf).reshape(len(rows), -1)
    beaten = rise.min(axis=1) < -AGREEMENT
    start = rays.points.x.reshape(*rise.shape, -1)[beaten, rise[beaten].argmin(axis=1)]
    return rows[beaten], landscape.solver(rows[beaten], start, *landscape.box).x


def _followed(
    landscape: ProfileProblem, rows: np.ndarray, threshold: float
) -> tuple[ProfileBranches, np.ndarray]:
    """Both rays of each axis for each row, and each ray's axis."""
    optimum = landscape.peaks[rows, 0]
    base = landscape.solver(rows, optimum, optimum, optimum).value
    place, axis, side = np.indices((len(rows), len(landscape.axes), 2)).reshape(3, -1)
    column = np.array([each.column for each in landscape.axes])[axis]
    common = landscape.solver, landscape.box, landscape.cold, threshold
    rays = ProfileBranches(
        *common, rows[place], column, 2 * side - 1, optimum[place], np.where(base < np.inf, base, 0)[place]
    )
    rays.sweep(landscape.scale[rays.row, column], landscape.peaks[rays.row])
    rays.refine(~np.array([each.structural for each in landscape.axes])[axis] & np.isfinite(base)[place])
    rays.reach = np.where(np.isfinite(base)[place], rays.reach, np.nan)
    return rays, axis


def _table(landscape: ProfileProblem, rays: ProfileBranches, axis: np.ndarray) -> pd.DataFrame:
    closed, ends, parts = rays.closed, rays.ends(), []
    held = held_by(rays, landscape.transform, ~np.array([each.structural for each in landscape.axes])[axis])
    names = np.array(
        [", ".join(itertools.compress(landscape.transform.names, each)) for each in held], object
    )
    unknown = np.isnan(rays.reach) | rays.cut_short
    at_wall = np.where(np.arange(ends.shape[1]) == rays.column[:, None], rays.wall[:, None], ends)
    for index, each in enumerate(landscape.axes):
        own = np.flatnonzero(axis == index).reshape(-1, 2)
        wall = each.natural(at_wall[own])
        sides = np.where(closed[own], each.natural(ends[own]), np.where(wall == each.limits, wall, np.nan))
        by_own_bound = held[own][..., list(each.made_of)].any(axis=-1)
        sides = np.where(each.structural | by_own_bound | unknown[own], np.nan, sides)
        # An interval that only runs from one natural limit to the other says nothing.
        bounded = ~np.isnan(sides).any(axis=1) & closed[own].any(axis=1)
        columns = {
            "row": rays.row[own[:, 0]],
            "parameter": each.name,
            "estimate": np.nan if each.structural else each.natural(rays.origin[own[:, 0]]),
        }
        columns |= {"lower": sides[:, 0], "upper": sides[:, 1]}
        columns["verdict"] = STRUCTURAL if each.structural else np.where(bounded, IDENTIFIABLE, PRACTICAL)
        holders = np.where(np.isnan(sides), "", names[own])
        parts.append(pd.DataFrame(columns | {"lower_held_by": holders[:, 0], "upper_held_by": holders[:, 1]}))
    return pd.concat(parts)


def _curves(landscape: ProfileProblem, rays: ProfileBranches, axis: np.ndarray) -> pd.DataFrame:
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
