"""Say when the draws cannot be trusted to hold the posterior's modes in their right proportions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kfjax.bayes.mcmc.variational import PEAKS
from kfjax.utils import text

_FEWEST_CROSSINGS = 20  # with more than these, R-hat and ESS can judge the proportions


class Coverage(NamedTuple):
    """What the search found, and how well the jumps work.

    Attributes:
        modes: How many of the group's modes the chains could jump between.
        complete: False if the search found more than that.
        crossings: About how often in the whole run the jumps mix the modes that they connect worst.
        crowded: The indices of the participants who have more peaks than the jumps can serve.
    """

    modes: int = 1
    complete: bool = True
    crossings: float = np.inf
    crowded: tuple[int, ...] = ()

    def problems(self, participants: Sequence[Any]) -> list[str]:
        remedy = (
            "Do not report these estimates. Keep only the modes that you mean, with `model.bound` or a prior."
        )
        problems = []
        if not self.complete:
            problems.append(
                f"The posterior has too many modes to sample them all, so some are left out. {remedy}"
            )
        if self.crossings < _FEWEST_CROSSINGS:
            problems.append(
                f"The posterior has {self.modes} separate modes, and the chains move between them too "
                f"seldom to tell how probable each is. {remedy}"
            )
        if self.crowded:
            labels = text.listing([str(participants[index]) for index in self.crowded], limit=5)
            problems.append(
                f"The posterior of {text.count(len(self.crowded), 'participant')} ({labels}) has more than "
                f"{PEAKS} modes, so some are left out. {remedy}"
            )
        return problems
