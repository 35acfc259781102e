"""Predictive checks and recovery of studies that pay a win or a loss."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from kfjax.evaluation.designs import choose_task, describe_task
from kfjax.evaluation.reversals import find_reversals
from kfjax.evaluation.statistics import stay_and_shift

DELTA = kf.preset("delta-softmax").fix(prior_mean=0.5)
PEOPLE, TRIALS = 20, 100
REVERSING = np.where((np.arange(TRIALS) // 25 % 2)[:, None], [0.2, 0.8], [0.8, 0.2])


def played(probabilities, seed, *, schedule=True, stickiness=0.0):
    """Delta-rule learners by a plain loop, so that the simulator is not judged by itself."""
    rng, rows = np.random.default_rng(seed), []
    for person in range(PEOPLE):
        rate, temperature, values, last = rng.uniform(0.2, 0.6), rng.uniform(3, 8), np.full(2, 0.5), -1
        for chances in np.broadcast_to(probabilities, (TRIALS, 2)):
            last = np.argmax(temperature * values + stickiness * (np.arange(2) == last) + rng.gumbel(size=2))
            reward = int(rng.random() < chances[last])
            values[last] += rate * (reward - values[last])
            rows.append((person, last + 1, reward, *chances))
    frame = pd.DataFrame(rows, columns=["participant", "choice", "reward", "p_1", "p_2"])
    return kf.read(frame, schedule=["p_1", "p_2"]) if schedule else kf.read(frame.iloc[:, :3])


def test_staying_and_shifting_skip_new_blocks_hidden_rewards_and_arms_that_are_gone():
    columns = {
        "participant": 1,
        "block": [1] * 7 + [2] * 3,
        "choice": [1, 1, 2, 2, 2, 1, 2, 1, 2, 2],
        "reward": [1, 1, 0, np.nan, 0, 1, 1, 0, 0, 1],
        "open_1": [True] * 6 + [False] + [True] * 3,
        "open_2": True,
    }
    data = kf.read(pd.DataFrame(columns), block="block", available=["open_1", "open_2"])
    trials = data.flat_trials()
    rates = stay_and_shift(data.study.grid, trials, np.where(trials.feedback, trials.reward, np.nan))
    assert (rates["win_stay"].item(), rates["lose_shift"].item()) == (1 / 2, 2 / 4)


def test_accuracy_around_a_reversal_is_the_same_from_a_schedule_a_column_or_a_task():
    data, task = played(REVERSING, 0), kf.tasks.reversal(trials=TRIALS, reverse_every=25)
    correct = data.trials().choice == REVERSING.argmax(axis=1)
    expected = [correct[:, np.array([25, 50, 75]) + lag].mean() for lag in range(-5, 10)]
    frame = data.to_frame()
    designs = [
        kf.tasks.replay(data),
        kf.tasks.matched(kf.read(frame.assign(best_arm=np.where(frame["p_1"] > 0.5, 1, 2)))),
        kf.tasks.replay(kf.read(frame), payoffs=task),
    ]
    for design in designs:
        reversals = find_reversals(design)
        assert_allclose(reversals.accuracy(data.flat_trials()), expected)
        assert not reversals.follow_criterion(data.flat_trials())
    assert find_reversals(kf.tasks.replay(played([0.3, 0.1], 0))) is None


def test_reversals_that_wait_for_correct_choices_are_recognised():
    rng, rows = np.random.default_rng(0), []
    for person in range(5):
        best, streak = 1, 0
        for _ in range(60):
            choice = best if rng.random() < 0.8 else 3 - best
            rows.append((person, choice, int(rng.random() < 0.5), best))
            streak = streak + 1 if choice == best else 0
            best, streak = (3 - best, 0) if streak == 5 else (best, streak)
    data = kf.read(pd.DataFrame(rows, columns=["participant", "choice", "reward", "best_arm"]))
    assert find_reversals(kf.tasks.matched(data)).follow_criterion(data.flat_trials())


def test_a_check_of_wins_and_losses_has_their_statistics():
    data = played(REVERSING, 0)
    values = {"values": lambda table: table["reward"].isin([0, 1]).mean()}
    check = kf.predictive_check(kf.fit(kf.preset("random"), data), statistics=values, simulations=40)
    trials, table = data.trials(), check.table
    stayed, won = np.diff(trials.choice) == 0, trials.reward[:, :-1] == 1
    assert table.loc["win_stay", "observed"] == pytest.approx(np.mean(stayed, axis=1, where=won).mean())
    assert table.loc["lose_shift", "observed"] == pytest.approx(np.mean(~stayed, axis=1, where=~won).mean())
    assert_allclose(table.loc[["win_stay", "lose_shift", "values"], "simulated"], [0.5, 0.5, 1], atol=0.01)
    assert table.loc[["win_stay", "reversal_accuracy"], "rejected"].all()
    assert "Trials since a reversal" in [axes.get_xlabel() for axes in check.plot().axes]


def test_recovery_on_a_task_of_zeros_and_ones_pays_the_fitted_studys_rewards():
    frame = played([0.7, 0.3], 0, schedule=False).to_frame()
    fitted = SimpleNamespace(data=kf.read(frame.assign(reward=50 * frame["reward"] - 25)))
    for task in kf.tasks.reversal(), kf.tasks.bernoulli([0.3, 0.1]):
        assert np.unique(choose_task(task, fitted).draw(2, 0).schedule).tolist() == [-25, 25]
        assert describe_task(choose_task(task, fitted)).endswith("task that pays -25 or 25")
        assert choose_task(task, DELTA) is task
    assert choose_task(stated := kf.tasks.reversal(rewards=(-1, 1)), fitted) is stated


def rejections(studies):
    fits = (kf.fit(DELTA, each) for each in studies)
    return [not kf.predictive_check(fit, simulations=40, seed=seed).passed for seed, fit in enumerate(fits)]


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [True, False], ids=["probabilities", "no schedule"])
def test_over_60_studies_the_true_model_is_rarely_rejected_and_a_wrong_one_always(schedule):
    designs = [[0.3, 0.1], REVERSING]
    true = rejections(played(designs[seed % 2], seed, schedule=schedule) for seed in range(60))
    wrong = rejections(
        played(designs[seed % 2], seed, schedule=schedule, stickiness=1.5) for seed in range(6)
    )
    print(f"rejected: the true model in {sum(true)} of 60, the wrong one in {sum(wrong)} of 6")
    assert sum(true) <= 7
    assert all(wrong)


@pytest.mark.slow
def test_real_contexts_of_gains_and_losses_keep_their_rewards(shared):
    columns = {"reward": "outcome", "unchosen": "outcome_unchosen", "context": ["session", "context"]}
    data = kf.read(shared / "data/vrizzi2025.csv", **columns).select(range(1, 21))
    fit = kf.fit(DELTA.fix(prior_mean=0), data)
    again = kf.simulate(fit.model, fit.params, kf.tasks.matched(data))
    valence, payoffs = again.to_frame()["valence"].to_numpy(), again.study.payoffs
    assert_allclose([np.unique(payoffs[valence == sign]) for sign in (-1, 1)], [[-1, 0], [0, 1]])
    assert_allclose((payoffs + (valence < 0)[:, None]).mean(axis=0), [0.25, 0.75], atol=0.03)
    assert {"win_stay", "lose_shift"} < set(kf.predictive_check(fit, simulations=40).table.index)
    assert "imputed" in kf.recover_parameters(fit, participants=20).setting
