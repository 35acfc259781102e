"""The population against SciPy's multivariate normal, and the terms that build it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kfjax as kf
from kfjax.models.site_names import parse_site, site_name
from kfjax.population.distribution import NormalPopulation
from kfjax.population.terms import build_population, build_terms, group_median

COVARIANCE = np.array([[0.25, -0.2], [-0.2, 1.0]])
# The parameter in the middle is shared.
CORRELATED = NormalPopulation(
    np.array([1.0, 7.0, -2.0]), np.linalg.cholesky(COVARIANCE), np.eye(3)[:, [0, 2]]
)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["numpy", "jax"])
def test_the_density_is_that_of_the_noncentred_map(wrap):
    def evaluate(population, noncentered):
        linked = population.from_noncentered(noncentered)
        return linked, population.to_noncentered(linked), population.log_density(linked)

    noncentered = np.random.default_rng(0).normal(size=(5, 2))
    linked, back, log_density = map(np.asarray, wrap(evaluate)(CORRELATED, noncentered))
    assert (linked[:, 1] == 7).all()
    assert_allclose(back, noncentered)
    assert_allclose(log_density, stats.multivariate_normal([1, -2], COVARIANCE).logpdf(linked[:, [0, 2]]))


def test_samples_have_the_covariance_and_the_quantiles_of_the_summary():
    linked, summary = CORRELATED.sample(np.random.default_rng(0), 20_000), CORRELATED.summary(np.exp)
    assert_allclose(np.cov(linked[:, [0, 2]].T), COVARIANCE, atol=0.015)
    expected = [summary["2.5%"], summary["median"], summary["97.5%"]]
    assert_allclose(np.quantile(np.exp(linked), [0.025, 0.5, 0.975], axis=0), expected, rtol=0.04)


def test_a_shift_has_the_sd_of_the_difference_between_two_levels():
    model = kf.preset("delta-softmax").fix(prior_mean=0).share("learning_rate")
    table = model.vary(inverse_temperature="horizon").resolve(kf.tasks.horizon()).table
    average, shift = terms = build_terms(table, "partial", {})
    values = {
        average.site("mu"): 0.5,
        average.site("sigma"): 2,
        shift.site("mu"): 1,
        shift.site("sigma"): 0.3,
    }
    draws = {name: np.full(4, value, float) for name, value in values.items()}
    population = build_population(terms, draws)
    assert_allclose(population.loc, np.broadcast_to([0, 0, 1], (4, 1, 3)), atol=1e-12)
    assert_allclose(np.linalg.norm(population.scale[:, 2] - population.scale[:, 1], axis=-1), 0.3)
    assert_allclose(group_median(terms, draws, table["inverse_temperature[6]"]), np.e)
    assert not build_terms(table, "none", {})


def test_a_parameters_own_name_may_end_in_shift():
    def tilted(belief, *, mean_shift=kf.parameter(typical=(-1, 1))):
        return jax.nn.log_softmax(belief.mean + mean_shift * jnp.arange(len(belief.mean)))

    model = kf.Model(kf.learners.DeltaRule(), tilted).fix(prior_mean=0, learning_rate=0.5)
    table = model.vary(mean_shift="horizon").resolve(kf.tasks.horizon()).table
    average, _ = build_terms(table, "partial", {})
    assert average.describe(table) == "the levels' average mean_shift"
    for shift in False, True:
        assert parse_site(site_name("mu", "mean_shift", shift=shift), table.declared) == (
            "mu",
            "mean_shift",
            shift,
        )
