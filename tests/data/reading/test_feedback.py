"""Full feedback: what each arm showed, from each layout of a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

import kfjax as kf
from kfjax.storage import archive
from tests.data.reading.test_cases import CASES, PARAMS

NAN = np.nan
PAYS = ["pay_1", "pay_2"]
SHOWN = np.array([[4, 7], [5, 6.5], [3, 8], [9, 2]])


def table(**columns):
    """The same four trials in both layouts."""
    own = {"participant": 1, "choice": [1, 2, 2, 1], "reward": [4, 6.5, 8, 9], "rest": [7, 5, 3, 2]}
    return pd.DataFrame(own | dict(zip(PAYS, SHOWN.T, strict=True)) | columns)


def shown(source, **options):
    return kf.read(source, **options).study.shown


def plain_loop(rows, params):
    """UCB with perseveration on two arms. Each row is the chosen arm's index and what each arm showed."""
    mean, variance = np.full(2, float(params["prior_mean"])), np.full(2, float(params["prior_variance"]))
    total, last = 0.0, np.zeros(2)
    for choice, rewards in rows:
        variance = variance + params["innovation_variance"]
        value = mean + params["perseveration"] * last + params["exploration_bonus"] * np.sqrt(variance)
        total += log_softmax(params["inverse_temperature"] * value)[choice]
        last = np.eye(2)[choice]
        for arm in np.flatnonzero(~np.isnan(rewards)):
            gain = variance[arm] / (variance[arm] + params["noise_variance"])
            mean[arm] += gain * (rewards[arm] - mean[arm])
            variance[arm] *= 1 - gain
    return total


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("feedback", "expected"), [("full", -1.678), ("partial", -2.491), (None, -2.491)])
def test_the_small_case(feedback, expected):
    data = kf.read(CASES / "full_feedback.csv", reward=PAYS, feedback=feedback)
    found = kf.log_likelihood(kf.preset("kf-ucb", perseveration=True), PARAMS, data)
    assert found == pytest.approx([expected], abs=5e-4)
    assert ('`feedback="full"`' in str(data)) == (feedback is None)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.usefixtures("x64")
def test_vrizzi2025_matches_a_plain_loop(shared):
    path = shared / "data/vrizzi2025.csv"
    values = [0.1, 1.0, 0.02, 0.5, 3.0, -0.3, 0.2]
    params, expected = dict(zip(PARAMS, values, strict=True)), {}
    for (participant, _, _), rows in pd.read_csv(path).groupby(["participant", "session", "context"]):
        choice, outcomes = rows["choice"].to_numpy() - 1, rows[["outcome", "outcome_unchosen"]].to_numpy()
        by_arm = np.where(choice[:, None] == 0, outcomes, outcomes[:, ::-1])
        expected[participant] = expected.get(participant, 0) + plain_loop(
            zip(choice, by_arm, strict=True), params
        )
    for options in {"context": ["session", "context"]}, {"block": "session", "context": "context"}:
        data = kf.read(path, unchosen="outcome_unchosen", **options)
        found = kf.log_likelihood(kf.preset("kf-ucb", perseveration=True), params, data)
        assert_allclose(found, [expected[label] for label in data.participants], rtol=0, atol=1e-8)
        assert data.schedule is None  # half the contexts hide the other arm


@pytest.mark.parametrize(
    "options",
    [
        {"reward": PAYS, "feedback": "full"},
        {"reward": PAYS[::-1], "feedback": "full", "forced": 2},
        {"unchosen": "rest"},
        {"unchosen": "rest", "feedback": "full", "context": "pair"},
    ],
)
def test_every_layout_gives_the_same_rewards_and_they_are_the_schedule(options):
    data = kf.read(table(pair=list("abab")), **options)
    assert_array_equal(data.study.shown, SHOWN)
    assert_array_equal(data.schedule[data.positions()], SHOWN)
    assert_array_equal(data.trials().n_shown, [[2, 2, 2, 2]])
    assert "unchosen arms were shown, and learn, on 4 trials\n" in str(data)
    assert_array_equal(shown(table(pair=list("abab")), reward_as="loss", **options), -SHOWN)


@pytest.mark.parametrize("layout", [{"reward": PAYS}, {"unchosen": "rest"}])
@pytest.mark.parametrize("both", [[1, 0, 0, 1], ["Complete", "partial", "partial", "full"]])
def test_a_column_says_which_trials_had_full_feedback(layout, both):
    data = kf.read(table(both=both), feedback="both", **layout)
    assert_array_equal(data.study.shown, [[4, 7], [NAN, 6.5], [NAN, 8], [9, 2]])
    assert data.schedule is None


def test_a_missed_trial_teaches_only_where_each_reward_has_its_arm():
    frame = table(choice=[1, None, 2, 1], both=[1, None, 1, 1])
    data = kf.read(frame, reward=PAYS, feedback="full")
    assert_array_equal(data.study.shown, SHOWN)
    assert "on 4 trials; 1 missed" in str(data)
    assert np.isnan(shown(frame, reward=PAYS, feedback="both")[1]).all()
    data = kf.read(frame, unchosen="rest")
    assert np.isnan(data.study.shown[1]).all()
    assert "'rest' is not used on 1 missed trial" in str(data)
    assert data.schedule is not None


def test_a_blank_or_a_code_was_not_shown():
    frame = table(reward=[NAN, 6.5, 8, 9], rest=[7, -999, "hidden", None])
    data = kf.read(frame, unchosen="rest", missing_reward=[-999, "hidden"])
    assert_array_equal(data.study.shown, [[NAN, 7], [NAN, 6.5], [NAN, 8], [9, NAN]])
    data = kf.read(table(rest=NAN), unchosen="rest")
    assert data.study.unchosen is None
    assert "only the chosen arms learn" in str(data)


def test_a_stated_schedule_is_kept():
    data = kf.read(table(mu_1=5, mu_2=6), unchosen="rest", schedule=["mu_1", "mu_2"])
    assert_array_equal(data.schedule[0], [[5, 6]] * 4)


def test_two_of_many_arms_on_offer():
    sides = {"left": list("abca"), "right": list("bcab"), "pay_left": SHOWN[:, 0], "pay_right": SHOWN[:, 1]}
    frame, offered = table(choice=list("acaa"), **sides), ["left", "right"]
    expected = [[4, 7, NAN], [NAN, 5, 6.5], [8, NAN, 3], [9, 2, NAN]]
    for layout in {"unchosen": "rest"}, {"reward": ["pay_right", "pay_left"], "feedback": "full"}:
        data = kf.read(frame, offered=offered, **layout)
        assert_array_equal(data.study.shown, expected)
        assert data.schedule is not None
    every = frame.assign(a=1, b=[2, 3, 2, 4], c=5)
    data = kf.read(every, offered=offered, reward=list("abc"), feedback="full")
    assert_array_equal(data.trials().n_shown, [[3] * 4])
    assert "4 showing an arm that was not on offer" in str(data)


def test_sums_and_running_totals():
    parts = table(gain=[5, 6.5, 9, 9], loss=[1, 0, 1, 0], rest_gain=[7, 6, 3, 4], rest_loss=[0, 1, None, 2])
    for unchosen in "rest", ["rest_gain", "rest_loss"]:
        assert_array_equal(shown(parts, reward=["gain", "loss"], reward_as="sum", unchosen=unchosen), SHOWN)
    totals = table(reward=[4, 10.5, 18.5, 27.5])
    assert_array_equal(shown(totals, reward_as="running_total", unchosen="rest"), SHOWN)


def test_files_with_decimal_commas_select_and_save(tmp_path):
    for name, scale in ("a", 1), ("b", 0.5):
        frame = table(rest=np.array([7, 5, 3, 2]) * scale).drop(columns="participant")
        frame.to_csv(tmp_path / f"{name}.csv", sep=";", decimal=",", index=False)
    data = kf.read(tmp_path, unchosen="rest").select(["b", "a"])
    assert_array_equal(data.trials().unchosen_reward.sum(axis=2), [[3.5, 2.5, 1.5, 1], [7, 5, 3, 2]])
    archive.write(tmp_path / "saved", "data", data.to_record())
    loaded = kf.Data.from_record(archive.read(tmp_path / "saved")[1])
    np.testing.assert_equal(loaded.trials(), data.trials())
    assert (str(loaded), loaded.study.outcome_columns) == (str(data), ("rest",))


@pytest.mark.parametrize("layout", [{"reward": PAYS, "feedback": "full"}, {"unchosen": "rest"}])
def test_rewards_on_a_row_of_their_own(layout):
    rows = [table()[["participant", "choice"]], table().drop(columns="choice")]
    log = pd.concat(rows).sort_index(kind="stable").reset_index(drop=True)
    assert_array_equal(shown(log, where="choice", **layout), SHOWN)


@pytest.mark.parametrize("name", ["outcome_unchosen", "forgonePayoff", "other_reward", "Foregone"])
def test_an_unused_column_of_unchosen_rewards_gets_a_warning(name):
    frame = table().rename(columns={"rest": name})
    with pytest.warns(UserWarning, match=f'`unchosen="{name}"`.*`feedback="partial"`') as caught:
        data = kf.read(frame)
    assert Path(caught[0].filename) == Path(__file__)
    assert data.study.unchosen is None
    assert name in data.study.notes[0]
    assert kf.read(frame, feedback="partial").study.notes == ()


@pytest.mark.parametrize(
    "columns",
    [{"unchosen": 1}, {"other_reward_prob": 0.5}, {"outcome_unchosen": NAN}, {"reward_1": 1, "reward_2": 2}],
)
def test_other_columns_get_no_warning(columns):
    assert kf.read(table(**columns)).study.notes == ()


OTHER = {"unchosen": "rest"}
FULL = {"reward": PAYS, "feedback": "full"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"feedback": "full"}, "one column for each arm, or name the other arm's as `unchosen`"),
        ({}, FULL | {"reward_as": "sum"}, "only the chosen arm's"),
        ({}, {"feedback": True}, '"full", "partial" or a true/false column'),
        ({}, {"feedback": "ful"}, "no column 'ful'"),
        ({}, {"feedback": "Full"}, "no column 'Full'.*`feedback=\"full\"`"),
        ({}, {"offered": "Chosen"}, '`offered="chosen"`'),
        ({"rest": [2, 1, 1, 2]}, OTHER, 'label of the other arm.*`reward_as="payoff"`'),
        ({"rest": [1, 2, 2, 1]}, OTHER, "label of the chosen arm"),
        ({"full": [1, 0, 1, 0]}, FULL, "Rename that column"),
        ({"both": [1, None, 1, 1]}, OTHER | {"feedback": "both"}, "'both' is blank on row 1"),
        ({}, OTHER | {"feedback": "partial"}, "Give only one"),
        ({}, OTHER | {"reward": PAYS}, "in place of `unchosen`"),
        ({}, {"unchosen": PAYS}, "takes one column"),
        ({}, {"unchosen": "reward"}, "cannot also be `unchosen`"),
        ({}, OTHER | {"arms": [1, 2, 3]}, "exactly two arms on offer.*`offered` or `available`"),
        ({"rest": [7, "x", 3, 2]}, OTHER, "'rest' holds 'x' on row 1"),
        ({"rest": [7, -999, 3, 2]}, OTHER, r"missing_reward=\[-999\]"),
        ({"rest": 99}, OTHER, r"missing_reward=\[99\]"),
        ({"pay_1": [4, -999, 3, 9]}, FULL, r"'pay_1' holds -999 on row 1"),
        ({"complete_feedback": [1, 0, 0, 1]}, OTHER, '`feedback="complete_feedback"`.*`feedback="full"`'),
        ({"shown_reward_1": 1, "shown_reward_2": 2}, {}, "give the chosen arm another reward"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(kf.DataError, match=message):
        kf.read(table(**columns), **options)


def test_a_zero_that_only_unchosen_arms_pay_is_doubted():
    rng = np.random.default_rng(0)
    reward, rest = rng.integers(20, 80, (2, 40))
    columns = {"choice": rng.integers(1, 3, 40), "reward": reward, "rest": rest * (np.arange(40) % 2)}
    frame = pd.DataFrame({"participant": 1, **columns})
    with pytest.raises(kf.DataError, match=r"`missing_reward=\[0\]`"):
        kf.read(frame, **OTHER)
    assert kf.read(frame, missing_reward=[0], **OTHER).trials().n_shown.sum() == 60
    assert kf.read(frame, missing_reward=[], **OTHER).trials().n_shown.sum() == 80


def test_rewards_may_equal_the_arms_labels():
    frame = table(rest=[2, 1, 1, 2])
    assert kf.read(frame, reward_as="payoff", **OTHER).study.unchosen is not None
    assert kf.read(frame.assign(reward=frame["choice"]), **OTHER).study.unchosen is not None
    assert kf.read(frame.assign(reward=[1, 1, 2, 2]), **OTHER).study.unchosen is not None


def interleave(frame, *rows):
    """A log with several rows for each trial, each of which has some of the columns."""
    parts = [frame[["participant", *names]] for names in rows]
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


@pytest.mark.parametrize(
    "rows", [(["choice", "reward"], ["rest", "both"]), (["choice"], ["reward"], ["rest"], ["both"])]
)
@pytest.mark.parametrize("rest", [[7, 5, 3, 2], [None, 5, None, None]])
def test_unchosen_rewards_on_a_row_of_their_own(rows, rest):
    frame, options = table(rest=rest, both=[1, 1, 0, 1]), OTHER | {"feedback": "both"}
    data = kf.read(interleave(frame, *rows), where="choice", **options)
    assert_array_equal(data.study.shown, shown(frame, **options))
    assert "'rest' was taken from" in str(data)


def test_unchosen_rewards_are_not_taken_from_another_trial():
    with pytest.raises(kf.DataError, match="'rest' is blank on every row that `where` keeps"):
        kf.read(interleave(table(), ["rest"], ["choice", "reward"]), where="choice", **OTHER)
    frame = table(choice=[1, 1, 2, 2], rest=[None, 5, None, 2], kind=list("abab"))
    for log in frame, interleave(frame, ["choice", "reward", "kind"], ["rest"]):
        assert kf.read(log, where={"kind": "a"}, **OTHER).study.unchosen is None
