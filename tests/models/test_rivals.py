"""The delta rule's options, a choice trace and the Kalman filter's unchosen noise, against one plain loop."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import kfjax as kf
from kfjax.models.influence import level_observed

pytestmark = pytest.mark.usefixtures("x64")

VALUES = {
    "prior_mean": 0.3,
    "prior_variance": 2.0,
    "innovation_variance": 0.4,
    "noise_variance": 1.5,
    "noise_variance_unchosen": 4.0,
    "learning_rate": 0.4,
    "learning_rate_positive": 0.6,
    "learning_rate_negative": 0.15,
    "learning_rate_unchosen": 0.25,
    "forgetting": 0.2,
    "inverse_temperature": 1.3,
    "perseveration": 0.7,
    "trace_rate": 0.35,
    "reward_sensitivity": 0.8,
    "punishment_sensitivity": 1.7,
}
TRACE = {"perseveration": True, "choice_trace": True}


def table(arms):
    """Two blocks with missed and forced trials, in which each arm's reward is shown or not at random."""
    rng, trials = np.random.default_rng(arms), 40
    frame = pd.DataFrame({"participant": 1, "block": np.arange(trials) // 20})
    frame["choice"] = np.where(rng.random(trials) < 0.15, np.nan, rng.integers(arms, size=trials))
    frame["forced"] = rng.random(trials) < 0.15
    for arm in range(arms):
        frame[f"pay_{arm}"] = np.where(rng.random(trials) < 0.65, rng.normal(size=trials), np.nan)
    return frame


def read(frame, feedback="full"):
    pays = [name for name in frame if name.startswith("pay_")]
    return kf.read(frame, reward=pays, block="block", forced="forced", feedback=feedback)


def plain_loop(frame, p, *, signed_by="error", fictitious=False, reward_sign=False, **_):
    def rate(reward, mean):
        positive = reward > 0 if signed_by == "outcome" else reward - mean >= 0
        return p.get("learning_rate") or p["learning_rate_positive" if positive else "learning_rate_negative"]

    total = 0.0
    for _, block in frame.groupby("block"):
        pays = block.filter(like="pay_").to_numpy()
        pays = np.sign(pays) if reward_sign else pays
        pays = pays * np.where(pays > 0, p.get("reward_sensitivity", 1), p.get("punishment_sensitivity", 1))
        arms = np.arange(pays.shape[1])
        mean, trace = np.full(len(arms), p["prior_mean"]), np.zeros(len(arms))
        variance = np.full(len(arms), p.get("prior_variance", np.nan))
        for choice, forced, shown in zip(block["choice"], block["forced"], pays, strict=True):
            variance += p.get("innovation_variance", 0)
            if not np.isnan(choice) and not forced:
                logits = p["inverse_temperature"] * (mean + p.get("perseveration", 0) * trace)
                total += log_softmax(logits)[int(choice)]
            before = mean.copy()
            for arm, reward in enumerate(shown):
                if np.isnan(reward) and fictitious and choice == 1 - arm and not np.isnan(shown[1 - arm]):
                    step = p.get("learning_rate_unchosen") or rate(shown[1 - arm], before[1 - arm])
                    mean[arm] += step * (-shown[1 - arm] - mean[arm])
                elif np.isnan(reward):
                    mean[arm] += p.get("forgetting", 0) * (p["prior_mean"] - mean[arm])
                elif "noise_variance" in p:
                    noise = p["noise_variance" if arm == choice else "noise_variance_unchosen"]
                    gain = variance[arm] / (variance[arm] + noise)
                    mean[arm] += gain * (reward - mean[arm])
                    variance[arm] *= 1 - gain
                else:
                    own = arm == choice or "learning_rate_unchosen" not in p
                    step = rate(reward, mean[arm]) if own else p["learning_rate_unchosen"]
                    mean[arm] += step * (reward - mean[arm])
            trace += p.get("trace_rate", 1) * ((arms == choice) - trace)
    return total


def log_likelihood(model, data, **values):
    params = {name: (VALUES | values)[name] for name in model.parameters}
    return float(kf.log_likelihood(model, params, data)[0])


EVERYTHING = {"signed": True, "forgetting": True, "counterfactual": True, **TRACE}


@pytest.mark.parametrize(
    ("preset", "arms", "options"),
    [
        ("delta-softmax", 3, EVERYTHING),
        (
            "delta-softmax",
            5,
            {"signed": True, "signed_by": "outcome", "forgetting": True, "sensitivity": True},
        ),
        ("delta-softmax", 2, {"signed": True, "fictitious": True}),
        ("delta-softmax", 2, {"fictitious": True, "counterfactual": True, "reward_sign": True}),
        ("kf-softmax", 3, {"counterfactual": True, **TRACE}),
    ],
)
def test_parts_match_a_plain_loop(preset, arms, options):
    model, frame = kf.preset(preset, **options), table(arms)
    loaded = kf.Model.from_record(model.to_record(), [])
    expected = plain_loop(frame, {name: VALUES[name] for name in model.parameters}, **options)
    assert repr(loaded) == repr(model)
    assert log_likelihood(loaded, read(frame)) == pytest.approx(expected, abs=1e-10)


def test_each_part_has_the_simpler_model_as_its_limit():
    data, sticky = read(table(3)), {"perseveration": True}
    rates = dict.fromkeys(["learning_rate_positive", "learning_rate_negative", "learning_rate_unchosen"], 0.4)
    delta = log_likelihood(
        kf.preset("delta-softmax", **EVERYTHING), data, **rates, forgetting=0, trace_rate=1
    )
    assert delta == pytest.approx(log_likelihood(kf.preset("delta-softmax", **sticky), data), abs=1e-12)
    kalman = kf.preset("kf-softmax", counterfactual=True, **TRACE)
    alike = log_likelihood(kalman, data, noise_variance_unchosen=1.5, trace_rate=1)
    assert alike == pytest.approx(log_likelihood(kf.preset("kf-softmax", **sticky), data), abs=1e-12)


def test_a_subclass_keeps_its_own_parameter_that_is_named_as_an_option():
    class Fading(kf.learners.DeltaRule):
        forgetting: jax.Array = kf.parameter("unit")

        def drift(self, state):
            return kf.Belief((1 - self.forgetting) * state.mean)

    frame = pd.DataFrame({"participant": 1, "choice": [1, 2, 2], "reward": [1.0, 0.0, 0.0]})
    model = kf.Model(Fading(), kf.rules.softmax).fix(prior_mean=0)
    means = kf.latents(model, {name: VALUES[name] for name in model.parameters}, kf.read(frame))["mean_1"]
    np.testing.assert_allclose(means, [0, 0.4 * 0.8, 0.4 * 0.8**2])


def test_a_subclass_learns_in_its_own_way_from_unchosen_arms_too():
    class Halved(kf.learners.DeltaRule):
        def learn(self, state, chosen, reward):
            return kf.Belief(state.mean + chosen * self.learning_rate / 2 * (reward - state.mean))

    frame, model = table(3), kf.Model(Halved(counterfactual=True), kf.rules.softmax)
    halves = {name: VALUES[name] / (2 if "rate" in name else 1) for name in model.parameters}
    assert log_likelihood(model, read(frame)) == pytest.approx(plain_loop(frame, halves), abs=1e-10)


@pytest.mark.parametrize("preset", ["delta-softmax", "kf-softmax"])
def test_a_counterfactual_parameter_is_not_fitted_without_unchosen_rewards(preset):
    with pytest.raises(kf.DataError, match=r"_unchosen acts only when.*`unchosen`.*`counterfactual`"):
        kf.fit(kf.preset(preset, counterfactual=True), read(table(3), "partial"))


def test_a_counterfactual_rate_is_not_observed_in_someone_who_saw_no_unchosen_reward():
    seen, partial = table(2), table(2).assign(participant=2)
    for arm in range(2):
        partial.loc[partial["choice"] != arm, f"pay_{arm}"] = np.nan
    data = read(pd.concat([seen, partial], ignore_index=True))
    model = kf.preset("delta-softmax", counterfactual=True)
    assert level_observed(model, data, "learning_rate_unchosen").tolist() == [True, False]


@pytest.mark.parametrize("name", ["forgetting", "trace_rate"])
def test_what_acts_after_a_trial_is_observed_through_a_missed_one(name):
    frame = pd.DataFrame({"participant": 1, "choice": [1, None, 2, 1], "reward": [1, None, 0, 2]})
    data = kf.read(frame.assign(kind=["usual", "missed", "usual", "last"]))
    model = kf.preset("delta-softmax", forgetting=True, **TRACE).vary(**{name: "kind"})
    assert level_observed(model, data, f"{name}[missed]").all()
    assert not level_observed(model, data, f"{name}[last]").any()


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("delta-softmax", {"choice_trace": True}, "perseveration=True"),
        ("delta-softmax", {"signed_by": "outcome"}, "signed=True"),
        ("delta-softmax", {"signed": True, "signed_by": "reward"}, "outcome"),
        ("delta-softmax", {"fictitious": True, "forgetting": True}, "no arm to act on"),
        ("delta-softmax", {"signed": 0.5}, "True or False"),
        ("delta-softmax", {"sensitivity": 2}, "True or False"),
        ("kf-softmax", {"signed": True}, "option"),
        ("random", TRACE, "no effect"),
    ],
)
def test_senseless_combinations_are_refused(preset, options, message):
    with pytest.raises(ValueError, match=message):
        kf.preset(preset, **options)


def test_a_fictitious_update_needs_two_arms():
    with pytest.raises(kf.DataError, match=r"fictitious=True\) is for 2 arms"):
        kf.preset("prl_fictitious").resolve(read(table(3)))


def test_sensitivity_trades_off_against_the_inverse_temperature():
    (symmetry,) = kf.check_identifiability(
        kf.preset("bandit4arm_4par").free("inverse_temperature")
    ).symmetries
    powers = {
        name: each / symmetry.exponents["inverse_temperature"] for name, each in symmetry.exponents.items()
    }
    assert powers == {"inverse_temperature": 1, "reward_sensitivity": -1, "punishment_sensitivity": -1}


@pytest.mark.slow
def test_the_other_parts_add_no_symmetry():
    assert kf.check_identifiability(kf.preset("delta-softmax", **EVERYTHING)).identifiable
    assert kf.check_identifiability(kf.preset("bandit4arm_lapse_decay")).identifiable
    assert kf.check_identifiability(kf.preset("prl_ewa")).identifiable
    (scale,) = kf.check_identifiability(kf.preset("kf-softmax", counterfactual=True)).symmetries
    assert "noise_variance_unchosen" in scale.parameters
