"""A prior for a formula's effects that does not depend on the order of the groups, or on their coding.

Independent priors on the differences from a first group would make a difference between two later groups √2
times as wide. So the independent priors go on the coefficients u of a symmetric design Z. It has orthonormal
contrasts for each factor, centred covariates, and their products for interactions (Rouder, Morey, Speckman
and Province 2012, *Default Bayes factors for ANOVA designs*). The formula's own design X has Xβ = Zu, so for
u ~ N(0, I) its effects β have the precision (Z⁺X)ᵀ(Z⁺X).
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from kfjax.models.design import level_contrasts


def code_levels(codes: np.ndarray) -> np.ndarray:
    """A factor's symmetric columns, from each participant's level as a number from 0."""
    return level_contrasts(codes.max() + 1).T[codes]


def standardise(columns: np.ndarray) -> np.ndarray:
    """Covariates in units of a large step: two SDs (Gelman 2008), or from one of two values to the other."""
    binary = np.array([len(np.unique(column)) == 2 for column in columns.T])
    steps = np.minimum(np.ptp(columns, axis=0), np.where(binary, np.inf, 2 * columns.std(axis=0)))
    return columns / np.where(steps > 0, steps, 1)


def effects_covariance(
    design: np.ndarray, terms: Sequence[Sequence[str]], factors: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Of the centred `design`'s effects, given each term's factors and each factor's symmetric columns."""
    subsets = {
        subset
        for term in terms
        for size in range(1, len(term) + 1)
        for subset in itertools.combinations(sorted(term), size)
    }
    columns = [functools.reduce(_products, [factors[name] for name in each]) for each in sorted(subsets)]
    symmetric = np.hstack(columns)
    weights = np.linalg.lstsq(symmetric - symmetric.mean(axis=0), design, rcond=1e-11)[0]
    lengths = np.linalg.norm(weights, axis=0)
    lengths = np.where(lengths > 0, lengths, 1)  # a confounded design, which is refused later
    factor = np.linalg.pinv(weights / lengths) / lengths[:, None]
    return factor @ factor.T


def is_diagonal(covariance: np.ndarray) -> bool:
    sd = np.sqrt(np.diag(covariance))
    return np.allclose(covariance / np.outer(sd, sd), np.eye(len(sd)), atol=1e-9)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each column of `first` times each of `second`, as in an interaction."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
