"""Simulated choices must be draws from the very probabilities that the likelihood gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kfjax as kf
from kfjax.models import labels
from kfjax.simulation import tasks
from kfjax.utils import workload
from tests import plain, studies
from tests.studies import KALMAN, SOFTMAX, UCB

MODIFIERS = {"lapse": 0.2, "perseveration": 1.0}
CASES = {
    "softmax": (kf.preset("kf-softmax"), SOFTMAX, plain.softmax, 3),
    "ucb": (kf.preset("kf-ucb", lapse=True, perseveration=True), UCB | MODIFIERS, plain.ucb, 3),
    "thompson": (
        kf.preset("kf-thompson", perseveration=True),
        KALMAN | {"perseveration": 1},
        plain.thompson,
        3,
    ),
    "epsilon-greedy": (
        kf.preset("kf-ucb-greedy", lapse=True),
        KALMAN | {"exploration_bonus": 0.7, "lapse": 0.2},
        plain.greedy_ucb,
        3,
    ),
    "hybrid": (
        kf.preset("kf-hybrid"),
        KALMAN | {"value_weight": 0.2, "directed_weight": 0.5, "random_weight": 0.4},
        plain.hybrid,
        2,
    ),
}
TASK = kf.tasks.restless(trials=12, decay_center=0, innovation_variance=0.1, noise_variance=1)


def short_design(arms):
    """Four trials with given payoffs, so that every sequence of choices can be listed. One is forced."""
    payoffs = np.array([[2.0, 0, 1], [1, 3, -1], [0, 1, 2], [1, 1, 1]])[:, :arms]
    frame = pd.DataFrame(
        [studies.row(kind, 1, 0.0, [True] * arms) for kind in ("free", "forced", "free", "free")]
    )
    frame.loc[2, "on_1"] = arms == 2
    schedule = [f"pay_{arm}" for arm in range(arms)]
    frame[schedule] = payoffs
    return frame.assign(participant=1, block=1), schedule


@pytest.mark.parametrize(
    ("model", "params", "rule", "arms"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.slow] * (name != "thompson"))
        for name, case in CASES.items()
    ],
)
def test_whole_sequences_are_as_frequent_as_they_are_likely(model, params, rule, arms):
    people, (frame, schedule) = 40_000, short_design(arms)
    choices = (
        kf.simulate(model, params, studies.read(frame, schedule=schedule), participants=people)
        .trials()
        .choice
    )
    sequences, counts = np.unique(choices, axis=0, return_counts=True)
    rewards = frame[schedule].to_numpy()[np.arange(4), sequences]
    played = pd.concat(
        frame.assign(participant=index, choice=sequence + 1, reward=rewards[index])
        for index, sequence in enumerate(sequences)
    )
    probability = np.exp(plain.log_likelihood(played, arms, plain.Kalman, rule, params))
    assert_allclose(probability.sum(), 1, atol=1e-6)
    assert stats.chisquare(counts, people * probability / probability.sum()).pvalue > 0.01


def test_the_reward_is_the_chosen_arms_payoff():
    data = kf.simulate(kf.preset("kf-softmax"), SOFTMAX, TASK, participants=5)
    trials = data.trials()
    assert data.participants == [1, 2, 3, 4, 5]
    assert_array_equal(trials.reward, np.take_along_axis(data.schedule, trials.choice[..., None], -1)[..., 0])
    assert_array_equal(kf.read(data.to_frame(), arms=data.arms).trials().choice, trials.choice)


def test_the_seed_decides_the_result_and_the_group_size_does_not():
    def choices(participants, seed):
        return (
            kf.simulate(kf.preset("kf-softmax"), SOFTMAX, TASK, participants=participants, seed=seed)
            .trials()
            .choice
        )

    many = choices(600, 1)
    assert_array_equal(choices(5, 1), many[:5])
    assert (choices(5, 2) != many[:5]).any()
    assert len(np.unique(many, axis=0)) > 590


def test_each_participant_plays_with_their_own_parameters():
    model, params = kf.preset("kf-softmax"), KALMAN | {"inverse_temperature": np.tile([0, 1e6], 50)}
    data = kf.simulate(model, params, TASK)
    exploited = kf.latents(model, params, data).groupby("participant")["exploited"].mean().to_numpy(float)
    assert (exploited[1::2] == 1).all()
    assert exploited[::2].mean() < 0.45


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        (SOFTMAX | {"prior_mean": [0, np.nan]}, {}, "NaN for participant 2"),
        (SOFTMAX | {"prior_mean": [0, 1]}, {"participants": 3}, "one for each of the 3 participants"),
        (SOFTMAX, {"participants": 0}, "`participants` must be a whole number"),
        (SOFTMAX, {"seed": -1}, "`seed` must be a whole number"),
    ],
)
def test_wrong_requests_are_refused(params, options, message):
    with pytest.raises(ValueError, match=message):
        kf.simulate(kf.preset("kf-softmax"), params, TASK, **options)


def test_a_condition_that_the_task_lacks_is_named_with_the_remedy():
    model = kf.preset("kf-softmax").vary(inverse_temperature="drug")
    with pytest.raises(kf.DataError, match=r"task does not give.*'drug'.*replay\(data, payoffs=task\)"):
        kf.simulate(model, SOFTMAX, TASK)


@pytest.mark.parametrize("task", ["restless", kf.tasks.restless])
def test_only_a_task_can_be_played(task):
    with pytest.raises(TypeError, match=r"kf\.tasks"):
        kf.simulate(kf.preset("kf-softmax"), SOFTMAX, task)


def test_a_fits_people_keep_their_labels_and_their_own_values():
    model, values = kf.preset("kf-softmax").fix(**KALMAN), {"inverse_temperature": np.array([0.0, 1e6])}
    params = labels.labelled(values, ["b", "a"])
    data = kf.simulate(model, params, TASK)
    assert data.participants == ["b", "a"] == data.to_frame()["participant"].unique().tolist()
    assert_array_equal(data.trials().choice, kf.simulate(model, values, TASK).trials().choice)
    for order, temperatures in (["a", "b"], [1e6, 0]), (["a"], [1e6]):
        design = data.select(order)
        expected = kf.simulate(model, {"inverse_temperature": np.array(temperatures)}, design)
        assert_array_equal(kf.simulate(model, params, design).trials().choice, expected.trials().choice)


@pytest.mark.parametrize(
    ("task", "participants", "message"),
    [
        (kf.tasks.restless(), 10**12, "the limit is 150,000"),
        (kf.tasks.grid(), 10**11, "the limit is 19,531"),
        (kf.tasks.restless(trials=10**12), 1, "the limit on trials × arms"),
        (
            kf.tasks.stationary(blocks=np.int32(10**9), trials=np.int32(10**9)),
            1,
            "the limit on trials × arms",
        ),
        (kf.tasks.restless(arms=10**12), 1, "the limit is 10,000"),
        (kf.tasks.replay(TASK.draw(2, 0)), 10**12, "too many to hold in memory"),
        (kf.tasks.matched(TASK.draw(2, 0)), 10**12, "too many to hold in memory"),
    ],
)
def test_a_study_past_the_limits_is_refused_before_it_is_drawn(task, participants, message):
    with pytest.raises(ValueError, match=message):
        kf.simulate(kf.preset("kf-softmax"), SOFTMAX, task, participants=participants)


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    whole = kf.simulate(kf.preset("kf-softmax"), SOFTMAX, TASK, participants=5)
    monkeypatch.setattr(workload, "_SIMULATED_AT_ONCE", 100)
    monkeypatch.setattr(tasks, "_CHUNK", 100)
    in_pairs = kf.simulate(kf.preset("kf-softmax"), SOFTMAX, TASK, participants=5)
    assert_array_equal(in_pairs.schedule, whole.schedule)
    assert_array_equal(in_pairs.trials().choice, whole.trials().choice)


def test_a_rule_that_gives_nan_is_refused_and_not_played_as_missed_trials():
    def rule(belief, *, inverse_temperature):
        return jax.nn.log_softmax(jnp.sqrt(1e4 - inverse_temperature) * belief.mean)

    model = kf.Model(kf.learners.KalmanFilter(), rule)
    with pytest.raises(ValueError, match="NaN for participant 2 on trial 1"):
        kf.simulate(model, KALMAN | {"inverse_temperature": [1, 1e5]}, TASK)
