"""Every verb learns from, simulates and keeps the unchosen arms' rewards."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import kfjax as kf
from kfjax.evaluation import cross_validate, recover_models, recover_parameters

PEOPLE, TRIALS, RATE, WEIGHT = 6, 40, 0.4, 0.15
FREE = kf.preset("delta-softmax").fix(prior_mean=50, learning_rate=RATE)
KNOWN = FREE.fix(inverse_temperature=WEIGHT)


@pytest.fixture(scope="module")
def data():
    return kf.simulate(
        KNOWN, {}, kf.tasks.restless(arms=2, trials=TRIALS, feedback="full"), participants=PEOPLE
    )


@pytest.fixture(scope="module")
def fit(data):
    return kf.fit(KNOWN, data)


def means(data):
    """The delta rule's values before each choice, when every arm learns on every trial."""
    values = np.full(data.schedule.shape, 50.0)
    for trial in range(1, TRIALS):
        values[:, trial] = (1 - RATE) * values[:, trial - 1] + RATE * data.schedule[:, trial - 1]
    return values


def of_choice(per_arm, data):
    return np.take_along_axis(per_arm, data.trials().choice[..., None], axis=2)[..., 0]


def spy_on_fits(monkeypatch, module):
    """The models and data that a verb fits."""
    calls, run = [], module.fit_prepared
    monkeypatch.setattr(
        module,
        "fit_prepared",
        lambda model, data, *rest: calls.append((model, data)) or run(model, data, *rest),
    )
    return calls


def test_results_that_saw_other_unchosen_rewards_are_not_compared(data, fit):
    study = data.study
    assert kf.compare({"a": fit, "b": dataclasses.replace(fit, data=kf.read(data.to_frame()))}).best == "a"
    for unchosen in None, study.unchosen + 1:
        other = dataclasses.replace(
            fit, data=kf.Data(study.with_outcomes(study.choice, study.reward, unchosen))
        )
        with pytest.raises(kf.DataError, match="their unchosen arms' rewards differ"):
            kf.compare({"full": fit, "other": other})


def test_predictions_match_a_plain_loop(data, fit):
    log_p = special.log_softmax(WEIGHT * means(data), axis=2)
    assert_allclose(kf.one_step_ahead(fit).probability, np.exp(log_p))
    assert_allclose(
        kf.cross_validate(fit).table["held_out"], of_choice(log_p, data)[:, TRIALS // 2 :].sum(axis=1)
    )


def test_a_folds_defaults_follow_all_its_training_rewards_and_no_others(data, monkeypatch):
    calls = spy_on_fits(monkeypatch, cross_validate)
    kf.cross_validate(KNOWN, data, folds=1)
    [(model, _)], training = calls, data.schedule[:, : TRIALS // 2]
    assert_allclose([model.scales.center, model.scales.reward], [training.mean(), training.std()])


def test_a_predictive_check_judges_exploration_by_every_shown_reward(data, fit):
    check, values = kf.predictive_check(fit, simulations=40), means(data)
    explored = of_choice(values, data) < values.max(axis=2)
    assert_allclose(check.by_participant["exploration_rate", "observed"], explored.mean(axis=1))
    # Under full feedback the beliefs do not depend on the choices, so the expected rate has a closed form.
    expected = np.where(np.ptp(values, axis=2) > 0, special.expit(-WEIGHT * np.ptp(values, axis=2)), 0)
    assert check.table.loc["exploration_rate", "simulated"] == pytest.approx(expected.mean(), abs=0.015)


def assert_shows_every_payoff(data):
    assert_allclose(data.study.shown, data.study.payoffs)
    assert (data.trials().n_shown == 2).all()


def test_model_recovery_shows_the_arms_that_the_simulated_people_did_not_choose(fit, monkeypatch):
    calls = spy_on_fits(monkeypatch, recover_models)
    kf.recover_models({"delta": fit, "random": kf.preset("random")}, participants=PEOPLE)
    assert len(calls) == 4
    for _, simulated in calls:
        assert_shows_every_payoff(simulated)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("replayed", [True, False])
def test_parameter_recovery_keeps_the_feedback_at_every_length(data, replayed, monkeypatch):
    calls = spy_on_fits(monkeypatch, recover_parameters)
    task = data if replayed else kf.tasks.restless(arms=2, feedback="full")
    params = {"inverse_temperature": (0.02, 0.3)}
    recovery = kf.recover_parameters(FREE, task, params=params, participants=40, trials=[15, 30])
    assert ("under full feedback" in recovery.setting) != replayed
    assert pd.notna(recovery.sweep["rank_correlation"]).all()
    for _, simulated in calls:
        assert_shows_every_payoff(simulated)
