"""The structural check of a bandit model: its choice probabilities as a function to examine."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kfjax.data.data import Data, as_data
from kfjax.data.trials import Response, Trial, Trials
from kfjax.identifiability import histories
from kfjax.identifiability.discovery import SymmetrySearch
from kfjax.identifiability.jacobian import OutputMap
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.symmetries import Symmetry
from kfjax.models import names
from kfjax.models.fixed_values import Columns
from kfjax.models.model import Model
from kfjax.models.scan import Scan, Step
from kfjax.optimize import limits
from kfjax.utils import devices

_POINTS = 4
_UNIT = "unit of variance"  # an extra parameter that rescales the fixed variances together
_IMPOSSIBLE = -1e3  # stands for log 0


def check_model(model: Model, data: Data | None = None, *, seed: int = 0) -> Identifiability:
    rng = np.random.default_rng(seed)
    design = "the data's design"
    if data is None:
        model, data = histories.synthetic_design(model, rng)
        design = f"random histories with {data.n_arms} arms"
    model = model.resolve(as_data(data))
    limits.check_parameters(len(model.parameters))
    if not model.parameters:
        return Identifiability(model.name, design, [], [], np.zeros(0))
    powers = _fixed_powers(model)
    search = SymmetrySearch(_subject(model, data, powers, rng), rng)
    free = list(range(len(model.parameters)))
    found = search.discover(free)
    scalings = search.discover([*free, len(free)]).symmetries if powers else []
    unit = next(
        (_named(each, powers) for each in scalings if each.pivot == _UNIT and each.kind == "scaling"), None
    )
    single = {
        name: value for name, value in model.fixed.items() if isinstance(value, np.ndarray) and not value.ndim
    }
    anchors = {name: float(single.get(name, np.nan)) for name in powers if unit}
    symmetries = [_within_bounds(each, model) for each in found.symmetries]
    return Identifiability(
        model.name, design, model.parameters, symmetries, found.singular_values, unit, anchors
    )


def _within_bounds(symmetry: Symmetry, model: Model) -> Symmetry:
    """The symmetry with a remedy inside the user's own bounds, to which their other bounds are relative."""
    if (bounds := model.table[symmetry.pivot].bounds) is None:
        return symmetry
    value = np.fmin(np.fmax(symmetry.value, bounds[0]), bounds[1])
    if value == 0 and symmetry.kind == "scaling":  # the parameter must be negative
        value = np.fmax(-1, bounds[0])
    return dataclasses.replace(symmetry, value=float(value))


def _fixed_powers(model: Model) -> dict[str, float]:
    """The fixed values that are variances other than 0, with the noise variance first."""
    declared = {name: model.table[name].declaration for name in model.fixed}
    return {
        name: declared[name].variance
        for name, value in sorted(
            model.fixed.items(), key=lambda item: model.table[item[0]].role != "observation noise"
        )
        if (declared[name].variance, declared[name].reward) == (1, 0)
        and (isinstance(value, Columns) or value.any())
    }


def _named(unit: Symmetry, powers: dict[str, float]) -> Symmetry:
    exponents = powers | {name: power for name, power in unit.exponents.items() if name != _UNIT}
    fixable = (*powers, *(name for name in unit.fixable if name != _UNIT))
    return Symmetry("scaling", (*exponents,), next(iter(powers)), 1.0, fixable, exponents)


def _subject(model: Model, data: Data, powers: dict[str, float], rng: np.random.Generator) -> OutputMap:
    transform, scan = model.transform, Scan.of(model, data, specialise=True)
    trials, arm = histories.resample_choices(model, data, rng)
    points = transform.from_standard(rng.uniform(-1, 1, (_POINTS, len(transform))))
    asked = _asked_responses(model, scan, trials, arm, points[0])
    compute = functools.partial(_probabilities, scan, transform.names, tuple(powers))

    def evaluate(theta: np.ndarray, tangent: np.ndarray, part: np.ndarray) -> Any:
        rows = theta, tangent, *jax.tree.map(lambda array: array[part], (trials, asked))
        with jax.enable_x64(True):
            return devices.map_rows(compute, rows, min(scan.batch_size(arm.shape[1]), 256))

    def fix_priority(index: int) -> tuple[int, ...]:
        name = names.base(transform.names[index])
        return (
            model.table[name].role != "observation noise",
            model.declared[name].variance != 1,
            transform.supports[index] != "positive",
            -index,
        )

    return OutputMap(
        names=(*transform.names, _UNIT),
        supports=(*transform.supports, "positive"),
        evaluate=evaluate,
        parts=len(arm),
        points=np.column_stack([points, np.ones(_POINTS)]),
        widths=np.append(transform.prior_moments[1], 1),
        preference=(len(transform), *sorted(range(len(transform)), key=fix_priority)),
    )


def _asked_responses(
    model: Model, scan: Scan, trials: Trials, arm: np.ndarray, point: np.ndarray
) -> Response:
    """The response whose probability is compared on each trial: `arm`, and further parts drawn given it."""
    if not model.response_columns:
        return Response(arm, {}, {})  # type: ignore[arg-type]
    params = model.transform.named(np.tile(point, (len(arm), 1)))
    with jax.enable_x64(True):
        keys = jax.random.key_data(jax.random.split(jax.random.key(0), arm.shape))
        values = jax.device_get(_sample_parts(scan, params, trials, (arm, keys)))
    return Response(arm, values, dict.fromkeys(values, trials.scored))  # type: ignore[arg-type]


@eqx.filter_jit
def _sample_parts(scan: Scan, params: dict[str, Array], trials: Trials, arms_and_keys: Any) -> Any:
    def sample(step: Step, trial: Trial, extra: Any) -> tuple[Trial, Array, Any]:
        arm, key = extra
        return trial, jnp.zeros(()), step.distribution.sample_parts(jax.random.wrap_key_data(key), arm)

    return scan.run(params, trials, sample, arms_and_keys)[1]


@eqx.filter_jit
def _probabilities(scan: Scan, free: tuple[str, ...], scaled: tuple[str, ...], rows: Any) -> Any:
    theta, tangent, trials, asked = rows

    def ask(step: Step, trial: Trial, response: Response) -> tuple[Trial, Array, Array]:
        log_p = step.distribution.log_prob(response, trial.scored)
        return trial, jnp.zeros(()), jnp.where(log_p > _IMPOSSIBLE, log_p, _IMPOSSIBLE)

    def log_probabilities(theta: Array) -> Array:
        params = {name: theta[:, index] for index, name in enumerate(free)}
        columns = dict(trials.columns)
        for name in scaled:
            if isinstance(value := scan.parameters.fixed[name], Columns):
                columns |= {each: trials.columns[each] * theta[:, -1:] for each in value.names}
            else:
                params[name] = jnp.einsum("p,...->p...", theta[:, -1], value)
        return scan.run(params, trials._replace(columns=columns), ask, asked)[1]

    return jax.jvp(log_probabilities, (theta,), (tangent,))
