"""Warnings for draws that may not hold the posterior's modes in their right proportions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kfjax.bayes.mcmc.reparameterization import MAX_PARTICIPANT_MODES
from kfjax.utils import text

_MIN_CROSSINGS = 20  # with more than these, R-hat and ESS can judge the proportions


class ModeCoverage(NamedTuple):
    """What the searches for modes found, and how well the jumps work.

    Attributes:
        n_modes: How many of the group's modes the chains could jump between.
        complete: False if the search found more than that, or one that it could not fit.
        predicted_crossings: About how often in the whole run the jumps mix the modes that they connect worst,
            as the trial jumps at the end of the warm-up predict.
        overflowing: The indices of the participants who have more modes than the jumps can hold.
    """

    n_modes: int = 1
    complete: bool = True
    predicted_crossings: float = np.inf
    overflowing: tuple[int, ...] = ()

    def problems(self, participants: Sequence[Any]) -> list[str]:
        """A message for each problem. `participants` are their labels."""
        remedy = (
            "Do not report these estimates. Keep only the modes that you mean, with `model.bound` or a prior."
        )
        problems = []
        if not self.complete:
            problems.append(
                "The posterior has too many modes to sample them all, or one that could not be approximated, "
                f"so some are left out. {remedy}"
            )
        if self.predicted_crossings < _MIN_CROSSINGS:
            problems.append(
                f"The posterior has {self.n_modes} separate modes, and the chains move between them too "
                f"seldom to tell how probable each is. {remedy}"
            )
        if self.overflowing:
            labels = text.listing([str(participants[index]) for index in self.overflowing], limit=5)
            problems.append(
                f"The posterior of {text.count(len(self.overflowing), 'participant')} ({labels}) has more "
                f"than {MAX_PARTICIPANT_MODES} modes, so some are left out. {remedy}"
            )
        return problems
