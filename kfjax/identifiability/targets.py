"""What the structural check examines: a model or a user's function, each as an `OutputMap` θ ↦ κ(θ)."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kfjax.data.data import Data
from kfjax.data.trials import Response, Trial, Trials
from kfjax.errors import unknown
from kfjax.identifiability import histories
from kfjax.identifiability.histories import N_POINTS
from kfjax.identifiability.jacobian import OutputMap
from kfjax.models import checks
from kfjax.models.fixed_values import Columns
from kfjax.models.model import Model
from kfjax.models.parameters import Parameter, Support
from kfjax.models.ranges import Range, Scales, resolve_range
from kfjax.models.scan import Scan, Step
from kfjax.models.table import Row
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize import limits
from kfjax.utils.batching import map_rows
from kfjax.utils.compilation import tuned_jit
from kfjax.utils.ragged import Ragged, round_length
from kfjax.utils.workload import DEFAULT_BATCH_SIZE

VARIANCE_SCALE = "unit of variance"  # an extra parameter that multiplies all of a model's fixed variances

# Stands for log 0. Lower terms are cut off too, since their huge gradients would swamp the other trials'.
_LOG_PROB_FLOOR = -1e3
# The bounds and the typical range of a parameter that is given as a number, in multiples of its size.
_AROUND_A_NUMBER = Parameter("real", (-1e4, 1e4), (-0.5, 0.5))


# Models


def fixed_numbers(model: Model) -> dict[str, float]:
    """The fixed values that are one number, and neither one for each arm nor columns of the data."""
    return {
        name: float(value)
        for name, value in model.fixed.items()
        if isinstance(value, np.ndarray) and not value.ndim
    }


def fixed_variances(model: Model) -> tuple[str, ...]:
    """The names of the variances that are fixed at anything but 0, with the observation noise first."""
    table = model.table
    names = [
        name
        for name, value in model.fixed.items()
        if (table[name].declaration.variance, table[name].declaration.reward) == (1, 0)
        and (isinstance(value, Columns) or value.any())
    ]
    return tuple(sorted(names, key=lambda name: table[name].role != "observation noise"))


def model_output_map(
    model: Model, data: Data, variances: tuple[str, ...], rng: np.random.Generator
) -> OutputMap:
    """κ(θ) for a resolved model: on each trial of some random histories, a random response's log-probability.

    θ holds the free parameters and then `VARIANCE_SCALE`, which multiplies the fixed `variances`.
    """
    transform, scan = model.transform, Scan.of(model, data, specialise=True)
    resampled, queries = histories.resample_choices(model, data, rng)
    n_histories, n_trials = resampled.choice.shape
    trials, query = (
        Ragged.of_rectangular(resampled, Trials.with_missed_padding),
        Ragged.of_rectangular(queries),
    )
    points = transform.from_standard(rng.uniform(-1, 1, (N_POINTS, len(transform))))
    if model.response_columns:
        # What is likely at one point can be impossible at another, as when a time has a fitted minimum. So
        # the histories take turns among the points, and each point has some responses that it drew itself.
        params = transform.named(points[np.arange(n_histories) % N_POINTS])
        parts = histories.sample_parts(scan, params, trials, query.values.choice, rng)
        query = query.with_values(query.values._replace(values=parts))
    length = round_length(n_trials)
    padded = [each.take(np.arange(n_histories), length) for each in (trials, query)]
    jvp = functools.partial(_log_probs_jvp, scan, transform.names, variances)

    def evaluate(theta: np.ndarray, tangent: np.ndarray, history: np.ndarray) -> Any:
        rows = theta, tangent, *jax.tree.map(lambda array: array[history], padded)
        with jax.enable_x64(True):
            both = map_rows(jvp, rows, scan.batch_size(length))
        return [each[..., :n_trials].reshape(len(theta), -1) for each in both]

    _, prior_sd = transform.prior_moments
    return OutputMap(
        names=(*transform.names, VARIANCE_SCALE),
        supports=(*transform.supports, "positive"),
        jvp=evaluate,
        n_parts=n_histories,
        points=np.column_stack([points, np.ones(N_POINTS)]),
        widths=np.append(prior_sd, 1),
        fix_order=(len(transform), *_fix_order(model.table.free)),
    )


def _fix_order(rows: list[Row]) -> list[int]:
    """By convention one fixes the observation noise, else a variance, else something positive: the last."""

    def priority(index: int) -> tuple[int, ...]:
        role, declared = rows[index].role, rows[index].declaration
        return role != "observation noise", declared.variance != 1, declared.support != "positive", -index

    return sorted(range(len(rows)), key=priority)


@tuned_jit
def _log_probs_jvp(scan: Scan, free: tuple[str, ...], variances: tuple[str, ...], rows: Any) -> Any:
    theta, tangent, trials, query = rows

    def score_query(step: Step, trial: Trial, query: Response) -> tuple[Trial, Array, list[Array]]:
        """The choice and each further part are separate outputs, so that the floor on one spares the rest."""
        terms = [step.distribution.log_prob(Response(query.choice, {}, {}), trial.scored)]
        for name, value in query.values.items():
            log_prob = step.distribution.part_log_prob(name, value, query.choice)
            terms.append(jnp.where(query.recorded[name], log_prob, 0))
        floored = [jnp.where(term > _LOG_PROB_FLOOR, term, _LOG_PROB_FLOOR) for term in terms]
        return trial, jnp.zeros(()), floored

    def log_probs(theta: Float[Array, "rows parameters"]) -> Float[Array, "rows parts trials"]:
        params = {name: theta[:, index] for index, name in enumerate(free)}
        scale, columns = theta[:, len(free)], dict(trials.columns)
        for name in variances:
            if isinstance(value := scan.parameters.fixed[name], Columns):
                columns |= {each: trials.columns[each] * scale[:, None] for each in value.names}
            else:
                params[name] = jnp.einsum("p,...->p...", scale, value)
        _, terms = scan.run(params, trials._replace(columns=columns), score_query, query)
        return jnp.stack(terms, axis=1)

    return jax.jvp(log_probs, (theta,), (tangent,))


# Functions


class FunctionTarget(eqx.Module):
    """A user's function of a dict of parameters, with those laid out in one vector.

    Calling it gives the objective that `kf.profile` minimises.
    """

    function: Callable[[dict[str, Any]], Array] = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    transform: ParameterTransform

    @classmethod
    def of(cls, function: Any, params: Any, bounds: Mapping[str, Any] | None = None) -> "FunctionTarget":
        """`params` gives each parameter a typical number or array, or a `kf.parameter(...)`."""
        if not isinstance(params, Mapping) or not params:
            raise TypeError(
                "With a function, give its parameters too: a dict from each name to a typical value or to "
                'kf.parameter(...), such as {"mean": 0.0, "sd": kf.parameter("positive")}.'
            )
        bounds = dict(bounds or {})
        if stray := [name for name in bounds if name not in params]:
            raise ValueError(unknown("parameter", stray[0], params))
        limits.check_parameters(sum(np.size(given) for given in params.values()))
        supports, ranges = {}, {}
        for name, given in params.items():
            for index in np.ndindex(np.shape(given)):
                label = f"{name}[{','.join(map(str, index))}]" if index else name
                scalar = given if isinstance(given, Parameter) else float(np.asarray(given)[index])
                supports[label], ranges[label] = _resolve_scalar(name, scalar, bounds.get(name))
        shapes = tuple((name, np.shape(given)) for name, given in params.items())
        return cls(function, shapes, ParameterTransform.of(supports, ranges))

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "The function" if name == "<lambda>" else name

    def unravel(self, vector: Any) -> dict[str, Any]:
        """The dict that the function takes."""
        ends = np.cumsum([int(np.prod(shape)) for _, shape in self.shapes])
        pieces = jnp.split(vector, ends[:-1])
        return {name: piece.reshape(shape) for (name, shape), piece in zip(self.shapes, pieces, strict=True)}

    def outputs(self, vector: Array) -> Array:
        return jnp.asarray(self.function(self.unravel(vector)), float)

    def __call__(self, x: Array, rows: Any, extra: Any) -> Array:
        """The negative log-likelihood at a batch of optimiser coordinates."""
        return jax.vmap(lambda vector: -jnp.sum(self.outputs(vector)))(self.transform.from_optimizer(x))


def _resolve_scalar(name: str, given: Parameter | float, pair: Any) -> tuple[Support, Range]:
    """The support and range of one scalar, from its declaration or typical value and the user's bounds."""
    declared = given if isinstance(given, Parameter) else _AROUND_A_NUMBER
    bounds = None if pair is None else checks.as_bounds(name, pair, declared)
    if isinstance(given, Parameter):
        return given.support, resolve_range(name, given, Scales(0.0, 1.0, 1.0, 1.0), bounds)
    if not np.isfinite(given):
        raise ValueError(f"The typical value of {name} must be finite, not {given}.")
    located = dataclasses.replace(declared, location=True, reward=1.0)
    return "real", resolve_range(name, located, Scales(given, abs(given) or 1.0, 1.0, 1.0), bounds)


def function_output_map(function: FunctionTarget, rng: np.random.Generator) -> OutputMap:
    """κ(θ) for a function: whatever it returns. One summed log-likelihood gives one row at each point."""
    transform, size = function.transform, len(function.transform)
    with jax.enable_x64(True):
        pointwise = jax.eval_shape(function.outputs, np.zeros(size)).size > 1

    def evaluate(theta: np.ndarray, tangent: np.ndarray, _: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return map_rows(functools.partial(_function_jvp, function), (theta, tangent), DEFAULT_BATCH_SIZE)

    _, prior_sd = transform.prior_moments
    return OutputMap(
        names=transform.names,
        supports=transform.supports,
        jvp=evaluate,
        n_parts=1,
        points=transform.from_standard(rng.uniform(-1.9, 1.9, (4 + 2 * size, size))),
        widths=2 * prior_sd,
        fix_order=tuple(sorted(range(size), key=lambda i: (transform.supports[i] != "positive", -i))),
        pointwise=pointwise,
    )


@eqx.filter_jit
def _function_jvp(function: FunctionTarget, rows: tuple[Array, Array]) -> Any:
    def finite_outputs(vector: Array) -> Array:
        values = function.outputs(vector).ravel()
        return jnp.where(values == -jnp.inf, -1e300, values)

    theta, tangent = rows
    return jax.jvp(jax.vmap(finite_outputs), (theta,), (tangent,))
