"""Add noise to draws from chains that have not covered the posterior, so that a ridge shows its length.

The Laplace approximation gives the variance 1/λ along an eigenvector of the negative Hessian with eigenvalue
λ. Where the draws' variance v within chains is under half of that, each draw gets N(0, 1/λ − v) added.
"""

import copy

import numpy as np

from kfjax.inference.diagnosis.context import DiagnosticContext
from kfjax.inference.diagnosis.density import Position

# In units of the draws' SD. It limits a direction with no curvature to 100 times that SD.
_MIN_PRECISION = 100**-2
# With random effects, one point's curvature can vanish by chance. So λ is averaged over this many draws too.
_N_EXTRA_HESSIANS = 8


def inflate_draws(context: DiagnosticContext, expansion_point: Position) -> tuple[DiagnosticContext, bool]:
    """A copy with inflated `positions` and `sd`, and whether the posterior curves in every direction."""
    points = [expansion_point] if context.use_laplace else [expansion_point, *context.thin(_N_EXTRA_HESSIANS)]
    scale = np.outer(context.sd, context.sd)
    neg_hessians = [
        np.nan_to_num(context.density.neg_hessian(point) * scale, nan=1e100, posinf=1e100, neginf=1e100)
        for point in points
    ]
    axes = np.linalg.eigh(neg_hessians[0]).eigenvectors
    precision = np.mean([np.abs(np.diag(axes.T @ each @ axes)) for each in neg_hessians], axis=0)
    variance = np.var(context.positions / context.sd @ axes, axis=1).mean(axis=0)
    deficit = np.fmax(1 / np.maximum(precision, _MIN_PRECISION) - variance, 0)
    added_variance = np.where(precision * variance < 0.5, deficit, 0)
    noise = context.rng.normal(size=context.positions.shape) * np.sqrt(added_variance)
    inflated = copy.copy(context)
    inflated.positions = context.positions + noise @ axes.T * context.sd
    inflated.sd = context.sd * np.sqrt(1 + axes**2 @ added_variance)
    return inflated, bool(precision.min() > _MIN_PRECISION)
