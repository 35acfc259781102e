"""Fit each participant's `GaussianSurrogate` to the gradients of their log-likelihood at some points.

A quadratic log-likelihood has a linear gradient, g(ψ) = ḡ − H (ψ − ψ̄). So a least-squares regression of the
gradients on the points estimates the negative Hessian,

    H = −Cov(ψ)⁻¹ Cov(ψ, g),

and the surrogate has the precision Λ = H and the information h = ḡ + Λ ψ̄. For Gaussian points, Stein's lemma
makes H the negative Hessian averaged over them. That describes a skewed likelihood better than the Hessian at
its mode does, and needs no second derivatives.

Two safeguards follow the regression. Λ is made positive semi-definite, and ḡ is reduced where it would move
the participant far beyond the points.

In this file, participants are on the first axis, and vectors are rows: participants × points × parameters.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kfjax.bayes.mcmc.kernels import Evaluation
from kfjax.bayes.mcmc.reparameterization import GaussianSurrogate
from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.bayes.model.product_reparam import ProductReparam

Vectors = Float[np.ndarray, "participants points parameters"]
Vector = Float[np.ndarray, "participants 1 parameters"]
Matrix = Float[np.ndarray, "participants parameters parameters"]

# Both are in SDs of the points.
_MAX_STEP = 1.5
_TRUST_RADIUS = 2.0


class SurrogateStats(NamedTuple):
    """Running averages of the regression: H, ψ̄, and the gradient ḡ at ψ̄.

    H is kept as measured, even if indefinite, since noise that was clipped at every step would become a bias.
    """

    neg_hessian: Matrix
    mean: Vector
    gradient: Vector

    @classmethod
    def zeros(cls, joint: HierarchicalModel) -> "SurrogateStats":
        n, size = joint.likelihood.n_participants, len(joint.names)
        return cls(np.zeros((n, size, size)), np.zeros((n, 1, size)), np.zeros((n, 1, size)))


class _Moments(NamedTuple):
    """Of each participant's points. `(ψ − mean) @ whitener` has the identity as its covariance."""

    mean: Vector
    sd: Vector
    whitener: Matrix


def update_surrogate(
    stats: SurrogateStats,
    reparam: ProductReparam,
    evaluations: Evaluation,
    step_size: float,
    *,
    from_posterior: bool = False,
) -> tuple[SurrogateStats, GaussianSurrogate]:
    """Move `stats` a fraction `step_size` of the way to the regression on `evaluations`.

    Unless the points are draws `from_posterior`, they come from the last surrogate, whose errors can amplify
    themselves. The update is then more cautious: the trust radius is 0, and an eigenvalue of the wrong sign
    is reflected, so that it damps the next step, and not set to 0.
    """
    points, gradients, usable = _in_product_coordinates(reparam, evaluations)
    n_usable = np.maximum(usable.sum(axis=1, keepdims=True), 1)
    mean, sd, whitener = _moments(points, usable, n_usable)

    # The whitener would magnify the mean's rounding error in a parameter that does not vary.
    whitened = (points - mean) * usable * (sd > _sd_floor(mean)) @ whitener
    measured = -whitener @ whitened.mT @ gradients / n_usable
    neg_hessian = (1 - step_size) * stats.neg_hessian + step_size * (measured + measured.mT) / 2
    # The old gradient is first carried to the new mean, along the old quadratic.
    gradient = (1 - step_size) * (stats.gradient - (mean - stats.mean) @ stats.neg_hessian)
    gradient += step_size * gradients.sum(axis=1, keepdims=True) / n_usable

    precision = _make_semidefinite(neg_hessian, whitener, reflect=not from_posterior)
    gradient -= _excess_gradient(reparam, evaluations, precision, gradient, mean, whitener)
    radius = np.where(from_posterior & ~reparam.is_multiplied, _TRUST_RADIUS * sd, 0)
    surrogate = GaussianSurrogate(
        precision=np.moveaxis(precision, 0, -1),
        information=(gradient + mean @ precision)[:, 0].T,
        expansion_point=mean[:, 0].T,
        trust_radius=radius[:, 0].T,
    )
    return SurrogateStats(neg_hessian, mean, gradient), surrogate


def _in_product_coordinates(
    reparam: ProductReparam, evaluations: Evaluation
) -> tuple[Vectors, Vectors, np.ndarray]:
    """ψ, the gradient by ψ, which is (∂ψ/∂η)⁻ᵀ ∇ℓ(η), and a mask of the points at which both are finite."""
    linked = evaluations.linked.transpose(2, 0, 1)
    gradients = evaluations.likelihood_gradient.transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        log_multipliers = np.log(reparam.multipliers(linked.T).T)
        usable = np.isfinite(gradients + linked + log_multipliers).all(axis=-1, keepdims=True)
    linked, gradients = np.where(usable, linked, 0), np.where(usable, gradients, 0)
    gradients = np.linalg.solve(_jacobian(reparam, linked).mT, gradients[..., None])[..., 0]
    return reparam.forward(linked.T).T, gradients, usable


def _jacobian(reparam: ProductReparam, linked: Vectors) -> np.ndarray:
    """The matrix ∂ψ/∂η at each point."""
    return reparam.jvp(linked.T, np.eye(linked.shape[-1])[..., None, None]).T


def _moments(points: Vectors, usable: np.ndarray, n_usable: np.ndarray) -> _Moments:
    """The floors keep the whitener finite where the points do not vary, as a shared parameter may not."""
    mean = np.sum(points * usable, axis=1, keepdims=True) / n_usable
    centered = (points - mean) * usable
    sd = np.sqrt(np.sum(centered**2, axis=1, keepdims=True) / n_usable)
    floored = np.maximum(sd, _sd_floor(mean))
    eigenvalues, eigenvectors = np.linalg.eigh((centered / floored).mT @ (centered / floored) / n_usable)
    return _Moments(mean, sd, eigenvectors / floored.mT / np.sqrt(np.maximum(eigenvalues, 1e-6))[:, None])


def _sd_floor(mean: Vector) -> Vector:
    """The SD below which points count as equal."""
    return 1e-8 * (np.abs(mean) + 1e-8)


def _make_semidefinite(neg_hessian: Matrix, whitener: Matrix, *, reflect: bool) -> Matrix:
    """H, with the negative eigenvalues of W⁻¹ H W⁻ᵀ reflected or set to 0, for the whitener W.

    That is the negative Hessian in the whitened coordinates (ψ − ψ̄) W, so the result does not depend on the
    units of ψ. A congruence keeps the signs of the eigenvalues, so a semi-definite H is unchanged.
    """
    root = np.linalg.inv(whitener)
    eigenvalues, eigenvectors = np.linalg.eigh(root @ neg_hessian @ root.mT)
    basis = whitener @ eigenvectors
    return (basis * np.maximum(eigenvalues, -eigenvalues if reflect else 0)[:, None]) @ basis.mT


def _excess_gradient(
    reparam: ProductReparam,
    evaluations: Evaluation,
    precision: Matrix,
    gradient: Vector,
    mean: Vector,
    whitener: Matrix,
) -> Vector:
    """The part of ḡ that would move the participant more than `_MAX_STEP` from the points' mean.

    The regression says nothing of the likelihood out there. The move is the Newton step of ε under the
    N(0, I) prior and the surrogate, with the group's loc and scale at their averages over the points.
    """
    loc, scale = evaluations.loc.mean(axis=0), evaluations.scale.mean(axis=0)
    linked = reparam.inverse(mean.T).T
    jacobian, scale_inverse = _jacobian(reparam, linked)[:, 0], np.linalg.pinv(scale, 1e-100)
    # The log posterior of ε at the points' mean, by the chain rule through ψ(η) and η(ε).
    noncentered = (linked - loc.T[:, None]) @ scale_inverse
    posterior_gradient = gradient @ jacobian @ scale.T - noncentered
    posterior_precision = np.eye(len(scale)) + scale @ (jacobian.mT @ precision @ jacobian) @ scale.T
    newton_step = np.linalg.solve(posterior_precision, posterior_gradient.mT).mT
    length = np.linalg.norm(newton_step @ scale @ (jacobian.mT @ whitener), axis=-1, keepdims=True)
    excess = posterior_gradient * (1 - _MAX_STEP / np.maximum(length, _MAX_STEP))
    return excess @ scale_inverse.T @ np.linalg.inv(jacobian)
