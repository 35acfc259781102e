"""Follow many profiles outward from their optima at once, and find where each crosses a threshold.

A *ray* is one side of one parameter's profile for one row. Each round solves one more point on every ray that
needs it, from its neighbours' solutions and from cold starts, so that a profile can change from peak to peak.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kfjax.optimize.batched import Solutions

# Takes rows, starts, and lower and upper bounds, as `Pool.minimize` does.
Solver = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Solutions]

_GRID = 5
_COLD_ON_GRID, _COLD_AT_END = 2, 8
_ROUNDS = 30
_TOLERANCE = 2e-4  # in log-likelihood


class Points(NamedTuple):
    """Solved points, as rays × points. An empty place has an infinite distance."""

    distance: np.ndarray
    rise: np.ndarray
    slope: np.ndarray
    x: np.ndarray


@dataclasses.dataclass
class ProfileBranches:
    """Rays from `origin`, each with its own row, column and sign.

    Attributes:
        base: The value at each origin.
        cold: Starts that suit every row.
    """

    solver: Solver
    box: tuple[np.ndarray, np.ndarray]
    cold: np.ndarray
    threshold: float
    row: np.ndarray
    column: np.ndarray
    sign: np.ndarray
    origin: np.ndarray
    base: np.ndarray

    def __post_init__(self) -> None:
        self.every = np.arange(len(self.row))
        self.start = self.origin[self.every, self.column]
        self.wall = np.where(self.sign > 0, self.box[1][self.column], self.box[0][self.column])
        self.reach = np.abs(self.wall - self.start)
        distance, rise, slope = np.zeros((3, len(self.row), 1))
        self.points = Points(distance, rise, slope, self.origin[:, None].copy())
        self.turn = 0

    def sweep(self, scale: np.ndarray, peaks: np.ndarray) -> None:
        """Solve at the other `peaks`, and at growing distances from a standard error out to the bound."""
        for peak in peaks[:, 1:].swapaxes(0, 1):
            distance = self.sign * (peak[self.every, self.column] - self.start)
            which = np.flatnonzero(distance > 1e-3)
            self._add(which, self._solve(which, distance[which], peak[which, None]))
        which = np.flatnonzero(self.reach > 0)
        reach, previous = self.reach[which], self.origin[which]
        for distance in np.geomspace(np.minimum(1.5 * scale[which], reach / _GRID), reach, _GRID):
            found = self._solve(which, distance, previous[:, None], cold=_COLD_ON_GRID)
            self._add(which, found)
            previous = found.x

    def refine(self, wanted: np.ndarray) -> None:
        """Close in on the outermost crossing, and then challenge it from cold starts until it stands."""
        unchallenged = wanted.copy()
        for _ in range(_ROUNDS):
            inner, outer = self._bracket()
            loose = wanted & self.closed & (np.abs(self._nearest().rise - self.threshold) > _TOLERANCE)
            loose &= outer.distance - inner.distance > 1e-7
            if loose.any():
                self._narrow(np.flatnonzero(loose), inner, outer)
            elif (unchallenged & self.closed).any():
                which, end = np.flatnonzero(unchallenged & self.closed), self._nearest()
                found = self._solve(which, end.distance[which], end.x[which, None], cold=_COLD_AT_END)
                moved = found.rise < np.minimum(end.rise[which], self.threshold) - 10 * _TOLERANCE
                self._improve(which[moved], Points(*(field[moved] for field in found)))
                unchallenged[which[~moved]] = False
            else:
                return

    @property
    def closed(self) -> np.ndarray:
        """Whether each profile is beyond the threshold by the time that it reaches the bound."""
        return np.isfinite(self._bracket()[1].distance)

    @property
    def cut_short(self) -> np.ndarray:
        """Whether each profile is still within the threshold where the function stops being finite."""
        inner, outer = self._bracket()
        return self.closed & ~np.isfinite(outer.rise) & (inner.rise < self.threshold - 10 * _TOLERANCE)

    def ends(self) -> np.ndarray:
        """The solution at each crossing. It means nothing on a ray that is not closed."""
        return self._nearest().x

    def _bracket(self) -> tuple[Points, Points]:
        """The outermost point within the threshold, and the next one beyond it."""
        distance = self.points.distance
        inner = np.argmax(np.where(self.points.rise <= self.threshold, distance, -1), axis=1)
        beyond = np.where(distance > distance[self.every, inner, None], distance, np.inf)
        outer = self._at(np.argmin(beyond, axis=1))
        return self._at(inner), outer._replace(distance=beyond.min(axis=1))

    def _nearest(self) -> Points:
        inner, outer = self._bracket()
        closer = np.abs(outer.rise - self.threshold) < np.abs(inner.rise - self.threshold)
        return Points(*(np.where(closer, b.T, a.T).T for a, b in zip(inner, outer, strict=True)))

    def _at(self, place: np.ndarray) -> Points:
        return Points(*(field[self.every, place] for field in self.points))

    def _narrow(self, which: np.ndarray, *bracket: Points) -> None:
        inner, outer, near = (
            Points(*(field[which] for field in each)) for each in (*bracket, self._nearest())
        )
        # A quadratic profile's square root is a straight line, so Newton's method and the secant use that.
        with np.errstate(all="ignore"):
            root, low, high = (np.sqrt(np.maximum(each.rise, 0)) for each in (near, inner, outer))
            width = outer.distance - inner.distance
            newton = (
                near.distance + (self.threshold**0.5 - root) * 2 * root / near.slope - inner.distance
            ) / width
            secant = np.clip(np.nan_to_num((self.threshold**0.5 - low) / (high - low), nan=0.5), 0.15, 0.85)
        distance = inner.distance + width * np.where((newton > 1e-9) & (newton < 1 - 1e-9), newton, secant)
        # The outer point is solved again too: it may be on a lower peak than the inner one leads to.
        distances = np.concatenate([distance, distance, outer.distance])
        found = self._solve(
            np.tile(which, 3), distances, np.concatenate([inner.x, outer.x, inner.x])[:, None]
        )
        one, other, again = (Points(*parts) for parts in zip(*(np.split(f, 3) for f in found), strict=True))
        self._add(which, one)
        self._improve(which, other)
        self._improve(which, again)

    def _solve(self, which: np.ndarray, distance: np.ndarray, warm: np.ndarray, cold: int = 0) -> Points:
        picks = (self.turn + np.arange(cold)) % len(self.cold)
        self.turn += cold
        starts = np.concatenate(
            [warm, np.broadcast_to(self.cold[picks], (len(which), cold, warm.shape[2]))], axis=1
        )
        place = np.where(
            distance >= self.reach[which], self.wall[which], self.start[which] + self.sign[which] * distance
        )
        held = np.arange(warm.shape[2]) == self.column[which, None]
        lower, upper = (np.where(held, place[:, None], side)[:, None] for side in self.box)
        best = self.solver(self.row[which, None], starts, lower, upper).best()
        return Points(distance, best.value - self.base[which], self.sign[which] * best.gradient[held], best.x)

    def _add(self, which: np.ndarray, found: Points) -> None:
        self.points = Points(
            *(np.concatenate([f, np.full_like(f[:, :1], np.inf)], axis=1) for f in self.points)
        )
        for field, new in zip(self.points, found, strict=True):
            field[which, -1] = new

    def _improve(self, which: np.ndarray, found: Points) -> None:
        """Replace the points at the same distances where these are better."""
        place = np.argmax(self.points.distance[which] == found.distance[:, None], axis=1)
        better = found.rise < self.points.rise[which, place]
        for field, new in zip(self.points, found, strict=True):
            field[which[better], place[better]] = new[better]
