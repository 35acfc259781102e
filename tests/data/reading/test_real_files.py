import numpy as np
import pandas as pd
import pytest

from kfjax.data.reading.read import read
from kfjax.errors import DataError

GERSHMAN = {"participant": "subject", "block": "block"}
HORIZON = {"participant": "Subject", "block": "Block", "forced": 4}
WU = {"participant": "id", "block": ["context", "round"], "choice": "arm", "forced": 1}
VRIZZI = {"context": ["session", "context"], "unchosen": "outcome_unchosen"}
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
        ("vrizzi2025", VRIZZI, 169, [1, 2], 16, 169 * 320),
        ("piray2019", {"context": "cue"}, 44, [1, 2], 4, 44 * 480),
        ("cbm_example", {}, 40, [1, 2], 1, 40 * 100),
        ("horizon", HORIZON, 30, [0, 1], 80, 30 * 40 * (1 + 6)),
    ],
)
def test_published_data_read_as_described(
    shared, tmp_path, name, options, participants, arms, blocks, scored
):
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
    np.testing.assert_array_equal(
        np.array(arms)[trials.choice[data.positions()][chosen]], plain["choice"][chosen]
    )
    np.testing.assert_array_equal(trials.reward[data.positions()][chosen], plain["reward"][chosen])

    table, column = pd.read_csv(path, dtype=str, na_filter=False), options.get("participant", "participant")
    for number, (_, rows) in zip(range(6), table.groupby(column, sort=False), strict=False):
        rows.to_csv(tmp_path / f"p{number}.csv", index=False)
    folder = read(tmp_path, **options | {"participant": None, "arms": arms if len(arms) > 4 else None})
    np.testing.assert_equal(folder.trials(), data.select(data.participants[:6]).trials())


def test_people_who_share_an_id_are_not_made_one_by_their_blocks(shared):
    with pytest.raises(DataError, match=r"two people share this label.*`participant`"):
        read(shared / "data/speekenbrink2015.csv", **SPEEKENBRINK | {"participant": "id", "block": "block"})
