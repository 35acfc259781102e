import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import special, stats

from kfjax.evaluation.loo import leave_one_out


def normal_mean(y, draws):
    """The pointwise log-likelihood of N(μ, 1), for posterior draws of μ under a flat prior."""
    return stats.norm.logpdf(y, np.random.default_rng(0).normal(y.mean(), len(y) ** -0.5, (draws, 1)))


def test_it_matches_exact_leave_one_out():
    y = np.random.default_rng(1).normal(size=300)
    loo, others = leave_one_out(normal_mean(y, 4000)), (y.sum() - y) / 299
    assert_allclose(loo.left_out, stats.norm.logpdf(y, others, np.sqrt(1 + 1 / 299)), atol=0.01)
    assert np.sum(loo.kept_in - loo.left_out) == pytest.approx(y.var(), abs=0.05)
    assert loo.pareto_k.max() < 0.5


def test_it_matches_arviz_and_flags_an_outlier():
    values = normal_mean(np.array([-1, 0, 0.5, 1, 2, 9]), 900)
    loo = leave_one_out(values)
    for unit, each in enumerate(values.T):
        weights, pareto_k = array_stats.psislw(each, r_eff=1)
        assert loo.pareto_k[unit] == pytest.approx(pareto_k, abs=1e-6)
        assert loo.left_out[unit] == pytest.approx(special.logsumexp(weights + each), abs=1e-6)
    assert loo.pareto_k[-1] > 0.7


def test_a_constant_unit_is_reliable_and_a_lone_huge_weight_is_not():
    values = np.full((200, 2), -1.5)
    values[0, 1] = -2000
    loo = leave_one_out(values)
    assert_allclose([loo.left_out[0], loo.kept_in[0]], -1.5)
    assert list(loo.pareto_k) == [0, np.inf]


def test_too_few_draws_are_refused():
    with pytest.raises(ValueError, match="at least 100 draws"):
        leave_one_out(np.zeros((99, 3)))
