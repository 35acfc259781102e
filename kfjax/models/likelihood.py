"""`kf.log_likelihood` and `kf.filter`: pure functions of a model, its parameters and data."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kfjax.data.data import Data, as_data
from kfjax.data.keys import arms_checksum, error_if
from kfjax.data.trials import Trial, Trials
from kfjax.models import binary_rewards, labels
from kfjax.models.data_checks import check_responses
from kfjax.models.fixed_values import check_support
from kfjax.models.model import Model, as_model
from kfjax.models.scan import Scan, Step, log_prob
from kfjax.models.table import Row
from kfjax.utils.batching import map_rows

Params = Mapping[str, Any]

# Thompson sampling keeps an impossible choice between certain arms finite. The verbs take it as log 0.
IMPOSSIBLE = -1e18


class Filtered(NamedTuple):
    """Beliefs before each choice, in arrays padded to the longest participant.

    `log_probability` is 0 wherever `scored` is false, so it sums to the log-likelihood, with any further
    response's density. `variance` is None for a learner without one.
    """

    mean: Float[Array, "participants trials arms"]
    variance: Float[Array, "participants trials arms"] | None
    log_probability: Float[Array, "participants trials"]
    scored: Bool[Array, "participants trials"]


def log_likelihood(model: Model, params: Params, data: Data) -> Float[Array, " participants"]:
    """∑ₜ log p(responseₜ | the trials before), over the scored trials. Works under `jit`, `grad` and `vmap`.

    Args:
        model: The learner and the rule.
        params: Each free parameter in natural units, as one number or one for each participant. `fit.params`
            is matched to the data by participant, and plain arrays by position.
        data: From `kf.read` or `kf.simulate`.

    Returns:
        A JAX array with one value for each participant, in the caller's precision.

    Example:
        >>> gradient = jax.grad(lambda values: kf.log_likelihood(model, values, data).sum())(params)
        >>> sorted(gradient)
        ['exploration_bonus', 'inverse_temperature']
    """
    return _log_likelihood(*prepare(model, params, data))


def filter(model: Model, params: Params, data: Data) -> Filtered:
    """Run the learner over the observed choices. Works under `jit`, `grad` and `vmap`.

    Args:
        model, params, data: As for `kf.log_likelihood`.

    Returns:
        `mean` and `variance` before each choice, as participants × trials × arms, and `log_probability` and
        `scored`, as participants × trials. `log_probability` sums over trials to `kf.log_likelihood`.

    Example:
        >>> kf.filter(model, params, data).mean.shape
        (8, 60, 4)
    """
    return _filter(*prepare(model, params, data))


def trial_log_probabilities(
    model: Model, params: Params, data: Data, *, choices_only: bool = False
) -> np.ndarray:
    """`filter(...).log_probability` for the verbs: in float64, in batches, and as a NumPy array.

    With `choices_only` it is the choice's marginal, without any further parts of the response.
    """
    with jax.enable_x64(True):
        scan, values, trials = prepare(model, params, data, specialise=True)
        if choices_only:
            trials = trials._replace(responses={}, recorded={})
        batch = scan.batch_size(trials.choice.shape[1])
        log_p = map_rows(functools.partial(_pointwise, scan), (values, trials), batch)
    return np.where(log_p < IMPOSSIBLE, -np.inf, log_p)


def log_likelihoods(model: Model, params: Params, data: Data, *, choices_only: bool = False) -> np.ndarray:
    """`trial_log_probabilities`, summed for each participant."""
    return trial_log_probabilities(model, params, data, choices_only=choices_only).sum(axis=1)


def prepare(
    model: Model, params: Params, data: Data, *, specialise: bool = False, responses: bool = True
) -> tuple[Scan, dict[str, Any], Trials]:
    """Check that the three belong together, and give each participant a value of each parameter.

    Without `responses`, the trials hold only the choices, and the data need nothing more.
    """
    as_model(model)
    if not hasattr(params, "keys"):
        raise TypeError(f"`params` must be a dict of the free parameters, not a {type(params).__name__}.")
    params = params if isinstance(params, Mapping) else dict(params)
    model = model.bind_data(as_data(data), params)
    table = model.table
    table.check_given(params)
    params = labels.aligned(params, data, [name for name in params if table[name].scope == "shared"])
    trials = data.trials(table.columns)
    if responses and model.response is not None:
        trials = check_responses(model.response, data)._replace(columns=trials.columns)
    trials = binary_rewards.guard_rewards(model.learner, data, trials)
    for base, axes in table.axes.items():
        if data.traced and axes.elements:
            other = (data.array_keys.arms != arms_checksum(axes.elements)[None]).any()
            message = f"The model's {base} is for the arms {axes.elements}, but the data have others."
            trials = trials._replace(choice=error_if(other, message, trials.choice))
    values = {name: _per_participant(table[name], params[name], len(trials.choice)) for name in params}
    return jax.tree.map(_in_precision, (Scan.of(model, data, specialise=specialise), values, trials))


def _in_precision(leaf: Any) -> Any:
    # JAX remembers the type of a NumPy array that a jitted function closed over, even after the precision
    # has changed. A copy has no such past.
    return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) if isinstance(leaf, np.ndarray) else leaf


def _per_participant(row: Row, value: Any, participants: int) -> Any:
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    xp = jnp if traced else np
    value = xp.asarray(value, dtype=float)
    if value.shape not in ((), (1,), (participants,)):
        raise ValueError(
            f"{row.name} has the shape {value.shape}. Give one number, or one for each of the {participants} "
            "participants."
        )
    if not traced:  # NaN is how a fit marks a value that it has no estimate of
        check_support(row.name, value[~np.isnan(value)], row.declaration)
    return xp.broadcast_to(value, participants)


@eqx.filter_jit
def _log_likelihood(scan: Scan, params: dict[str, Array], trials: Trials) -> Array:
    return scan.log_likelihood(params, trials)


@eqx.filter_jit
def _filter(scan: Scan, params: dict[str, Array], trials: Trials) -> Filtered:
    def record(step: Step, trial: Trial) -> Filtered:
        belief = step.agent.belief(step.state, trial.inputs)
        return Filtered(belief.mean, belief.variance, log_prob(step, trial), trial.scored)

    return scan.record(params, trials, record)


@eqx.filter_jit
def _pointwise(scan: Scan, rows: tuple[dict[str, Array], Trials]) -> Array:
    return scan.pointwise(*rows)
