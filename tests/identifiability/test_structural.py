"""The symmetries of bandit models, against those that Speekenbrink (2019) proves."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from tests import fitted, plain

slow = pytest.mark.slow
VARIANCES = {"prior_variance": 1, "innovation_variance": 1, "noise_variance": 1}
BONUS = VARIANCES | {"exploration_bonus": -0.5}
GRID = np.indices((3, 2)).reshape(2, -1).T
UCB = kf.preset("kf-ucb")
FACTOR, POSITIVE, OFFSET = (
    kf.parameter("positive", typical=(0.5, 2)),
    kf.parameter("positive"),
    kf.parameter(),
)


def stable(name):
    return kf.preset(name).fix(innovation_variance=0)


def without_drift(powers):
    return {name: power for name, power in powers.items() if name != "innovation_variance"}


def scaled_thompson(belief, *, factor=FACTOR):
    return kf.rules.thompson(kf.Belief(belief.mean, factor**2 * belief.variance))


def case(label, *values, marks=()):
    return pytest.param(*values, id=label, marks=marks)


TABLE = [
    case("softmax", kf.preset("kf-softmax"), 4, VARIANCES),
    case("ucb", UCB, 5, BONUS),
    case("greedy", kf.preset("kf-ucb-greedy"), 4, BONUS),
    case("epsilon-greedy", kf.preset("kf-ucb-greedy", lapse=True), 5, BONUS, marks=slow),
    case("thompson", kf.preset("kf-thompson"), 4, None),
    case("thompson posterior", kf.preset("kf-thompson", belief="posterior"), 4, None, marks=slow),
    case("thompson outcome", kf.preset("kf-thompson", belief="outcome"), 4, None, marks=slow),
    case("stable softmax", stable("kf-softmax"), 3, without_drift(VARIANCES)),
    case("stable ucb", stable("kf-ucb"), 4, without_drift(BONUS)),
    case("stable thompson", stable("kf-thompson"), 3, None, marks=slow),
    case("decay softmax", kf.preset("kf-softmax", decay=True), 6, VARIANCES, marks=slow),
    case("decay ucb", kf.preset("kf-ucb", decay=True), 7, BONUS, marks=slow),
    case("decay thompson", kf.preset("kf-thompson", decay=True), 6, None, marks=slow),
    case(
        "factor",
        kf.Model(kf.learners.KalmanFilter(), scaled_thompson),
        4,
        VARIANCES | {"factor": -0.5},
        marks=slow,
    ),
    case(
        "hybrid",
        kf.preset("kf-hybrid"),
        6,
        VARIANCES | {"directed_weight": -0.5, "random_weight": 0.5},
        marks=slow,
    ),
    case("gp softmax", kf.preset("gp-softmax", positions=GRID), 4, without_drift(VARIANCES), marks=slow),
    case("gp ucb", kf.preset("gp-ucb", positions=GRID), 5, without_drift(BONUS), marks=slow),
]


def verdict(found):
    return found.rank, [each.exponents for each in found.symmetries]


@pytest.mark.parametrize(("model", "rank", "powers"), TABLE)
def test_the_known_symmetries_are_found_whatever_the_seed_and_the_reward_scale(model, rank, powers):
    wanted = rank, [powers] if powers else []
    assert verdict(kf.check_identifiability(model)) == wanted
    for seed, (center, scale) in enumerate([(0.5, 0.01), (5e4, 2e4), (-500, 20)], start=1):
        assert (
            verdict(kf.check_identifiability(model.resolve(center=center, scale=scale), seed=seed)) == wanted
        )


def test_thompson_sampling_is_identifiable_on_a_task_with_two_arms():
    found = kf.check_identifiability(kf.preset("kf-thompson"), kf.tasks.restless(arms=2, trials=40))
    assert verdict(found) == (4, [])
    assert "cannot see separate solutions" in " ".join(str(found).split())


@pytest.mark.parametrize("name", VARIANCES)
def test_any_one_positive_variance_is_a_cure(name):
    for value in 1e-3, 16, 1e4:
        assert kf.check_identifiability(UCB.fix(**{name: value})).identifiable


def test_the_remedy_and_the_combinations_are_those_of_the_paper():
    found = kf.check_identifiability(UCB)
    assert found.combinations == [
        "prior_variance / noise_variance",
        "innovation_variance / noise_variance",
        "exploration_bonus * sqrt(noise_variance)",
    ]
    assert set(found.symmetries[0].fixable) == set(VARIANCES)
    assert UCB.identified().fixed == {"noise_variance": 1}
    assert stable("kf-ucb").identified().fixed == {"innovation_variance": 0, "noise_variance": 1}


def test_two_fixed_variances_are_not_said_only_to_set_the_scale():
    note = kf.check_identifiability(UCB.fix(noise_variance=16)).scale_note()
    assert note.startswith("Any other value of the fixed noise_variance would fit as well")
    assert kf.check_identifiability(fitted.MODEL).scale_note().startswith("Any common multiple of the fixed")


def test_a_found_symmetry_also_holds_in_a_plain_loop():
    rng = np.random.default_rng(0)
    trials = {"participant": 1, "choice": rng.integers(1, 5, 30), "reward": rng.normal(size=30)}
    frame = pd.DataFrame(trials)
    params = dict(zip(UCB.parameters, rng.uniform(0.5, 2, 6), strict=True))
    moved = kf.check_identifiability(UCB).symmetries[0].apply(params, "prior_variance", 300)
    before, after = (
        plain.log_likelihood(frame, 4, plain.Kalman, plain.ucb, each) for each in (params, moved)
    )
    assert moved["prior_variance"] == pytest.approx(300)
    assert after == pytest.approx(before, abs=1e-10)


def test_symmetries_planted_in_a_rule_are_found_together():
    def planted(belief, *, inverse_temperature, left=OFFSET, right=OFFSET, unused=POSITIVE):
        side = jnp.where(jnp.arange(len(belief.mean)) < 2, left, 2 * right)
        return jax.nn.log_softmax(inverse_temperature * belief.mean + side)

    model = kf.Model(kf.learners.KalmanFilter(), planted)
    found = kf.check_identifiability(model)
    kinds = {each.kind: each for each in found.symmetries}
    assert found.rank == 5
    assert kinds["scaling"].exponents == VARIANCES
    assert kinds["shift"].shifts == {"left": 2, "right": 1}
    assert kinds["no_effect"].parameters == ("unused",)
    assert kf.check_identifiability(model.identified()).identifiable


def test_a_design_can_hide_what_the_model_does_not():
    """Every block has one trial, so nothing that is learned is ever used."""
    model = kf.preset("delta-softmax")
    frame = kf.simulate(
        model,
        {"prior_mean": 50, "learning_rate": 0.3, "inverse_temperature": 0.1},
        kf.tasks.restless(trials=20),
        participants=2,
    ).to_frame()
    found = kf.check_identifiability(model, kf.read(frame.assign(game=frame["trial"]), block="game"))
    assert found.rank == 0
    assert {each.kind for each in found.symmetries} == {"no_effect"}


def test_a_check_survives_saving_and_draws_its_powers(tmp_path):
    found = kf.check_identifiability(UCB)
    found.save(tmp_path / "check.kf")
    loaded = kf.load(tmp_path / "check.kf")
    assert str(loaded) == str(found)
    assert [bar.get_width() for bar in loaded.plot().axes[0].patches] == [1, 1, 1, -0.5]


def test_the_remedy_keeps_within_the_users_bounds():
    model = kf.preset("kf-softmax").bound(noise_variance=(10, 20), prior_variance=(50, 500))
    assert model.identified().fixed["noise_variance"] == 10
