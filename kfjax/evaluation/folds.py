"""The folds of a cross-validation: which trials each one holds out, and which it is fitted to.

Trials are not exchangeable, since each teaches the learner. So a fold holds out either whole blocks, between
which beliefs reset (Stone 1974), or a stretch of time that follows all its training trials (Dawid 1984).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from kfjax.data.data import Data
from kfjax.errors import DataError, unknown
from kfjax.utils.text import listing
from kfjax.utils.validation import check_int

SCHEMES = ("blocks", "forward")
NO_FOLD = -1
_DEFAULT_FORWARD_FOLDS = 5

Mask = Bool[np.ndarray, " trials"]
Numbers = Int[np.ndarray, " trials"]


class Folds(NamedTuple):
    """An assignment of flat trials to folds.

    Attributes:
        part: The fold that each trial lies in, whether or not it is scored, or `NO_FOLD`.
    """

    scheme: str
    part: Numbers
    scored: Mask

    @property
    def fold(self) -> Numbers:
        """The fold that holds out each scored trial, and `NO_FOLD` elsewhere."""
        return np.where(self.scored, self.part, NO_FOLD)

    @property
    def numbers(self) -> list[int]:
        return np.unique(self.fold[self.fold != NO_FOLD]).tolist()

    def visible(self, number: int) -> Mask:
        """The trials, scored or not, whose rewards may set a fold's default bounds and priors."""
        return self.part != number if self.scheme == "blocks" else self.part < number

    def training(self, number: int) -> Mask:
        return self.scored & self.visible(number)

    def held_out(self, number: int) -> Mask:
        return self.fold == number


def assign_folds(data: Data, scheme: str | None, n_folds: int | None) -> Folds:
    """Assign trials to folds: by default by blocks if everyone has several, and otherwise forward in time."""
    block = _number_scored_blocks(data)
    with_one_block = data.study.index[data.study.grid.max(block) == 0]
    scheme = scheme or ("forward" if len(with_one_block) else "blocks")
    if scheme not in SCHEMES:
        raise ValueError(unknown("scheme", scheme, SCHEMES))
    if scheme == "forward":
        part = _split_second_half(
            data, _DEFAULT_FORWARD_FOLDS if n_folds is None else check_int("folds", n_folds)
        )
    elif len(with_one_block):
        raise DataError(
            f"Participant {listing(with_one_block)} has only one block, so none can be left out. Read the "
            'data with `block=`, or use scheme="forward".'
        )
    else:
        part = (
            block
            if n_folds is None
            else np.where(block == NO_FOLD, NO_FOLD, block % check_int("folds", n_folds, 2))
        )
    folds = Folds(scheme, part, data.flat_trials().scored)
    if not folds.numbers:
        raise DataError("Nobody has two scored choices, so none can be held out.")
    return folds


def _split_second_half(data: Data, n_folds: int) -> Numbers:
    """Divide the second half of each participant's scored trials into equal stretches of time."""
    scored, grid = data.flat_trials().scored, data.study.grid
    order = data.study.time_order  # which differs from the arrays' order where contexts interleave
    rank, n_scored = np.empty(len(order), int), grid.repeat(data.study.n_scored)
    rank[order] = grid.cumsum(scored[order]) - 1
    n_first_half = (n_scored + 1) // 2
    stretch = (rank - n_first_half) * n_folds // np.maximum(n_scored - n_first_half, 1)
    return np.where(rank < n_first_half, NO_FOLD, stretch)


def _number_scored_blocks(data: Data) -> Numbers:
    """Each trial's block, counting from 0 only those that have a scored trial. The others are `NO_FOLD`."""
    trials = data.flat_trials()
    block = np.cumsum(trials.first) - 1
    has_scored = (np.bincount(block, trials.scored) > 0)[block]
    return np.where(has_scored, data.study.grid.cumsum(trials.first & has_scored) - 1, NO_FOLD)
