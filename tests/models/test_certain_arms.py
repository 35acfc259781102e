"""A variance of 0 gives what a very small one does."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kfjax as kf

WEIGHTS = {"value_weight": 0.0, "directed_weight": 0.0, "random_weight": 1.0}


def safe_arms(*rewards):
    """Each arm once, and then the first again."""
    return kf.read(pd.DataFrame({"participant": 1, "choice": [1, 2, 1], "reward": [*rewards, rewards[0]]}))


@pytest.mark.parametrize(("unit", "variance"), [(1, 1), (1e-3, 1e-6), (1, 50)])
def test_the_hybrids_floor_follows_the_units(unit, variance):
    model = kf.preset("kf-hybrid").fix(prior_mean=0, innovation_variance=0, noise_variance=0)
    params = WEIGHTS | {"prior_variance": 50 * variance, "random_weight": 1e-3 * variance**0.5 / unit}
    last = kf.latents(model, params, safe_arms(3 * unit, 5 * unit)).iloc[-1]
    assert_allclose(last["total_uncertainty"], 1e-3 * variance**0.5)
    assert_allclose(last["chosen_probability"], stats.norm.cdf(-2))


def test_the_hybrid_keeps_a_small_variance_under_a_flat_prior():
    model = kf.preset("kf-hybrid").fix(prior_mean=0, innovation_variance=0, noise_variance=2)
    last = kf.latents(model, WEIGHTS | {"prior_variance": 1e12}, safe_arms(3, 5)).iloc[-1]
    assert_allclose(last["chosen_probability"], stats.norm.cdf(-1))


@pytest.mark.parametrize("variance", [0, 1e-5])
def test_every_rule_takes_the_better_of_two_certain_arms(variance):
    belief = kf.Belief(jnp.array([5.0, 3.0]), jnp.full(2, variance, float))
    for log_p in (
        kf.rules.hybrid(belief, **WEIGHTS),
        kf.rules.thompson(belief),
        kf.rules.greedy_ucb(belief, exploration_bonus=1),
        kf.rules.ucb(belief, inverse_temperature=10, exploration_bonus=1),
    ):
        assert_allclose(np.exp(log_p), [1, 0], atol=1e-6)


def test_thompson_shares_certain_arms_that_differ_by_rounding(x64):
    belief = kf.Belief(jnp.array([0.1 + 0.2, 0.3]), jnp.zeros(2))
    assert_allclose(np.exp(kf.rules.thompson(belief)), 0.5)


@pytest.mark.slow
def test_tomov_2020_has_one_conclusion_at_zero_and_at_the_authors_small_variance(shared):
    frame = pd.read_csv(shared / "data/tomov2020.csv", skipinitialspace=True)
    hybrid = kf.preset("kf-hybrid").fix(prior_mean=0, prior_variance=100, innovation_variance=0)
    hybrid = hybrid.fix(noise_variance=kf.columns("noise_1", "noise_2"))
    totals = []
    for safe in 1e-5, 0:
        frame["noise_1"] = np.where(frame["cond"].isin([1, 3]), 16, safe)
        frame["noise_2"] = np.where(frame["cond"].isin([2, 3]), 16, safe)
        data = kf.read(frame, participant="subject", block=["run", "block"])
        fits = {"hybrid": kf.fit(hybrid, data), "ucb": kf.fit(hybrid.fix(random_weight=0), data)}
        assert kf.compare(fits).table.loc["hybrid", "protected_exceedance"] > 0.95
        assert fits["hybrid"].identifiability.unit is not None
        totals.append(fits["hybrid"].table["log_likelihood"].sum())
    assert_allclose(*totals, atol=2)
