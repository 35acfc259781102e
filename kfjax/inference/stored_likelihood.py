"""Tell whether a user's learner or rule still computes what it did when a result was saved.

A file holds only the names of a user's own parts. So it also holds log-likelihoods that they gave, and
`kf.load` computes those again with the model that it is given.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np

from kfjax.data.data import Data
from kfjax.identifiability import histories
from kfjax.models import records
from kfjax.models.likelihood import IMPOSSIBLE, prepare
from kfjax.models.model import Model
from kfjax.storage.result import Result

_TOLERANCE = 1e-6  # far above the rounding that differs between machines


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelResult(Result):
    """A result that holds a `model`, but no log-likelihoods that can be computed again from its fields."""

    stored_likelihood: dict[str, Any] | None = dataclasses.field(default=None, kw_only=True)

    def to_record(self) -> dict[str, Any]:
        record = super().to_record()
        if self.stored_likelihood is None and records.computes_with_own_parts(record["model"]):
            record["stored_likelihood"] = self._likelihood(record["model"], record.get("data"))
        return record

    def _likelihood(self, model: Model, data: Data | None) -> dict[str, Any]:
        invented = {}
        if data is None:
            invented["data"] = data = histories.synthetic_design(model, np.random.default_rng(0))[1]
        params = self._telling_params(model.resolve(data))
        return invented | {"params": params, "log_likelihood": _afresh(model, params, data)}

    def _telling_params(self, model: Model) -> dict[str, np.ndarray]:
        """Typical values, but off the middle of their ranges, where a weight of 0 would hide its term."""
        return model.transform.named(model.transform.from_standard(np.full(len(model.parameters), 0.3)))


def mismatch(result: Any) -> str:
    """How the log-likelihoods of a result's model differ from the stored ones. Empty if they do not."""
    if not isinstance(model := getattr(result, "model", None), Model):
        return ""
    if not records.computes_with_own_parts(model):
        return ""
    if result.saved_as == "fit":
        params, stored, data = result.params, result.table["log_likelihood"].to_numpy(float), result.data
    elif (entry := getattr(result, "stored_likelihood", None)) is not None:
        params, stored, data = entry["params"], entry["log_likelihood"], entry.get("data") or result.data
    else:
        return ""
    found = _afresh(model, params, data)
    known = ~np.isnan(stored)
    for value in params.values():  # a value without an estimate can make the likelihood NaN
        known &= ~(np.isnan(value) & np.isnan(found))
    if np.allclose(found[known], stored[known], rtol=_TOLERANCE, atol=_TOLERANCE):
        return ""
    return (
        f"it gives a log-likelihood of {found[known].sum():,.8g} where {stored[known].sum():,.8g} was saved"
    )


def _afresh(model: Model, params: Any, data: Data) -> np.ndarray:
    """Each participant's log-likelihood. A function that was compiled before would keep its old constants."""
    with jax.enable_x64(True):
        compiled = eqx.filter_jit(lambda scan, values, trials: scan.log_likelihood(values, trials))
        found = np.asarray(compiled(*prepare(model, params, data)))
    return np.where(found < IMPOSSIBLE, -np.inf, found)
