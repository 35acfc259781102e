"""What each keyword of `kf.read` does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kfjax.data.reading.read import read

NAN = np.nan


def table(**columns):
    """One person's four trials, with `columns` added or replaced; None removes one."""
    usual = {"participant": "a", "choice": [1, 2, 2, 1], "reward": [10.0, 20.0, 30.0, 40.0]}
    return pd.DataFrame({name: values for name, values in (usual | columns).items() if values is not None})


def row(data, field):
    return getattr(data.trials(), field)[0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["participant", "trial", "choice", "reward"],
        ["subjID", "trial", "choice", "outcome"],
        ["SUBJID", " Trial", "Choice ", "REWARD"],
    ],
)
def test_usual_names_are_found(names):
    data = read(pd.DataFrame([["a", 2, 1, 5.0], ["a", 1, 2, 7.0]], columns=names))
    assert data.to_frame().columns.tolist() == ["participant", "trial", "choice", "reward"]
    assert row(data, "reward") == [7, 5]


def test_participants_keep_their_order_and_short_ones_are_padded():
    data = read(table(participant=["z", "a", "z", "z"]))
    trials = data.trials()
    assert data.participants == ["z", "a"]
    assert_array_equal(trials.choice, [[0, 1, 0], [1, -1, -1]])
    assert_array_equal(trials.reward, [[10, 30, 40], [20, 0, 0]])
    assert_array_equal(trials.scored, [[1, 1, 1], [1, 0, 0]])
    assert_array_equal(trials.feedback, trials.scored)
    assert_array_equal(data.positions(), [[0, 1, 0, 0], [0, 0, 1, 2]])


def test_several_columns_can_name_a_participant():
    data = read(table(site=["x", "x", "y", "y"]), participant=["site", "participant"])
    assert data.participants == [("x", "a"), ("y", "a")]
    assert row(data.select(("y", "a")), "reward") == [30, 40]


def test_a_named_index_counts_as_columns():
    frame = table(trial=[4, 3, 2, 1]).set_index(["participant", "trial"])
    assert row(read(frame), "reward") == [40, 30, 20, 10]


def test_block_is_never_guessed():
    data = read(table(block=[1, 1, 2, 2]))
    assert row(data, "first") == [1, 0, 0, 0]
    assert data.to_frame()["block"].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("trial", [None, [1, 2, 3, 4], [1, 2, 1, 1]])
def test_a_block_label_that_comes_back_starts_a_new_block(trial):
    data = read(table(block=list("AABA"), trial=trial), block="block")
    assert row(data, "first") == [1, 0, 1, 1]
    assert row(data, "reward") == [10, 20, 30, 40]


@pytest.mark.parametrize("rows", [[0, 2, 1, 3], [1, 3, 0, 2], [3, 2, 1, 0]])
def test_blocks_that_were_interleaved_by_sorting_are_put_together_again(rows):
    data = read(table(block=list("AABB"), trial=[1, 2, 1, 2]).iloc[rows], block="block")
    assert row(data, "first") == [1, 0, 1, 0]
    assert row(data, "reward") == [10, 20, 30, 40]


def test_several_columns_can_name_a_block():
    data = read(table(day=[1, 1, 1, 2], game=[1, 1, 2, 2]), block=["day", "game"])
    assert row(data, "first") == [1, 0, 1, 1]


def test_a_gap_is_a_missed_trial_unless_ignored():
    frame = table(trial=[1, 2, 5, 6])
    assert row(read(frame), "choice") == [0, 1, -1, -1, 1, 0]
    assert "Skipped trial numbers count as 2 missed trials" in repr(read(frame))
    assert row(read(frame, gaps="ignore"), "choice") == [0, 1, 1, 0]
    assert row(read(frame.assign(b=[1, 1, 2, 2]), block="b"), "choice") == [0, 1, 1, 0]


def test_each_kind_of_trial_is_marked_and_counted():
    frame = table(choice=[1, NAN, 0, 2, 2, 1], reward=[1, NAN, 9, NAN, 5, 6], use=[1, 1, 1, 1, 0, 1])
    data = read(frame, missing=[0], forced=1, scored="use")
    assert row(data, "choice") == [0, -1, -1, 1, 1, 0]
    assert row(data, "reward") == [1, 0, 0, 0, 5, 6]
    assert row(data, "feedback") == [1, 0, 0, 0, 1, 1]
    assert row(data, "scored") == [0, 0, 0, 1, 0, 1]
    assert "6 trials: 2 scored, 1 forced, 1 left unscored, 2 missed" in repr(data)
    assert "1 choice without feedback" in repr(data)


@pytest.mark.parametrize("flags", [[True, False, True, False], [1, 0, 1, 0], ["yes", "No", "TRUE", "f"]])
def test_forced_is_a_column_or_a_count_in_each_block(flags):
    frame = table(b=[1, 1, 2, 2], f=flags)
    assert row(read(frame, forced="f"), "scored") == [0, 1, 0, 1]
    assert row(read(frame, forced=1, block="b"), "scored") == [0, 1, 0, 1]


def test_everything_per_arm_follows_the_order_of_arms():
    frame = table(one=[1, 2, 3, 4], two=[5, 6, 7, 8], has_one=[1, 0, 1, 1], has_two=1, reward=None)
    payoffs = ["two", "one"]
    data = read(frame, arms=[2, 1], reward=payoffs, schedule=payoffs, available=["has_two", "has_one"])
    assert row(data, "choice") == [1, 0, 0, 1]
    assert row(data, "reward") == [1, 6, 7, 4]
    assert row(data, "available") == [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert_array_equal(data.schedule, [[[5, 1], [6, 2], [7, 3], [8, 4]]])


@pytest.mark.parametrize(
    ("choices", "arms", "indices"),
    [
        (["arm10", "arm2", "arm1", "arm2"], ["arm1", "arm2", "arm10"], [2, 1, 0, 1]),
        (["left", " Left", "right", "left"], ["left", "right"], [0, 0, 1, 0]),
        (["10", "9.0", 9, 10.0], [9, 10], [1, 0, 0, 1]),
        (["f", "None", "j", ""], ["f", "j"], [0, -1, 1, -1]),
        ([True, False, True, True], [False, True], [1, 0, 1, 1]),
    ],
)
def test_default_arms_are_those_seen_sorted(choices, arms, indices):
    data = read(table(choice=choices))
    assert (data.arms, row(data, "choice")) == (arms, indices)


def test_other_columns_are_kept_and_a_clashing_name_is_marked():
    frame = table(deck=[3, 3, 4, 4], age=31)
    data = read(frame, choice="deck")
    assert data.to_frame().columns[4:].tolist() == ["choice_original", "age"]
    assert data.to_frame()["choice_original"].tolist() == [1, 2, 2, 1]
    assert_array_equal(data.trials(["deck"]).columns["deck"], [[3, 3, 4, 4]])


def test_the_callers_frame_and_the_data_never_change_each_other():
    frame = table(participant=[" b", "a", "a", " b"], trial=[2, 2, 1, 1], age=30.0).set_axis([9, 8, 7, 7])
    frame = frame.rename(columns={"choice": " Choice "})
    before = frame.copy(deep=True)
    data = read(frame)
    pd.testing.assert_frame_equal(frame, before)

    frame.iloc[0, [2, 4]] = -1.0
    copy = data.to_frame()
    copy.loc[0, ["reward", "age"]] = -1.0
    assert data.to_frame().loc[0, ["reward", "age"]].tolist() == [10, 30]
    with pytest.raises(ValueError, match="read-only"):
        data.trials().reward[0, 0] = 1


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_frames(lazy):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(
        {"participant": ["007"] * 3, "choice": [2, None, 1], "reward": [1.5, None, NAN]},
        schema_overrides={"participant": polars.Categorical},
    )
    data = read(frame.lazy() if lazy else frame)
    assert (data.participants, data.arms) == (["007"], [1, 2])
    assert (row(data, "choice"), row(data, "reward")) == ([1, -1, 0], [1.5, 0, 0])


def test_nullable_and_categorical_columns():
    frame = table(choice=[1, None, 2, 1], reward=[1.5, None, None, 2])
    data = read(frame.astype({"participant": "category", "choice": "Int64", "reward": "Float32"}))
    assert (row(data, "choice"), row(data, "feedback")) == ([0, -1, 1, 0], [1, 0, 0, 1])


trials = st.tuples(st.sampled_from([0, 1, 2, None]), st.none() | st.integers(-99, 99))
studies = st.lists(
    st.lists(st.lists(trials, min_size=1, max_size=4), min_size=1, max_size=3), min_size=1, max_size=3
)


@given(study=studies, restart=st.booleans(), random=st.randoms())
def test_shuffled_rows_give_the_trials_they_were_made_from(study, restart, random):
    rows, expected = [], {}
    for person, blocks in enumerate(study):
        expected[person] = []
        for block, events in enumerate(blocks):
            for within, (choice, reward) in enumerate(events):
                rows.append((person, block, within if restart else len(expected[person]), choice, reward))
                taught = choice is not None and reward is not None
                arm = -1 if choice is None else choice
                expected[person].append((arm, reward if taught else 0, taught, arm >= 0, within == 0))
    random.shuffle(rows)
    if restart:  # whole blocks in another order are a different session, not a shuffled one
        for person in expected:
            own = [each[1:3] for each in rows if each[0] == person]
            labels = dict.fromkeys(block for block, _ in own)
            whole = [each for label in labels for each in sorted(own) if each[0] == label]
            assume(own != whole or own == sorted(own))
    frame = pd.DataFrame(rows, columns=["participant", "block", "trial", "choice", "reward"])
    data = read(frame, block="block", arms=[0, 1, 2])
    length = max(map(len, expected.values()))
    padded = [expected[who] + [(-1, 0, 0, 0, 0)] * (length - len(expected[who])) for who in data.participants]
    assert_array_equal(np.stack(data.trials()[:5], axis=-1), padded)


@pytest.mark.parametrize("arms", [None, ["right", "left"]])
@pytest.mark.parametrize(
    "names", [["right", "left"], ["payRight", "payLeft"], ["RIGHT_1", "LEFT_1"], ["mu_R", "mu_L"]]
)
def test_columns_that_bear_the_arms_names_are_matched_by_name(names, arms):
    frame = table(choice=["left", "right"] * 2, **{names[0]: [1, 1, 0, 1], names[1]: [1, 0, 1, 0]})
    data = read(frame, reward=names, schedule=names, available=names, arms=arms)
    left = data.arms.index("left")
    assert row(data, "reward") == [1, 1, 1, 1]
    assert data.schedule[0, :, left].tolist() == data.trials().available[0, :, left].tolist() == [1, 0, 1, 0]


def test_columns_for_each_arm_name_one_that_nobody_chose():
    frame = table(choice=[1, 2, 4, 4], pay1=1, pay2=2, pay3=3, pay4=4)
    data = read(frame, reward=["pay1", "pay2", "pay3", "pay4"])
    assert (data.arms, row(data, "reward")) == ([1, 2, 3, 4], [1, 2, 4, 4])


@pytest.mark.parametrize(
    ("where", "rewards"),
    [
        ({"kind": "Task"}, [10, 40]),
        ({"kind": ["task", "test", "absent"]}, [10, 30, 40]),
        ({"kind": None}, [20]),
        ("kind", [10, 30, 40]),
        ({"real": True, "reward": "40.0"}, [40]),
        (["kind", {"real": False}], [30]),
        ({}, [10, 20, 30, 40]),
    ],
)
def test_where_keeps_rows_and_their_numbers_leave_no_gaps(where, rewards):
    frame = table(kind=["task", None, "test", "task"], real=[1, 0, 0, 1], trial=[1, 2, 3, 4])
    assert row(read(frame, where=where, arms=[1, 2]), "reward") == rewards


def test_a_practice_round_does_not_hide_a_missed_trial():
    frame = table(
        phase=["practice"] * 3 + ["task"] * 3, trial=[1, 2, 3, 1, 2, 4], choice=[1, 2] * 3, reward=1
    )
    assert row(read(frame, where={"phase": "task"}), "choice") == [1, 0, -1, 1]


def test_the_summary_names_people_without_trials():
    data = read(table(participant=list("aabb"), phase=list("xxyy")), where={"phase": "x"})
    assert "Left out 2 rows of 4" in repr(data)
    assert "No trials were left of 1 participant: b." in repr(data)


def test_contexts_are_gathered_and_keep_their_order_in_time():
    data = read(table(pair=list("BABA"), trial=[1, 2, 3, 4]).iloc[[3, 0, 2, 1]], context="pair")
    assert (row(data, "reward"), row(data, "first")) == ([10, 30, 20, 40], [1, 0, 1, 0])
    assert data.flat_trials().reward[data.study.time_order].tolist() == [10, 20, 30, 40]
    assert (
        data.trials().reward[data.positions()].tolist()
        == data.to_frame()["reward"].tolist()
        == [40, 10, 30, 20]
    )


def test_a_context_that_counts_its_own_trials_can_miss_one():
    frame = table(pair=list("ABABAB"), trial=[1, 1, 2, 2, 4, 3], choice=[1, 2] * 3, reward=1)
    assert row(read(frame, context="pair"), "choice") == [0, 0, -1, 0, 1, 1, 1]


def test_a_new_block_resets_every_context():
    frame = table(
        b=[1, 1, 1, 2, 2],
        pair=list("ABAAB"),
        trial=[1, 2, 3, 1, 2],
        choice=[1, 2, 1, 2, 1],
        reward=[5, 1, 4, 2, 3],
    )
    data = read(frame, block="b", context="pair")
    assert (row(data, "reward"), row(data, "first")) == ([5, 4, 1, 2, 3], [1, 0, 1, 1, 1])


@pytest.mark.parametrize(
    "sessions", [[9, 10], ["day9", "day10"], ["pre", "post"], ["2024-12-30", "2025-01-02"]]
)
def test_sessions_are_put_in_order_and_beliefs_carry_on(sessions):
    frame = table(session=np.repeat(sessions, 2), trial=[1, 2, 1, 2]).iloc[[3, 1, 2, 0]]
    data = read(frame, trial=["session", "trial"])
    assert (row(data, "reward"), row(data, "first")) == ([10, 20, 30, 40], [1, 0, 0, 0])
    assert data.to_frame()["trial"].tolist() == [2, 2, 1, 1]


def test_sessions_whose_names_show_no_order_keep_that_of_the_rows():
    frame = table(session=["placebo", "placebo", "drug", "drug"], trial=[1, 2, 1, 2])
    assert row(read(frame, trial=["session", "trial"]), "reward") == [10, 20, 30, 40]


def test_the_summary_says_when_beliefs_carry_across_a_block():
    frame = table(Block=[1, 1, 2, 2])
    assert "Beliefs carry on across the column 'Block'" in repr(read(frame))
    assert "carry on" not in repr(read(frame, block="Block"))


@pytest.mark.parametrize("choice", [["A", "C", "B", None], ["left", "right", "left", None]])
def test_offered_columns_name_the_arms_and_a_choice_may_name_the_side(choice):
    frame = table(choice=choice, stim_left=["A", "A", "B", "D"], stim_right=["B", "C", "C", "A"])
    data = read(frame, offered=["stim_left", "stim_right"])
    assert (data.arms, row(data, "choice")) == (list("ABCD"), [0, 2, 1, -1])
    assert row(data, "available") == [[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]]


def test_reward_columns_may_belong_to_the_sides_on_offer():
    sides = {"left": list("ABAB"), "right": list("BABA"), "pay_left": [1, 2, 3, 4], "pay_right": [5, 6, 7, 8]}
    frame = table(choice=list("AABB"), **sides)
    data = read(frame, offered=["left", "right"], reward=["pay_right", "pay_left"])
    assert row(data, "reward") == [1, 6, 7, 4]


def test_a_person_who_never_tries_an_arm_was_offered_what_others_chose_there():
    frame = table(participant=list("aaaabbbb"), b=[1, 1, 2, 2] * 2, choice=list("wxyzwwzz"), reward=1)
    available = read(frame, block="b", offered="chosen").trials().available
    assert_array_equal(available, [[[1, 1, 0, 0]] * 2 + [[0, 0, 1, 1]] * 2] * 2)


@pytest.mark.parametrize(
    ("columns", "options", "rewards"),
    [
        ({"reward": [0, 1, 1, 0]}, {"reward_as": "loss"}, [0, -1, -1, 0]),
        (
            {"x": [NAN, -5, NAN, -999]},
            {"reward": ["reward", "x"], "reward_as": "sum", "missing_reward": [-999]},
            [10, 15, 30, NAN],
        ),
        ({"reward": ["1", "hidden", "None", "4"]}, {"missing_reward": ["hidden"]}, [1, NAN, NAN, 4]),
        ({"reward": [0.1, 0.3, 0.2, 0.5]}, {"reward_as": "running_total"}, [0.1, 0.2, -0.1, 0.3]),
        ({"reward": [2005, 2007, 2004, 2009]}, {"reward_as": "running_total"}, [NAN, 2, -3, 5]),
        (
            {"reward": [5, NAN, 9, 13], "choice": [1, None, 2, 1]},
            {"reward_as": "running_total"},
            [5, NAN, 4, 4],
        ),
        (
            {"reward": [5, 9, 6, 11], "b": [1, 1, 2, 2]},
            {"reward_as": "running_total", "block": "b"},
            [5, 4, 6, 5],
        ),
        (
            {"reward": [5, 9, 15, 20], "b": [1, 1, 2, 2]},
            {"reward_as": "running_total", "block": "b"},
            [5, 4, 6, 5],
        ),
        (
            {"reward": [5, 9, 15, 20], "b": [1, 2, 2, 2]},
            {"reward_as": "running_total", "where": {"b": 2}},
            [4, 6, 5],
        ),
    ],
)
def test_what_the_reward_columns_hold(columns, options, rewards):
    assert_array_equal(read(table(**columns), **options).to_frame()["reward"], rewards)
