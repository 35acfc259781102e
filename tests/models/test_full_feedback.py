"""Every arm that is shown learns, for every learner. The oracles are plain loops."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import kfjax as kf

pytestmark = pytest.mark.usefixtures("x64")


def study(arms, trials=14, seed=0):
    """Two blocks in which each arm is shown or not at random, with missed trials and hidden rewards."""
    rng = np.random.default_rng(seed)
    choice = np.where(rng.random(trials) < 0.15, -1, rng.integers(arms, size=trials))
    shown = np.where(rng.random((trials, arms)) < 0.7, rng.normal(size=(trials, arms)), np.nan)
    chosen = np.arange(arms)[None] == choice[:, None]
    frame = pd.DataFrame(
        {
            "participant": 1,
            "block": np.arange(trials) // (trials // 2),
            "choice": np.where(choice < 0, np.nan, choice),
            "reward": np.where(choice < 0, np.nan, shown[np.arange(trials), choice]),
        }
    )
    read = kf.read(frame, block="block", arms=list(range(arms)), reward_as="payoff", missing_reward=[])
    data = kf.Data(dataclasses.replace(read.study, unchosen=np.where(chosen, np.nan, shown)))
    return data, list(zip(frame["block"].diff().ne(0), choice, shown, strict=True))


def joint_gaussian_loop(trials, covariance, drift, noise):
    """UCB on a Gaussian belief that is conditioned on all of a trial's outcomes at once."""
    total = 0.0
    for first, choice, shown in trials:
        if first:
            mean, spread = np.zeros(len(shown)), covariance
        spread = spread + drift * np.eye(len(shown))
        total += log_softmax(1.3 * (mean + 0.7 * np.sqrt(np.diag(spread))))[choice] if choice >= 0 else 0
        seen = ~np.isnan(shown)
        gain = spread[:, seen] @ np.linalg.inv(spread[np.ix_(seen, seen)] + noise * np.eye(seen.sum()))
        mean, spread = mean + gain @ (shown - mean)[seen], spread - gain @ spread[seen]
    return total


PARAMS = {
    "prior_mean": 0,
    "prior_variance": 2,
    "noise_variance": 0.5,
    "inverse_temperature": 1.3,
    "exploration_bonus": 0.7,
}


@pytest.mark.parametrize("arms", [2, 6])
def test_the_kalman_filter(arms):
    data, trials = study(arms)
    found = kf.log_likelihood(kf.preset("kf-ucb"), PARAMS | {"innovation_variance": 0.2}, data)
    np.testing.assert_allclose(found, joint_gaussian_loop(trials, 2 * np.eye(arms), 0.2, 0.5), rtol=1e-12)


@pytest.mark.parametrize(("arms", "length"), [(5, 14), (20, 4)])
def test_the_gaussian_process_has_room_for_every_reward(arms, length):
    data, trials = study(arms, length)
    position = np.arange(arms)
    wanted = joint_gaussian_loop(trials, 2 * np.exp(-((position[:, None] - position[None]) ** 2) / 8), 0, 0.5)
    model, params = kf.preset("gp-ucb", positions=position), PARAMS | {"length_scale": 2}
    np.testing.assert_allclose(kf.log_likelihood(model, params, data), wanted, rtol=1e-10)
    np.testing.assert_allclose(kf.latents(model, params, data)["chosen_log_probability"].sum(), wanted)


class Ordered(kf.learners.AbstractLearner):
    """Each reward halves every other arm's mean, so the order of learning shows."""

    def start(self, arms):
        return kf.Belief(jnp.zeros(arms))

    def learn(self, state, chosen, reward):
        return kf.Belief(jnp.where(chosen, reward, state.mean / 2))


def test_a_users_learner_takes_the_chosen_arm_first_and_then_the_others_in_order():
    data, trials = study(3)
    wanted = []
    for first, choice, shown in trials:
        if first:
            mean = np.zeros(3)
        wanted.append(mean)
        for arm in sorted(np.flatnonzero(~np.isnan(shown)), key=lambda arm: arm != choice):
            mean = np.where(np.arange(3) == arm, shown[arm], mean / 2)
    found = jax.jit(kf.filter)(kf.Model(Ordered(), kf.rules.softmax), {"inverse_temperature": 1.0}, data)
    np.testing.assert_allclose(found.mean[0], wanted)
