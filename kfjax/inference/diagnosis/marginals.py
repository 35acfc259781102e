"""Modes that the chains move between, and which therefore show in the draws with their probabilities."""

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis.context import Survey
from kfjax.inference.diagnosis.findings import Finding
from kfjax.utils import text

_BINS, _FEWEST_IN_BIN = 100, 20
_DIP = 8.0  # how many times lower the density must be between two modes than at either
_FEWEST_CROSSINGS = 5  # of every chain
_MOST_POINTS = 16


def find(survey: Survey) -> list[Finding]:
    """The reported parameters whose marginal density has gaps that every chain crosses again and again."""
    columns, sides = [], []
    for name in survey.reported:
        site = survey.density.sites[name]
        if site.free_shape == site.shape:
            for position, column in zip(np.r_[site.coordinates], np.r_[site.values], strict=True):
                if (side := _sides(survey.positions[..., position])).any():
                    columns.append(column)
                    sides.append(side.ravel())
    if not columns:
        return []
    names = [survey.density.names[column] for column in columns]
    values = survey.values.reshape(-1, len(survey.density.names))[:, columns]
    modes = pd.DataFrame(values, columns=names).groupby(sides)
    points = modes.median().iloc[np.argsort(-modes.size().to_numpy(), kind="stable")[:_MOST_POINTS]]
    first = int(np.argmax(np.max(sides, axis=1)))
    each = pd.Series(values[:, first]).groupby(sides[first]).agg(["median", "size"])
    places = [f"{text.number(median)} ({size / len(values):.0%})" for median, size in each.to_numpy()]
    others = " The other parameters named here have several too." if len(names) > 1 else ""
    evidence = (
        f"The draws of {names[first]} form {len(each)} separate modes, around {text.listing(places)}. "
        "The chains move between them, so those percentages estimate their probabilities. A mean over the "
        f"modes describes none of them.{others}"
    )
    remedy = (
        "Report each mode with its probability. If the modes make the same predictions, as when only a sign "
        "differs, keep one of them with a bound or a prior."
    )
    return [Finding("multimodal", names, evidence, remedy, points=points.reset_index(drop=True))]


def _sides(draws: np.ndarray) -> np.ndarray:
    """The number of the mode that each of chain × draw lies in, from bins of equal count."""
    distinct = np.unique(draws[np.isfinite(draws)])  # a chain that sticks would make a spike
    if (bins := min(_BINS, len(distinct) // _FEWEST_IN_BIN)) < 3:
        return np.zeros(draws.shape, int)
    edges = np.quantile(distinct, np.linspace(0, 1, bins + 1), method="lower")
    cuts = []
    for index in _gaps(np.diff(edges), 0):
        inside = distinct[(distinct >= edges[index]) & (distinct <= edges[index + 1])]
        cut = inside[np.argmax(np.diff(inside))]
        if np.diff(draws > cut, axis=1).sum(axis=1).min() >= _FEWEST_CROSSINGS:
            cuts.append(cut)
    return np.searchsorted(cuts, draws)


def _gaps(widths: np.ndarray, first: int) -> list[int]:
    """The bins, numbered from `first`, that are far wider than some bin on each side up to the next such."""
    dips = widths / np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    if not len(dips) or dips.max() < _DIP:
        return []
    gap = int(np.argmax(dips))
    return [*_gaps(widths[:gap], first), first + gap, *_gaps(widths[gap + 1 :], first + gap + 1)]
