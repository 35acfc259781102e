"""`kf.check_identifiability`."""

from collections.abc import Callable, Mapping
from typing import Any

from kfjax.data.data import Data
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.functions import Function, check_function
from kfjax.identifiability.structure import Identifiability
from kfjax.models import checks
from kfjax.models.model import Model


def check_identifiability(
    model: Model | Callable[..., Any], data: Data | Mapping[str, Any] | Any = None, *, seed: int = 0
) -> Identifiability:
    """Find every way of changing the free parameters that changes no probability.

    It takes the rank of the Jacobian of all trials' log-probabilities at several random points, turns each
    null direction into a scaling, a shift or an idle parameter where it can, and confirms those at finite
    size.

    Args:
        model: A model, or any JAX function from a dict of parameters to pointwise log-probabilities.
        data: For a model: data or a task, whose design is used. By default, random histories on four arms, or
            as many as the model needs. For a function: a dict that gives each parameter a typical value or a
            `kf.parameter(...)`.
    """
    if isinstance(model, Model):
        design = data if data is None or isinstance(data, Data) else checks.as_task(data).example()
        return check_model(model, design, seed=seed)
    if not callable(model):
        raise TypeError(f"Check a model, such as kf.preset('kf-ucb'), or a function, not {model!r}.")
    return check_function(Function.of(model, data), seed=seed)
