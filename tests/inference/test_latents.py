"""Each column of `kf.latents`, against the plain loop and its definition."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from tests import plain, studies
from tests.studies import SOFTMAX, UCB

MODEL = kf.preset("kf-ucb", belief="posterior", decay=True, perseveration=True, lapse=True)
PARAMS = UCB | {"decay": 0.8, "decay_center": 3.0, "perseveration": 2.0, "lapse": 0.1}


def test_every_column_follows_its_definition():
    frame = studies.table()
    latents = kf.latents(MODEL, PARAMS, studies.read(frame))
    people = plain.everyone(frame, 3, plain.Kalman, plain.ucb, PARAMS, belief="posterior")
    for (_, row), step in zip(
        latents.iterrows(), (step for person in people for step in person), strict=True
    ):
        offered, sd = row[["on_1", "on_2", "on_3"]].to_numpy(bool), np.sqrt(step.variance)
        per_arm = {
            "mean": step.mean,
            "variance": step.variance,
            "probability": np.exp(step.log_probabilities),
        }
        expected = {f"{name}_{arm + 1}": values[arm] for name, values in per_arm.items() for arm in range(3)}
        expected |= {"gain": step.gain, "prediction_error": step.prediction_error}
        expected["total_uncertainty"] = np.sqrt(step.variance[offered].sum())
        if pd.isna(row["choice"]):
            assert row.filter(regex="^chosen_|exploited").isna().all()
        else:
            arm = int(row["choice"]) - 1
            others = sd[offered & (np.arange(3) != arm)]
            expected |= {f"chosen_{name}": values[arm] for name, values in per_arm.items()}
            expected["chosen_log_probability"] = step.log_probabilities[arm]
            expected["chosen_relative_uncertainty"] = sd[arm] - others.mean() if len(others) else np.nan
            expected["exploited"] = step.mean[arm] == step.mean[offered].max()
        assert_allclose(row[list(expected)].to_numpy(float), list(expected.values()), atol=1e-12)


def test_rows_keep_the_order_and_the_columns_of_the_file():
    frame = studies.table().assign(gain=7)
    order = np.random.default_rng(0).permutation(len(frame))
    expected, found = (kf.latents(MODEL, PARAMS, studies.read(each)) for each in (frame, frame.iloc[order]))
    pd.testing.assert_frame_equal(found, expected.iloc[order].reset_index(drop=True))
    assert (found["gain_original"] == 7).all()


def test_two_arms_add_the_differences_in_the_order_of_their_labels():
    frame = pd.DataFrame({"participant": 1, "choice": ["left", "right"], "reward": [4.0, 0.0]})
    params = SOFTMAX | {"prior_mean": 0, "prior_variance": 9, "innovation_variance": 0, "noise_variance": 3}
    latents = kf.latents(kf.preset("kf-softmax"), params, kf.read(frame, arms=["right", "left"]))
    assert_allclose(latents["mean_left"], [0, 3])
    assert_allclose(latents["value_difference"], [0, -3])
    assert_allclose(latents["relative_uncertainty"], [0, 1.5])
    assert_array_equal(latents["exploited"], [True, False])


def test_a_learner_without_a_variance_has_no_such_columns():
    params = {"prior_mean": 0, "learning_rate": 0.3, "inverse_temperature": 1}
    latents = kf.latents(kf.preset("delta-softmax"), params, studies.read(studies.table()))
    assert latents.filter(regex="variance|uncertainty").columns.empty
    assert_allclose(latents["gain"], np.where(latents["reward"].notna(), 0.3, np.nan))


def test_a_model_alone_is_refused():
    with pytest.raises(TypeError, match=r"kf\.latents\(model, params, data\)"):
        kf.latents(MODEL)


@pytest.mark.parametrize("name", [None, "id"])
def test_values_indexed_by_participant_in_another_order_are_refused(name):
    data = kf.read(pd.DataFrame({"participant": ["b", "a"], "choice": [1, 2], "reward": 1.0}))
    lapse = pd.Series([0.1, 0.2], pd.Index(["a", "b"], name=name))
    with pytest.raises(ValueError, match="another order"):
        kf.latents(kf.preset("random", lapse=True), {"lapse": lapse}, data)


class Wins(kf.learners.AbstractLearner):
    """The mean of a Beta distribution that counts rewards above 0."""

    def start(self, arms):
        return jnp.ones(arms), jnp.full(arms, 2.0)

    def learn(self, state, chosen, reward):
        return state[0] + chosen * (reward > 0), state[1] + chosen

    def belief(self, state):
        return kf.Belief(state[0] / state[1])


class Saturating(kf.learners.DeltaRule):
    def learn(self, state, chosen, reward):
        return kf.Belief(state.mean + chosen * self.learning_rate * jnp.tanh(reward - state.mean))


class Renamed(kf.learners.DeltaRule):
    pass


@pytest.mark.parametrize(
    ("learner", "rewards", "gains"),
    [
        (Wins(), [0.5, 0.0, 0.0], [np.nan, 1 / 4, 1 / 5]),
        (Saturating(), [0.0, 2.0, np.nan], [0.5, 0.5 * np.tanh(2) / 2, np.nan]),
        (Renamed(), [0.0, 2.0, 1.0], [0.5, 0.5, 0.5]),
    ],
)
def test_the_gain_of_your_own_learner_is_its_change_over_the_prediction_error(learner, rewards, gains):
    model = kf.Model(learner, kf.rules.random)
    params = {name: {"prior_mean": 0, "learning_rate": 0.5}[name] for name in model.parameters}
    frame = pd.DataFrame({"participant": 1, "choice": [1, 1, 1, 2], "reward": [*rewards, np.nan]})
    assert_allclose(kf.latents(model, params, kf.read(frame))["gain"][:3], gains)


@pytest.mark.slow
def test_a_fit_gives_no_variances_while_their_scale_is_arbitrary():
    data = studies.read(studies.table())
    model = kf.preset("kf-softmax").fix(prior_mean=0, innovation_variance=0, inverse_temperature=1)
    with pytest.warns(kf.IdentifiabilityWarning):
        fit = kf.fit(model, data)
    found, one_scale = kf.latents(fit), kf.latents(model, fit.params, data)
    arbitrary = found.filter(regex="variance|uncertainty").columns
    assert found[arbitrary].isna().all(axis=None)
    pd.testing.assert_frame_equal(found.drop(columns=arbitrary), one_scale.drop(columns=arbitrary))
    assert "To remove this, fix noise_variance=1" in found.attrs["note"]


class Volatile(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    volatility: jax.Array
    trial: jax.Array
    covariance: jax.Array


class Tracking(kf.learners.AbstractLearner):
    def start(self, arms):
        return Volatile(jnp.zeros(arms), jnp.ones(arms), jnp.ones(arms), jnp.zeros(()), jnp.eye(arms))

    def drift(self, state):
        return state._replace(trial=state.trial + 1)

    def learn(self, state, chosen, reward):
        return state._replace(volatility=jnp.where(chosen, reward**2, state.volatility))

    def belief(self, state):
        return kf.Belief(state.mean, state.variance + state.volatility)


def test_a_learners_own_state_gets_columns_and_replaces_none():
    data = kf.read(pd.DataFrame({"participant": 1, "choice": ["a", "b", "a"], "reward": [2.0, -3.0, 1.0]}))
    frame = kf.latents(kf.Model(Tracking(), kf.rules.softmax), {"inverse_temperature": 1}, data)
    usual = kf.latents(kf.preset("kf-softmax"), dict.fromkeys(kf.preset("kf-softmax").parameters, 1), data)
    assert frame.drop(columns=usual.columns).to_dict("list") == {
        "state_trial": [1, 2, 3],
        "state_variance_a": [1, 1, 1],
        "state_variance_b": [1, 1, 1],
        "chosen_state_variance": [1, 1, 1],
        "volatility_a": [1, 4, 4],
        "volatility_b": [1, 1, 9],
        "chosen_volatility": [1, 1, 4],
    }


class Cluttered(kf.learners.AbstractLearner):
    def start(self, arms):
        return {"key": jax.random.key(0), "fast": {"rate": 1.0}, "fast_rate": 2.0, "_t": jnp.zeros(arms)}

    def learn(self, state, chosen, reward):
        return state | {"key": jax.random.split(state["key"])[0]}

    def belief(self, state):
        return kf.Belief(state["_t"])

    def latents(self, state):
        return state | {"label": "text", "_t": 3}


def test_own_fields_keep_their_names_whatever_the_data_and_only_numbers_are_reported():
    table = {
        "participant": 1,
        "choice": [1, 2],
        "reward": [2.0, -3.0],
        "fast_rate": 7,
        "fast_rate_original": 8,
    }
    frame = kf.latents(kf.Model(Cluttered(), kf.rules.random), {}, kf.read(pd.DataFrame(table)))
    assert frame.filter(regex="fast|state|key|label").iloc[0].to_dict() == {
        "fast_rate_original_original": 7,
        "fast_rate_original": 8,
        "fast_rate": 2,
        "state_fast_rate": 1,
        "state_t": 3,
    }


def test_simulating_and_filtering_do_not_ask_for_a_learners_latents():
    class Secretive(Cluttered):
        def latents(self, state):
            raise AssertionError

    model = kf.Model(Secretive(), kf.rules.random)
    assert kf.filter(model, {}, kf.simulate(model, {}, kf.tasks.restless(trials=3))).mean.shape == (1, 3, 4)


def test_each_arm_that_was_shown_has_a_prediction_error():
    table = {"participant": 1, "choice": [1, 2, 1], "reward": [2.0, -3.0, 1.0], "other": [4.0, 5.0, None]}
    params = {"prior_mean": 0, "learning_rate": 0.5, "inverse_temperature": 1}
    frame = kf.latents(kf.preset("delta-softmax"), params, kf.read(pd.DataFrame(table), unchosen="other"))
    assert_allclose(frame[["prediction_error_1", "prediction_error_2"]], [[2, 4], [4, -5], [-2, np.nan]])


@pytest.mark.slow
@pytest.mark.ci
def test_an_own_field_that_a_symmetry_scales_is_blank_however_small():
    class Precise(kf.learners.KalmanFilter):
        def latents(self, state):
            return {"wide": state.variance * jnp.array([1e12, 1, 1e-12, 0])}

    model = kf.Model(Precise(), kf.rules.softmax).fix(prior_mean=50, innovation_variance=0)
    truth = {"prior_variance": 100, "noise_variance": 16, "inverse_temperature": 0.1}
    with pytest.warns(kf.IdentifiabilityWarning):
        fit = kf.fit(model, kf.simulate(model, truth, kf.tasks.restless(trials=30), participants=2), starts=2)
    assert kf.latents(fit).filter(regex="^wide_|^mean_1").count().tolist() == [60, 0, 0, 0, 60]
