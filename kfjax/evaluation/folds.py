"""Which choices each fold of a cross-validation holds out, and which it fits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from kfjax.data.data import Data
from kfjax.errors import DataError, unknown
from kfjax.utils.text import listing
from kfjax.utils.validation import check_int

SCHEMES = ("blocks", "forward")
NEVER = -1
_FORWARD_FOLDS = 5

Mask = Bool[np.ndarray, "participants trials"]


class Folds(NamedTuple):
    """A plan of folds.

    Attributes:
        part: The fold that each trial lies in, whether or not it is scored, or `NEVER`.
    """

    scheme: str
    part: Int[np.ndarray, "participants trials"]
    scored: Mask

    @property
    def fold(self) -> Int[np.ndarray, "participants trials"]:
        """The fold that holds out each trial, or `NEVER`."""
        return np.where(self.scored, self.part, NEVER)

    @property
    def numbers(self) -> list[int]:
        return np.unique(self.fold[self.fold != NEVER]).tolist()

    def seen(self, number: int) -> Mask:
        """The trials that a fold's fit may know of."""
        return self.part != number if self.scheme == "blocks" else self.part < number

    def fitted(self, number: int) -> Mask:
        return self.scored & self.seen(number)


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
        dealt = block if folds is None else block % check_int("folds", folds, 2)
        part = np.where(block == NEVER, NEVER, dealt)
    else:
        order = data.study.time_order  # which differs from the arrays' order where contexts interleave
        rank = np.cumsum(np.take_along_axis(scored, order, axis=1), axis=1) - 1
        rank, total = (
            np.take_along_axis(rank, order.argsort(axis=1), axis=1),
            scored.sum(axis=1, keepdims=True),
        )
        early = -(-total // 2)
        stretches = _FORWARD_FOLDS if folds is None else check_int("folds", folds)
        part = np.where(rank < early, NEVER, (rank - early) * stretches // np.maximum(total - early, 1))
    found = Folds(scheme, part, scored)
    if not found.numbers:
        raise DataError("Nobody has two scored choices, so none can be held out.")
    return found


def _scored_blocks(data: Data) -> Int[np.ndarray, "participants trials"]:
    """Each trial's block, counting from 0 only those that have a scored choice. The others are `NEVER`."""
    trials = data.trials()
    block, people = np.cumsum(trials.first, axis=1), np.arange(len(trials.first))[:, None]
    counted = np.zeros((len(block), block.max() + 1), bool)
    counted[np.nonzero(trials.scored)[0], block[trials.scored]] = True
    return np.where(counted, np.cumsum(counted, axis=1) - 1, NEVER)[people, block]
