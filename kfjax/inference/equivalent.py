"""Parameters a step along a symmetry, which fit as well and show what the data leave arbitrary."""

from collections.abc import Callable

import numpy as np

from kfjax.data.padding import fill_padding
from kfjax.identifiability.symmetries import Symmetry
from kfjax.models.likelihood import Params
from kfjax.models.model import Model
from kfjax.models.parameters import LIMITS
from kfjax.utils.ragged import Ragged, merge_rows

Values = dict[str, np.ndarray]

_STEP = 0.1  # in a parameter's unit, or relative to its value
_DIFFERENCE = 1e-6  # of that step
_NEWTON_STEPS = 8


def step_along(
    symmetry: Symmetry,
    model: Model,
    params: Params,
    log_probabilities: Callable[[Values], np.ndarray],
    lengths: np.ndarray,
) -> Values:
    """The symmetry's parameters after the step.

    `log_probabilities` takes new values of them, and gives the trials × terms that it preserves, end to end
    for participants of these `lengths`.
    """
    start = {name: np.asarray(params[name], float) for name in symmetry.parameters}
    if symmetry.kind == "scaling":
        return _clip(model, {n: v * (1 + _STEP) ** symmetry.exponents[n] for n, v in start.items()})
    if symmetry.kind == "shift":
        step = _STEP * model.ranges[symmetry.pivot].unit
        return _clip(model, {name: value + step * symmetry.shifts[name] for name, value in start.items()})
    steps = {name: _step(model, name, value) for name, value in start.items()}
    moved = start | {symmetry.pivot: start[symmetry.pivot] + steps.pop(symmetry.pivot)}
    if not steps:
        return moved
    return _return_to_ridge(model, moved, steps, log_probabilities(start), log_probabilities, lengths)


def _return_to_ridge(
    model: Model,
    values: Values,
    steps: Values,
    target: np.ndarray,
    log_probabilities: Callable[[Values], np.ndarray],
    lengths: np.ndarray,
) -> Values:
    """Move the parameters in `steps` until the terms are `target` again, by the Gauss–Newton method."""

    def residual(point: Values) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            difference = log_probabilities(point) - target
        return np.where(np.isfinite(difference), difference, 0)

    for _ in range(_NEWTON_STEPS):
        here = residual(values)
        nudged = [residual(values | {n: values[n] + _DIFFERENCE * step}) for n, step in steps.items()]
        jacobian = (np.stack(nudged, axis=-1) - here[..., None]) / _DIFFERENCE
        change = _least_squares(jacobian, here, lengths).T
        new = {n: values[n] - each * step for (n, step), each in zip(steps.items(), change, strict=True)}
        values = _clip(model, values | new)
    return values


def _least_squares(jacobian: np.ndarray, residual: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """J⁺r for each participant, as participants × parameters."""
    both = Ragged(np.concatenate([jacobian, residual[..., None]], axis=-1), lengths, fill_padding)
    buckets, solutions = both.buckets(), []
    for index, length in buckets:
        rows = both.take(index, length).reshape(len(index), -1, jacobian.shape[-1] + 1)
        solutions.append(np.einsum("pkt,pt->pk", np.linalg.pinv(rows[..., :-1]), rows[..., -1]))
    return merge_rows(buckets, solutions)


def _step(model: Model, name: str, value: np.ndarray) -> np.ndarray:
    """A change that stays within the parameter's support."""
    support, unit = model.table[name].declaration.support, model.ranges[name].unit
    if support == "positive":
        return _STEP * np.where(value > 0, value, unit)
    return _STEP * unit * np.where((support == "unit") & (value > 0.5), -1, 1)


def _clip(model: Model, values: Values) -> Values:
    return {n: np.clip(value, *LIMITS[model.table[n].declaration.support]) for n, value in values.items()}
