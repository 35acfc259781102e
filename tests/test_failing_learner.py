"""The verbs on a hierarchical Gaussian filter whose optima lie close to a negative precision."""

import numpy as np
import pytest
from numpyro import distributions

import kfjax as kf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*failed for some simulated participants"),
    pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning"),
]

KNOWN = {"prior_mean": 50, "prior_variance": 100, "noise_variance": 16, "coupling": 1, "prior_phasic_mean": 0}
MODEL = kf.preset("hgf-softmax").fix(**KNOWN, prior_phasic_variance=0.5)
TRUTH = {"tonic_volatility": 1.0, "meta_volatility": 0.15, "inverse_temperature": 0.15}
TASK = kf.tasks.from_means(np.repeat([[60, 40], [40, 60]] * 2, 20, axis=0), noise_variance=16)


@pytest.fixture(scope="module")
def data():
    return kf.simulate(MODEL, TRUTH, TASK, participants=12)


def log_likelihoods(params, data):
    return np.asarray(kf.log_likelihood(MODEL, params, data))


@pytest.mark.parametrize("method", ["ml", "map", "em"])
def test_the_search_steps_back(data, x64, method):
    assert (
        np.isinf(log_likelihoods(TRUTH | {"meta_volatility": 1.0, "tonic_volatility": 0}, data)).mean() > 0.5
    )
    fit = kf.fit(MODEL, data, method=method)
    assert np.isfinite(fit.table["log_likelihood"]).all()
    np.testing.assert_allclose(log_likelihoods(fit.params, data), fit.table["log_likelihood"], atol=1e-6)
    if method == "ml":
        assert (fit.table["log_likelihood"] >= log_likelihoods(TRUTH, data) - 1e-6).all()
    assert kf.latents(fit)["chosen_volatility"].notna().all()


def test_the_posterior_stops_at_the_edge_as_it_does_on_a_grid(data, x64):
    others = {name: value for name, value in TRUTH.items() if name != "meta_volatility"}
    model = MODEL.fix(**others).bound(meta_volatility=(0.01, 1))
    model = model.prior(meta_volatility=distributions.Uniform(0.01, 1))
    grid = np.linspace(0.01, 1, 400)
    weights = np.exp([log_likelihoods(TRUTH | {"meta_volatility": value}, data) for value in grid])
    assert (weights == 0).mean() > 0.3
    mean = grid @ weights / weights.sum(axis=0)
    sd = np.sqrt(grid**2 @ weights / weights.sum(axis=0) - mean**2)
    posterior = kf.sample(model, data, pooling="none", chains=2, warmup=200, draws=1000)
    draws = np.asarray(posterior.draws(2000)["meta_volatility"])
    assert np.isfinite(
        [log_likelihoods(TRUTH | {"meta_volatility": each}, data) for each in draws[:100]]
    ).all()
    assert (np.abs(draws.mean(axis=0) - mean) < 0.3 * sd).all()


def test_recovery_and_the_predictive_check_go_on(data):
    with pytest.warns(UserWarning, match="failed for some simulated participants"):
        recovery = kf.recover_parameters(MODEL, TASK, participants=12, method="map")
    assert recovery.table["rmse"].notna().all()
    check = kf.predictive_check(kf.fit(MODEL, data, method="map"), TASK, simulations=40)
    assert len(check.simulations) == 40
