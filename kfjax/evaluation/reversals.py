"""Where a study's best arm changes, and how often people choose it just before and after."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from kfjax.data import cells
from kfjax.data.study import Study
from kfjax.data.trials import Trials
from kfjax.simulation.base import BEST_ARM, find_best_arm
from kfjax.simulation.replay import Matched, Replay

_LAGS = np.arange(-5, 10)  # 0 is the first trial on which the new arm is best
_MIN_RUN = 3  # trials for which an arm must be best, on each side, since drifting arms cross back and forth
_MIN_REVERSALS = 10  # from which to tell that they followed a criterion


class Reversals(NamedTuple):
    """The trials near a reversal, each with its lag and its best arm. One near two reversals comes twice.

    `place` is its index in flat trials, which both methods take.
    """

    place: Int[np.ndarray, " near"]
    participant: Int[np.ndarray, " near"]
    trial: Int[np.ndarray, " near"]
    lag: Int[np.ndarray, " near"]
    best: Int[np.ndarray, " near"]

    def accuracy(self, trials: Trials) -> pd.Series:
        """The share of scored choices that are of the best arm, by trials since the reversal."""
        counts = trials.scored[self.place]
        if trials.available is not None:
            counts = counts & trials.available[self.place, self.best]
        correct = pd.Series(trials.choice[self.place] == self.best)
        return correct[counts].groupby(self.lag[counts]).mean()

    def follow_criterion(self, trials: Trials) -> bool:
        """Whether they come at different times, and always just after a correct choice."""
        last = self.lag == -1
        times = pd.Series(self.trial[last]).groupby(self.participant[last]).agg(tuple)
        varied = last.sum() >= _MIN_REVERSALS and times.nunique() > len(times) / 2
        return bool(varied and self.accuracy(trials).get(-1) == 1)


def find_reversals(design: Replay | Matched) -> Reversals | None:
    """The reversals that the data record, or else those of the task that supplies the payoffs."""
    study = design.data.study
    best = _best_arms(design)
    if best is None:
        return None
    first = study.flat_trials.first
    # An unknown or tied trial continues the run before it.
    latest = np.maximum.accumulate(np.where((best >= 0) | first, np.arange(best.size), 0))
    carried = best[latest]
    starts = np.flatnonzero(first | (np.diff(carried, prepend=-1) != 0))
    after = np.diff(starts, append=best.size)
    before = np.roll(after, 1)
    reverses = ~first[starts] & (carried[starts - 1] >= 0) & (np.minimum(before, after) >= _MIN_RUN)
    reversal, lag = np.nonzero(reverses[:, None] & (-before[:, None] <= _LAGS) & (after[:, None] > _LAGS))
    place = starts[reversal] + _LAGS[lag]
    known = best[place] >= 0
    if not known.any():
        return None
    place, (participant, trial) = place[known], study.grid.positions()
    return Reversals(place, participant[place], trial[place], _LAGS[lag[known]], carried[place])


def _best_arms(design: Replay | Matched) -> Int[np.ndarray, " trials"] | None:
    """Each trial's best arm, with −1 where it is not known."""
    study, task = design.data.study, getattr(design, "payoffs", None)
    best = _read_best_arm(study)
    if best is None and isinstance(design, Replay) and design.probabilities is not None:
        best = find_best_arm(design.probabilities)
    if best is None and task is not None:
        own = task if isinstance(task, Replay | Matched) else Replay(task.draw(1, 0))
        if (theirs := _best_arms(own)) is not None:
            grid = own.data.study.grid
            source = study.participant % len(grid.lengths)
            best = theirs[grid.starts[source] + np.minimum(study.trial, grid.lengths[source] - 1)]
    return None if best is None else study.grid.flatten(best, -1)


def _read_best_arm(study: Study) -> np.ndarray | None:
    """The column `best_arm` as indices, if there is one that holds only arms' labels and blanks."""
    if BEST_ARM not in study.table:
        return None
    codes, labels = cells.factorize(study.table[BEST_ARM])
    arms, keys = cells.match_keys(study.arms), cells.match_keys(labels)
    return np.array([*map(arms.index, keys), -1])[codes] if set(keys) <= set(arms) else None
