"""Unbounded densities: edges of the support towards which the density, in natural units, grows without limit.

Near an edge, a coordinate is the log of the distance to it. A density that grows as distance^−a thus gains
a steady a for each unit of the coordinate, while a bounded one gains ever less.
"""

from collections.abc import Iterator

import numpy as np

from kfjax.inference.diagnosis.context import Survey
from kfjax.inference.diagnosis.density import NATURAL, Position
from kfjax.inference.diagnosis.findings import Finding
from kfjax.utils import text

MIN_POWER = 0.01
# A spike counts if it overtakes the draws' density within this many e-folds, all that float64 can resolve.
REACH = 36.0
_STEP = 2.0
# How often a pursuit climbs in a step. Long strides can strand a mixture's part between two data points,
# where the density is flat. Short ones lead most starts to the same cluster, which fails at a near tie.
_CLIMBS = (4, 1)
# A search goes at least this far, and ends before a logit's distance to its edge is lost to rounding.
_DEPTH, _DEEPEST = 14.0, 30.0
_PURSUITS, _MOST_PURSUED = 4, 30


def find(survey: Survey) -> list[Finding]:
    """Walk each constrained coordinate towards each of its edges."""
    sites = set(survey.having("constrained")) & set(survey.reported) - survey.effects
    summit = float(np.nanquantile(survey.terms @ NATURAL, 0.9))
    spikes: dict[tuple[str, str], float] = {}
    for index in np.flatnonzero(survey.coordinates(sites)).tolist():
        for side in (-1, 1):
            edge = _edge(survey, index, side)
            if edge is not None and (power := _spike(survey, index, side, summit)):
                spikes[edge] = power
    return [_finding(spikes)] if spikes else []


def _edge(survey: Survey, index: int, side: int) -> tuple[str, str] | None:
    """The parameter that a coordinate takes to a finite limit on this side, and that limit."""
    positions = np.tile(survey.typical, (3, 1))
    positions[:, index] = side * np.array([5, 10, 700])
    near, nearer, limit = (np.asarray(survey.density.visit(position).values) for position in positions)
    # A simplex's coordinate moves several values: the one that shrinks most is at its edge.
    moved = np.flatnonzero((near != nearer) & survey.parameters(survey.reported))
    if not len(moved) or not np.all(np.abs(limit - nearer)[moved] < np.abs(nearer - near)[moved]):
        return None
    parameter = moved[np.argmin(np.abs(limit[moved]) > 1e-12)]
    return survey.density.names[parameter], text.number(round(float(limit[parameter]), 12) + 0.0)


def _spike(survey: Survey, index: int, side: int, summit: float) -> float | None:
    """The power with which the density grows towards this edge, if it does."""
    pursue = survey.simple and 1 < survey.density.size <= _MOST_PURSUED
    outermost = survey.pooled[np.nanargmax(side * survey.pooled[:, index])]
    walks = [(survey.typical, 0), (outermost, 0)]
    if pursue:
        walks += [(start, climbs) for climbs in _CLIMBS for start in (outermost, *survey.sample(_PURSUITS))]
    end = max(_DEPTH, side * survey.typical[index] + _DEPTH)
    end = min(end, _DEEPEST) if side > 0 else end
    for start, climbs in walks:
        heights = list(_walk(survey, start, index, side, end, summit, climbs=climbs))
        if len(heights) >= 3 and np.isfinite(heights[-3:]).all():
            earlier, power = np.diff(heights[-3:]) / _STEP
            steady = power > MIN_POWER and abs(power - earlier) < 0.02 * power
            if steady and heights[-1] + power * (REACH - _DEPTH) > summit:
                return float(power)
    return None


def _walk(
    survey: Survey, start: Position, index: int, side: int, end: float, summit: float, *, climbs: int
) -> Iterator[float]:
    """The natural log density on the way to an edge.

    The other coordinates climb `climbs` times in each step. That keeps a mixture's part centred on a data
    point as its scale shrinks, which neither a straight walk nor the sampler would do.
    """
    others = np.arange(len(start)) != index

    def with_coordinate_held(position: Position) -> tuple[float, Position]:
        height, gradient = survey.density.slope(position)
        return height, gradient * others

    position = start.copy()
    steps = max(int((end - side * start[index]) / _STEP), 3) if climbs else 3
    for depth in end - _STEP * np.arange(min(steps, 20))[::-1]:
        for short in np.linspace(0, _STEP, climbs, endpoint=False)[::-1]:
            position[index] = side * (depth - short)
            position = survey.climb(with_coordinate_held, position, steps=60)[1]
        position[index] = side * depth
        yield (height := survey.density.height(position, NATURAL))
        if height < summit - 2 * REACH:
            return


def _finding(spikes: dict[tuple[str, str], float]) -> Finding:
    ways = [
        f"as {name} nears {limit} (like 1/distance^{power:.2g})" for (name, limit), power in spikes.items()
    ]
    return Finding(
        "unbounded_density",
        list(dict.fromkeys(name for name, _ in spikes)),
        f"The density grows without limit {text.listing(ways, limit=4)}. The posterior has no "
        "mode, so an optimiser runs to the edge, and a sampler may stick there.",
        "Use a prior that vanishes at that edge, such as a log-normal for a scale or Beta(2, 2) for a "
        "probability. Otherwise report means or medians, never a mode.",
    )
