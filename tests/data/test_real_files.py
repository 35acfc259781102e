import numpy as np
import pandas as pd
import pytest

from kfjax.data.reader import read

GERSHMAN = {"participant": "subject", "block": "block"}
HORIZON = {"participant": "Subject", "block": "Block", "forced": 4}
WU = {"participant": "id", "block": ["context", "round"], "choice": "arm", "forced": 1}
SPEEKENBRINK = {"participant": "id2", "choice": "deck", "reward": "payoff"}


@pytest.mark.parametrize(
    ("name", "options", "participants", "arms", "blocks", "scored"),
    [
        ("speekenbrink2015", SPEEKENBRINK, 80, [1, 2, 3, 4], 1, 80 * 200),
        ("bahrami2020", {"participant": "id"}, 965, [1, 2, 3, 4], 1, 965 * 150 - 4934),
        ("gershman2018_exp1", GERSHMAN, 45, [1, 2], 20, 45 * 200),
        ("gershman2018_exp2", GERSHMAN, 44, [1, 2], 20, 44 * 200),
        ("tomov2020", GERSHMAN, 31, [1, 2], 32, 9719),
        ("wu2020", WU, 129, list(range(64)), 20, 129 * 20 * 19),
        ("horizon", HORIZON, 30, [0, 1], 80, 30 * 40 * (1 + 6)),
    ],
)
def test_published_data_read_as_described(shared, name, options, participants, arms, blocks, scored):
    path = shared / "data" / f"{name}.csv"
    data = read(path, **options)
    trials = data.trials()
    assert len(data.participants) == participants
    assert data.arms == arms
    assert trials.first.sum(axis=1).max() == blocks
    assert trials.scored.sum() == scored

    plain = pd.read_csv(path, skipinitialspace=True).rename(columns=str.lower)
    plain = plain.rename(columns={"deck": "choice", "arm": "choice", "payoff": "reward", "outcome": "reward"})
    chosen = plain["choice"].notna().to_numpy()
    np.testing.assert_array_equal(np.array(arms)[trials.choice[trials.choice >= 0]], plain["choice"][chosen])
    np.testing.assert_array_equal(trials.reward[data.positions()][chosen], plain["reward"][chosen])
