"""The scale of the defaults is the mean and SD of the rewards, without any strays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf

RNG = np.random.default_rng(0)
CLEAN = {
    "normal": RNG.normal(50, 15, 2000),
    "few": RNG.normal(50, 15, 8),
    "long tail": RNG.lognormal(0, 1.5, 2000),
    "binary": np.arange(2000) % 2,
    "rare wins": np.arange(2000) < 3,
    "rare wins with rounding error": np.repeat([0.3, 0.1 + 0.2, 1], [1200, 797, 3]),
    "Iowa gambling task": np.repeat([100, 50, 0, -50, -200, -250, -1150], [700, 900, 200, 80, 70, 40, 10]),
    "its losses": np.repeat([0, -50, -150, -250, -350, -1250], [1500, 300, 80, 80, 30, 10]),
}


def scales(rewards):
    frame = pd.DataFrame({"participant": 1, "choice": 1 + np.arange(len(rewards)) % 2, "reward": 0.0})
    study = kf.read(frame).study
    data = kf.Data.from_record(study.fields() | {"table": study.table.assign(reward=1.0 * rewards)})
    found = kf.preset("kf-ucb").resolve(data).scales
    return found.center, found.reward


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("strays", [[], [999999], [-1e300, 999999]])
@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (-0.01, 300)])
def test_strays_leave_the_scale_of_the_other_rewards(name, strays, factor, shift):
    clean = factor * CLEAN[name] + shift
    found = scales(np.append(clean, factor * np.array(strays) + shift))
    assert_allclose(found, [clean.mean(), clean.std()], rtol=1e-12)


def test_a_smaller_code_and_a_whole_person_of_strays_are_left_out_too():
    clean = CLEAN["normal"]
    for strays in [-999] * 5, [999999] * 200:
        assert_allclose(scales(np.append(clean, strays)), [clean.mean(), clean.std()], rtol=1e-12)
