"""Tasks that pay a win or a loss, and replays that keep a study's own two rewards."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.data.binary_rewards import find_binary_rewards
from kfjax.simulation import imputation

ROWS = np.arange(2400)
CONTEXT = ROWS // 20 % 2
CHANCES = np.broadcast_to([0.3, 0.1], (len(ROWS), 2))
GAIN_AND_LOSS = (-CONTEXT[:, None], 1 - CONTEXT[:, None])


def study(low, high, schedule=None, rows=ROWS):
    """Random choices between arms that win with `CHANCES`."""
    rng = np.random.default_rng(0)
    choice, paid = rng.integers(2, size=len(ROWS)), np.where(rng.random(CHANCES.shape) < CHANCES, high, low)
    columns = {"participant": ROWS // 120, "block": ROWS // 20, "valence": CONTEXT, "choice": choice + 1}
    frame = pd.DataFrame(columns | {"reward": paid[ROWS, choice]})
    if schedule is not None:
        frame[["p_1", "p_2"]] = schedule
    options = {} if schedule is None else {"schedule": ["p_1", "p_2"]}
    return kf.read(frame.iloc[rows], block="block", arms=[1, 2], **options)


def assert_pays(task, low, high):
    """Also for twice as many people as the design has."""
    payoffs = task.draw(40, 1).schedule.reshape(2, *CHANCES.shape)
    assert ((payoffs == low) | (payoffs == high)).all()
    for context in 0, 1:
        assert_allclose((payoffs == high)[:, context == CONTEXT].mean(axis=(0, 1)), [0.3, 0.1], atol=0.04)


@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 4, 3)])
def test_a_bernoulli_task_pays_with_its_probabilities(shape):
    probabilities = np.linspace(0, 1, np.prod(shape)).reshape(shape)
    task = kf.tasks.bernoulli(probabilities, trials=4, blocks=2)
    data = task.draw(4000, 0)
    assert task.shape == (8, 3)
    assert_array_equal(np.unique(data.schedule), [0, 1])
    assert_allclose(data.schedule.mean(axis=0), np.resize(probabilities, (8, 3)), atol=0.03)
    assert_array_equal(data.trials().first[0], [1, 0, 0, 0] * 2)


def test_a_reversal_trades_the_probabilities_within_one_block():
    data = kf.tasks.reversal(trials=5, reverse_every=2, rewards=(-1, 1)).draw(4000, 0)
    assert_array_equal(np.unique(data.schedule), [-1, 1])
    assert_allclose(data.schedule.mean(axis=0), np.outer([1, 1, -1, -1, 1], [0.6, -0.6]), atol=0.05)
    assert data.trials().first[0].sum() == 1
    assert kf.read(data.to_frame()).to_frame()["best_arm"][:5].tolist() == [1, 1, 2, 2, 1]


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (kf.tasks.bernoulli, {"probabilities": [80, 20]}),
        (kf.tasks.bernoulli, {"probabilities": [0.5, np.nan]}),
        (kf.tasks.bernoulli, {"probabilities": 0.5}),
        (kf.tasks.bernoulli, {"probabilities": [[0.5, 0.5], [0.5]]}),
        (kf.tasks.bernoulli, {"trials": 5, "probabilities": np.eye(2)}),
        (kf.tasks.bernoulli, {"blocks": 0}),
        (kf.tasks.reversal, {"probabilities": (0.8, 0.1, 0.1)}),
        (kf.tasks.reversal, {"reverse_every": 0}),
        (kf.tasks.reversal, {"rewards": (1, -1)}),
    ],
)
def test_a_wrong_setting_is_named(task, settings):
    with pytest.raises(ValueError, match=f"`{next(iter(settings))}`"):
        task(**settings)


@pytest.mark.parametrize("rewards", [(0, 1), (-1, 1), (-1, 0), (0, 10), GAIN_AND_LOSS])
@pytest.mark.parametrize("kind", ["means", "wins", "percentages", "losses"])
def test_a_replay_draws_the_two_rewards_whatever_the_schedule_holds(rewards, kind):
    low, high = rewards
    schedule = {
        "means": low + CHANCES * (high - low),
        "wins": CHANCES,
        "percentages": 100 * CHANCES,
        "losses": np.where(np.less(low, 0), 1 - CHANCES, CHANCES),
    }[kind]
    assert_pays(kf.tasks.replay(study(low, high, schedule)), low, high)


def test_a_schedule_that_could_mean_two_things_is_refused_until_it_is_stated():
    data = study(-1, 1, CHANCES + 0.3, rows=ROWS[4:12])
    with pytest.raises(kf.DataError, match=r'schedule_as="win_probabilities"'):
        kf.tasks.replay(data)
    stated = kf.tasks.replay(data, schedule_as="means").draw(1000, 0)
    assert_allclose(stated.schedule.mean(axis=(0, 1)), [0.6, 0.4], atol=0.03)
    with pytest.raises(kf.DataError, match="beyond 0 to 1"):
        kf.tasks.replay(study(-1, 0, CHANCES), schedule_as="means")


@pytest.mark.parametrize("rewards", [(-1, 1), GAIN_AND_LOSS])
def test_without_a_schedule_the_two_rewards_are_kept(rewards):
    data = study(*rewards)
    assert_pays(kf.tasks.replay(data, payoffs=kf.tasks.bernoulli([0.3, 0.1], blocks=6, trials=20)), *rewards)
    assert_pays(kf.tasks.replay(data, payoffs=kf.tasks.bernoulli([0.3, 0.1])), *rewards)
    assert_pays(kf.tasks.matched(data), *rewards)
    payoffs, shown = kf.tasks.matched(data).draw(20, 0).study.payoffs, data.study.shown
    assert_array_equal(payoffs[~np.isnan(shown)], shown[~np.isnan(shown)])


def test_rewards_of_more_values_are_not_binary():
    frame = study(0, 1).to_frame().assign(reward=np.random.default_rng(5).integers(3, size=len(ROWS)))
    assert find_binary_rewards(kf.read(frame, block="block").study) is None
    assert find_binary_rewards(kf.read(frame.assign(block=ROWS // 2), block="block").study) is None


def test_the_hidden_markov_model_matches_a_sum_over_all_paths():
    rng, space = np.random.default_rng(0), imputation._state_space(1, imputation._TENS)
    chain = imputation._Chain(space, rng.dirichlet(np.ones(11)), rng.dirichlet(np.ones(4), 3))
    counts = np.array([[0, 2], [0, 0], [1, 0]]).reshape(3, 1, 1, 2)
    paths = np.array(list(itertools.product(range(11), repeat=3)))
    (a, b, c), p = paths.T, space.points[:, 0] / 100
    joint = chain.initial[a] * p[a] ** 2 * chain.transition(1)[a, b] * chain.transition(2)[b, c] * (1 - p[c])
    likelihood, offset = space.likelihood(counts)
    assert chain.improve(likelihood)[1] + offset == pytest.approx(np.log(joint.sum()))
    drawn = chain.sample(counts.repeat(1000, axis=1), rng)
    assert_allclose(drawn.mean(axis=(0, 2)), joint @ paths / joint.sum(), atol=0.08)


@pytest.mark.slow
def test_the_arm_that_was_not_chosen_is_imputed_through_reversals():
    """People who leave only after two losses rarely see the worse arm, and reverse at their own times."""
    rng = np.random.default_rng(0)
    best = np.cumsum(rng.random((360, 80)) < 0.04, axis=1) % 2
    wins = rng.random((360, 80, 2)) < np.where(best[..., None] == [0, 1], 0.85, 0.15)
    rows = []
    for person in range(360):
        arm, losses = 0, 0
        for won in wins[person]:
            rows.append((person, arm + 1, int(won[arm])))
            losses = 0 if won[arm] else losses + 1
            arm, losses = (1 - arm, 0) if losses == 2 else (arm, losses)
    data = kf.read(pd.DataFrame(rows, columns=["participant", "choice", "reward"]))
    imputed, unseen = kf.tasks.matched(data).draw(360, 0).study.payoffs, np.isnan(data.study.shown)
    assert np.nanmean(data.study.shown) > 0.65
    assert imputed[unseen].mean() == pytest.approx(wins.reshape(-1, 2)[unseen].mean(), abs=0.05)
