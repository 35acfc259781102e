"""The sequential updates against Gaussian-process regression by a direct solve."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import plain, studies

POSITIONS = np.random.default_rng(0).uniform(0, 4, (20, 2))
PARAMS = {"prior_mean": 0.5, "prior_variance": 4.0, "noise_variance": 0.3, "length_scale": 1.3}
TEMPERATURE = {"inverse_temperature": 1.0}


def assert_beliefs(model, params, frame, arms, expected, **layout):
    latents = kf.latents(model, params | TEMPERATURE, studies.read(frame))
    learner = functools.partial(plain.GaussianProcess, positions=POSITIONS[:arms], **layout)
    people = plain.everyone(frame, arms, learner, plain.softmax, expected | TEMPERATURE)
    mean, variance, log_p, _, gain, _ = zip(*(step for person in people for step in person), strict=True)
    for name, values in {"mean": mean, "variance": variance, "probability": np.exp(log_p)}.items():
        assert_allclose(latents.filter(regex=f"^{name}_"), values, atol=1e-10)
    assert_allclose(latents["gain"], gain, atol=1e-10)


# A block with fewer trials than arms is stored in another way, and many arms are batched in another way.
@pytest.mark.parametrize(
    ("kernel", "arms"),
    [
        ("rbf", 20),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("matern12", 3), ("matern32", 12), ("matern52", 3)]
        ),
    ],
)
def test_beliefs_are_those_of_a_direct_solve(kernel, arms):
    model = kf.preset("gp-softmax", positions=POSITIONS[:arms], kernel=kernel)
    assert_beliefs(model, PARAMS, studies.table(arms=arms), arms, PARAMS, kernel=kernel)


@pytest.mark.slow
def test_a_block_keeps_the_prior_that_it_started_with():
    model = kf.preset("gp-softmax", positions=POSITIONS[:3]).vary(length_scale="condition")
    model = model.fix(
        prior_variance=kf.columns("noise_1", "noise_2", "noise_3"), noise_variance=kf.per_arm(1, 2, 3)
    )
    params = {"prior_mean": 0.5, "length_scale[easy]": 0.7, "length_scale[hard]": 3.0}
    expected = {
        "prior_mean": 0.5,
        "prior_variance": lambda row: [row["noise_1"], row["noise_2"], row["noise_3"]],
        "noise_variance": [1, 2, 3],
        "length_scale": lambda row: params[f"length_scale[{row['condition']}]"],
    }
    assert_beliefs(model, params, studies.table(), 3, expected)


def beliefs(choices, rewards, **params):
    data = kf.read(pd.DataFrame({"participant": 1, "choice": choices, "reward": rewards}), arms=[1, 2, 3])
    model = kf.preset("gp-softmax", positions=[0, 1, 2], kernel="matern52")
    filtered = jax.device_get(kf.filter(model, PARAMS | TEMPERATURE | params, data))
    return filtered.mean[0], filtered.variance[0]


def test_a_vague_prior_goes_on_learning_in_single_precision():
    rewards = np.repeat([0.0, 10.0], 6)
    mean, _ = beliefs([1] * 12, rewards, prior_mean=0, prior_variance=1e4, noise_variance=1)
    assert_allclose(mean[1:, 0], np.cumsum(rewards)[:-1] / np.arange(1, 12), atol=0.01)


@pytest.mark.parametrize("double", [False, True])
def test_without_noise_an_arm_is_certain_after_one_reward(double):
    with jax.enable_x64(double):
        mean, variance = beliefs([1, 2, 3] * 4, [3.0, -1, 2] + [9.0] * 9, noise_variance=0)
    assert_allclose(mean[3:], [[3, -1, 2]] * 9, atol=1e-5)
    assert_allclose(variance[3:], 0, atol=1e-5)


def test_a_length_scale_of_zero_makes_the_arms_independent():
    mean, variance = beliefs([1] * 12, 2.0, length_scale=0)
    assert_allclose(mean[:, 1:], 0.5)
    assert_allclose(variance[:, 0], 1 / (1 / 4 + np.arange(12) / 0.3), rtol=1e-4)


def placed(x):
    frame = pd.DataFrame({"participant": 1, "choice": [2, 1, 3, 1], "reward": [1.0, 2, 3, 4], "x": x})
    return kf.preset("gp-ucb", positions="x"), frame


def test_positions_come_from_columns_and_set_the_unit_of_the_length_scale():
    near, far = (
        model.resolve(kf.read(frame)) for model, frame in map(placed, ([1, 0, 2, 0], [50, 0, 100, 0]))
    )
    assert_allclose(far.learner.positions, [[0], [50], [100]])
    assert_allclose(far.ranges["length_scale"], 50 * np.array(near.ranges["length_scale"]))


def test_positions_that_the_data_cannot_give_are_refused():
    model, frame = placed([1, 0, 2, 7])
    with pytest.raises(kf.DataError, match="Arm 1 has more than one position"):
        model.resolve(kf.read(frame))
    with pytest.raises(kf.DataError, match="Arm 4 was never chosen"):
        model.resolve(kf.read(frame, arms=[1, 2, 3, 4]))
    with pytest.raises(ValueError, match="positions come from the data"):
        model.resolve(center=0, scale=1)
    with pytest.raises(kf.DataError, match="is for 2 arms, but the data have 3"):
        kf.preset("gp-ucb", positions=[0, 1]).resolve(kf.read(frame))


@pytest.mark.parametrize("positions", [[1], [1, 1], [0, np.nan], np.zeros((2, 2, 2))])
def test_positions_without_a_layout_are_refused(positions):
    with pytest.raises(ValueError, match="at least two different, finite rows"):
        kf.learners.GaussianProcess(positions)
