"""Several modes, by multistart optimisation. It can find a mode that no chain visited.

Statistics, for the local maxima of the unconstrained log density f:

    log mass = f(x) − ½ log det(−∇²f(x)) + constant      Laplace's approximation (Tierney and Kadane 1986)
    barrier  = min(f(a), f(b)) − the lowest f on the best path from a to b

Thresholds: a mode has at least 2% of the largest mass, and a barrier above 1 to every higher mode.

Where Laplace's approximation does not apply, as with random effects, a second mode counts in two cases. It is
as high as the first, which shows a symmetry. Or chains have settled 4 SDs apart, across a barrier above 3.

In the unconstrained space a U-shaped density on an interval has one mode. `unbounded_density` reports those.
"""

import itertools
import math

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import DiagnosticContext, Point
from kfjax.inference.diagnosis.density import Position, Values
from kfjax.inference.diagnosis.findings import Finding

_MIN_RELATIVE_MASS = 0.02
_MIN_BARRIER, _MIN_CLUSTER_BARRIER = 1.0, 3.0
# In posterior SDs, along at least one reported coordinate.
_MIN_OPTIMUM_DISTANCE, _MIN_CLUSTER_DISTANCE = 0.5, 4.0
# Modes that a symmetry relates differ by less than this in log density.
_TIE_TOLERANCE = 0.01
_MAX_MODES = 6


def find_modes(context: DiagnosticContext) -> tuple[Finding | None, list[str]]:
    """The finding, if there are several modes, and a note if chains are stuck at a negligible one."""
    optima = [context.maximize(context.density.value_and_grad, start) for start in _choose_starts(context)]
    optima = _drop_duplicates(context, optima)
    optima = _filter_by_mass(context, optima) if context.use_laplace else _filter_by_tie(context, optima)
    modes, barrier = _filter_by_barrier(context, optima)
    if len(modes) > 1:
        return _build_finding(context, modes, barrier), []
    chain_clusters, barrier = _cluster_chains(context)
    if len(chain_clusters) == 1:
        return None, []
    if context.use_laplace:  # the other clusters were found to have too little mass
        return None, [wording.describe_stuck_chains(_MIN_RELATIVE_MASS)]
    return _build_finding(context, chain_clusters, barrier), []


def _choose_starts(context: DiagnosticContext) -> list[Position]:
    """Posterior draws, prior draws, random points, and a draw's images under sign flips and permutations."""
    rng, centre, size = context.rng, context.central_draw, context.density.size
    real = ~context.coordinate_mask(context.constrained_sites)
    flipped = np.where(real, -centre, centre)
    relabelled = np.concatenate([centre[site.coordinates][::-1] for site in context.density.sites.values()])
    if not context.is_small:
        return [centre, flipped, relabelled, *rng.uniform(-2, 2, (3, size))]
    permuted = np.tile(centre, (6, 1))
    permuted[:, real] = rng.permuted(permuted[:, real], axis=1)
    from_prior = np.nan_to_num(rng.choice(context.prior_draws.positions, 8), posinf=0, neginf=0)
    return [*context.thin(8), flipped, relabelled, *permuted, *from_prior, *rng.uniform(-2, 2, (8, size))]


def _is_far_from_all(context: DiagnosticContext, point: Point, others: list[Point], distance: float) -> bool:
    reported = context.coordinate_mask(context.reported_sites)
    return all(
        (np.abs(point.position - other.position) > distance * context.sd)[reported].any() for other in others
    )


def _drop_duplicates(context: DiagnosticContext, optima: list[Point]) -> list[Point]:
    """The distinct optima, from the highest down."""
    kept: list[Point] = []
    for optimum in sorted(optima, key=lambda optimum: -optimum.log_density):
        if _is_far_from_all(context, optimum, kept, _MIN_OPTIMUM_DISTANCE):
            kept.append(optimum)
    return kept


def _filter_by_mass(context: DiagnosticContext, optima: list[Point]) -> list[Point]:
    """The true maxima whose mass is not negligible beside the largest."""
    log_masses = [_laplace_log_mass(context, optimum) for optimum in optima]
    threshold = max(log_masses) + math.log(_MIN_RELATIVE_MASS)
    return [optimum for optimum, log_mass in zip(optima, log_masses, strict=True) if log_mass > threshold]


def _laplace_log_mass(context: DiagnosticContext, optimum: Point) -> float:
    """The log mass up to a constant, or −∞ if the optimiser ended at a saddle or short of the maximum."""
    neg_hessian = context.density.neg_hessian(optimum.position) * np.outer(context.sd, context.sd)
    gradient = context.density.gradient(optimum.position) * context.sd
    if not (np.isfinite(neg_hessian).all() and np.isfinite(gradient).all()):
        return -math.inf
    eigenvalues, eigenvectors = np.linalg.eigh(neg_hessian)
    precisions = np.maximum(eigenvalues, 0.01)  # a flat direction counts as 10 posterior SDs long
    squared_newton_decrement = np.sum((gradient @ eigenvectors) ** 2 / precisions)
    if eigenvalues.min() > -0.1 and squared_newton_decrement < 0.1:
        return optimum.log_density - np.log(precisions).sum() / 2
    return -math.inf


def _filter_by_tie(context: DiagnosticContext, optima: list[Point]) -> list[Point]:
    """The stationary points that are as high as the highest."""

    def is_stationary(optimum: Point) -> bool:
        return bool(np.abs(context.density.gradient(optimum.position) * context.conditional_sd).max() < 0.05)

    threshold = max(optimum.log_density for optimum in optima) - _TIE_TOLERANCE
    return [optimum for optimum in optima if optimum.log_density > threshold and is_stationary(optimum)]


def _filter_by_barrier(context: DiagnosticContext, optima: list[Point]) -> tuple[list[Point], float]:
    """The optima with a barrier to all those kept before them, and the lowest such barrier."""
    modes: list[Point] = []
    lowest = math.inf
    for optimum in optima:
        barriers = (_estimate_barrier(context, optimum, mode) for mode in modes)
        high = list(itertools.takewhile(lambda barrier: barrier > _MIN_BARRIER, barriers))
        if len(high) == len(modes):
            modes, lowest = [*modes, optimum], min([lowest, *high])
        if len(modes) == _MAX_MODES:
            break
    return modes, lowest


def _segment_barrier(context: DiagnosticContext, a: Point, b: Point) -> tuple[float, Position]:
    """The barrier along the straight segment from a to b, and the segment's lowest point."""
    interior = np.linspace(a.position, b.position, 22)[1:-1]
    log_densities = [context.density.log_density(point) for point in interior]
    return min(a.log_density, b.log_density) - min(log_densities), interior[np.argmin(log_densities)]


def _estimate_barrier(context: DiagnosticContext, a: Point, b: Point) -> float:
    """The barrier over all paths, since a segment also falls where it cuts across a curved ridge.

    Every path from a to b crosses the hyperplane normal to the segment at its lowest point. So the maximum of
    the log density on that hyperplane bounds the barrier from below.
    """
    barrier, lowest = _segment_barrier(context, a, b)
    if barrier <= _MIN_BARRIER:
        return barrier
    sd = context.sd
    normal = (a.position - b.position) / sd
    normal /= np.linalg.norm(normal)

    def on_hyperplane(position: Position) -> tuple[float, Position]:
        projected = position - normal * sd * (normal @ ((position - lowest) / sd))
        value, gradient = context.density.value_and_grad(projected)
        return value, gradient - normal / sd * (normal @ (gradient * sd))

    # A symmetry puts a stationary point on the segment itself, so the start is moved off it.
    start = lowest + context.conditional_sd * context.rng.normal(size=len(lowest))
    return min(a.log_density, b.log_density) - context.maximize(on_hyperplane, start).log_density


def _cluster_chains(context: DiagnosticContext) -> tuple[list[Point], float]:
    """One chain's mean from each group of chains that lies apart, and the lowest barrier between groups."""

    def barrier_between(a: Point, b: Point) -> float:
        if context.use_laplace:
            return _estimate_barrier(context, a, b)
        barrier, _ = _segment_barrier(context, a, b)  # an optimiser could escape into a funnel's neck
        return barrier

    first, *others = (Point(context.density.log_density(x), x) for x in context.positions.mean(axis=1))
    clusters, lowest = [first], math.inf
    for mean in others:
        if _is_far_from_all(context, mean, clusters, _MIN_CLUSTER_DISTANCE):
            barrier = min(barrier_between(mean, cluster) for cluster in clusters)
            if barrier > _MIN_CLUSTER_BARRIER:
                clusters, lowest = [*clusters, mean], min(lowest, barrier)
    return clusters, lowest


def _build_finding(context: DiagnosticContext, modes: list[Point], barrier: float) -> Finding:
    """It names the parameters that differ between modes by an SD, or else the one that differs most."""
    values = np.array([context.density.constrain(mode.position) for mode in modes])
    distances = np.ptp(values, axis=0) / context.value_sd * context.is_reported
    differs = distances >= min(1, distances.max())
    names, values = context.reported_names(differs), values[:, differs]
    furthest = int(np.argmax(distances[differs]))
    symmetry = _classify_symmetry(values[0], values[1])
    evidence, remedy = wording.explain_modes(names[furthest], values[:, furthest], barrier, symmetry)
    return Finding("multimodal", names, evidence, remedy, points=pd.DataFrame(values, columns=names))


def _classify_symmetry(a: Values, b: Values) -> wording.ModeSymmetry | None:
    """Whether two modes differ by a sign flip or by a permutation of the parameters (Stephens 2000)."""
    if np.allclose(a, -b, rtol=0.01):
        return "sign_flip"
    # moves[i, j]: parameter i's value in mode a is parameter j's in mode b.
    moves = (np.abs(a[:, None] - b[None, :]) <= 0.01 * np.abs(a - b)[:, None]) & ~np.eye(len(a), dtype=bool)
    has_swap, most_move = (moves & moves.T).any(), moves.any(axis=1).sum() >= max(len(a) / 2, 2)
    return "label_switching" if has_swap or most_move else None
