"""A first transport map, by natural-gradient variational inference.

The variational distribution q is that of T(z) for z ~ N(0, I). For a Gaussian factor of q, a natural-gradient
step of size ρ on the ELBO is a moving average of natural parameters (Khan & Lin 2017):

    precision ← (1 − ρ) precision + ρ E_q[−∇² log p],    mean ← mean + ρ precision⁻¹ E_q[∇ log p].

Each step draws a few points from q, and estimates both expectations by regressing the gradients on them.
The group's Gaussian is updated here, with p the density of z. Each participant's surrogate is updated by
`surrogate.py`, with p their likelihood, since their Gaussian prior enters T exactly. The number of steps is
fixed: the warm-up refines the result.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kfjax.bayes.mcmc.kernels import Evaluator
from kfjax.bayes.mcmc.reparameterization import (
    GaussianSurrogate,
    TransportMap,
    count_elements,
    elimination_order,
    position_size,
)
from kfjax.bayes.mcmc.surrogate import SurrogateStats, update_surrogate
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

# ρ for each step. The last ones fall as 1/t, which averages the noise away.
_STEP_SIZES = [0.4] * 14 + [0.3] * 16 + [1 / (4 + step) for step in range(14)]
# The population's means, effects and SDs wait for this many steps, while the surrogates locate the
# participants. An SD that shrank earlier would hold them in the wrong places.
_POPULATION_DELAY = 14
_MAX_STEP = 1.5  # of the group's mean, as a root mean square in SDs of q
_START_NARROWING = 30  # divides q's first SDs of the shared parameters, when it starts at a given mode
_LAPLACE_NARROWING = 100  # divides the prior's SDs, for a cloud that measures the Hessian at one point
_MIN_RELATIVE_SPREAD = 0.2  # the group's regression ignores directions with less, relative to the widest
_MAX_PRECISION_CHANGE = 30  # one step multiplies a precision by at most 1 + ρ times this


class Start(NamedTuple):
    """A point near one mode: φ and ε."""

    group: Float[np.ndarray, " group"]
    noncentered: Float[np.ndarray, "local participants"]


def fit_variational(
    joint: HierarchicalModel, evaluate: Evaluator, rng: np.random.Generator, start: Start | None = None
) -> TransportMap:
    """Fit a transport map, beginning at the priors' means, or else at `start`."""
    transport, stats = TransportMap.initial(joint), SurrogateStats.zeros(joint)
    n_group, is_shared = transport.n_group, shared_mask(joint)
    if start is not None:  # a narrow q keeps the points from straying into another mode
        narrow = transport.scale_matrix / np.where(is_shared, _START_NARROWING, 1)
        transport = transport._replace(loc=start.group, scale_matrix=narrow)
        if joint.local_sites:
            stats, surrogate = laplace_surrogate(joint, transport, start.noncentered, evaluate, rng)
            transport = transport._replace(surrogate=surrogate)
    for step, step_size in enumerate(_STEP_SIZES):
        z = antithetic_draws(joint, rng)
        # Shared parameters never wait, since no participant's own values can make up for them.
        is_free = is_shared | (step >= _POPULATION_DELAY)
        z[:, :n_group] *= is_free
        evaluations, free = evaluate(transport, z), np.flatnonzero(is_free)
        transport = _update_group(transport, free, z[:, free], -evaluations.gradient[:, free], step_size)
        if joint.local_sites:
            stats, surrogate = update_surrogate(stats, joint.product_reparam, evaluations, step_size)
            transport = transport._replace(surrogate=surrogate)
    return transport


def laplace_surrogate(
    joint: HierarchicalModel,
    transport: TransportMap,
    noncentered: np.ndarray,
    evaluate: Evaluator,
    rng: np.random.Generator,
) -> tuple[SurrogateStats, GaussianSurrogate]:
    """Surrogates with the gradient and Hessian at `noncentered`, from a tight cloud of points around it.

    The group is held at z₀ = 0. `transport` must have a flat surrogate, so that zᵢ is εᵢ.
    """
    z = antithetic_draws(joint, rng) / _LAPLACE_NARROWING
    z[:, : transport.n_group] = 0
    z[:, transport.n_group :] += noncentered[elimination_order(joint)].ravel()
    return update_surrogate(SurrogateStats.zeros(joint), joint.product_reparam, evaluate(transport, z), 1.0)


def antithetic_draws(joint: HierarchicalModel, rng: np.random.Generator) -> np.ndarray:
    """Pairs ±z from N(0, I): enough of them for a regression on one participant's parameters."""
    z = rng.standard_normal((len(joint.names) + 3, position_size(joint)))
    return np.concatenate([z, -z])


def shared_mask(joint: HierarchicalModel) -> np.ndarray:
    """Which elements of φ are parameters that all participants share. They come last."""
    n_group = count_elements(joint.group_sites)
    return np.arange(n_group) >= n_group - len(joint.shared)


def _update_group(
    transport: TransportMap, free: np.ndarray, z: np.ndarray, gradients: np.ndarray, step_size: float
) -> TransportMap:
    """One natural-gradient step for the `free` elements of z₀, given rows of them and of ∇ log p.

    In z, q has mean 0 and precision I. So the residual ∇ log p + z is 0 for a perfect fit, and its slope is
    I less the precision of p. Regressing the residual leaves q as it is in directions that the points miss.
    """
    usable = np.isfinite(gradients).all(axis=1)
    if not len(free) or usable.sum() < 4:
        return transport
    z, residuals = z[usable], (gradients + z)[usable]
    precision_change = -np.linalg.lstsq(z - z.mean(axis=0), residuals, rcond=_MIN_RELATIVE_SPREAD)[0]
    eigenvalues, eigenvectors = np.linalg.eigh((precision_change + precision_change.T) / 2)
    # The lower limit keeps the new precision positive. The upper one guards against a single steep point.
    scale = eigenvectors / np.sqrt(1 + step_size * np.clip(eigenvalues, -1, _MAX_PRECISION_CHANGE))
    step = step_size * scale.T @ residuals.mean(axis=0)  # in SDs of the new q
    step *= min(1, _MAX_STEP * np.sqrt(len(step)) / max(np.linalg.norm(step), 1e-12))
    columns, scale_matrix = transport.scale_matrix[:, free] @ scale, transport.scale_matrix.copy()
    scale_matrix[:, free] = columns @ eigenvectors.T  # the symmetric root, which rotates no coordinate
    return transport._replace(loc=transport.loc + columns @ step, scale_matrix=scale_matrix)
