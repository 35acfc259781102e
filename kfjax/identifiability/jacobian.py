"""The derivatives of an output map κ(θ): its Jacobian, and the normals of any surfaces on which it jumps.

Both give vectors that every symmetry is orthogonal to. The normals are for rules such as greedy UCB, whose
probabilities are piecewise constant, so that their Jacobian is 0 and says nothing.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from kfjax.models.parameters import LIMITS, Support

_RELATIVE_ROUNDING = 1e-13
_LINES_PER_PARAMETER = 10
_DIFFERENCE_STEP = 1e-5  # in units of each parameter's scale
_BRACKET = 1e-2  # along a line: how far a surface can have moved after that step
_BISECTIONS = 42
_MIN_JUMP = 1e-6


@dataclasses.dataclass(frozen=True)
class OutputMap:
    """A function κ(θ) whose outputs come in equal parts that are computed separately, such as histories.

    Attributes:
        jvp: Takes rows of parameters, of tangents and of part numbers. Gives each row's outputs and their
            derivatives along its tangent.
        points: Random, typical parameters, as points × parameters.
        widths: For a parameter of either sign, the size of a typical change.
        fix_order: The parameters' indices, with those that are best to fix first.
        pointwise: Whether the outputs are enough for a rank. One summed log-likelihood is not.
    """

    names: tuple[str, ...]
    supports: tuple[Support, ...]
    jvp: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    n_parts: int
    points: np.ndarray
    widths: np.ndarray
    fix_order: tuple[int, ...]
    pointwise: bool = True

    def outputs(self, theta: np.ndarray, part: np.ndarray) -> np.ndarray:
        """One part of κ(θ). The leading axes of `theta` broadcast against `part`."""
        outputs, _ = self.broadcast_jvp(theta, np.zeros(1), part)
        return outputs

    def broadcast_jvp(self, theta: np.ndarray, tangent: np.ndarray, part: np.ndarray) -> list[np.ndarray]:
        """`jvp` for any leading axes."""
        theta, tangent, part = np.broadcast_arrays(theta, tangent, part[..., None])
        size = len(self.names)
        results = self.jvp(theta.reshape(-1, size), tangent.reshape(-1, size), part[..., 0].ravel())
        return [each.reshape(*theta.shape[:-1], -1) for each in results]

    def scales(self, theta: np.ndarray) -> np.ndarray:
        """How far each parameter can move from `theta` and stay typical, and within its support."""
        supports = np.array(self.supports)
        return np.select(
            [supports == "positive", supports == "unit"], [theta, np.minimum(theta, 1 - theta)], self.widths
        )

    def in_support(self, theta: np.ndarray) -> np.ndarray:
        low, high = np.array([LIMITS[support] for support in self.supports]).T
        return np.all((theta > low) & (theta < high), axis=-1)


def reduced_jacobians(output_map: OutputMap, outputs: np.ndarray) -> np.ndarray:
    """At each point, the R of J = QR: a square matrix with the Jacobian's singular values and null space."""
    points, size = output_map.points, len(output_map.names)
    _, derivatives = output_map.broadcast_jvp(
        points[:, None, None], np.eye(size)[:, None], np.arange(output_map.n_parts)
    )
    jacobian = derivatives.reshape(len(points), size, -1).swapaxes(1, 2)  # points × outputs × parameters
    jacobian = np.where(np.isfinite(jacobian).all(axis=2, keepdims=True), jacobian, 0)
    # Zero a column that is all rounding error. Rank is relative, so it would count if all columns were such.
    effect = np.abs(jacobian) * output_map.scales(points)[:, None]
    rounding = _RELATIVE_ROUNDING * np.abs(np.nan_to_num(outputs)).reshape(len(points), -1, 1)
    jacobian = jacobian * np.any(effect > rounding, axis=1, keepdims=True)
    return np.asarray(np.linalg.qr(np.pad(jacobian, ((0, 0), (0, size), (0, 0))), mode="r"))


def discontinuity_normals(output_map: OutputMap, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points at which some output jumps, and at each the normal of the surface on which it does.

    Bisection along a random line θ + t·d finds the t at which an output jumps. If the surface is s(θ) = 0,
    then ∂t/∂θ = −∇s / (∇s·d) by the implicit function theorem, so central differences of t give the normal n,
    scaled so that n·d = 1.
    """
    size = len(output_map.names)
    line = np.arange(_LINES_PER_PARAMETER * size)
    start = output_map.points[line % len(output_map.points)]
    part, scales = rng.integers(output_map.n_parts, size=len(line)), output_map.scales(start)
    direction = scales * rng.uniform(-0.8, 0.8, start.shape)
    change = np.abs(output_map.outputs(start + direction, part) - output_map.outputs(start, part))
    output = np.argmax(np.nan_to_num(change) * rng.uniform(0.3, 1, change.shape), axis=1)
    point = start + direction * _bisect_jump(output_map, start, direction, part, output, (0, 1))[:, None]

    found = np.isfinite(point).all(axis=1)
    point, scales, direction, part, output = (
        each[found] for each in (point, scales, direction, part, output)
    )
    if not found.any():
        return point, point
    nudged = point + _DIFFERENCE_STEP * scales * np.stack([np.eye(size), -np.eye(size)])[:, :, None]
    ahead, behind = _bisect_jump(output_map, nudged, direction, part, output, (-_BRACKET, _BRACKET))
    normal = (behind - ahead).T / (2 * _DIFFERENCE_STEP * scales)
    # Both tests fail near a corner, where the differences straddle two surfaces.
    consistent = np.abs(np.sum(normal * direction, axis=1) - 1) < 1e-7
    smooth = np.abs(ahead + behind).max(axis=0) < 1e3 * _DIFFERENCE_STEP**2
    return point[consistent & smooth], normal[consistent & smooth]


def _bisect_jump(
    output_map: OutputMap,
    start: np.ndarray,
    direction: np.ndarray,
    part: np.ndarray,
    output: np.ndarray,
    bracket: tuple[float, float],
) -> np.ndarray:
    """For each line, the t in `bracket` at which its output jumps, or NaN if it does not."""

    def value(t: np.ndarray) -> np.ndarray:
        outputs = output_map.outputs(start + t[..., None] * direction, part)
        return outputs[..., np.arange(len(output)), output]

    low, high = (np.full(start.shape[:-1], float(end)) for end in bracket)
    at_low, at_high = value(low), value(high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        at_middle = value(middle)
        first_half = np.abs(at_middle - at_low) > np.abs(at_high - at_middle)
        low, at_low = np.where(first_half, (low, at_low), (middle, at_middle))
        high, at_high = np.where(first_half, (middle, at_middle), (high, at_high))
    return np.where(np.abs(at_high - at_low) > _MIN_JUMP, (low + high) / 2, np.nan)
