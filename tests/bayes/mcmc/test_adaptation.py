"""The warm-up's estimators, on distributions with known answers."""

import numpy as np
from scipy import stats

from kfjax.bayes.mcmc.adaptation import DualAveragingState, fit_softplus
from kfjax.bayes.mcmc.reparameterization import FAR_KNEE


def test_a_half_normal_loses_its_skew_and_a_log_normal_keeps_its_logarithm():
    levels = (np.arange(600) + 0.5) / 600
    log_sds = np.column_stack([np.log(stats.halfnorm.ppf(levels)), stats.norm.ppf(levels)])
    softplus = fit_softplus(log_sds)
    assert stats.skew(log_sds[:, 0]) < -1.4
    assert abs(stats.skew(softplus.inverse(log_sds)[:, 0])) < 0.3
    assert np.isclose(softplus.knee[1], FAR_KNEE)


def test_dual_averaging_finds_the_step_size_with_the_target_acceptance_rate():
    state = DualAveragingState.init(np.log([0.1, 1.0]))
    for _ in range(5000):
        state = state.update(0.8 - np.exp(-np.exp(state.log_step)))
    np.testing.assert_allclose(np.exp(-np.exp(state.avg_log_step)), 0.8, atol=0.01)
