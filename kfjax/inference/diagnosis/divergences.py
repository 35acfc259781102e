"""Where in the posterior the sampler diverges.

Divergences gather where the curvature is too high for the step size, as in the neck of a funnel (Betancourt
and Girolami 2015, *Hamiltonian Monte Carlo for hierarchical models*).

Statistic: for each top-level parameter and each side, the fraction q of all draws that lie beyond the median
of the n divergent ones. If divergences fell anywhere, the count beyond that point would be Binomial(n, q), so
a sign test gives p = P(count ≥ n/2). It has a Bonferroni correction for all parameters and both sides.

Threshold: the smallest q is reported if q ≤ 0.25 and p ≤ 0.01.
"""

from typing import Any

import numpy as np
from scipy import stats

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import DiagnosticContext

_MAX_TAIL_FRACTION = 0.25
_SIGNIFICANCE = 0.01
# Divergences that are at most this many draws apart count once. A stuck chain diverges many times in one
# place, and those are not independent.
_MAX_GAP_IN_BURST = 3


def locate_divergences(context: DiagnosticContext, diverging: Any) -> list[str]:
    """A note that names the parameter in whose tail the divergences gather, if there is one."""
    if diverging is None:
        return []
    diverging = np.ravel(diverging).astype(bool)
    top_level = context.parameter_mask(context.top_level_sites)
    divergent = np.flatnonzero(diverging)
    divergent = divergent[np.diff(divergent, prepend=-np.inf) > _MAX_GAP_IN_BURST]
    if not len(divergent) or diverging.mean() > _MAX_TAIL_FRACTION or not top_level.any():
        return []
    draws = context.values.reshape(len(diverging), -1)[:, top_level]
    location = np.median(draws[divergent], axis=0)
    tails = np.stack([np.mean(draws <= location, axis=0), np.mean(draws >= location, axis=0)])
    upper_tail, column = np.unravel_index(tails.argmin(), tails.shape)
    p_value = tails.size * stats.binom.sf((len(divergent) - 1) // 2, len(divergent), tails.min())
    if tails.min() > _MAX_TAIL_FRACTION or p_value > _SIGNIFICANCE:
        return []
    note = wording.describe_divergence_location(
        context.reported_names(top_level)[column],
        location[column],
        float(np.median(draws[:, column])),
        upper_tail=bool(upper_tail),
        hierarchical=bool(context.random_effects),
    )
    return [note]
