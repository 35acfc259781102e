"""Profile a function of the parameters, such as a ratio of variances."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kfjax.identifiability.profile_intervals import Axis, ProfileProblem
from kfjax.identifiability.structure import Identifiability
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer, Progress, Solutions

_STIFFNESS = 100  # times the profile's own curvature


class Tethered(eqx.Module):
    """An objective with one more coordinate, to which a stiff spring ties a function of the parameters.

    Holding that coordinate profiles the function. Positive functions are on a log scale, others on asinh.
    """

    objective: Any
    transform: ParameterTransform
    function: Callable[[dict[str, Any]], Array] = eqx.field(static=True)
    unit: Any  # None for a log scale

    def __call__(self, x: Array, rows: Any, stiffness: Array) -> Array:
        stretch = self.coordinate(x[:, :-1]) - x[:, -1]
        return self.objective(x[:, :-1], rows, None) + stiffness[:, 0] * stretch**2 / 2

    def values(self, x: Any) -> Array:
        return jax.vmap(lambda each: jnp.reshape(self.function(self.transform.named(each)), ()))(
            self.transform.from_optimizer(x)
        )

    def coordinate(self, x: Any) -> Array:
        return jnp.log(self.values(x)) if self.unit is None else jnp.arcsinh(self.values(x) / self.unit)


def tethered(
    minimizer: BatchedMinimizer,
    landscape: ProfileProblem,
    name: str,
    function: Callable[..., Any],
    structure: Identifiability,
    progress: Progress = None,
) -> ProfileProblem:
    """The landscape whose one axis is `function` of the parameters. Call it with float64 on."""
    transform, box, cold = landscape.transform, landscape.box, landscape.cold
    corners = np.where(np.random.default_rng(0).random((1024, len(transform))) < 0.5, *box)
    objective = Tethered(minimizer.objective, transform, function, None)
    sample = np.vstack([corners, cold, landscape.peaks[:, 0]])
    if not np.all(np.nan_to_num(values := np.asarray(objective.values(sample)), nan=1) > 0):
        objective = Tethered(
            minimizer.objective,
            transform,
            function,
            np.asarray(np.nanmedian(np.abs(values[len(corners) :])) or 1.0),
        )
    reach = np.asarray(objective.coordinate(sample))
    if not np.isfinite(reach[len(corners) :]).any():
        raise ValueError(f"{name} is not finite at typical values of the parameters.")
    slope = np.asarray(jax.grad(lambda x: objective.coordinate(x).sum())(sample[len(corners) :]))
    made_of, slope = np.nan_to_num(slope).any(axis=0), slope[len(cold) :]
    if not made_of.any():
        raise ValueError(f"{name} must change smoothly with a free parameter.")
    scale = np.clip(np.nan_to_num(np.linalg.norm(slope * landscape.scale, axis=1), nan=1), 1e-4, 1)
    stiffness, extended = _STIFFNESS / scale**2, dataclasses.replace(minimizer, objective=objective)

    def solver(row: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Solutions:
        return extended.minimize(row, start, lower, upper, stiffness[row][..., None], progress=progress)

    def with_coordinate(x: np.ndarray) -> np.ndarray:
        coordinate = np.nan_to_num(np.asarray(objective.coordinate(x.reshape(-1, len(transform)))))
        return np.concatenate([x, coordinate.reshape(*x.shape[:-1], 1)], axis=-1)

    def natural(x: np.ndarray) -> np.ndarray:
        # The profile counts the spring's own energy, which is as if the function were halfway along it.
        middle = (x[..., -1] + with_coordinate(x[..., :-1])[..., -1]) / 2
        return np.exp(middle) if objective.unit is None else objective.unit * np.sinh(middle)

    ends = np.sort(reach[np.isfinite(reach)])[[0, -1]]
    structural = _moved_by_symmetry(objective, cold, structure)
    axis = Axis(name, len(transform), natural, (np.nan, np.nan), structural, (*np.flatnonzero(made_of),))
    box = np.append(box[0], ends[0]), np.append(box[1], ends[1])
    scales = np.column_stack([landscape.scale, scale])
    return ProfileProblem(
        solver, transform, box, with_coordinate(cold), with_coordinate(landscape.peaks), scales, [axis]
    )


def _moved_by_symmetry(objective: Tethered, x: np.ndarray, structure: Identifiability) -> bool:
    """Whether the function changes along a symmetry, or uses a parameter of a curved one."""
    transform, params = (
        objective.transform,
        objective.transform.named(objective.transform.from_optimizer(x[:8])),
    )
    evaluate = jax.vmap(objective.function)
    for symmetry in structure.symmetries:
        if symmetry.kind in ("scaling", "shift"):
            changes = [symmetry.moved(params, symmetry.pivot, 1.1 * params[symmetry.pivot])]
        else:
            changes = [
                params | {name: 1.01 * params[name]}
                for name in symmetry.parameters
                if name in transform.names
            ]
        if not all(
            np.allclose(evaluate(each), evaluate(params), rtol=1e-8, atol=0, equal_nan=True)
            for each in changes
        ):
            return True
    return False
