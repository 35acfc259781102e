"""What a compiled function must know of a study's labels and rows, as arrays that it takes on each call."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, UInt32

from kfjax.data.study import Study
from kfjax.errors import DataError


class Keys(NamedTuple):
    """Labels as checksums, so that new labels do not compile again. Every array is by participant.

    Attributes:
        participant: Each participant's label.
        arms: The arms' labels, in their order.
        row: Each trial's row in the table; 0 on gaps and padding.
        n_rows: The table's length.
    """

    participant: UInt32[np.ndarray, "participants 2"]
    arms: UInt32[np.ndarray, "participants 2"]
    row: Int[np.ndarray, "participants trials"]
    n_rows: Int[np.ndarray, " participants"]

    @classmethod
    def of(cls, study: Study) -> "Keys":
        size, n_rows = len(study.participants), len(study.trial)
        return cls(
            participant=checksums(study.participants),
            arms=np.tile(arms_checksum(study.arms), (size, 1)),
            row=study.grid.pad(study.grid.flatten(np.arange(n_rows, dtype=np.int32), 0), 0),
            n_rows=np.full(size, n_rows, np.int32),
        )


def checksums(labels: Iterable[Any]) -> UInt32[np.ndarray, "labels 2"]:
    """A 64-bit hash of each label's text, in two halves, because JAX has 32-bit integers by default."""
    text = np.array([ascii(str(label)) for label in labels], dtype=object)
    return pd.util.hash_array(text, categorize=False).view(np.uint32).reshape(-1, 2)


def arms_checksum(arms: Iterable[Any]) -> UInt32[np.ndarray, " 2"]:
    """One hash of all the arms' labels, which depends on their order."""
    return checksums([[str(arm) for arm in arms]])[0]


def error_if(wrong: Any, message: str, value: Any) -> Any:
    """`value`, unless anything is `wrong`. Under `jit` the error comes when the value is computed."""
    if isinstance(wrong, jax.core.Tracer):
        return eqx.error_if(value, wrong, message)
    if np.any(wrong):
        raise DataError(message)
    return value
