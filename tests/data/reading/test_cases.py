"""One small file for each kind of misreading, with the log-likelihood that a plain loop gives it."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from tests import plain

CASES = Path(__file__).parents[2] / "cases"
PARAMS = {
    "prior_mean": 50,
    "prior_variance": 100,
    "innovation_variance": 8,
    "noise_variance": 16,
    "inverse_temperature": 0.15,
    "exploration_bonus": 0.5,
    "perseveration": 4,
}
EPRIME = {"participant": "Subject", "choice": "Pick.RESP", "reward": "Points"}
PARTS = {"reward": ["gain", "loss"]}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("no_response.csv", {"missing": ["no response"]}, -5.800),
        ("new_arms_each_block.csv", {"block": "block", "offered": "chosen"}, -18.609),
        ("clicked_lists.csv", {}, -9.304),
        ("gain_and_loss.csv", PARTS | {"reward_as": "sum"}, -27.632),
        ("reward_code.csv", {"missing_reward": [-999]}, -9.061),
        ("running_total.csv", {"reward": "points", "reward_as": "running_total"}, -9.304),
        ("other_rows.csv", {"where": {"trial_type": "slot-choice"}}, -2.718),
        ("other_rows.csv", {"where": "choice", "trial": "trial_index"}, -2.718),
        ("lines_above_header.txt", EPRIME, -2.718),
        ("interleaved.csv", {"context": "pair"}, -4.784),
        ("interleaved.csv", {"context": "pair", "trial": "seen"}, -4.784),
        ("offered.csv", {"offered": ["left", "right"]}, -3.461),
        ("carry_over.csv", {"trial": ["session", "trial"]}, -2.718),
        # The other meaning, once it is stated, is not questioned.
        ("no_response.csv", {"arms": ["left", "right", "no response"]}, -10.916),
        ("new_arms_each_block.csv", {"block": "block", "arms": ["fish", "kite", "drum", "leaf"]}, -26.587),
        ("gain_and_loss.csv", PARTS | {"reward_as": "per_arm"}, -54.980),
        ("reward_code.csv", {"missing_reward": []}, -249.396),
        ("running_total.csv", {"reward": "points", "reward_as": "payoff"}, -51.183),
        ("other_rows.csv", {"where": {}}, -2.366),
        ("interleaved.csv", {"block": "pair", "context": []}, -5.545),
    ],
)
def test_log_likelihood(name, options, expected):
    data = kf.read(CASES / name, **options)
    trials = jax.tree.map(lambda array: array[0], data.trials())
    offered = {} if trials.available is None else dict(enumerate(trials.available.T, 1))
    frame = pd.DataFrame({f"on_{arm}": on for arm, on in offered.items()}, range(len(trials.choice))).assign(
        participant=1,
        block=trials.first.cumsum(),
        choice=np.where(trials.choice >= 0, trials.choice + 1, np.nan),
        reward=np.where(trials.feedback, trials.reward, np.nan),
    )
    assert len(data.participants) == 1
    found = plain.log_likelihood(frame, data.n_arms, plain.Kalman, plain.ucb, PARAMS)
    assert found == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stray_code.csv", {}, r"holds '5' on line 19.*missing=\[5\].*arms=\[1, 2, 3, 4, 5\]"),
        ("no_response.csv", {}, r'line 3.*missing=\["no response"\]'),
        ("timeout_code.csv", {}, r"never pays.*missing=\[3\].*arms=\[1, 2, 3\]"),
        ("new_arms_each_block.csv", {"block": "block"}, 'do not share their arms.*offered="chosen"'),
        ("gain_and_loss.csv", PARTS, 'reward_as="sum".*reward_as="per_arm"'),
        ("gain_and_loss.csv", {"reward": "gain"}, "'loss' holds '-250' on line 4.*reward_as=\"sum\""),
        ("reward_code.csv", {}, r"line 5.*missing_reward=\[-999\].*missing_reward=\[\]"),
        ("running_total.csv", {"reward": "points"}, 'only rises.*reward_as="running_total"'),
        ("other_rows.csv", {}, 'where={"trial_type": "slot-choice"}.*where={}'),
        ("interleaved.csv", {"block": "pair"}, 'context="pair"'),
        ("carry_over.csv", {}, r'trial=\["session", "trial"\]'),
        ("pasted_twice.csv", {"block": "block"}, "line 2 .* again on line 6.*pasted twice"),
        ("people_in_files", {}, 'participant="subject".*participant="file"'),
        ("two_sheets.xlsx", {}, "'group1' and 'group2'.*`sheet="),
        ("two_sheets.xlsx", {"sheet": "group3"}, "no sheet 'group3'.*`sheet`"),
        ("formulas.xlsx", {}, "formula without a stored value on row 4"),
        ("thousands.csv", {}, "'1.250' on line 2.*thousands or decimals"),
        ("damaged.xlsx", {}, "damaged"),
    ],
)
def test_refused(name, options, message):
    with pytest.raises(kf.DataError, match=message):
        kf.read(CASES / name, **options)


@pytest.mark.parametrize(
    ("name", "options", "participants"),
    [
        ("excel_default.csv", {}, ["José", "Müller"]),
        ("excel_unicode.txt", {}, ["José", "Müller"]),
        ("spaces.txt", {}, ["José", "Müller"]),
        ("two_sheets.xlsx", {"sheet": ["group1", "group2"]}, ["José", "Müller"]),
        ("two_sheets.xlsx", {"sheet": "group2"}, ["Müller"]),
        ("called_na.csv", {}, ["NA", "JB"]),
    ],
)
def test_read(name, options, participants):
    data = kf.read(CASES / name, **options)
    assert data.participants == participants
    assert data.trials().reward.tolist() == [[1.5, 2.25, 3, 4]] * len(participants)
    assert data.select(participants[0]).participants == participants[:1]


def test_what_was_stated_about_people_and_arms_is_read():
    assert kf.read(CASES / "people_in_files", participant="subject").participants == [1, 2, 3, 4]
    assert kf.read(CASES / "people_in_files", participant="file").participants == ["all1", "all2"]
    assert kf.read(CASES / "stray_code.csv", missing=[5]).arms == [1, 2, 3, 4]
    assert kf.read(CASES / "stray_code.csv", missing=[]).n_arms == 5
    assert kf.read(CASES / "timeout_code.csv", arms=[1, 2, 3]).n_arms == 3
    assert kf.read(CASES / "pasted_twice.csv", block="block", trial=[]).trials().first.sum() == 4


@pytest.mark.parametrize("source", ["bids", "bids/sub-*/func/*_events.tsv", "bids/sub-*"])
def test_runs_are_not_people(source):
    data = kf.read(CASES / source)
    assert data.participants == ["01", "02"]
    assert data.to_frame()["run"].tolist() == [1, 1, 1, 2, 2, 2] * 2
    assert data.trials().first.sum() == 2
    assert "Beliefs carry on across the column 'run'" in repr(data)
