"""What the verbs of this package take from a fit or a posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kfjax.inference.fit_result import Fit
from kfjax.utils.text import listing

Values = dict[str, np.ndarray]


def kind(result: Any) -> str:
    """`"fit"`, `"posterior"` and so on, without importing the sampler."""
    return getattr(type(result), "saved_as", type(result).__name__)


def require_fitted(result: Any, verb: str) -> None:
    if kind(result) not in ("fit", "posterior"):
        raise TypeError(f"kf.{verb} takes what kf.fit or kf.sample returns, not a {type(result).__name__}.")


def require_named(things: Any, what: str) -> None:
    if not isinstance(things, Mapping):
        raise TypeError(f'Give the {what} in a dict, as {{"softmax": ..., "UCB": ...}}.')
    if len(things) < 2:
        raise ValueError(f"Give two or more {what}, not {len(things)}.")


def parameter_sets(result: Any, count: int, seed: int) -> list[Values]:
    """So many sets of everyone's parameters: a posterior's joint draws, or a fit's estimates each time."""
    if isinstance(result, Fit):
        return [_estimates(result)] * count
    draws = result.draws(count, seed=seed)
    return [{name: np.asarray(values[index]) for name, values in draws.items()} for index in range(count)]


def _estimates(fit: Fit) -> Values:
    """The estimates, with the group's median for any that none of a participant's choices bear on."""
    if len(failed := fit.table.index[~np.isfinite(fit.table["log_likelihood"])]):
        raise ValueError(
            f"The fit has no estimates for participant {listing(failed)}, whose likelihood is zero. "
            "Allow for their choices with `lapse=True`, or leave them out with data.select(...)."
        )
    estimates = pd.DataFrame(dict(fit.params))
    return {name: values.to_numpy() for name, values in estimates.fillna(estimates.median()).items()}
