"""Stand in for the part of a ridge that the chains failed to cover."""

import copy

import numpy as np

from kfjax.inference.diagnosis.context import Survey
from kfjax.inference.diagnosis.density import Position

_MOST = 100  # times the draws' own SD, for a direction that nothing closes
_PLACES = 8


def widened(survey: Survey, anchor: Position) -> tuple[Survey, bool]:
    """A copy whose draws spread as far as the density's curvature at `anchor` says, and whether that ends.

    With random effects one point's curvature can vanish by chance, so it is measured at several draws.
    """
    scales = np.outer(survey.sd, survey.sd)
    curvatures = [
        np.nan_to_num(survey.density.curvature(place) * scales, nan=1e100, posinf=1e100, neginf=1e100)
        for place in [anchor, *survey.sample(_PLACES * (not survey.simple))]
    ]
    axes = np.linalg.eigh(curvatures[0])[1]
    precision = np.mean([np.abs(np.diag(axes.T @ each @ axes)) for each in curvatures], axis=0)
    seen = np.var(survey.positions / survey.sd @ axes, axis=1).mean(axis=0)
    lacking = np.fmax(1 / np.maximum(precision, _MOST**-2) - seen, 0) * (precision * seen < 0.5)
    noise = survey.rng.normal(size=survey.positions.shape) * np.sqrt(lacking)
    wider = copy.copy(survey)
    wider.positions = survey.positions + noise @ axes.T * survey.sd
    wider.sd = survey.sd * np.sqrt(1 + axes**2 @ lacking)
    return wider, bool(precision.min() > _MOST**-2)
