"""Read the schedule of a study with binary rewards as each arm's probability of a win.

Labs record the expected reward, the probability of a win, or that of a loss. Under rewards of ±1, 0.3 could
be any of them, so the rewards that were shown decide, by their likelihood under each reading.
"""

from typing import Literal, get_args

import numpy as np

from kfjax.data.binary_rewards import BinaryRewards, ByArm
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.utils.text import listing

Reading = Literal["win_probabilities", "means", "loss_probabilities"]
READINGS: tuple[Reading, ...] = get_args(Reading)

_DECISIVE = np.log(20)  # a likelihood ratio
_ROUNDING = 1e-6
_LEAST_PROBABILITY = 1e-3  # so that one mistyped cell rules no reading out


def choose_reading(study: Study, rewards: BinaryRewards) -> Reading | None:
    """What the schedule holds. None if that is the payoffs themselves, or if no reading is possible."""
    assert study.payoffs is not None
    wins = rewards.wins(study.shown)
    seen = ~np.isnan(wins + study.payoffs)
    if np.allclose(study.payoffs[seen], study.shown[seen], rtol=1e-9, atol=0):
        return None
    found = {each: p for each in READINGS if (p := win_probabilities(study, rewards, each)) is not None}
    if not found:
        return None
    scores = {
        each: np.log(np.maximum(np.where(wins == 1, p, 1 - p)[seen], _LEAST_PROBABILITY)).sum()
        for each, p in found.items()
    }
    best = max(scores, key=scores.__getitem__)
    rivals = [
        each
        for each, p in found.items()
        if scores[best] - scores[each] < _DECISIVE and not np.allclose(p, found[best], equal_nan=True)
    ]
    if rivals:
        options = listing((f'`schedule_as="{each}"`' for each in [best, *rivals]), "or")
        raise DataError(
            "These data pay a win or a loss, and the rewards that were shown do not tell what the numbers in "
            f"their `schedule` are. Give kf.tasks.replay(data, ...) as the task, with {options}."
        )
    return best


def win_probabilities(study: Study, rewards: BinaryRewards, reading: Reading) -> ByArm | None:
    """The probabilities under this reading, or None if it does not give probabilities.

    Percentages count too. `"loss_probabilities"` are those of the negative reward, and where there is none,
    of the win.
    """
    assert study.payoffs is not None
    schedule, (low, high) = study.payoffs, rewards
    if reading == "means":
        found = (schedule - low) / np.where(low < high, high - low, np.inf)
    else:
        found = schedule / 100 if np.any(schedule > 1 + _ROUNDING) else schedule
        found = np.where(low < 0, 1 - found, found) if reading == "loss_probabilities" else found
    found = np.where(low < high, found, np.nan)
    return None if np.any(np.abs(found - 0.5) > 0.5 + _ROUNDING) else found.clip(0, 1)
