"""Partial correlations and their prior, against their definition and LKJ's density."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from kfjax.population.distribution import NormalPopulation
from kfjax.population.lkj import partial_correlation_site

SIZE = 4
UPPER = np.triu_indices(SIZE, 1)


def population(partial, sd=1.0):
    return NormalPopulation.from_partial_correlations(0, sd * np.ones(SIZE), partial, np.eye(SIZE))


def test_each_is_the_correlation_of_a_pair_given_the_variables_before_its_first():
    partial, sd = np.random.default_rng(0).uniform(-0.95, 0.95, 6), np.array([0.1, 2, 1, 30])
    covariance = population(partial, sd).covariance
    np.testing.assert_allclose(np.diag(covariance), sd**2)
    for expected, (first, second) in zip(partial, itertools.combinations(range(SIZE), 2), strict=True):
        kept = [first, second, *range(first)]
        precision = np.linalg.inv(covariance[np.ix_(kept, kept)])
        assert -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]) == pytest.approx(expected)


@pytest.mark.parametrize("concentration", [0.7, 1, 3])
def test_the_matrix_has_a_density_in_proportion_to_a_power_of_its_determinant(concentration, x64):
    prior, differences = partial_correlation_site(SIZE, concentration).prior, []
    for partial in np.random.default_rng(1).uniform(-0.9, 0.9, (5, 6)):
        above, below = (population(partial + step * np.eye(6)).correlation for step in (1e-6, -1e-6))
        jacobian = (above - below)[:, *UPPER] / 2e-6
        log_density = np.sum(prior.log_prob(partial)) - np.linalg.slogdet(jacobian).logabsdet
        determinant = np.linalg.det(population(partial).correlation)
        differences.append(log_density - (concentration - 1) * np.log(determinant))
    assert np.ptp(differences) < 1e-6
    if concentration == 1:  # the volume of the 4 × 4 correlation matrices
        assert np.exp(-differences[0]) == pytest.approx(32 * np.pi**2 / 27)


@pytest.mark.slow
def test_every_pair_has_the_same_beta_distribution(x64):
    partial = np.asarray(partial_correlation_site(SIZE, 2).prior.sample(jax.random.key(0), (4000,)))
    for draws in population(partial).correlation[:, *UPPER].T:
        assert stats.kstest(draws, stats.beta(3, 3, -1, 2).cdf).pvalue > 0.001
