"""Find an output map's symmetries from the null spaces of its Jacobians J(θ) at several points.

    no effect   a column of J is 0 at every point
    shift       J(θ)·b = 0 for one b at every point            θ + δb
    scaling     J(θ)·diag(θ)·a = 0 for one a at every point    θ·α^a

So shifts and scalings are the null spaces of all points' rows stacked, without and with the factor θ. Each
candidate is then applied at finite size, and kept only if no output moves. Whatever null space a single point
has beyond these is a curved ridge, whose parameters are called entangled.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kfjax.identifiability.jacobian import OutputMap, discontinuity_normals, reduced_jacobians
from kfjax.identifiability.symmetries import Kind, Symmetry, round_to_fraction

Direction = dict[int, float]  # a null vector's non-zero entries by column, starting with its pivot


class _Tolerances(NamedTuple):
    """Below these fractions of the whole, a singular value and a column count as 0."""

    singular_value: float
    column: float


_EXACT = _Tolerances(1e-8, 1e-11)
_WITH_NORMALS = _Tolerances(1e-6, 1e-7)  # which come from finite differences
_TEST_FACTORS = np.array([0.1, 0.6, 1.7, 10])
_UNCHANGED = 1e-7
_NEAR_ONE = 3  # as a factor


class SearchResult(NamedTuple):
    """The symmetries, and the Jacobian's relative singular values if those can give a rank."""

    symmetries: list[Symmetry]
    singular_values: np.ndarray | None


class SymmetrySearch:
    """An output map with its derivatives, in which to look for symmetries among any of its parameters.

    Attributes:
        baseline: The outputs at each point.
        jacobians: Each point's reduced Jacobian.
        rows, row_points: All vectors that a symmetry must be orthogonal to, and where each was taken.
        has_normals: Whether `rows` include the normals of discontinuities.
    """

    def __init__(self, output_map: OutputMap, rng: np.random.Generator) -> None:
        self.output_map, self.rng, self.has_normals = output_map, rng, False
        points = output_map.points
        self.baseline = output_map.outputs(points[:, None], np.arange(output_map.n_parts))
        self.jacobians = reduced_jacobians(output_map, self.baseline)
        self.row_points = np.repeat(points, len(output_map.names), axis=0)
        self.rows = _stack_rows(self.jacobians, output_map.scales(points))

    def find(self, names: Sequence[str]) -> SearchResult:
        """The symmetries among these parameters, with the others fixed."""
        all_names = self.output_map.names
        columns = [index for index in self.output_map.fix_order if all_names[index] in names]
        candidates = self._propose(columns)
        confirmed = [each for each in candidates if self._confirm(each)]
        if len(confirmed) < len(candidates) and not self.has_normals:
            # An output moved although its derivative is 0, so it must jump somewhere.
            self._add_normals()
            return self.find(names)
        if self.has_normals or not self.output_map.pointwise:
            return SearchResult(confirmed, None)
        pivots = [each.pivot for each in confirmed]
        ridges = self._find_ridges([index for index in columns if all_names[index] not in pivots])
        return SearchResult(confirmed + ridges, self._singular_values(columns))

    def _add_normals(self) -> None:
        points, normals = discontinuity_normals(self.output_map, self.rng)
        self.row_points = np.vstack([self.row_points, points])
        self.rows = np.vstack([self.rows, _stack_rows(normals[:, None], self.output_map.scales(points))])
        self.has_normals = True

    def _propose(self, columns: list[int]) -> list[Symmetry]:
        tolerances = _WITH_NORMALS if self.has_normals else _EXACT
        effect = np.abs(self.rows * self.output_map.scales(self.row_points)).max(axis=0)
        unused = [index for index in columns if effect[index] <= tolerances.column]
        columns = [index for index in columns if index not in unused]
        # A shift's pivot is fixed at 0, where it can no longer set a scale, so the two take different pivots.
        signed_first = sorted(columns, key=self._is_positive)
        shifts = _null_basis(self.rows, signed_first, tolerances.singular_value)
        taken = [_pivot(shift) for shift in shifts]
        taken_last = sorted(columns, key=lambda index: index in taken)
        scalings = _null_basis(self.rows * self.row_points, taken_last, tolerances.singular_value)
        return [
            *(self._build("no_effect", {index: 1.0}) for index in unused),
            *(self._build("shift", each) for each in shifts),
            *(self._build("scaling", each) for each in scalings if _pivot(each) not in taken),
        ]

    def _confirm(self, symmetry: Symmetry) -> bool:
        """Whether no output changes when the symmetry is applied at finite size, from every point."""
        output_map, pivot = self.output_map, self.output_map.names.index(symmetry.pivot)
        points, factors = output_map.points[:, None], _TEST_FACTORS[:, None]
        direction = np.array([symmetry.direction.get(name, 0.0) for name in output_map.names])
        if symmetry.kind == "scaling":
            moved = points * factors**direction
        else:
            moved = points + (factors - 1) * direction * output_map.scales(points)[..., pivot, None] / 2
        moved = np.where(output_map.in_support(moved)[..., None], moved, points)
        outputs = output_map.outputs(moved[:, :, None], np.arange(output_map.n_parts))
        baseline = self.baseline[:, None]
        same = np.abs(outputs - baseline) <= _UNCHANGED * (1 + np.abs(baseline))
        return bool(np.any(moved != points) and np.all(same | np.isnan(outputs) | np.isnan(baseline)))

    def _find_ridges(self, columns: list[int]) -> list[Symmetry]:
        """The null space at the point of highest rank, which is the generic rank."""
        bases = [_null_basis(jacobian, columns, _EXACT.singular_value) for jacobian in self.jacobians]
        basis = min(bases, key=len)
        pivots = [_pivot(each) for each in basis]
        values = self._conventional_values(pivots, [index for index in columns if index not in pivots])
        ridges = [self._build("entangled", each) for each in basis]
        return [
            dataclasses.replace(ridge, value=values.get(pivot, ridge.value))
            for ridge, pivot in zip(ridges, pivots, strict=True)
        ]

    def _conventional_values(self, pivots: list[int], others: list[int]) -> dict[int, float]:
        """0 or 1 for each pivot that is typically near it, if the `others` keep their full rank there.

        Unlike a typical value, these do not depend on the random points, so two studies get one remedy.
        """
        output_map, points, values = self.output_map, self.output_map.points.copy(), {}
        for index in pivots:
            typical, support = np.median(points[:, index]), output_map.supports[index]
            if support == "real" and abs(typical) <= output_map.widths[index]:
                values[index] = 0.0
            elif support == "positive" and 1 / _NEAR_ONE <= typical <= _NEAR_ONE:
                values[index] = 1.0
        if not values:
            return {}
        points[:, list(values)] = list(values.values())
        outputs = output_map.outputs(points[:, None], np.arange(output_map.n_parts))
        jacobians = reduced_jacobians(dataclasses.replace(output_map, points=points), outputs)
        full_rank = any(not _null_basis(each, others, _EXACT.singular_value) for each in jacobians)
        return values if full_rank else {}

    def _singular_values(self, columns: list[int]) -> np.ndarray:
        """As fractions of the largest, and the median over the points."""
        scaled = (self.jacobians * self.output_map.scales(self.output_map.points)[:, None])[..., columns]
        values = np.linalg.svd(scaled, compute_uv=False)
        return np.median(values / np.maximum(values[:, :1], 1e-300), axis=0)

    def _is_positive(self, index: int) -> bool:
        return self.output_map.supports[index] != "real"

    def _build(self, kind: Kind, direction: Direction) -> Symmetry:
        names, pivot = self.output_map.names, _pivot(direction)
        terms = {names[index]: round_to_fraction(float(direction[index])) for index in sorted(direction)}
        # Fixing a scale by a parameter of either sign would fix its sign too.
        fixable = [index for index in direction if kind != "scaling" or self._is_positive(index)]
        return Symmetry(
            kind=kind,
            parameters=tuple(terms),
            pivot=names[pivot],
            value=self._choose_value(kind, pivot),
            fixable=tuple(names[index] for index in fixable or direction),
            exponents=terms if kind == "scaling" else {},
            shifts=terms if kind == "shift" else {},
        )

    def _choose_value(self, kind: Kind, pivot: int) -> float:
        """A conventional value at which to fix the pivot, or else a typical one."""
        support = self.output_map.supports[pivot]
        if support == "unit":
            return 0.5
        if kind == "scaling":
            return 1.0
        if kind == "shift" and support == "real":
            return 0.0
        return float(f"{np.median(self.output_map.points[:, pivot]):.1g}")


def _pivot(direction: Direction) -> int:
    return next(iter(direction))


def _stack_rows(matrices: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Stack one matrix for each point, normalised so that no point outweighs another."""
    norm = np.linalg.norm(matrices * scales[:, None], axis=(1, 2), keepdims=True)
    return (matrices / np.where(norm > 0, norm, 1)).reshape(-1, matrices.shape[-1])


def _null_basis(matrix: np.ndarray, columns: list[int], tolerance: float) -> list[Direction]:
    """The null space of these columns, in reduced row echelon form with the earliest possible pivots."""
    if not columns:
        return []
    norms = np.linalg.norm(matrix[:, columns], axis=0)
    norms = np.where(norms > 0, norms, 1)
    _, values, vectors = np.linalg.svd(matrix[:, columns] / norms, full_matrices=False)
    null = vectors[values <= tolerance * values[0]]
    if not len(null):
        return []
    pivots: list[int] = []
    for index in range(len(columns)):
        if np.linalg.matrix_rank(null[:, [*pivots, index]], tol=100 * tolerance) > len(pivots):
            pivots.append(index)
    basis = []
    for pivot, row in zip(pivots, np.linalg.solve(null[:, pivots], null), strict=True):
        nonzero = np.flatnonzero(np.abs(row) > 100 * tolerance * np.abs(row).max())
        basis.append({columns[i]: row[i] / norms[i] * norms[pivot] for i in [pivot, *nonzero]})
    return basis
