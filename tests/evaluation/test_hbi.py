"""Hierarchical Bayesian inference, against its authors' numbers, closed forms and a simulated truth."""

import json

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import special, stats

import kfjax as kf
from kfjax.evaluation.group_selection import select_models
from kfjax.evaluation.hbi_updates import Individuals, NormalGamma, mean_standard_error

DELTA = kf.preset("delta-softmax").fix(prior_mean=0)
SIGNED = kf.preset("delta-softmax", signed=True).fix(prior_mean=0)
RANDOM = kf.preset("random")
KNOWN = DELTA.fix(learning_rate=0.4, inverse_temperature=5)
ONE_FREE = DELTA.fix(learning_rate=0.4)


@pytest.fixture(scope="module")
def data():
    """Six people who learn, and four who guess."""
    gamma = np.array([4, 5, 6, 4, 5, 6, 1e-3, 1e-3, 1e-3, 1e-3])
    return kf.simulate(ONE_FREE, {"inverse_temperature": gamma}, kf.tasks.reversal(), seed=2)


def test_the_update_is_the_conjugate_posterior():
    """The evidence of normal data is Student's t, and equals the expected log-likelihood less the KL."""
    x, prior = np.array([0.3, -1.2, 0.8, 2.0]), NormalGamma(np.array([0.5]), 1.0, 0.5, np.array([0.01]))
    found = prior.update(np.ones(4), x[:, None], np.zeros((4, 1)))
    expected_log_precision = special.digamma(found.shape) - np.log(found.rate[0])
    squares = ((x - found.mean) / found.sd) ** 2 + 1 / found.weight
    bound = np.sum(expected_log_precision - np.log(2 * np.pi) - squares) / 2 - found.divergence(prior)
    assert bound == pytest.approx(
        stats.multivariate_t(np.full(4, 0.5), 0.02 * (np.eye(4) + 1), df=1).logpdf(x)
    )


def test_the_means_error_is_that_of_a_random_effects_meta_analysis():
    sd, errors = 0.5, np.array([0.1, 1.0, 3.0])
    covariance = (1 / (sd**-2 + errors**-2))[:, None, None]
    group = NormalGamma(np.zeros(1), 4.0, 2.0, np.array([2 * sd**2]))
    found = mean_standard_error(group, Individuals(None, None, covariance, None, None), np.ones(3))
    assert found == pytest.approx((sd**-2 + np.sum(1 / (sd**2 + errors**2))) ** -0.5)


def test_without_parameters_it_is_random_effects_selection(data, x64):
    models = {"learns": KNOWN.fix(inverse_temperature=1), "guesses": RANDOM}
    result = kf.hbi(models, data)
    scores = np.column_stack([kf.log_likelihood(model, {}, data) for model in models.values()])
    np.testing.assert_allclose(result.table["alpha"], select_models(scores).alpha, atol=0.01)
    assert result.group.empty
    assert "most common" in str(result)


@pytest.fixture(scope="module")
def result(data):
    unused = ONE_FREE.prior(inverse_temperature=dist.LogNormal(6, 1)).bound(inverse_temperature=(200, 900))
    scored = data.scoring(data.to_frame()["participant"] != 10)
    return kf.hbi({"learns": ONE_FREE, "guesses": RANDOM, "unused": unused}, scored, starts=2)


def test_people_are_assigned_and_only_a_models_own_shape_its_group(result):
    assert result.responsibilities.dropna().idxmax(axis=1).tolist() == 6 * ["learns"] + 3 * ["guesses"]
    assert result.table["frequency"].sum() == pytest.approx(1)
    group = result.group.loc["learns", "inverse_temperature"]
    assert 3 < group["lower"] < 5 < group["upper"] < 7
    assert result.converged


def test_what_cannot_be_known_is_blank_with_a_note(result):
    assert result.group.loc["unused"].drop(columns="scale").isna().all(axis=None)
    assert result.params["unused"].isna().all(axis=None)
    assert result.responsibilities.loc[10].isna().all()
    assert "'unused' sum to less than one" in str(result)
    assert "Participant 10 had no choice" in str(result)


def test_it_is_saved_and_plotted(result, tmp_path):
    result.save(tmp_path / "hbi.kf")
    loaded = kf.load(tmp_path / "hbi.kf")
    assert str(loaded) == str(result)
    assert loaded.params["learns"].equals(result.params["learns"])
    widths = [bar.get_width() for bar in loaded.plot().axes[0].patches]
    np.testing.assert_allclose(widths, result.table["frequency"])


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (DELTA.share("learning_rate"), ValueError, "'other' shares learning_rate"),
        (kf.preset("kf-ucb-greedy"), ValueError, "'other' moves in steps"),
        (DELTA.group_prior(mu_learning_rate=dist.Normal(0, 1)), ValueError, "group prior mu_learning_rate"),
        ("delta-softmax", TypeError, "'other' is a str, not a model"),
    ],
    ids=["shared", "greedy", "group prior", "text"],
)
def test_a_model_that_does_not_suit_is_refused(data, other, error, message):
    with pytest.raises(error, match=message):
        kf.hbi({"delta": DELTA, "other": other}, data)


def test_too_few_people_are_refused(data):
    with pytest.raises(kf.DataError, match="3 or more participants"):
        kf.hbi({"delta": DELTA, "random": RANDOM}, data.select([1, 2]))


@pytest.mark.slow
def test_a_symmetry_is_removed_with_a_warning(data):
    loose = kf.preset("kf-softmax").fix(prior_mean=0.5, innovation_variance=0)
    with pytest.warns(kf.IdentifiabilityWarning, match="'loose' is not identifiable.*noise_variance at 1"):
        result = kf.hbi({"loose": loose, "random": RANDOM}, data)
    assert result.models["loose"].parameters == ["prior_variance", "inverse_temperature"]


@pytest.mark.slow
def test_it_reproduces_the_authors_example(shared):
    reference = json.loads((shared / "reference" / "cbm_example_hbi.json").read_text())
    result = kf.hbi({"one": DELTA, "two": SIGNED}, kf.read(shared / "data" / "cbm_example.csv"))
    np.testing.assert_allclose(result.table["frequency"], reference["model_frequency"], atol=0.002)
    np.testing.assert_allclose(result.responsibilities, reference["responsibility"], atol=0.03)
    protected = reference["protected_exceedance_prob"]
    np.testing.assert_allclose(result.table["protected_exceedance"], protected, atol=0.002)
    np.testing.assert_allclose(result.group["mean"], np.concatenate(reference["group_mean"]), atol=0.03)
    errors = np.concatenate(reference["group_hierarchical_errorbar"])
    np.testing.assert_allclose(result.group["hierarchical_error"], errors, atol=0.015)
    assert result.lower_bound == pytest.approx(reference["L"], abs=0.2)


@pytest.mark.slow
def test_it_recovers_a_simulated_mixture():
    rng, signed = np.random.default_rng(0), np.arange(60) >= 20
    one = special.expit(rng.normal(-1, 0.4, 60))
    params = {
        "learning_rate_positive": np.where(signed, special.expit(rng.normal(1, 0.4, 60)), one),
        "learning_rate_negative": np.where(signed, special.expit(rng.normal(-2, 0.4, 60)), one),
        "inverse_temperature": np.exp(rng.normal(np.log(5), 0.3, 60)),
    }
    data = kf.simulate(SIGNED, params, kf.tasks.reversal(trials=600))
    result = kf.hbi({"one": DELTA, "two": SIGNED}, data)
    assert np.mean((result.responsibilities["two"] > 0.5) == signed) > 0.9
    assert result.table.loc["two", "frequency"] == pytest.approx(2 / 3, abs=0.06)
    assert result.table.loc["two", "protected_exceedance"] > 0.95
    errors = (result.group["mean"] - [-1, np.log(5), 1, -2, np.log(5)]) / result.group["mean_se"]
    assert (errors.abs() < 3).all()
