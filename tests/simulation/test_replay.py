"""Replaying a data set's own design."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.evaluation.designs import score_first_trials
from kfjax.evaluation.noise import replay_with_noise
from tests import studies
from tests.studies import SOFTMAX

MODEL, SCHEDULE = kf.preset("kf-softmax"), ["pay_1", "pay_2", "pay_3"]


@pytest.fixture(scope="module")
def real():
    """Awkward data in shuffled rows, with a column about the person and one about the old choices."""
    frame, rng = studies.table(), np.random.default_rng(1)
    frame[SCHEDULE] = rng.normal(size=(len(frame), 3))
    frame = frame.assign(group=frame["participant"] + "!", rt=rng.random(len(frame)))
    return studies.read(frame.sample(frac=1, random_state=0), schedule=SCHEDULE)


def test_only_the_free_choices_and_the_rewards_change(real):
    data = kf.simulate(MODEL, SOFTMAX, real)
    before, after = real.trials(), data.trials()
    assert data.participants == real.participants
    for name in "feedback", "scored", "first", "available":
        assert_array_equal(getattr(after, name), getattr(before, name))
    old, new = real.to_frame(), data.to_frame()
    kept = old["forced"] | old["choice"].isna()
    assert new["choice"][kept].equals(old["choice"][kept])
    assert (new["choice"][~kept] != old["choice"][~kept]).any()
    paid = np.take_along_axis(real.schedule, after.choice[..., None], -1)[..., 0]
    assert_array_equal(after.reward, np.where(before.feedback, paid, 0))


@pytest.mark.slow
def test_columns_about_the_old_choices_go_and_those_of_the_design_stay(real):
    frame = kf.simulate(MODEL, SOFTMAX, real).to_frame()
    assert "rt" not in frame
    design = ["group", "on_1", "on_2", "on_3", *SCHEDULE]
    assert frame[design].equals(real.to_frame()[design])
    model = MODEL.fix(noise_variance=kf.columns("noise_1"))
    params = {name: SOFTMAX[name] for name in model.parameters}
    assert kf.simulate(model, params, real).to_frame()["noise_1"].equals(real.to_frame()["noise_1"])


def test_more_participants_take_the_designs_in_turn(real):
    data, sources = kf.simulate(MODEL, SOFTMAX, real, participants=300), np.arange(300) % 3
    trials = data.trials()
    assert data.participants == list(range(1, 301))
    assert_array_equal(data.schedule, real.schedule[sources])
    assert_array_equal(trials.scored, real.trials().scored[sources])
    assert np.take_along_axis(trials.available, trials.choice[..., None], -1)[trials.choice >= 0].all()


def test_noise_is_added_to_a_schedule_of_means(real):
    noisy = kf.tasks.replay(real, noise_variance=4).draw(3000, 0).schedule
    assert_allclose((noisy[::3, :5] - real.schedule[0, :5]).var(), 4, rtol=0.04)


def test_a_replay_can_be_shortened_but_not_lengthened(real):
    assert_array_equal(kf.tasks.replay(real).with_trials(4).draw(3, 0).schedule, real.schedule[:, :4])
    with pytest.raises(ValueError, match="only 14 trials"):
        kf.tasks.replay(real).with_trials(15)


def test_data_without_a_schedule_borrow_the_payoffs_of_a_matching_task():
    data = studies.read(studies.table())
    with pytest.raises(kf.DataError, match="what the unchosen arms would have paid"):
        kf.simulate(MODEL, SOFTMAX, data)
    task = kf.tasks.stationary(arms=3, blocks=2, trials=8)
    borrowed = kf.tasks.replay(data, payoffs=task).draw(3, 0)
    assert_array_equal(borrowed.schedule[data.positions()], task.draw(3, 0).schedule[data.positions()])
    with pytest.raises(kf.DataError, match="3 arms and up to 14 trials"):
        kf.tasks.replay(data, payoffs=kf.tasks.restless()).draw(3, 0)
    with pytest.raises(kf.DataError, match="blocks do not start on the same trials"):
        kf.tasks.replay(data, payoffs=kf.tasks.restless(arms=3)).draw(3, 0)


def test_a_matched_task_finds_the_walk_behind_random_choices():
    task = kf.tasks.restless(decay=0.9, decay_center=20, innovation_variance=19, noise_variance=50)
    matched = kf.tasks.matched(task.draw(400, 0))
    assert_allclose([matched.mean, matched.variance, matched.noise_variance], [20, 100, 50], rtol=0.1)
    assert_allclose(matched.decay, 0.9, atol=0.02)
    found, expected = matched.draw(400, 1).schedule, task.draw(400, 1).schedule
    for lag in 1, 5, 50:
        assert_allclose(*(np.var(each[:, lag:] - each[:, :-lag]) for each in (found, expected)), rtol=0.05)


def in_other_units(shift, scale):
    """Random choices, a schedule of true means, and rewards whose noise has an SD of `scale`."""
    drawn = kf.tasks.restless(arms=3, noise_variance=0).draw(20, 0)
    frame, rng = drawn.to_frame(), np.random.default_rng(1)
    frame[SCHEDULE] = shift + scale * drawn.schedule.reshape(-1, 3)
    frame["reward"] = shift + scale * (frame["reward"] + rng.standard_normal(len(frame)))
    return kf.read(frame, schedule=SCHEDULE)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e6, 1), (-1e9, 1), (0, 1e-10)])
def test_replayed_and_matched_payoffs_follow_the_rewards_in_any_units(shift, scale):
    data, ordinary = in_other_units(shift, scale), in_other_units(0, 1)
    noise = replay_with_noise(data).draw(20, 1).schedule - data.schedule
    assert noise.std() / scale == pytest.approx(1, abs=0.05)
    moved, expected = (kf.tasks.matched(each).draw(20, 1).schedule for each in (data, ordinary))
    assert_allclose((moved - shift) / scale, expected, atol=0.01)


def test_one_wild_reward_does_not_set_everyones_matched_payoffs():
    frame = in_other_units(0, 1).to_frame()
    clean = kf.tasks.matched(kf.read(frame))
    frame.loc[7, "reward"] = 999_999
    wild = kf.tasks.matched(kf.Data(dataclasses.replace(clean.data.study, table=frame)))
    assert (wild.mean, wild.variance) == pytest.approx((clean.mean, clean.variance), rel=0.01)


def test_a_shortened_design_keeps_the_first_trials_in_time_of_interleaved_contexts():
    frame = pd.DataFrame(
        {"participant": 1, "pair": list("ABABBAAB"), "choice": [1, 2, 2, 1] * 2, "reward": 1.0}
    )
    options = {"context": "pair", "schedule": ["reward", "other"]}
    frame["other"] = 1.0
    short = kf.tasks.replay(kf.read(frame, **options)).with_trials(5).example()
    expected = kf.read(frame[:5], **options)
    assert score_first_trials(kf.read(frame, **options), 5).study.scored.tolist() == [True] * 5 + [False] * 3
    pd.testing.assert_frame_equal(short.to_frame(), expected.to_frame())
    for name in "choice", "first":
        assert_array_equal(getattr(short.trials(), name), getattr(expected.trials(), name))
