"""Several modes: peaks of the posterior that hold mass, with a valley between them.

Heights are those of the unconstrained density. There, a U-shaped density on an interval has one peak.
"""

import dataclasses
import itertools
import math

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis.context import SMALL, Survey
from kfjax.inference.diagnosis.density import Position
from kfjax.inference.diagnosis.findings import Finding
from kfjax.utils import text

# How far the log density must dip between two peaks, and the least mass of a mode beside the largest.
VALLEY, MIN_MASS = 1.0, 0.02
# Chains have found different places if their medians are this many of their own SDs apart.
_APART = 4.0
_MOST_MODES = 6


@dataclasses.dataclass(frozen=True)
class Peak:
    height: float
    position: Position


def find(survey: Survey) -> tuple[list[Finding], list[str]]:
    """Climb from the draws and from dispersed starts, since every chain may have found the same mode.

    Returns the finding, if any, and notes on chains that are stuck.
    """
    peaks = _distinct(survey, [Peak(*survey.climb(survey.density.slope, start)) for start in _starts(survey)])
    if survey.simple:
        peaks = _holding_mass(survey, peaks)
    else:
        # With random effects a peak's height says little of its mass, but equal heights show a symmetry.
        peaks = [peak for peak in peaks if peak.height > peaks[0].height - 0.01 and _is_level(survey, peak)]
    modes, valley = _separated(survey, peaks)
    if len(modes) > 1:
        return [_finding(survey, modes, valley)], []
    camps, valley = _camps(survey)
    if len(camps) > 1 and not survey.simple:
        return [_finding(survey, camps, valley)], []
    stuck = (
        f"Some chains are stuck in a place that holds under {MIN_MASS:.0%} of the posterior's probability, "
        "so their draws bias every summary. Warm up for longer, or start the chains near the best fit."
    )
    return [], [stuck] if len(camps) > 1 else []


def _starts(survey: Survey) -> list[Position]:
    """Draws, random points, and the images of a draw under the usual symmetries."""
    rng, typical, size = survey.rng, survey.typical, survey.density.size
    real = ~survey.coordinates(survey.having("constrained"))
    mirrored = np.where(real, -typical, typical)
    reversed_ = np.concatenate([typical[site.coordinates][::-1] for site in survey.density.sites.values()])
    if size > SMALL:
        return [typical, mirrored, reversed_, *rng.uniform(-2, 2, (3, size))]
    shuffled = np.tile(typical, (6, 1))
    shuffled[:, real] = rng.permuted(shuffled[:, real], axis=1)
    from_prior = np.nan_to_num(rng.choice(survey.prior_positions, 8), posinf=0, neginf=0)
    return [*survey.sample(8), mirrored, reversed_, *shuffled, *from_prior, *rng.uniform(-2, 2, (8, size))]


def _distinct(survey: Survey, peaks: list[Peak]) -> list[Peak]:
    """The peaks from the highest down, without repeats."""
    shown, kept = survey.coordinates(survey.reported), list[Peak]()
    for peak in sorted(peaks, key=lambda peak: -peak.height):
        if all((np.abs(peak.position - other.position) > 0.5 * survey.sd)[shown].any() for other in kept):
            kept.append(peak)
    return kept


def _is_level(survey: Survey, peak: Peak) -> bool:
    return bool(np.abs(survey.density.slope(peak.position)[1] * survey.width).max() < 0.05)


def _holding_mass(survey: Survey, peaks: list[Peak]) -> list[Peak]:
    """Keep the true peaks whose mass, by Laplace's approximation, is not negligible."""
    weighed = []
    for peak in peaks:
        curvature = survey.density.curvature(peak.position) * np.outer(survey.sd, survey.sd)
        gradient = survey.density.slope(peak.position)[1] * survey.sd
        if not (np.isfinite(curvature).all() and np.isfinite(gradient).all()):
            continue
        eigenvalues, vectors = np.linalg.eigh(curvature)
        # The floor gives a level direction a finite length, ten times the posterior's.
        precisions = np.maximum(eigenvalues, 0.01)
        if eigenvalues[0] > -0.1 and np.sum((gradient @ vectors) ** 2 / precisions) < 0.1:
            weighed.append((peak.height - np.log(precisions).sum() / 2, peak))
    most = max((mass for mass, _ in weighed), default=0)
    return [peak for mass, peak in weighed if mass > most + math.log(MIN_MASS)]


def _separated(survey: Survey, peaks: list[Peak]) -> tuple[list[Peak], float]:
    """The peaks that a valley parts from all those before them, and the shallowest such valley."""
    modes, shallowest = peaks[:1], math.inf
    for peak in peaks[1:]:
        valleys = (_valley(survey, peak, mode) for mode in modes)
        deep = list(itertools.takewhile(lambda valley: valley > VALLEY, valleys))
        if len(deep) == len(modes):
            modes, shallowest = [*modes, peak], min(shallowest, *deep)
        if len(modes) == _MOST_MODES:
            break
    return modes, shallowest


def _dip(survey: Survey, one: Peak, other: Peak) -> tuple[float, Position]:
    """How far the straight line between two peaks falls below the lower, and where."""
    line = np.linspace(one.position, other.position, 22)[1:-1]
    heights = [survey.density.height(point) for point in line]
    return min(one.height, other.height) - min(heights), line[np.argmin(heights)]


def _valley(survey: Survey, one: Peak, other: Peak) -> float:
    """How far every path between two peaks must fall.

    A straight line also dips beside a bent ridge. But any path crosses the plane that cuts the line at its
    lowest point, so the highest point of that plane settles it.
    """
    dip, lowest = _dip(survey, one, other)
    if dip <= VALLEY:
        return dip
    along = (one.position - other.position) / survey.sd
    along /= np.linalg.norm(along)

    def onto_plane(position: Position) -> Position:
        return position - along * survey.sd * (along @ ((position - lowest) / survey.sd))

    def in_plane(position: Position) -> tuple[float, Position]:
        height, gradient = survey.density.slope(onto_plane(position))
        return height, gradient - along / survey.sd * (along @ (gradient * survey.sd))

    # The nudge leaves the saddle that a symmetry puts on the line.
    nudged = lowest + survey.width * survey.rng.normal(size=len(lowest))
    return min(one.height, other.height) - survey.climb(in_plane, nudged)[0]


def _camps(survey: Survey) -> tuple[list[Peak], float]:
    """The chains' centres that lie far apart with a valley between."""
    centres = [Peak(survey.density.height(each), each) for each in survey.positions.mean(axis=1)]
    shown, camps, shallowest = survey.coordinates(survey.reported), centres[:1], math.inf
    for centre in centres[1:]:
        if all((np.abs(centre.position - camp.position) > _APART * survey.sd)[shown].any() for camp in camps):
            valley = min(
                _valley(survey, centre, camp) if survey.simple else _dip(survey, centre, camp)[0]
                for camp in camps
            )
            if valley > 3 * VALLEY:
                camps, shallowest = [*camps, centre], min(shallowest, valley)
    return camps, shallowest


def _finding(survey: Survey, modes: list[Peak], valley: float) -> Finding:
    values = np.array([survey.density.visit(mode.position).values for mode in modes])
    gaps = np.ptp(values, axis=0) / survey.value_sd * survey.parameters(survey.reported)
    differing = gaps >= min(1, gaps.max())
    names, values = survey.names(differing), values[:, differing]
    first = names[int(np.argmax(gaps[differing]))]
    places = text.listing(dict.fromkeys(map(text.number, values[:, names.index(first)])), "or")
    cause, remedy = _cause(values[0], values[1])
    evidence = (
        f"The posterior has at least {len(modes)} separate modes, with peaks at {first} = {places}. Between "
        f"them the log density falls by about {text.number(valley)} or more. {cause}"
        "A mean over the modes describes none of them."
    )
    return Finding("multimodal", names, evidence, remedy, points=pd.DataFrame(values, columns=names))


def _cause(one: np.ndarray, other: np.ndarray) -> tuple[str, str]:
    invariant = "or report only what is the same in every mode, such as predictions."
    if np.allclose(one, -other, rtol=0.01):
        return "They differ in sign alone. ", f"Constrain one of these parameters to be positive, {invariant}"
    exchanged = np.abs(one[:, None] - other[None, :]) <= 0.01 * np.abs(one - other)[:, None]
    exchanged &= ~np.eye(len(one), dtype=bool)
    if (exchanged & exchanged.T).any() or exchanged.any(axis=1).sum() >= max(len(one) / 2, 2):
        return (
            "They hold the same values under other labels (label switching). ",
            f"Order the parts, which biases estimates where they overlap, {invariant}",
        )
    return "", (
        "Rule out all but one with a constraint or a prior, or report each mode by itself. The share of "
        "the chains in a mode is not its probability."
    )
