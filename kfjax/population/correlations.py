"""The table of correlations between parameters over participants, as a fit and a posterior both give it.

They are the correlations of the linked values, beyond what any between-person terms explain. A correlation is
a covariance over two SDs, so where an SD could be 0 it could be anything, and the table leaves it blank.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kfjax.utils.text import listing

CANNOT_BE_ESTIMATED = "cannot be estimated"
MIN_PAIRS = 4  # of participants with data on both parameters: Fisher's z has the variance 1/(n − 3)
_MIN_SD_RATIO, _MIN_VARIATIONAL_SD_RATIO = 0.35, 0.6

Interval = tuple[float, float, float]  # the estimate, and its lower and upper limits
BLANK: Interval = (np.nan, np.nan, np.nan)


class Estimability(NamedTuple):
    """What decides whether the correlation of two parameters can be known.

    Attributes:
        names: The parameters that differ between participants.
        has_spread: Whether the data show that each one's SD is above 0.
        observed: Whether each participant's data bear on each.
        entangled: The names of those that a symmetry moves.
    """

    names: Sequence[str]
    has_spread: Bool[np.ndarray, " parameters"]
    observed: Bool[np.ndarray, "participants parameters"]
    entangled: Collection[str]

    def n_pairs(self, first: int, second: int) -> int:
        """The number of participants with data on both."""
        return int(np.sum(self.observed[:, first] & self.observed[:, second]))

    def why_blank(self, first: int, second: int) -> str:
        """Why the correlation of the parameters at these places is unknown. Empty if it is known."""
        if moved := [self.names[each] for each in (first, second) if self.names[each] in self.entangled]:
            return f"{CANNOT_BE_ESTIMATED}: a symmetry moves {listing(moved)}"
        if self.n_pairs(first, second) < MIN_PAIRS:
            return f"{CANNOT_BE_ESTIMATED}: fewer than {MIN_PAIRS} people have data on both"
        if alike := [self.names[each] for each in (first, second) if not self.has_spread[each]]:
            return f"{CANNOT_BE_ESTIMATED}: no detectable spread in {listing(alike)}"
        return ""


def tabulate_correlations(known: Estimability, interval: Callable[[int, int], Interval]) -> pd.DataFrame:
    """A row for each pair of parameters, with `correlation`, `lower`, `upper`, and a `note` if it is blank.

    `interval` is called with the places of each pair that can be estimated.
    """
    pairs = list(itertools.combinations(range(len(known.names)), 2))
    notes = [known.why_blank(*pair) for pair in pairs]
    rows = [BLANK if note else interval(*pair) for pair, note in zip(pairs, notes, strict=True)]
    levels = [[known.names[pair[side]] for pair in pairs] for side in (0, 1)]
    index = pd.MultiIndex.from_arrays(levels, names=["first", "second"])
    return pd.DataFrame(rows, index, ["correlation", "lower", "upper"], float).assign(note=notes)


def describe_correlations(table: pd.DataFrame) -> list[str | pd.DataFrame]:
    """The parts of a summary: the correlations that are known, and a sentence on those that are not."""
    known = table.loc[table["note"] == "", ["correlation", "lower", "upper"]].round(2)
    parts: list[str | pd.DataFrame] = []
    if len(known):
        parts += [
            "Correlations between people's values, with 95% intervals:",
            known.rename_axis([None, None]),
        ]
    if n_blank := len(table) - len(known):
        notes = table["note"][table["note"] != ""].str.removeprefix(f"{CANNOT_BE_ESTIMATED}: ").unique()
        # A note on two parameters adds nothing to the notes on each.
        reasons = [note for note in notes if not any(note.startswith(f"{each} and ") for each in notes)]
        subject = "The correlation" if len(table) == 1 else f"{n_blank} of the {len(table)} correlations"
        parts.append(f"{subject} {CANNOT_BE_ESTIMATED}: {'; '.join(reasons)}.")
    return parts


def draws_show_spread(
    sd: Float[np.ndarray, "draws parameters"], *, variational: bool = False
) -> Bool[np.ndarray, " parameters"]:
    """Whether each SD's posterior stays clear of 0: its 2.5% quantile is over 0.35 of its median.

    No draw is exactly 0. A posterior that piles up there has a ratio of 0.05 to 0.2, and one whose variance
    is about two standard errors above 0 has 0.35. A `variational` fit is normal in log σ, which shortens the
    tail towards 0, so it needs 0.6.
    """
    lower, median = np.quantile(sd, [0.025, 0.5], axis=0)
    return lower > (_MIN_VARIATIONAL_SD_RATIO if variational else _MIN_SD_RATIO) * median
