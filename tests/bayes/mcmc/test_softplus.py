import numpy as np
from scipy import stats

from kfjax.bayes.mcmc.softplus import NO_KNEE, bent, best_knees, straightened


def test_a_bend_can_be_undone_and_has_the_stated_slope():
    straight, knee = np.linspace(-60, 900, 97), np.asarray(1.5)
    log_sd, log_slope = bent(straight, knee)
    np.testing.assert_allclose(straightened(log_sd, knee), straight, atol=1e-9)
    slope = (bent(straight + 1e-4, knee)[0] - bent(straight - 1e-4, knee)[0]) / 2e-4
    np.testing.assert_allclose(np.exp(log_slope), slope, rtol=1e-6)


def test_a_half_normal_loses_its_skew_and_a_log_normal_keeps_its_logarithm():
    shares = (np.arange(600) + 0.5) / 600
    log_sds = np.column_stack([np.log(stats.halfnorm.ppf(shares)), stats.norm.ppf(shares)])
    knees = best_knees(log_sds)
    assert stats.skew(log_sds[:, 0]) < -1.4
    assert abs(stats.skew(straightened(log_sds, knees)[:, 0])) < 0.3
    assert np.isclose(knees[1], NO_KNEE)
