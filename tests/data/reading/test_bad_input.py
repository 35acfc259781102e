"""Unusable tables raise a `DataError` that names the place and the remedy."""

import numpy as np
import pandas as pd
import pytest

from kfjax.data.reading import build
from kfjax.data.reading.read import read
from kfjax.errors import DataError

GOOD = {"participant": "a", "choice": [1, 2, 2, 1], "reward": [10.0, 20.0, 30.0, 40.0]}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"choice": "choise"}, "Did you mean 'choice'.*participant, choice, reward.*`choice`"),
        ({"reward": None, "pay": 1}, {}, "no reward column.*participant, choice, pay.*`reward`"),
        ({"participant": None}, {}, r"no participant column.*assign\(participant=1\)"),
        ({"participant": ["a", None, "a", "a"]}, {}, "blank on row 1.*Fill it in"),
        ({"participant": ["a", "a", "A", "A"]}, {}, "'A' on row 2.*letter case"),
        ({"choice": [1, 2, 3, 1]}, {"arms": [1, 2]}, "holds 3 on row 2.*`arms`.*`missing`"),
        ({"choice": [1, 2, "late", 1]}, {}, "'late' on row 2.*`missing`"),
        ({"choice": [1, 2, 0, 1], "reward": [1, 2, 0, 3]}, {}, r"row 2.*missing=\[0\]"),
        ({"choice": [1, 2, -1, 1], "reward": [1, 2, None, 3]}, {}, r"row 2.*missing=\[-1\]"),
        ({"choice": ["a", "b", 0, "a"], "reward": [1, 2, 0, 3]}, {}, r"row 2.*missing=\[0\]"),
        ({"choice": 1}, {}, "Every choice.*`arms`"),
        ({"choice": np.nan}, {}, "no choices"),
        ({"reward": [1, "lots", 3, 4]}, {}, "'lots' on row 1.*finite number"),
        ({"reward": [1, 2, np.inf, -np.inf]}, {}, "inf on row 2.*1 more row.*finite number"),
        ({"reward": ["1,234", "2", "3", "4"]}, {}, "'1,234' on row 0.*thousands or decimals"),
        ({"trial": [1, 2, 2, 3]}, {}, "'a' has trial 2 on row 1 and again on row 2.*renumber"),
        ({"trial": [1, 2, 1, 2]}, {}, "'a' has trial 1 on row 0 and again on row 2.*restart.*`block`"),
        ({"trial": [1, 2, 1, 2], "b": 1}, {"block": "b"}, "add its column to `block`"),
        ({"trial": [1, None, 3, 4]}, {}, "blank on row 1.*trial number"),
        ({"trial": [1, 2, 3, 10**9]}, {}, "does not seem to count trials.*row 3"),
        ({"trial": [0.1, 0.7, 1.3, 2.2]}, {}, 'gaps="ignore"'),
        ({"f": [1, 0, 2, 0]}, {"forced": "f"}, "holds 2 on row 2.*true or false"),
        ({"x": [1, 1, 1, 0], "y": 1}, {"available": ["x", "y"]}, "row 3.*was chosen"),
        ({"x": 1}, {"available": ["x"]}, "one column for each arm"),
        ({"x": [1, None, 1, 1], "y": 1}, {"schedule": ["x", "y"]}, "blank on row 1.*`schedule`"),
        ({"k": "choice"}, {"where": {"k": "choise"}}, "never holds 'choise'. Did you mean 'choice'"),
        ({"k": ["bandit", "learning"] * 2}, {"where": {"k": ["bandit", "lerning"]}}, "mean 'learning'"),
        ({}, {"where": "phase"}, "no column 'phase'.*`where`"),
        (
            {"choice": None, "deck": [1, 2, 2, 1], "trial": [1, 2, 1, 2], "Game": [1, 1, 2, 2]},
            {},
            r'kf.read\(source, choice="deck", block="Game"\)',
        ),
        ({}, {"where": 3}, "`where` takes a column"),
        ({}, {"reward_as": "total"}, "`reward_as` must be"),
        ({"l": [1, 1, 2, 2], "r": 3}, {"offered": ["l", "r"]}, "holds 2 on row 1.*not in the row's 'l', 'r'"),
        ({"choice": ["['a']", "['a', 'b']", "['b']", "[]"]}, {}, "row 1.*more than one arm.*`missing="),
        ({"choice": [0, 1, 1, 0]}, {"missing": [0]}, "If 0 is an arm, take it out of `missing`"),
        ({"s": list("xyxy"), "trial": [1, 1, 2, 2]}, {"trial": ["s", "trial"]}, "which came first"),
        ({}, {"forced": -1}, "`forced` must be"),
        ({}, {"gaps": "fill"}, "`gaps` must be"),
        ({}, {"arms": [1, 1, 2]}, "different labels"),
        ({}, {"arms": [1, 2], "missing": [2]}, "both `arms` and `missing`"),
        ({}, {"arms": range(10_001)}, "limit is 10,000"),
        ({}, {"choice": "reward", "reward": "reward"}, "both `choice` and `reward`"),
        ({}, {"choice": ["choice", "choice"]}, "takes one column"),
    ],
)
def test_refusals(columns, options, message):
    frame = pd.DataFrame({name: values for name, values in (GOOD | columns).items() if values is not None})
    before = frame.copy(deep=True)
    with pytest.raises(DataError, match=message):
        read(frame, **options)
    pd.testing.assert_frame_equal(frame, before)


def test_an_empty_table():
    with pytest.raises(DataError, match=r"empty.*one row for each trial"):
        read(pd.DataFrame(GOOD).iloc[:0])


def test_two_columns_of_one_name():
    with pytest.raises(DataError, match="More than one column is called 'reward'"):
        read(pd.DataFrame(GOOD)[["participant", "choice", "reward", "reward"]])


@pytest.mark.parametrize(
    ("name", "values"), [("x", np.arange(50) / 7), ("payoff", np.arange(50)), ("x", np.arange(1001))]
)
def test_rewards_passed_as_choices(name, values):
    with pytest.raises(DataError, match="looks like rewards"):
        read(pd.DataFrame({"participant": 1, name: values, "reward": 1}), choice=name)


def test_the_limit_on_padded_trials(monkeypatch):
    monkeypatch.setattr(build, "MAX_PADDED_TRIALS", 5)
    with pytest.raises(DataError, match="2 participants to the 3 trials of participant 'b'"):
        read(pd.DataFrame(GOOD).assign(participant=list("abbb")))


def test_a_source_of_another_type():
    with pytest.raises(TypeError, match="path, a list of paths or a data frame, not a dict"):
        read(GOOD)
