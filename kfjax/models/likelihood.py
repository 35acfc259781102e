"""`kf.log_likelihood` and `kf.filter`: pure functions of a model, its parameters and data."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kfjax.data.data import Data
from kfjax.data.keys import arms_checksum, refuse_if
from kfjax.data.trials import Trials
from kfjax.models import checks, labels, names
from kfjax.models.fixed_values import check_support
from kfjax.models.model import Model, as_model
from kfjax.models.scan import Scan
from kfjax.utils import devices

Params = Mapping[str, Any]

# Thompson sampling keeps an impossible choice between certain arms finite. The verbs take it as log 0.
IMPOSSIBLE = -1e18


class Filtered(NamedTuple):
    """Beliefs before each choice, in arrays padded to the longest participant.

    `log_probability` is 0 wherever `scored` is false, so it sums to the log-likelihood. `variance` is None
    for a learner without one.
    """

    mean: Float[Array, "participants trials arms"]
    variance: Float[Array, "participants trials arms"] | None
    log_probability: Float[Array, "participants trials"]
    scored: Bool[Array, "participants trials"]


def log_likelihood(model: Model, params: Params, data: Data) -> Float[Array, " participants"]:
    """Each participant's log-likelihood, in the caller's precision.

    It works under `jit`, `grad`, `hessian` and `vmap`. `params` holds each free parameter in natural units,
    as one number or one for each participant. `fit.params` is matched to the data by participant, and plain
    arrays by position.
    """
    return _log_likelihood(*prepare(model, params, data))


def filter(model: Model, params: Params, data: Data) -> Filtered:
    """Like `log_likelihood`, and as pure, but for each trial."""
    scan, values, trials = prepare(model, params, data)
    belief, log_probability = _pointwise(scan, values, trials)
    return Filtered(belief.mean, belief.variance, log_probability, jnp.asarray(trials.scored))


def trial_log_probabilities(model: Model, params: Params, data: Data) -> np.ndarray:
    """`filter(...).log_probability` for the verbs: in float64, in batches, and as a NumPy array."""
    with jax.enable_x64(True):
        scan, values, trials = prepare(model, params, data, specialise=True)
        batch = min(scan.batch_size(trials.choice.shape[1]), 4096)
        log_p = devices.map_rows(functools.partial(_log_probabilities, scan), (values, trials), batch)
    return np.where(log_p < IMPOSSIBLE, -np.inf, log_p)


def log_likelihoods(model: Model, params: Params, data: Data) -> np.ndarray:
    return trial_log_probabilities(model, params, data).sum(axis=1)


def prepare(
    model: Model, params: Params, data: Data, *, specialise: bool = False
) -> tuple[Scan, dict[str, Any], Trials]:
    """Check that the three belong together, and give each participant a value of each parameter."""
    as_model(model)
    if not hasattr(params, "keys"):
        raise TypeError(f"`params` must be a dict of the free parameters, not a {type(params).__name__}.")
    params = params if isinstance(params, Mapping) else dict(params)
    model = model.placed(checks.as_data(data), params)
    names.check_given(model.parameters, params, model.fixed)
    params = labels.aligned(params, data, [name for name in params if names.is_shared(model, name)])
    trials = data.trials(names.columns_read(model))
    if data.traced and (arms := names.bias_arms(model)):
        other = (data.array_keys.arms != arms_checksum(arms)[None]).any()
        message = f"The model's biases are for the arms {arms}, but the data have others."
        trials = trials._replace(choice=refuse_if(other, message, trials.choice))
    values = {name: _per_participant(model, name, params[name], len(trials.choice)) for name in params}
    return jax.tree.map(_in_precision, (Scan.of(model, data, specialise=specialise), values, trials))


def _in_precision(leaf: Any) -> Any:
    # JAX remembers the type of a NumPy array that a jitted function closed over, even after the precision
    # has changed. A copy has no such past.
    return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) if isinstance(leaf, np.ndarray) else leaf


def _per_participant(model: Model, name: str, value: Any, participants: int) -> Any:
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    xp = jnp if traced else np
    value = xp.asarray(value, dtype=float)
    if value.shape not in ((), (1,), (participants,)):
        raise ValueError(
            f"{name} has the shape {value.shape}. Give one number, or one for each of the {participants} "
            "participants."
        )
    if not traced:  # NaN is how a fit marks a value that it has no estimate of
        check_support(name, value[~np.isnan(value)], model.declared[names.base(name)])
    return xp.broadcast_to(value, participants)


@eqx.filter_jit
def _log_likelihood(scan: Scan, params: dict[str, Array], trials: Trials) -> Array:
    return scan.log_likelihood(params, trials)


@eqx.filter_jit
def _pointwise(scan: Scan, params: dict[str, Array], trials: Trials) -> Any:
    return scan.pointwise(params, trials)


@eqx.filter_jit
def _log_probabilities(scan: Scan, rows: tuple[dict[str, Array], Trials]) -> Array:
    return scan.pointwise(*rows)[1]
