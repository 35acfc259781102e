"""A function under examination, and its derivatives: ordinary ones, and the normals of its steps."""

import dataclasses
from collections.abc import Callable

import numpy as np

from kfjax.models.parameters import LIMITS, Support

_LINES_PER_PARAMETER = 10
_ROUNDING = 1e-13
_OFFSET, _BRACKET = 1e-5, 1e-2  # in units of each parameter's size


@dataclasses.dataclass(frozen=True)
class OutputMap:
    """A function from parameters to several parts, such as histories, each of many outputs.

    Attributes:
        evaluate: Takes rows of parameters, of tangents and of part numbers. Gives each row's outputs and
            their derivatives along its tangent.
        points: Random, typical parameters, as points × parameters.
        widths: For a parameter of either sign, the size of a typical change.
        preference: The parameters' indices, with those that are best to fix first.
        pointwise: Whether the outputs are enough for a rank. One summed log-likelihood is not.
    """

    names: tuple[str, ...]
    supports: tuple[Support, ...]
    evaluate: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    parts: int
    points: np.ndarray
    widths: np.ndarray
    preference: tuple[int, ...]
    pointwise: bool = True

    def outputs(self, theta: np.ndarray, part: np.ndarray, tangent: np.ndarray | None = None) -> np.ndarray:
        """The outputs, or their derivatives if a `tangent` is given. The leading axes broadcast."""
        given = theta, np.zeros(1) if tangent is None else tangent, part[..., None]
        theta, along, parts = np.broadcast_arrays(*given)
        flat = [array.reshape(-1, len(self.names)) for array in (theta, along, parts)]
        result = self.evaluate(flat[0], flat[1], flat[2][:, 0])[tangent is not None]
        return result.reshape(*theta.shape[:-1], -1)

    def sizes(self, theta: np.ndarray) -> np.ndarray:
        """How far each parameter can move from `theta` and stay typical, and within its support."""
        supports = np.array(self.supports)
        return np.select(
            [supports == "positive", supports == "unit"], [theta, np.minimum(theta, 1 - theta)], self.widths
        )

    def allows(self, theta: np.ndarray) -> np.ndarray:
        low, high = np.array([LIMITS[support] for support in self.supports]).T
        return np.all((theta > low) & (theta < high), axis=-1)


def jacobians(subject: OutputMap, outputs: np.ndarray) -> np.ndarray:
    """At each point, a square matrix with the same singular values and null space as the Jacobian."""
    size, part = len(subject.names), np.arange(subject.parts)
    slopes = subject.outputs(subject.points[:, None, None], part, np.eye(size)[:, None])
    jacobian = slopes.reshape(len(subject.points), size, -1).swapaxes(1, 2)
    jacobian = np.where(np.isfinite(jacobian).all(axis=2, keepdims=True), jacobian, 0)
    # Where no parameter has an effect, rounding error would be the largest one, and so would count.
    effect = np.abs(jacobian) * subject.sizes(subject.points)[:, None]
    noise = _ROUNDING * np.abs(np.nan_to_num(outputs)).reshape(len(jacobian), -1, 1)
    jacobian = jacobian * np.any(effect > noise, axis=1, keepdims=True)
    return np.asarray(np.linalg.qr(np.pad(jacobian, ((0, 0), (0, size), (0, 0))), mode="r"))


def step_normals(subject: OutputMap, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points at which some output jumps, and at each the normal of the surface along which it does.

    A symmetry must run along every such surface, so the normals do for a step function what the Jacobian's
    rows do for a smooth one. Bisection finds a surface, and then how far it moves with each parameter.
    """
    size = len(subject.names)
    line = np.arange(_LINES_PER_PARAMETER * size)
    start, part = subject.points[line % len(subject.points)], rng.integers(subject.parts, size=len(line))
    sizes = subject.sizes(start)
    direction = sizes * rng.uniform(-0.8, 0.8, start.shape)
    change = np.abs(subject.outputs(start + direction, part) - subject.outputs(start, part))
    output = np.argmax(np.nan_to_num(change) * rng.uniform(0.3, 1, change.shape), axis=1)
    point = start + direction * _crossing(subject, start, direction, part, output, (0, 1))[:, None]

    usable = np.isfinite(point).all(axis=1)
    point, sizes, direction, part, output = (each[usable] for each in (point, sizes, direction, part, output))
    if not usable.any():
        return point, point
    moved = point + _OFFSET * sizes * np.stack([np.eye(size), -np.eye(size)])[:, :, None]
    ahead, behind = _crossing(subject, moved, direction, part, output, (-_BRACKET, _BRACKET))
    normal = (behind - ahead).T / (2 * _OFFSET * sizes)
    one_smooth_surface = (np.abs(np.sum(normal * direction, axis=1) - 1) < 1e-7) & (
        np.abs(ahead + behind).max(axis=0) < 1e3 * _OFFSET**2
    )
    return point[one_smooth_surface], normal[one_smooth_surface]


def _crossing(
    subject: OutputMap,
    start: np.ndarray,
    direction: np.ndarray,
    part: np.ndarray,
    output: np.ndarray,
    ends: tuple,
) -> np.ndarray:
    """The multiple of `direction` at which one output jumps, or NaN if it does not between the `ends`."""

    def value(distance: np.ndarray) -> np.ndarray:
        outputs = subject.outputs(start + distance[..., None] * direction, part)
        return outputs[..., np.arange(len(output)), output]

    low, high = (np.full(start.shape[:-1], float(end)) for end in ends)
    at_low, at_high = value(low), value(high)
    for _ in range(42):
        middle = (low + high) / 2
        at_middle = value(middle)
        first_half = np.abs(at_middle - at_low) > np.abs(at_high - at_middle)
        low, at_low = np.where(first_half, (low, at_low), (middle, at_middle))
        high, at_high = np.where(first_half, (middle, at_middle), (high, at_high))
    return np.where(np.abs(at_high - at_low) > 1e-6, (low + high) / 2, np.nan)
