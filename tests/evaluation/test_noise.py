"""A schedule of true means is replayed with the noise that the real rewards had."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.evaluation.noise import replay_with_noise

ROWS = np.arange(4000)
BLOCK = ROWS // 20


def replayed(means, paid, **options):
    """New payoffs for people who chose at random between two arms."""
    choice = np.random.default_rng(0).integers(2, size=len(ROWS))
    columns = {"participant": ROWS // 200, "block": BLOCK, "choice": choice, "reward": paid[ROWS, choice]}
    frame = pd.DataFrame(columns | {"a": means[:, 0], "b": means[:, 1], "other": paid[ROWS, 1 - choice]})
    data = kf.read(
        frame,
        block="block",
        schedule=["a", "b"],
        arms=[0, 1],
        missing_reward=[],
        reward_as="payoff",
        **options,
    )
    return replay_with_noise(data).draw(20, 1).schedule.reshape(-1, 2)


@pytest.mark.parametrize(
    ("shift", "sd"),
    [(1e6, [2, 2]), (0, [1, 4]), (0, [0, 4]), (0, 4 * (np.add.outer(BLOCK, [0, 1]) % 2))],
    ids=["far from 0", "by arm", "a safe arm", "safe in some blocks"],
)
def test_each_arm_keeps_its_own_noise(shift, sd):
    rng, sd = np.random.default_rng(1), np.broadcast_to(sd, (len(ROWS), 2))
    means = shift + rng.normal(0, 10, sd.shape)
    noise = replayed(means, rng.normal(means, sd)) - means
    for level in np.unique(sd):
        assert noise[sd == level].std() == pytest.approx(level, rel=0.07)


def test_the_unchosen_arms_rewards_count_toward_the_noise():
    means = np.random.default_rng(1).normal(50, 10, (len(ROWS), 2))
    choice = np.random.default_rng(0).integers(2, size=len(ROWS))
    paid = means + np.where(choice[:, None] == np.arange(2), 0, (-1.0) ** ROWS[:, None] * 4)
    assert (replayed(means, paid, unchosen="other") - means).var() == pytest.approx(16 / 2, rel=0.07)


def test_one_stray_reward_is_not_noise():
    rng = np.random.default_rng(1)
    paid = rng.normal(means := rng.normal(50, 10, (len(ROWS), 2)), 2)
    paid[7] = 999999
    assert (replayed(means, paid) - means).std() == pytest.approx(2, rel=0.07)


def test_a_schedule_of_probabilities_pays_only_the_two_rewards():
    means = np.broadcast_to([0.2, 0.7], (len(ROWS), 2))
    payoffs = replayed(means, np.random.default_rng(1).binomial(1, means))
    assert_array_equal(np.unique(payoffs), [0, 1])
    assert_allclose(payoffs.mean(axis=0), [0.2, 0.7], atol=0.025)


def test_a_schedule_of_payoffs_gets_no_noise():
    paid = np.random.default_rng(1).normal(50, 10, (len(ROWS), 2))
    assert_array_equal(replayed(paid, paid), paid)
