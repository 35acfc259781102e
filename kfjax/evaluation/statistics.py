"""Summaries of behaviour that a model can get wrong. Each counts only the scored choices."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kfjax.data.trials import Trials

_STRETCHES = 10
_RUNS = {"1": 1, "2": 2, "3–4": 3, "5–8": 5, "9–16": 9, "17+": 17}  # each bin's shortest run

Mask = Bool[np.ndarray, "participants trials"]


def rates(trials: Trials, exploited: Mask) -> dict[str, Float[np.ndarray, " participants"]]:
    """Each participant's share of switches and of exploratory choices, and their mean reward."""
    before = previous(trials)
    return {
        "switch_rate": mean_where(trials.choice != before, trials.scored & (before >= 0)),
        "exploration_rate": mean_where(~exploited, trials.scored),
        "mean_reward": mean_where(trials.reward, trials.scored & trials.feedback),
    }


def learning_curve(trials: Trials) -> pd.Series:
    """The mean reward by trial within a block."""
    return over_block(trials, trials.reward, trials.scored & trials.feedback)


def run_lengths(trials: Trials) -> pd.Series:
    """The share of choices that are part of a run on one arm of each length."""
    continues = trials.scored & np.roll(trials.scored, 1, axis=1) & (trials.choice == previous(trials))
    lengths = np.bincount(np.cumsum(~continues[trials.scored]))[1:]
    bins = np.digitize(lengths, list(_RUNS.values())) - 1
    return pd.Series(np.bincount(bins, lengths, len(_RUNS)) / lengths.sum(), list(_RUNS))


def previous(trials: Trials) -> np.ndarray:
    """The arm chosen on the trial before, or -1 at the start of a block and after a missed trial."""
    before = np.where(trials.first, -1, np.roll(trials.choice, 1, axis=1))
    before[:, 0] = -1
    return before


def mean_where(values: np.ndarray, counted: Mask) -> Float[np.ndarray, " participants"]:
    """Each participant's mean, or NaN if nothing is counted."""
    return np.sum(values, axis=1, where=counted) / np.where(counted.any(axis=1), counted.sum(axis=1), np.nan)


def over_block(trials: Trials, values: np.ndarray, counted: Mask) -> pd.Series:
    """Means over up to ten stretches of a block, indexed by each stretch's mean trial, counting from 1."""
    index = np.arange(trials.first.shape[1])[None]
    place = (index - np.maximum.accumulate(np.where(trials.first, index, 0), axis=1))[counted]
    stretch = place // -(-(place.max(initial=0) + 1) // _STRETCHES)
    size, trial, total = (np.bincount(stretch, weights) for weights in (None, place + 1, values[counted]))
    return pd.Series(total[size > 0] / size[size > 0], (trial[size > 0] / size[size > 0]).round(1))
