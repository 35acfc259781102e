"""Which choices each fold of a cross-validation holds out, and which it fits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from kfjax.data.dataset import Data
from kfjax.errors import DataError, unknown
from kfjax.simulation.design import whole_number
from kfjax.storage.text import listing

SCHEMES = ("blocks", "forward")
NEVER = -1
_FORWARD_FOLDS = 5

Mask = Bool[np.ndarray, "participants trials"]


class Folds(NamedTuple):
    """The fold that holds out each trial, or `NEVER`."""

    scheme: str
    fold: Int[np.ndarray, "participants trials"]
    scored: Mask

    @property
    def numbers(self) -> list[int]:
        return np.unique(self.fold[self.fold != NEVER]).tolist()

    def fitted(self, number: int) -> Mask:
        return self.scored & (self.fold != number if self.scheme == "blocks" else self.fold < number)


def plan(data: Data, scheme: str | None, folds: int | None) -> Folds:
    """By blocks if everyone has several and no scheme is named, and otherwise forward in time."""
    scored, block = data.trials().scored, _scored_blocks(data)
    single = data.study.index[block.max(axis=1) == 0]
    scheme = scheme or ("forward" if len(single) else "blocks")
    if scheme not in SCHEMES:
        raise ValueError(unknown("scheme", scheme, SCHEMES))
    if scheme == "blocks":
        if len(single):
            raise DataError(
                f"Participant {listing(single)} has only one block, so none can be left out. Read the "
                'data with `block=`, or use scheme="forward".'
            )
        fold = block if folds is None else block % whole_number("folds", folds, 2)
    else:
        rank, total = np.cumsum(scored, axis=1) - 1, scored.sum(axis=1, keepdims=True)
        early = -(-total // 2)
        stretches = _FORWARD_FOLDS if folds is None else whole_number("folds", folds)
        fold = np.where(rank < early, NEVER, (rank - early) * stretches // np.maximum(total - early, 1))
    found = Folds(scheme, np.where(scored, fold, NEVER), scored)
    if not found.numbers:
        raise DataError("Nobody has two scored choices, so none can be held out.")
    return found


def _scored_blocks(data: Data) -> Int[np.ndarray, "participants trials"]:
    """Each trial's block, counting from 0 only those that have a scored choice."""
    trials = data.trials()
    latest = np.maximum.accumulate(np.where(trials.scored, np.cumsum(trials.first, axis=1), 0), axis=1)
    return np.cumsum(np.diff(latest, axis=1, prepend=0) > 0, axis=1) - 1
