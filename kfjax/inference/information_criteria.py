"""AIC (Akaike 1974) and BIC (Schwarz 1978) for each participant, and the baseline of random choice.

    AIC = 2k − 2 log L        BIC = k log n − 2 log L

k is the rank: the parameters that a participant's data bear on, less one for each symmetry. n is their
number of scored trials. A shared parameter's penalty is for the whole study, and is split equally, so that a
sum over participants counts it once.
"""

from typing import NamedTuple

import numpy as np

from kfjax.data.data import Data
from kfjax.identifiability.structural import Identifiability


class ParameterCount(NamedTuple):
    """The rank of each participant's own parameters, and that of the shared ones."""

    local: np.ndarray
    shared: int

    @property
    def per_participant(self) -> np.ndarray:
        return self.local + self.shared / len(self.local) if self.shared else self.local


def count_parameters(structure: Identifiability, counted: np.ndarray, shared: np.ndarray) -> ParameterCount:
    """The rank of the parameters that are `counted`, which is a mask of participants × parameters."""
    counted_shared = shared & counted.any(axis=0)
    n_local, n_shared = np.sum(counted & ~shared, axis=1), int(counted_shared.sum())
    for symmetry in structure.symmetries:
        involved = np.isin(structure.parameters, symmetry.parameters)
        if (involved & shared).any():  # then it moves everyone at once
            n_shared -= int((involved & counted.any(axis=0)).any())
        else:
            n_local = n_local - (counted & involved).any(axis=1)
    return ParameterCount(n_local, n_shared)


def aic(log_likelihood: np.ndarray, k: ParameterCount) -> np.ndarray:
    return 2 * k.per_participant - 2 * log_likelihood


def bic(log_likelihood: np.ndarray, k: ParameterCount, n_trials: np.ndarray) -> np.ndarray:
    penalty = k.local * np.log(np.maximum(n_trials, 1)) + k.shared / len(n_trials) * np.log(n_trials.sum())
    return penalty - 2 * log_likelihood


def chance_log_likelihood(data: Data) -> np.ndarray:
    """The log-likelihood of each participant's choices if every arm on offer is equally likely."""
    trials = data.flat_trials()
    n_offered = data.n_arms if trials.available is None else trials.available.sum(axis=1)
    return -data.study.grid.sum(trials.scored * np.log(n_offered))
