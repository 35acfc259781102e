"""Find a function's symmetries from the null spaces of its Jacobians.

A shift θ + δb is a null vector b that all points have in common. A scaling θ·α^a is one that they have in
common once each column is multiplied by its parameter. Each candidate is then applied at finite size, and
kept only if no output moves. Whatever null space a single point has beyond these is a curved ridge.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from kfjax.identifiability.jacobian import OutputMap, jacobians, step_normals
from kfjax.identifiability.symmetries import Kind, Symmetry, rational

_NULL_SMOOTH, _NULL_STEPS = 1e-8, 1e-6  # singular values below this share of the largest count as 0
_NO_EFFECT = 1e-11
_FACTORS = np.array([0.1, 0.6, 1.7, 10])
_UNMOVED = 1e-7


class Discovery(NamedTuple):
    """The symmetries, and the singular values of one point's Jacobian if those can give a rank."""

    symmetries: list[Symmetry]
    singular_values: np.ndarray | None


@dataclasses.dataclass
class SymmetrySearch:
    """The derivatives gathered so far: rows of a Jacobian, each with the point at which it was taken."""

    subject: OutputMap
    rng: np.random.Generator

    def __post_init__(self) -> None:
        subject = self.subject
        self.baseline = subject.outputs(subject.points[:, None], np.arange(subject.parts))
        self.local = jacobians(subject, self.baseline)
        self.points = np.repeat(subject.points, len(subject.names), axis=0)
        self.rows = _normalised(self.local, subject.sizes(subject.points)[:, None]).reshape(self.points.shape)
        self.has_steps = False

    def discover(self, columns: list[int]) -> Discovery:
        """The symmetries among the parameters at `columns`, with the others held still."""
        columns = [index for index in self.subject.preference if index in columns]
        candidates = self._candidates(columns)
        confirmed = [each for each in candidates if self._holds(each)]
        if len(confirmed) < len(candidates) and not self.has_steps:
            points, normals = step_normals(self.subject, self.rng)
            normals = _normalised(normals[:, None], self.subject.sizes(points)[:, None])[:, 0]
            self.points, self.rows = np.vstack([self.points, points]), np.vstack([self.rows, normals])
            self.has_steps = True
            return self.discover(columns)
        if self.has_steps or not self.subject.pointwise:
            return Discovery(confirmed, None)
        pivots = [self.subject.names.index(each.pivot) for each in confirmed]
        rest = [index for index in columns if index not in pivots]
        return Discovery(confirmed + self._curved(rest), self._spectrum(columns))

    def _candidates(self, columns: list[int]) -> list[Symmetry]:
        sizes = self.subject.sizes(self.points)
        strength = np.abs(self.rows * sizes).max(axis=0)
        idle = [index for index in columns if strength[index] <= (1e-7 if self.has_steps else _NO_EFFECT)]
        found = [self._symmetry("no_effect", {index: 1.0}) for index in idle]
        columns = [index for index in columns if index not in idle]
        tolerance = _NULL_STEPS if self.has_steps else _NULL_SMOOTH
        # A shift's pivot is fixed at 0, where it can no longer set a scale, so the two take different pivots.
        shifts = _null_basis(self.rows, sorted(columns, key=self._is_positive), tolerance)
        taken = [next(iter(shift)) for shift in shifts]
        scalings = _null_basis(self.rows * self.points, sorted(columns, key=taken.__contains__), tolerance)
        found += [self._symmetry("shift", shift) for shift in shifts]
        return found + [self._symmetry("scaling", each) for each in scalings if next(iter(each)) not in taken]

    def _curved(self, columns: list[int]) -> list[Symmetry]:
        """The null directions that are left at the point where fewest are, so that none is an accident."""
        bases = [_null_basis(jacobian, columns, _NULL_SMOOTH) for jacobian in self.local]
        return [self._symmetry("entangled", each) for each in min(bases, key=len)]

    def _spectrum(self, columns: list[int]) -> np.ndarray:
        scaled = (self.local * self.subject.sizes(self.subject.points)[:, None])[..., columns]
        values = np.linalg.svd(scaled, compute_uv=False)
        return np.median(values / np.maximum(values[:, :1], 1e-300), axis=0)

    def _is_positive(self, index: int) -> bool:
        return self.subject.supports[index] != "real"

    def _symmetry(self, kind: Kind, direction: dict[int, float]) -> Symmetry:
        names, pivot = self.subject.names, next(iter(direction))
        terms = {names[index]: rational(float(direction[index])) for index in sorted(direction)}
        # Fixing a scale by a parameter of either sign would fix its sign too.
        fixable = [index for index in direction if kind != "scaling" or self._is_positive(index)] or [
            *direction
        ]
        value = float(f"{np.median(self.subject.points[:, pivot]):.1g}")
        if self.subject.supports[pivot] == "unit":
            value = 0.5
        elif kind == "scaling" or (kind == "shift" and not self._is_positive(pivot)):
            value = float(kind == "scaling")
        exponents, shifts = (terms if kind == each else {} for each in ("scaling", "shift"))
        return Symmetry(
            kind, (*terms,), names[pivot], value, (*(names[i] for i in fixable),), exponents, shifts
        )

    def _holds(self, symmetry: Symmetry) -> bool:
        subject, pivot = self.subject, self.subject.names.index(symmetry.pivot)
        points, factors = subject.points[:, None], _FACTORS[:, None]
        terms = symmetry.exponents or symmetry.shifts or {symmetry.pivot: 1.0}
        direction = np.array([terms.get(name, 0.0) for name in subject.names])
        if symmetry.kind == "scaling":
            moved = points * factors**direction
        else:
            moved = points + (factors - 1) * direction * subject.sizes(points)[..., pivot, None] / 2
        moved = np.where(subject.allows(moved)[..., None], moved, points)
        outputs, baseline = (
            subject.outputs(moved[:, :, None], np.arange(subject.parts)),
            self.baseline[:, None],
        )
        same = np.abs(outputs - baseline) <= _UNMOVED * (1 + np.abs(baseline))
        return bool(np.any(moved != points) and np.all(same | np.isnan(outputs) | np.isnan(baseline)))


def _normalised(rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each point's rows, scaled so that no point outweighs another."""
    norm = np.linalg.norm(rows * sizes, axis=(1, 2), keepdims=True)
    return rows / np.where(norm > 0, norm, 1)


def _null_basis(matrix: np.ndarray, columns: list[int], tolerance: float) -> list[dict[int, float]]:
    """The null space of these columns, in reduced echelon form with the earliest possible pivots.

    Each vector is its non-zero entries by column, and starts with its pivot, which is 1.
    """
    if not columns:
        return []
    norms = np.linalg.norm(matrix[:, columns], axis=0)
    norms = np.where(norms > 0, norms, 1)
    _, values, vectors = np.linalg.svd(matrix[:, columns] / norms, full_matrices=False)
    null = vectors[values <= tolerance * values[0]]
    pivots: list[int] = []
    for index in range(len(columns) if len(null) else 0):
        if np.linalg.matrix_rank(null[:, [*pivots, index]], tol=100 * tolerance) > len(pivots):
            pivots.append(index)
    reduced = np.linalg.solve(null[:, pivots], null)
    return [
        {
            columns[index]: row[index] / norms[index] * norms[pivot]
            for index in dict.fromkeys(
                [pivot, *np.flatnonzero(np.abs(row) > 100 * tolerance * np.abs(row).max())]
            )
        }
        for pivot, row in zip(pivots, reduced, strict=True)
    ]
