"""Modes that the chains move between, so that the draws give their probabilities.

Statistic: a histogram of one coordinate with equal counts in its bins, whose density is ∝ 1/width. A bin's
dip is the lower of the highest densities on its two sides, over its own.

Threshold: a bin with a dip of 8 or more is an antimode, if every chain crosses it at least 5 times.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import DiagnosticContext
from kfjax.inference.diagnosis.findings import Finding

_MIN_DIP = 8.0
_MIN_CROSSINGS = 5
_MAX_BINS, _MIN_BIN_COUNT = 100, 20
_MAX_LISTED_MODES = 16


def find_marginal_modes(context: DiagnosticContext) -> Finding | None:
    """One finding for all the reported parameters whose marginal has several modes."""
    labels = {}  # for each such parameter, the mode of every draw
    for site in (context.density.sites[name] for name in context.reported_sites):
        if site.unconstrained_shape == site.shape:  # or else no coordinate belongs to one parameter
            for coordinate, parameter in zip(np.r_[site.coordinates], np.r_[site.parameters], strict=True):
                if (modes := _label_modes(context.positions[..., coordinate])).any():
                    labels[parameter] = modes.ravel()
    if not labels:
        return None
    names = [context.density.names[parameter] for parameter in labels]
    joint = pd.DataFrame(context.pooled_values[:, list(labels)], columns=names).groupby(list(labels.values()))
    largest_first = np.argsort(-joint.size().to_numpy(), kind="stable")
    points = joint.median().iloc[largest_first[:_MAX_LISTED_MODES]].reset_index(drop=True)

    most_modes = max(labels, key=lambda parameter: labels[parameter].max())
    marginal = pd.Series(context.pooled_values[:, most_modes]).groupby(labels[most_modes])
    probabilities = marginal.size() / len(context.pooled_values)
    explanation = wording.explain_marginal_modes(
        context.density.names[most_modes], marginal.median(), probabilities, others=len(names) > 1
    )
    return Finding("multimodal", names, explanation.evidence, explanation.remedy, points=points)


def _label_modes(draws: Float[np.ndarray, "chains draws"]) -> Int[np.ndarray, "chains draws"]:
    """The mode that each draw lies in, numbered upwards from 0."""
    distinct = np.unique(draws[np.isfinite(draws)])  # a stuck chain's repeats would look like a mode
    if (n_bins := min(_MAX_BINS, len(distinct) // _MIN_BIN_COUNT)) < 3:
        return np.zeros(draws.shape, int)
    edges = np.quantile(distinct, np.linspace(0, 1, n_bins + 1), method="lower")
    cuts = []
    for antimode in _find_antimodes(np.diff(edges)):
        inside = distinct[(distinct >= edges[antimode]) & (distinct <= edges[antimode + 1])]
        cut = inside[np.argmax(np.diff(inside))]  # at the widest gap between draws
        crossings = np.diff(draws > cut, axis=1).sum(axis=1)
        if crossings.min() >= _MIN_CROSSINGS:
            cuts.append(cut)
    return np.searchsorted(cuts, draws)


def _find_antimodes(widths: Float[np.ndarray, " bins"], offset: int = 0) -> list[int]:
    """Split at the bin with the deepest dip, and recurse on both sides. Bins are numbered from `offset`."""
    narrowest_left, narrowest_right = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    dips = widths / np.maximum(narrowest_left, narrowest_right)
    if not len(dips) or dips.max() < _MIN_DIP:
        return []
    deepest = int(np.argmax(dips))
    left = _find_antimodes(widths[:deepest], offset)
    right = _find_antimodes(widths[deepest + 1 :], offset + deepest + 1)
    return [*left, offset + deepest, *right]
