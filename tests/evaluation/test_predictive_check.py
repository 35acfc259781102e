import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from kfjax.evaluation import statistics as behaviour
from kfjax.evaluation.predictive_check import compare_statistics
from tests import plain, studies
from tests.evaluation.sticky import GUESS, PEOPLE, TASK, log_probabilities, stays


def test_statistics_skip_block_starts_missed_and_forced_trials():
    frame = pd.DataFrame(
        {
            "participant": 1,
            "block": [1] * 6 + [2] * 4,
            "choice": [1, 1, 1, np.nan, 1, 2, 2, 2, 1, 1],
            "reward": [1, 2, np.nan, np.nan, 5, 6, 7, 8, 9, 10],
            "forced": [False] * 6 + [True] + [False] * 3,
        }
    )
    data = kf.read(frame, block="block", forced="forced")
    trials, grid = data.flat_trials(), data.study.grid
    rates = {
        name: each.item()
        for name, each in behaviour.participant_means(grid, trials, trials.choice == 0).items()
    }
    assert rates == pytest.approx({"switch_rate": 2 / 6, "exploration_rate": 2 / 8, "mean_reward": 41 / 7})
    assert behaviour.learning_curve(trials).to_dict() == {1: 1, 2: 5, 3: 9, 4: 10, 5: 5, 6: 6}
    assert_allclose(behaviour.run_lengths(trials), np.array([3, 2, 3, 0, 0, 0]) / 8)


def test_guessing_is_rejected_and_its_simulations_are_binomial(data, fits):
    check = kf.predictive_check(fits["guess"], simulations=100)
    row, sd = check.table.loc["switch_rate"], 0.5 / np.sqrt(99 * PEOPLE)
    assert row["observed"] == pytest.approx(1 - stays(data).mean())
    assert row["simulated"] == pytest.approx(0.5, abs=0.3 * sd)
    assert check.simulations["switch_rate"].std() == pytest.approx(sd, rel=0.2)
    assert row["adjusted_p_value"] == 1 / 101
    assert list(check.table.index[check.table["rejected"]]) == ["switch_rate", "run_lengths"]
    assert "fails to reproduce the switch rate" in check.conclusion()
    runs = np.array([len(list(run)) for row in data.trials().choice for _, run in itertools.groupby(row)])
    share = runs[np.isin(runs, [3, 4])].sum() / runs.sum()
    assert check.curves["run_lengths"].loc["3–4", "observed"] == pytest.approx(share)


def test_the_true_model_passes_with_the_users_statistics_too(data, fits):
    statistics = {
        "spread": lambda table: table["reward"].std(),
        "arms": lambda table: table["choice"].value_counts(normalize=True),
    }
    check = kf.predictive_check(fits["sticky"], statistics=statistics, simulations=40)
    assert check.passed
    assert check.table.loc["spread", "observed"] == pytest.approx(data.trials().reward.std(ddof=1))
    assert_allclose(check.curves["arms"]["simulated"], 0.5, atol=0.01)
    assert_allclose(check.by_participant["switch_rate", "simulated"], 1 - stays(data).mean(axis=1), atol=0.03)


def test_a_true_model_is_rejected_one_time_in_twenty():
    rng, checks = np.random.default_rng(0), []
    for _ in range(200):
        runs = [{"one": rng.exponential(), "curve": pd.Series(rng.normal(size=8))} for _ in range(40)]
        checks.append(compare_statistics(runs[:1] * 39, runs[1:]).table["rejected"])
    rejected = pd.DataFrame(checks)
    assert rejected.any(axis=1).mean() == pytest.approx(0.05, abs=0.035)
    assert rejected.any().all()


def test_payoffs_are_asked_for_and_never_invented(data):
    bare = kf.read(data.to_frame())
    fit = kf.fit(GUESS, bare)
    with pytest.raises(kf.DataError, match="give a task"):
        kf.predictive_check(fit)
    with pytest.raises(kf.DataError, match="only invents payoffs"):
        kf.predictive_check(fit, kf.tasks.matched(bare))
    with pytest.raises(kf.DataError, match="the task has 4 arms"):
        kf.predictive_check(fit, kf.tasks.restless())
    check = kf.predictive_check(fit, TASK, simulations=40)
    assert check.table.loc["mean_reward", "simulated"] == pytest.approx(50, abs=0.6)


def test_a_statistic_that_cannot_be_used_is_explained(fits):
    with pytest.raises(KeyError, match="was given the columns"):
        kf.predictive_check(fits["guess"], statistics={"speed": lambda table: table["rt"].mean()})
    with pytest.raises(TypeError, match="must give a number"):
        kf.predictive_check(fits["guess"], statistics={"word": lambda _: "many"})
    with pytest.raises(ValueError, match="standard statistics"):
        kf.predictive_check(fits["guess"], statistics={"switch_rate": len})


def test_one_step_ahead_matches_the_binomial(data, fits):
    result, stayed = kf.one_step_ahead(fits["sticky"]), stays(data)
    rate = stayed.mean(axis=1)
    per_choice = np.exp((np.log(0.5) + log_probabilities(stayed, rate).sum(axis=1)) / 100)
    assert_allclose(result.table["per_choice"], per_choice)
    assert_allclose(result.table["accuracy"], (0.5 + 99 * np.maximum(rate, 1 - rate)) / 100)
    assert_allclose(result.table["predicted_switch_rate"], 1 - rate, atol=1e-4)
    assert_allclose(result.calibration["observed"], result.calibration["predicted"], atol=1e-4)


@pytest.mark.slow
def test_exploration_is_judged_by_the_beliefs_on_the_real_history():
    frame = studies.table().assign(pay_1=1.0, pay_2=0.0, pay_3=2.0)
    frame["reward"] = (frame["choice"].map({1: 1, 2: 0, 3: 2}) + frame["reward"] / 4).astype(float)
    fit = kf.fit(
        kf.preset("kf-softmax").fix(**studies.SOFTMAX),
        studies.read(frame, schedule=["pay_1", "pay_2", "pay_3"]),
    )
    steps = plain.everyone(frame, 3, plain.Kalman, plain.softmax, studies.SOFTMAX)
    explored = [
        [step.score < step.log_probabilities.max() - 1e-9 for step in each if step.score] for each in steps
    ]
    check, scored = kf.predictive_check(fit, simulations=40), fit.table["n_trials"]
    assert_allclose(check.by_participant["exploration_rate", "observed"] * scored, list(map(sum, explored)))
    assert "with noise of variance" in check.setting


@pytest.mark.slow
def test_a_kalman_model_without_perseveration_is_rejected_and_the_true_one_is_not():
    model = kf.preset("chakroun2020")
    truth = {"inverse_temperature": np.linspace(0.1, 0.25, 40), "exploration_bonus": 1, "perseveration": 8}
    data = kf.simulate(model, truth, kf.tasks.daw2006())
    true, wrong = (kf.predictive_check(kf.fit(each, data)) for each in (model, model.fix(perseveration=0)))
    assert true.passed
    assert wrong.table.loc[["switch_rate", "run_lengths"], "rejected"].all()
    assert wrong.table.loc["switch_rate", "lower"] > wrong.table.loc["switch_rate", "observed"]
