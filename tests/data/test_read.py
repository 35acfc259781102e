"""What each keyword of `kf.read` does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kfjax.data.reader import read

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
    with pytest.warns(UserWarning, match="2 missed trials.*'a'.*row 2") as caught:
        assert row(read(frame), "choice") == [0, 1, -1, -1, 1, 0]
    assert caught[0].filename == __file__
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


def test_skipped_arm_numbers_warn_unless_arms_are_listed():
    frame = table(choice=[1, 2, 4, 4])
    with pytest.warns(UserWarning, match="skip 3") as caught:
        assert read(frame).n_arms == 3
    assert caught[0].filename == __file__
    assert row(read(frame, arms=[1, 2, 3, 4]), "choice") == [0, 1, 3, 3]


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


@pytest.mark.parametrize(
    ("choice", "reward", "advice"),
    [
        (["left", "right", "timeout", "timeout"], [1, 2, NAN, 0], r'missing=\["timeout"\]'),
        ([1, 2, 3, 3], [1, 2, NAN, NAN], r"missing=\[3\]"),
        ([1, 2, 0, 0], [1, 2, -999, -999], r"missing=\[0\]"),
    ],
)
def test_a_choice_that_never_pays_is_pointed_out(choice, reward, advice):
    with pytest.warns(UserWarning, match=advice) as caught:
        read(table(choice=choice, reward=reward))
    assert caught[0].filename == __file__
    read(table(choice=choice, reward=reward), arms=sorted(set(choice)))


@pytest.mark.parametrize("role", ["reward", "schedule", "available"])
@pytest.mark.parametrize("names", [["right", "left"], ["payRight", "payLeft"], ["RIGHT_1", "LEFT_1"]])
def test_columns_named_for_the_arms_in_another_order_are_pointed_out(role, names):
    frame = table(choice=["left", "right"] * 2, **dict.fromkeys(names, 1))
    with pytest.warns(UserWarning, match=f"`{role}`.*suggest another") as caught:
        read(frame, **{role: names})
    assert caught[0].filename == __file__
    read(frame, **{role: names}, arms=["right", "left"])
