"""Each participant's marginal likelihood under a normal population, with its first two derivatives.

    ℓ(μ, σ) = log ∫ p(choices | μ + σε) N(ε; 0, I) dε

A shared parameter is one whose σ is 0. The integral is by adaptive importance sampling on fixed, quasi-random
nodes (Pinheiro and Bates 1995), so it is deterministic. Laplace's method would be cheaper, but a variance's
likelihood is often a slope that ends in a plateau, and errors that are small for one person add up over all.

People's own parameters are in standard coordinates, and shared ones in search coordinates. A value beyond a
bound counts as the bound.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from kfjax.inference.objective import Prior
from kfjax.optimize.multistart import Multistart

_DEGREES_OF_FREEDOM = 5  # of the t distribution from which the nodes come
_LEAST_PRECISION = 0.25  # of the population's, so that no posterior counts as more than twice as wide
_EXPLAINED = 0.01, 2.0  # limits on the variance that the score explains, as a fraction of the nodes' own
_STEP = 1e-4
_NODES_AT_ONCE = 2**19


class Surrogate(NamedTuple):
    """A quadratic for each participant's log-likelihood, whose gradient at x is g − H(x − point)."""

    point: np.ndarray
    gradient: np.ndarray
    neg_hessian: np.ndarray


class Marginal(NamedTuple):
    """Each participant's ℓ, ∂ℓ/∂μ and −∂²ℓ/∂μ², and the surrogate that has the same derivatives.

    Someone whose likelihood is 0 at every node has a value of −∞ and derivatives of 0.
    """

    value: np.ndarray
    gradient: np.ndarray
    neg_hessian: np.ndarray
    surrogate: Surrogate


@dataclasses.dataclass(frozen=True)
class Integrator:
    """Integrates out the parameters of `search` that are not `shared`.

    Attributes:
        held: A shared parameter whose second derivatives are not needed.
    """

    search: Multistart
    shared: np.ndarray
    held: int | None = None

    def __call__(self, mean: np.ndarray, sd: np.ndarray, surrogate: Surrogate) -> Marginal:
        """The integrals at this population, with the nodes placed by `surrogate`. `sd` is of the own ones."""

        def compute() -> list[np.ndarray]:
            people, nodes = self.search.count, len(_nodes(len(sd))[0])
            batches = np.array_split(np.arange(people), -(-people * nodes // _NODES_AT_ONCE))
            parts = [
                self._batch(rows, mean, sd, Surrogate(*(field[rows] for field in surrogate)))
                for rows in batches
            ]
            return [np.concatenate(field) for field in zip(*parts, strict=True)]

        value, gradient, neg_hessian, *fields = self.search.checkpoint.step(compute)
        return Marginal(value, gradient, neg_hessian, Surrogate(*fields))

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Points in the integral's coordinates, from search coordinates."""
        transform = self.search.minimizer.objective.transform
        with np.errstate(divide="ignore"):  # a shared value may be 0
            return np.where(self.shared, x, transform.to_standard(transform.from_optimizer(x)))

    def _batch(self, rows: np.ndarray, mean: np.ndarray, sd: np.ndarray, old: Surrogate) -> list[np.ndarray]:
        own, shared = np.flatnonzero(~self.shared), np.flatnonzero(self.shared)
        scale = np.eye(len(mean))[:, own] * sd  # ε ↦ x − μ
        center, root = _proposal(old, mean, scale)
        nodes, log_weights = _nodes(len(own))
        epsilon = center[:, None] + nodes @ root
        points = mean + epsilon @ scale.T
        log_likelihood, gradient = self._evaluate(rows, points)
        terms = log_likelihood + log_weights - np.sum(epsilon**2, axis=-1) / 2
        usable = np.isfinite(terms).any(axis=1)
        terms[~usable] = 0
        value = np.where(usable, special.logsumexp(terms, axis=1) + np.linalg.slogdet(root)[1], -np.inf)
        weights = special.softmax(terms, axis=1)
        quantities = np.concatenate([epsilon, gradient[..., shared]], axis=-1)
        average, covariance = _moments(weights, quantities, gradient @ scale - epsilon, center, root @ root)

        # ∂ℓ/∂μ is E[ε]/σ for an own parameter (Tweedie's formula), and the mean gradient for a shared one.
        size, order = len(own), np.argsort(np.concatenate([own, shared]))
        units = np.concatenate([sd, np.ones(len(shared))])
        complete = np.zeros_like(covariance)
        complete[:, :size, :size] = np.eye(size)
        complete[:, size:, size:] = self._shared_curvature(rows, points, gradient, weights)
        observed = complete - covariance  # Louis 1982
        conditional = observed + observed[..., :size] @ np.linalg.solve(
            covariance[:, :size, :size], observed[:, :size]
        )
        slope = (average / units)[:, order] * usable[:, None]
        observed, conditional = (
            (each / np.outer(units, units))[:, order][:, :, order] * usable[:, None, None]
            for each in (observed, conditional)
        )
        return [value, slope, observed, mean + average[:, :size] @ scale.T, slope, conditional]

    def _shared_curvature(
        self, rows: np.ndarray, points: np.ndarray, gradient: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The posterior mean of the log-likelihood's negative Hessian in the shared parameters."""
        columns = np.flatnonzero(self.shared)
        curvature = np.zeros((len(rows), len(columns), len(columns)))
        for index, column in enumerate(columns):
            if column == self.held:
                continue
            step = _STEP if points[0, 0, column] + _STEP <= self.search.box[1][column] else -_STEP
            moved = self._evaluate(rows, points + step * np.eye(len(self.shared))[column])[1]
            curvature[:, index] = _mean(weights, gradient - moved)[:, columns] / step
        return (curvature + curvature.mT) / 2

    def _evaluate(self, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and its gradient at rows × nodes × parameters."""
        transform, size = self.search.minimizer.objective.transform, len(self.shared)
        inside = np.clip(points, *self.coordinates(np.stack(self.search.box)))
        values = transform.from_standard(np.where(self.shared, 0, inside))
        # With weights of 0 a prior changes nothing, and the program that finds the modes serves here too.
        unused = Prior(np.zeros(size), np.ones(size), np.zeros(size), np.zeros(1))
        x = np.where(self.shared, inside, transform.to_optimizer(values))
        found = self.search.minimizer.evaluate(rows[:, None], x, unused)
        jacobian = (
            transform.standard_jacobian(values) / transform.optimizer_jacobian(values) * (inside == points)
        )
        gradient = -found.gradient * np.where(self.shared, 1, jacobian)
        return -found.value, np.where(np.isfinite(found.value)[..., None], gradient, 0)


@functools.cache
def _nodes(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes z and log weights w with ∑ exp(w) f(z) ≈ (2π)^(−d/2) ∫ f, which is exact for f = exp(−z²/2)."""
    exponent = max(6, int(np.ceil(np.log2(16 * dimensions))))
    uniform = stats.qmc.Sobol(dimensions + 1, rng=0).random_base2(exponent)
    widths = np.sqrt(_DEGREES_OF_FREEDOM / stats.chi2.ppf(uniform[:, :1], _DEGREES_OF_FREEDOM))
    nodes = widths * special.ndtri(uniform[:, 1:])
    nodes = np.vstack([nodes, -nodes])
    squares = np.sum(nodes**2, axis=1)
    log_weights = (_DEGREES_OF_FREEDOM + dimensions) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)
    return nodes, log_weights - special.logsumexp(log_weights - squares / 2)


def _proposal(surrogate: Surrogate, mean: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior of ε under the surrogate: its mean, and the symmetric root of its covariance."""
    values, vectors = np.linalg.eigh(np.eye(scale.shape[1]) + scale.T @ surrogate.neg_hessian @ scale)
    root = (vectors / np.sqrt(np.maximum(values, _LEAST_PRECISION))[:, None]) @ vectors.mT
    start = (surrogate.point - mean) @ np.linalg.pinv(scale).T
    gradient = surrogate.gradient - _times(surrogate.neg_hessian, mean + start @ scale.T - surrogate.point)
    return start + _times(root @ root, gradient @ scale - start), root


def _moments(
    weights: np.ndarray, quantities: np.ndarray, score: np.ndarray, center: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and covariance of `quantities`, of which the first are ε.

    The `score` ∇log p(ε) is a control variate (Mira et al. 2013): its mean is 0 and its covariance with ε is
    −I, so what it predicts has no sampling error. For a normal posterior that is everything.
    """
    size = score.shape[-1]
    control, rest, epsilon = slice(size), slice(size, None), slice(size, 2 * size)
    mean, joint = _with_proposal(weights, np.concatenate([-score, quantities], axis=-1), center, covariance)
    coefficients = np.linalg.solve(joint[:, control, control], joint[:, control, rest]).mT
    residual = joint[:, rest, rest] - coefficients @ joint[:, control, rest]
    # ε's own coefficients are the inverse of the score's variance.
    coefficients[:, :size] = inverse = _limited(coefficients[:, :size], joint[:, epsilon, epsilon])
    explained = coefficients @ np.linalg.solve(inverse, coefficients.mT)
    return mean[:, rest] - _times(coefficients, mean[:, control]), explained + residual


def _with_proposal(
    weights: np.ndarray, values: np.ndarray, center: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of `values`, which are −score, ε and others, in a mixture with the proposal.

    The proposal, N(center, covariance), counts as one node for each dimension, in case only a few nodes have
    any weight. Under it, the other values follow their regression on ε.
    """
    size = center.shape[-1]
    epsilon, others = slice(size, 2 * size), slice(2 * size, None)
    mean = _mean(weights, values)
    sample = (weights[..., None] * (values - mean[:, None])).mT @ (values - mean[:, None])
    slopes = sample[:, others, epsilon] @ np.linalg.pinv(sample[:, epsilon, epsilon])
    loadings = np.hstack([np.linalg.inv(covariance), np.broadcast_to(np.eye(size), covariance.shape), slopes])
    shift = center - mean[:, epsilon]
    gap = np.hstack([-mean[:, :size], shift, _times(slopes, shift)])
    fraction = size / (size + 1 / np.sum(weights**2, axis=1))[:, None, None]
    proposed = loadings @ covariance @ loadings.mT + (1 - fraction) * gap[:, :, None] * gap[:, None]
    return mean + fraction[:, 0] * gap, (1 - fraction) * sample + fraction * proposed


def _limited(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """`matrix` made symmetric, and kept within the `_EXPLAINED` multiples of `covariance`."""
    root = np.linalg.cholesky(covariance)
    inverse = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(inverse @ (matrix + matrix.mT) @ inverse.mT / 2)
    vectors = root @ vectors
    return (vectors * np.clip(values, *_EXPLAINED)[:, None]) @ vectors.mT


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pij,pj->pi", matrices, vectors)


def _mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("pn,pni->pi", weights, values)
