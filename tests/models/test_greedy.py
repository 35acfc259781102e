"""Fitting the greedy rule, whose likelihood moves in steps, against an exhaustive search."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import plain

pytestmark = pytest.mark.slow

KNOWN = {"prior_mean": 50, "prior_variance": 100, "noise_variance": 16, "innovation_variance": 8}
MODEL, ARMS = kf.preset("kf-ucb-greedy", lapse=True).fix(**KNOWN), 3
TASK = kf.tasks.restless(arms=ARMS, trials=120)


def played(lapse):
    """Six people whose first three trials show each arm once, so that no scored trial has a tie."""
    frame = TASK.draw(6, 0).to_frame()
    frame["choice"] = (frame["trial"] - 1) % ARMS + 1
    schedule = [f"pay_{arm}" for arm in range(ARMS)]
    frame[schedule] = TASK.draw(6, 0).schedule.reshape(-1, ARMS)
    design = kf.read(frame, forced=ARMS, schedule=schedule)
    return kf.simulate(MODEL, {"exploration_bonus": 1.0, "lapse": lapse}, design)


def misses(data):
    """For each person and each bonus on a fine grid, the number of choices that were not greedy."""
    frame, bonus = data.to_frame(), np.linspace(-3, 6, 9001)[:, None, None]
    people = plain.everyone(frame, ARMS, plain.Kalman, plain.random, KNOWN)
    counts = []
    for steps, choices in zip(people, data.trials().choice, strict=True):
        mean, variance = (np.array(each) for each in list(zip(*steps, strict=True))[:2])
        counts.append(np.sum(((mean + bonus * np.sqrt(variance)).argmax(-1) != choices)[:, ARMS:], axis=1))
    return np.array(counts)


def best_given(missed, trials):
    """A lapse picks another arm in 2 cases of 3, which gives its estimate and the maximum in closed form."""
    rate = missed / trials
    return rate * ARMS / (ARMS - 1), missed * np.log(rate / (ARMS - 1)) + (trials - missed) * np.log1p(-rate)


def test_the_search_finds_the_best_step_and_the_lapse_has_its_closed_form():
    data, trials = played(0.25), 120 - ARMS
    table = kf.fit(MODEL, data).table
    lapse, log_likelihood = best_given(misses(data).min(axis=1), trials)
    assert_allclose(table["log_likelihood"], log_likelihood, rtol=0, atol=1e-6)
    assert_allclose(table["lapse"], lapse, rtol=1e-3)
    rate = lapse * (ARMS - 1) / ARMS
    assert_allclose(table["lapse_se"], np.sqrt(rate * (1 - rate) / trials) * ARMS / (ARMS - 1), rtol=1e-3)
    assert table["exploration_bonus_se"].isna().all()
    assert table["converged"].all()


def test_a_rule_with_a_lapse_of_its_own_gets_no_second_one():
    def own(belief, *, exploration_bonus, lapse):
        greedy = kf.rules.greedy_ucb(belief, exploration_bonus=exploration_bonus)
        return jnp.log((1 - lapse) * jnp.exp(greedy) + lapse / len(greedy))

    data = played(0.25)
    table = kf.fit(kf.Model(kf.learners.KalmanFilter(), own).fix(**KNOWN), data).table
    assert_allclose(table["lapse"], best_given(misses(data).min(axis=1), 120 - ARMS)[0], rtol=1e-3)


def test_a_shared_lapse_pools_everyones_misses():
    data = played(0.25)
    fit = kf.fit(MODEL.share("lapse"), data)
    table = fit.table
    lapse, log_likelihood = best_given(misses(data).min(axis=1).sum(), 6 * (120 - ARMS))
    assert_allclose(fit.params["lapse"], lapse, rtol=1e-3)
    assert table["lapse"].isna().all()  # maximising over each bonus makes it too low
    assert_allclose(table["log_likelihood"].sum(), log_likelihood, rtol=0, atol=1e-4)


def test_a_shared_bonus_lands_on_the_best_step_for_the_group():
    data = played(0.25)
    fit = kf.fit(MODEL.share("exploration_bonus"), data)
    best = best_given(misses(data), 120 - ARMS)[1].sum(axis=0).max()
    assert np.ptp(fit.params["exploration_bonus"]) == 0
    assert fit.table["log_likelihood"].sum() >= best - 1e-4


def test_without_a_lapse_only_those_who_never_stray_have_a_fit():
    data = played(np.repeat([0, 0.25], 3))
    with pytest.warns(UserWarning, match="likelihood is zero for 3 participants.*lapse=True"):
        table = kf.fit(kf.preset("kf-ucb-greedy").fix(**KNOWN), data).table
    assert table["log_likelihood"].tolist() == [0] * 3 + [-np.inf] * 3
    assert_allclose(table["exploration_bonus"], [1] * 3 + [np.nan] * 3, atol=0.2)
    pd.testing.assert_series_equal(table["converged"], table["log_likelihood"] == 0, check_names=False)
