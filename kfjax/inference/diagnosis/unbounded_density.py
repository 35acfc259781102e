"""Singularities: bounds of the support towards which the density of the values θ grows without limit.

The usual case is a mixture component whose SD shrinks onto one observation (Bishop 2006, *Pattern Recognition
and Machine Learning*, section 9.2.1).

Statistic: near a bound, a coordinate x has |x| ≈ −log(distance to the bound). If p(θ) ∝ distance^−a, then
log p rises by a for each unit of |x|, while a bounded density rises ever less. So the exponent a is the slope
of log p along a path to the bound, out to |x| = 14 or more. The other coordinates are fixed or profiled out.

Threshold: a > 0.01, with the last two slopes within 2% of each other. Extrapolated to |x| = 36, the least
distance that float64 resolves, the density must also exceed that of 90% of the draws.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import MAX_COORDINATE, DiagnosticContext
from kfjax.inference.diagnosis.density import NATURAL_POSTERIOR, Position
from kfjax.inference.diagnosis.findings import Finding

_MIN_EXPONENT = 0.01
_SLOPE_TOLERANCE = 0.02
# A depth is |x|. A path goes at least to the first, and a logit's ends before rounding hides the distance.
_MIN_DEPTH, _MAX_LOGIT_DEPTH, _FLOAT64_DEPTH = 14.0, 30.0, 36.0
_STEP_SIZE = 2.0
_MIN_STEPS, _MAX_STEPS = 3, 20
# Re-optimisations of the other coordinates in each step. With 1, a shrinking mixture component can be left
# between two observations, where the gradient vanishes. With 4, most starts reach the same cluster of
# observations, which fails when two of them nearly tie. So both are tried.
_OPTIMIZATIONS_PER_STEP = 4, 1
_N_PROFILE_STARTS = 4
_MAX_PROFILED_SIZE = 30


class _Limit(NamedTuple):
    """One coordinate going to −∞ or +∞, as `sign` says."""

    coordinate: int
    sign: int


def find_singularities(context: DiagnosticContext) -> Finding | None:
    """One finding for all the bounds of top-level parameters at which the density is singular."""
    constrained = context.coordinate_mask(context.constrained_sites & context.top_level_sites)
    reference = float(np.nanquantile(context.terms.total(NATURAL_POSTERIOR), 0.9))
    exponents = {}
    for coordinate in np.flatnonzero(constrained).tolist():
        for limit in _Limit(coordinate, -1), _Limit(coordinate, 1):
            bound = _find_bound(context, limit)
            if bound is not None and (exponent := _estimate_exponent(context, limit, reference)):
                exponents[bound] = exponent
    if not exponents:
        return None
    names = list(dict.fromkeys(name for name, _ in exponents))
    return Finding("unbounded_density", names, *wording.explain_singularities(exponents))


def _find_bound(context: DiagnosticContext, limit: _Limit) -> tuple[str, float] | None:
    """The parameter that has a finite value in this limit, and that value."""
    positions = np.tile(context.central_draw, (3, 1))
    positions[:, limit.coordinate] = limit.sign * np.array([5, 10, MAX_COORDINATE])
    near, nearer, last = (context.density.constrain(position) for position in positions)
    moved = np.flatnonzero((near != nearer) & context.is_reported)
    converges = np.abs(last - nearer) < np.abs(nearer - near)
    if not len(moved) or not converges[moved].all():
        return None
    # A simplex's coordinate moves several values. The first that goes to 0 is the one at its bound.
    parameter = moved[np.argmin(np.abs(last[moved]) > 1e-12)]
    return context.density.names[parameter], round(float(last[parameter]), 12) + 0.0  # never −0


def _estimate_exponent(context: DiagnosticContext, limit: _Limit, reference: float) -> float | None:
    """The exponent from the first path that meets the threshold, given the draws' `reference` log density."""
    outermost = context.pooled_positions[
        np.nanargmax(limit.sign * context.pooled_positions[:, limit.coordinate])
    ]
    paths = [(context.central_draw, 0), (outermost, 0)]
    if context.use_laplace and 1 < context.density.size <= _MAX_PROFILED_SIZE:
        starts = [outermost, *context.thin(_N_PROFILE_STARTS)]
        paths += [(start, optimizations) for optimizations in _OPTIMIZATIONS_PER_STEP for start in starts]
    floor = reference - 2 * _FLOAT64_DEPTH
    for start, optimizations in paths:
        log_densities = list(_profile_path(context, limit, start, optimizations, floor))
        if len(log_densities) >= 3 and np.isfinite(last_three := log_densities[-3:]).all():
            previous, exponent = np.diff(last_three) / _STEP_SIZE
            is_power_law = exponent > _MIN_EXPONENT and abs(exponent - previous) < _SLOPE_TOLERANCE * exponent
            if is_power_law and log_densities[-1] + exponent * (_FLOAT64_DEPTH - _MIN_DEPTH) > reference:
                return float(exponent)
    return None


def _profile_path(
    context: DiagnosticContext, limit: _Limit, start: Position, optimizations: int, floor: float
) -> Iterator[float]:
    """log p(θ) at equal steps towards the limit. The path is given up once it falls below `floor`.

    The other coordinates are optimised `optimizations` times in each step. That keeps a mixture component
    centred on an observation as its SD shrinks, which neither a straight path nor the sampler would do.
    """
    coordinate, sign = limit
    others = np.arange(len(start)) != coordinate

    def with_coordinate_fixed(position: Position) -> tuple[float, Position]:
        value, gradient = context.density.value_and_grad(position)
        return value, gradient * others

    end = max(_MIN_DEPTH, sign * context.central_draw[coordinate] + _MIN_DEPTH)
    if sign > 0:
        end = min(end, _MAX_LOGIT_DEPTH)
    steps = int((end - sign * start[coordinate]) / _STEP_SIZE) if optimizations else _MIN_STEPS
    position = start.copy()
    for depth in end - _STEP_SIZE * np.arange(min(max(steps, _MIN_STEPS), _MAX_STEPS))[::-1]:
        for remaining in np.linspace(0, _STEP_SIZE, optimizations, endpoint=False)[::-1]:
            position[coordinate] = sign * (depth - remaining)
            position = context.maximize(with_coordinate_fixed, position, max_steps=60).position
        position[coordinate] = sign * depth
        yield (log_density := context.density.log_density(position, NATURAL_POSTERIOR))
        if log_density < floor:
            return
