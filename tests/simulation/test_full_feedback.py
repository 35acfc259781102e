"""Tasks that show every arm, and the tables that come of simulating on them."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import Normal
from scipy import stats

import kfjax as kf
from kfjax.cli.main import main
from tests.studies import SOFTMAX

MODEL = kf.preset("kf-softmax")
NAN = np.nan
FRAME = pd.DataFrame(
    {
        "participant": 1,
        "choice": [1, 1, None, 1, 1, 1],
        "outcome": [2, 2, NAN, 2, NAN, 2],
        "rest": [3, NAN, NAN, 3, NAN, 3],
        "both": [1, 0, 0, 1, 0, 1],
        "a": 2,
        "b": 3,
    }
)


def real(**options):
    return kf.read(FRAME, unchosen="rest", arms=[1, 2], **options)


def assert_reads_back(data, **options):
    again = kf.read(data.to_frame(), **options)
    np.testing.assert_equal(again.trials(), data.trials())


@pytest.mark.parametrize("name", sorted({*kf.tasks.__all__} - {"replay", "matched", "gain_loss"}))
def test_every_task_shows_every_arm_and_keeps_its_payoffs(name):
    def make(**options):
        return getattr(kf.tasks, name)(*([np.eye(3)] if name == "from_means" else []), **options)

    full, partial = make(feedback="full").draw(2, 0), make().draw(2, 0)
    assert_array_equal(full.study.shown, partial.study.payoffs)
    assert partial.study.unchosen is None
    with pytest.raises(ValueError, match="'partial' or 'full', not 'all'"):
        make(feedback="all")


@pytest.mark.parametrize("task", [kf.tasks.replay, kf.tasks.matched])
@pytest.mark.parametrize(
    ("feedback", "n_shown"),
    [(None, [2, 1, 0, 2, 0, 2]), ("full", [2, 2, 0, 2, 0, 2]), ("partial", [1, 1, 0, 1, 0, 1])],
)
def test_a_repeated_design_keeps_its_feedback_unless_told_otherwise(task, feedback, n_shown):
    task = task(real(schedule=["a", "b"]), feedback=feedback)
    data = kf.simulate(MODEL, SOFTMAX, task, participants=8)
    assert_array_equal(data.trials().n_shown, [n_shown] * 8)
    assert_array_equal(task.example().trials().n_shown, [n_shown])
    shown = data.study.shown
    assert_array_equal(shown[~np.isnan(shown)], data.study.payoffs[~np.isnan(shown)])
    assert "rest" not in data.to_frame()  # though it is constant, as a condition would be
    assert ("both" in data.to_frame()) == (feedback is None)
    assert_reads_back(data)


def test_a_column_that_equals_one_arms_payoffs_by_chance_is_dropped():
    frame = FRAME.assign(choice=1, outcome=2, rest=3).drop(columns=["a", "b"])
    data = kf.simulate(MODEL, SOFTMAX, kf.read(frame, unchosen="rest", arms=[1, 2]), participants=8)
    assert "rest" not in data.to_frame()
    assert_reads_back(data, reward=["shown_reward_1", "shown_reward_2"], feedback="full")
    assert_reads_back(kf.simulate(MODEL, SOFTMAX, kf.tasks.replay(data, feedback="partial")))


def test_a_task_of_full_feedback_does_not_silently_supply_only_payoffs():
    data, task = kf.read(FRAME, arms=[1, 2]), kf.tasks.restless(arms=2, feedback="full")
    with pytest.raises(kf.DataError, match="only supplies the payoffs"):
        kf.tasks.replay(data, payoffs=task)
    assert kf.tasks.replay(data, payoffs=task, feedback="full").example().trials().n_shown.sum() == 8


def test_matched_payoffs_follow_the_unchosen_rewards_too():
    task = kf.tasks.restless(arms=2, decay=0.9, decay_center=20, innovation_variance=19, noise_variance=50)
    drawn = task.draw(100, 0)
    payoffs = drawn.study.payoffs  # an oracle chooses the larger, so the chosen rewards alone are biased
    frame = drawn.to_frame().assign(choice=payoffs.argmax(1), reward=payoffs.max(1), rest=payoffs.min(1))
    matched = kf.tasks.matched(kf.read(frame, unchosen="rest"))
    assert matched.mean == pytest.approx(payoffs.mean(), abs=1e-3)
    assert_allclose(
        [matched.variance * matched.decay, matched.variance + matched.noise_variance], [90, 150], rtol=0.1
    )


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.usefixtures("x64")
def test_sequences_are_as_frequent_as_the_filter_says():
    """With a forced trial, a missed one that teaches, an arm not on offer and a trial of partial feedback."""
    frame = pd.DataFrame({"participant": 1, "choice": [1, None, 2, 3, 1, 2], "both": [1, 1, 1, 0, 1, 1]})
    frame[["a", "b", "c"]] = [[2, 0, 1], [-1, 3, 0], [1, -1, 2], [0, 1, 2], [3, 1, 1], [1, 1, 1]]
    frame = frame.assign(on_a=1, on_b=1, on_c=[1, 1, 0, 1, 1, 1])
    per_arm = {"reward": list("abc"), "schedule": list("abc"), "available": ["on_a", "on_b", "on_c"]}
    design, n_participants = kf.read(frame, feedback="both", forced=1, **per_arm), 320_000
    data = kf.simulate(MODEL, SOFTMAX, design, participants=n_participants)
    sequence = (data.trials().choice + 1) @ 4 ** np.arange(6)
    _, first, counts = np.unique(sequence, return_index=True, return_counts=True)
    distinct = data.select(first + 1)
    probability = np.exp(kf.filter(MODEL, SOFTMAX, distinct).log_probability.sum(axis=1))
    assert_allclose(probability.sum(), 1, atol=1e-3)
    assert stats.chisquare(counts, n_participants * probability / probability.sum()).pvalue > 0.01
    partial = kf.read(distinct.to_frame(), feedback="partial", forced=1, available=per_arm["available"])
    other = np.exp(kf.filter(MODEL, SOFTMAX, partial).log_probability.sum(axis=1))
    assert stats.chisquare(counts, n_participants * other / other.sum()).pvalue < 1e-6


def responding(column):
    def response(belief, chosen):
        return {column: Normal(jnp.sum(chosen * belief.mean))}

    return kf.Model(kf.learners.KalmanFilter(), kf.rules.softmax, response=response)


@pytest.mark.slow
def test_another_models_responses_do_not_outlive_its_choices():
    frame = FRAME.assign(Rating=[NAN] * 5 + [1.0])  # one in a block, so that it never varies
    design = kf.read(frame, schedule=["a", "b"], arms=[1, 2])
    rated = kf.simulate(responding("rating"), SOFTMAX, design)
    assert rated.to_frame()["Rating"].notna().sum() == 1
    assert "Rating" not in kf.simulate(MODEL, SOFTMAX, rated).to_frame()
    with pytest.raises(kf.DataError, match="'outcome', which in these data is the reward column"):
        kf.simulate(responding("outcome"), SOFTMAX, design)


@pytest.mark.parametrize("option", [["--feedback", "full"], ["--task-option", "feedback=full"]])
def test_the_command_writes_a_file_that_reads_back(option, tmp_path):
    path, sizes = str(tmp_path / "full.csv"), ["--arms", "2", "--trials", "6", "--participants", "8"]
    params = ",".join(f"{name}={value}" for name, value in SOFTMAX.items())
    assert (
        main(["simulate", "--model", "kf-softmax", "--params", params, *sizes, *option, "--out", path]) == 0
    )
    data = kf.simulate(MODEL, SOFTMAX, kf.tasks.restless(arms=2, trials=6, feedback="full"), participants=8)
    for options in {}, {"reward": ["payoff_1", "payoff_2"], "feedback": "full"}:
        np.testing.assert_equal(kf.read(path, **options).trials(), data.trials())


@pytest.mark.parametrize("arms", [["a", "b", "C d"], [2, 10, 11]])
def test_the_arms_on_offer_read_back(arms, tmp_path):
    left, right = (np.array(arms, object)[each] for each in ([0, 1, 2, 0, 1, 2], [1, 2, 0, 2, 0, 1]))
    frame = FRAME.assign(left=left, right=right, choice=left, outcome=2.0, rest=3.0)
    design = kf.read(frame, offered=["left", "right"], unchosen="rest")
    data = kf.simulate(MODEL, SOFTMAX, kf.simulate(MODEL, SOFTMAX, design), seed=1)
    data.to_frame().to_csv(tmp_path / "simulated.csv", index=False)
    for source in data.to_frame(), tmp_path / "simulated.csv":
        again = kf.read(source)
        assert again.arms == data.arms
        np.testing.assert_equal(again.trials(), data.trials())
    reverse = kf.read(data.to_frame(), arms=data.arms[::-1])
    assert_array_equal(reverse.study.available, data.study.available[:, ::-1])
    assert kf.read(data.to_frame(), available=[], arms=arms).study.available is None


def test_the_designs_columns_are_kept_in_any_spelling():
    frame = FRAME.assign(told=["yes", "no", None, "no", "no", "no"], counts=[0, 0, 1, 1, 1, 1])
    frame = frame.assign(a=[2, 1, NAN, 4, 2, 2], correct=[1, 0, 0, 0, 1, 1])
    options = {"forced": "told", "scored": "counts", "schedule": ["a", "b"], "arms": [1, 2]}
    data = kf.simulate(MODEL, SOFTMAX, kf.read(frame, **options))
    assert_reads_back(data, **options)
    assert "correct" not in data.to_frame()


def test_filled_reward_columns_are_proposed_as_the_schedule():
    options = {"reward": ["a", "b"], "feedback": "both", "arms": [1, 2]}
    with pytest.raises(kf.DataError, match=r'`schedule=\["a", "b"\]`'):
        kf.tasks.replay(kf.read(FRAME, **options))
    with pytest.raises(kf.DataError, match=r"`schedule=\[\.\.\.\]`"):
        kf.tasks.replay(kf.read(FRAME.assign(b=FRAME["rest"]), **options))
