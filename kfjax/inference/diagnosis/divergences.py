"""Where in the posterior the sampler diverges."""

from typing import Any

import numpy as np
from scipy import stats

from kfjax.inference.diagnosis.context import Survey
from kfjax.utils import text

_CHANCE = 0.01  # of naming a parameter when the divergences fall anywhere
_QUIET = 3  # divergences this many draws apart, or fewer, are one burst
_TAIL = 0.25  # the typical divergent draw must lie in a tail with no more than this share of all draws


def locate(survey: Survey, diverging: Any) -> list[str]:
    """A note that names the parameter in whose tail the divergences gather, if there is one."""
    diverging = np.ravel(False if diverging is None else diverging).astype(bool)
    top = survey.parameters(set(survey.reported) - survey.effects)
    # A stuck chain diverges many times in one place, where it would outvote all the others.
    bursts = np.flatnonzero(diverging)
    bursts = bursts[np.diff(bursts, prepend=-np.inf) > _QUIET]
    if not len(bursts) or diverging.mean() > _TAIL or not top.any():
        return []
    draws = survey.values.reshape(len(diverging), -1)[:, top]
    there = np.median(draws[bursts], axis=0)
    tails = np.stack([np.mean(draws <= there, axis=0), np.mean(draws >= there, axis=0)])
    side, column = np.unravel_index(tails.argmin(), tails.shape)
    chance = tails.size * stats.binom.sf((len(bursts) - 1) // 2, len(bursts), tails.min())
    if tails.min() > _TAIL or chance > _CHANCE:
        return []
    name = survey.names(top)[column]
    value, usual = text.number(there[column]), text.number(np.median(draws[:, column]))
    remedy = "A prior that keeps it out of that tail should remove them."
    if survey.effects and side:
        remedy += " If it is an SD between people, you can instead give all one value, with `model.share`."
    elif survey.effects:
        remedy += " If it is the SD of random effects, you can instead write each as mean + SD × N(0, 1)."
    return [
        f"The divergences gather where {name} is {('low', 'high')[side]}: around {value}, against a median "
        f"of {usual}. The posterior bends too sharply there for steps that suit the rest. {remedy}"
    ]
