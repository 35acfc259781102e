"""Combinations and their errors under a symmetry, against the same model written without one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import kfjax as kf
from tests.evaluation.sticky import PEOPLE, TASK

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::kfjax.IdentifiabilityWarning")]
POSITIVE = kf.parameter("positive")


def ratios(belief, *, pull=POSITIVE, weight=POSITIVE, noise=POSITIVE):
    return jax.nn.log_softmax(jnp.array([0, 1]) * pull / noise + jnp.tanh(belief.mean - 50) * weight / noise)


MODEL = kf.Model(kf.learners.DeltaRule(), ratios).fix(prior_mean=50, learning_rate=1)


@functools.cache
def study():
    """The first few people have no pull at all, so some estimates are on its bound."""
    pull = np.where(np.arange(PEOPLE) < 8, 1e-3, np.random.default_rng(0).lognormal(-0.5, 0.5, PEOPLE))
    return kf.simulate(MODEL, {"pull": pull, "weight": 0.5, "noise": 1}, TASK)


def columns(fit):
    """The estimates and errors of `pull` and `weight`, in units of `noise`."""
    pivot = fit.identifiability.symmetries[0].pivot if fit.identifiability.symmetries else None
    assert pivot in (None, "noise")
    names = [f"{name} / noise" if pivot else name for name in ("pull", "weight")]
    return fit.table[[*names, *(f"{name}_se" for name in names)]].to_numpy()


def test_under_a_prior_a_combination_has_the_error_of_the_whole_posterior():
    fit = kf.fit(MODEL, study(), method="map")
    trials = study().trials()
    for person in range(4):
        mean, signal = np.zeros(2), []
        for arm, reward in zip(trials.choice[person], trials.reward[person], strict=True):
            signal.append(np.diff(np.tanh(mean))[0])
            mean[arm] = reward - 50
        # Three independent priors on the logarithms make a correlated one on the two log ratios.
        precision = np.linalg.inv((np.log(10) / 1.96) ** 2 * (np.eye(2) + 1))
        ratio = columns(fit)[person, :2]
        terms = np.column_stack([np.ones(len(signal)), signal]) * ratio
        second = special.expit(terms.sum(axis=1))
        hessian = (terms.T * second * (1 - second)) @ terms
        hessian += precision - np.diag((trials.choice[person] - second) @ terms)
        assert_allclose(columns(fit)[person, 2:], ratio * np.sqrt(np.diag(np.linalg.inv(hessian))), rtol=1e-3)


def test_em_says_how_to_get_the_population_of_entangled_parameters():
    text = " ".join(str(kf.fit(MODEL, study(), method="em")).split())
    assert "how people differ in pull, weight and noise, fit model.identified()" in text
    assert "The population, in which" not in text


def test_shared_parameters_give_what_the_identified_model_does():
    fit = kf.fit(MODEL.share("weight", "noise"), study())
    known = kf.fit(MODEL.share("weight").fix(noise=1), study())
    held = known.on_bound["pull"].to_numpy()
    assert held.any() and np.isnan(columns(fit)[held, 2]).all()
    assert_allclose(columns(fit)[~held], columns(known)[~held], rtol=0.03, atol=0.002)
    assert "weight / noise" in str(fit).partition("Shared by everyone")[2].partition("Log-likelihood")[0]

    profile = kf.profile(fit, functions={"ratio": lambda p: p["pull"] / p["noise"]}).table
    assert_allclose(profile["estimate"][~held], columns(fit)[~held, 0], rtol=0.01)
    with pytest.raises(ValueError, match="depends only on shared parameters"):
        kf.profile(fit, functions={"ratio": lambda p: p["weight"] / p["noise"]})


def test_a_combination_of_a_flat_parameter_is_blank():
    frame = study().to_frame()
    # Both means are equal on the first trial, so the weight has no effect there.
    table = kf.fit(MODEL, study().scoring((frame["participant"] != 1) | (frame["trial"] == 1))).table
    assert np.isnan(table.loc[1, "weight / noise"])
    assert table["weight / noise"].iloc[8:].notna().mean() > 0.8
