"""Expected information, against a closed form and against the spread of actual fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import kfjax as kf
from tests import fitted

LOG_ODDS = kf.parameter()


def coin(belief, *, log_odds=LOG_ODDS):
    return jax.nn.log_softmax(jnp.stack([log_odds, 0.0]))


def test_a_biased_coin_has_the_binomial_information(tmp_path):
    model, p = kf.Model(kf.learners.NoLearning(), coin), special.expit(0.8)
    kf.design(model, {"log_odds": 0.8}, kf.tasks.restless(arms=2, trials=100)).save(tmp_path / "design.kf")
    design = kf.load(tmp_path / "design.kf")
    assert design.information.iloc[0, 0] == pytest.approx(100 * p * (1 - p), rel=0.01)
    assert design.table["se"].item() == pytest.approx((100 * p * (1 - p)) ** -0.5, rel=0.01)
    for error in 0.3, 0.05:  # within the task, and far beyond it
        assert design.trials_needed(log_odds=error) == pytest.approx(1 / (error**2 * p * (1 - p)), rel=0.03)
    assert design.trials_needed(log_odds=1e-4) == np.inf
    assert design.plot().axes[0].lines[0].get_ydata()[-1] == design.table["relative_se"].item()
    with pytest.raises(ValueError, match="log_odds"):
        design.trials_needed(logodds=0.1)


def test_the_worst_direction_of_a_symmetric_model_is_its_symmetry():
    model = kf.preset("kf-softmax")
    params = fitted.KNOWN | {"innovation_variance": 8, "inverse_temperature": 0.15}
    design = kf.design(model, params, kf.tasks.restless(trials=50), simulations=50)
    variances = [name.endswith("variance") for name in model.parameters]
    np.testing.assert_allclose(list(design.worst_direction.values()), np.array(variances) / 3**0.5, atol=1e-6)
    assert np.isinf(design.table["se"]).tolist() == variances
    assert "cannot determine" in str(design)


@pytest.mark.slow
def test_expected_errors_match_the_spread_of_estimates():
    model = fitted.MODEL.fix(innovation_variance=8)
    truth, task = {name: fitted.TRUTH[name] for name in model.parameters}, kf.tasks.restless(trials=400)
    estimates = kf.fit(model, kf.simulate(model, truth, task, participants=600, seed=5), starts=2).table
    expected = kf.design(model, truth, task).table["se"]
    print(expected, estimates[model.parameters].std())
    np.testing.assert_allclose(estimates[model.parameters].std(), expected, rtol=0.15)


def test_a_presets_name_is_not_a_model():
    with pytest.raises(TypeError, match=r"must be a model.*not 'kf-ucb'"):
        kf.design("kf-ucb", {}, kf.tasks.restless())
