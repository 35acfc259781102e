"""hBayesDM's models on tables in its layouts, against plain loops in its own parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import kfjax as kf
from kfjax.inference.prepare import prepare_model
from kfjax.models.presets import HBAYESDM

pytestmark = pytest.mark.usefixtures("x64")

TRIALS = 40


def table(name):
    rng = np.random.default_rng(0)

    def draw(*values):
        return rng.choice(values, TRIALS)

    if name.startswith("pst"):
        columns = {"type": draw(12, 34, 56, 21, 16), "choice": draw(0, 1), "reward": draw(0, 1)}
    elif name.startswith("prl") or "2arm" in name:
        columns = {"choice": draw(1, 2), "outcome": draw(-25, 25, 0)}
    elif "arm2" in name:
        columns = {"choice": draw(1, 2, 3, 4), "outcome": draw(*range(20, 80))}
    else:
        columns = {"choice": draw(1, 2, 3, 4), "gain": draw(0, 1, 2), "loss": draw(0, -1)}
    if "multipleB" in name:
        columns["block"] = 1 + np.arange(TRIALS) // 15
    return pd.DataFrame({"subjID": 7, **columns})


def net(row):
    return row.outcome if hasattr(row, "outcome") else row.gain - abs(row.loss)


# Each of these gives the probability of every choice in one block.


def delta(rows, A, tau):
    value = np.zeros(rows["choice"].max())
    for row in rows.itertuples():
        yield softmax(tau * value)[row.choice - 1]
        value[row.choice - 1] += A * (net(row) - value[row.choice - 1])


def kalman(rows, lam, theta, beta, mu0, v0, vD):
    mean, variance = np.full(4, mu0), np.full(4, v0)
    for row in rows.itertuples():
        yield softmax(beta * mean)[arm := row.choice - 1]
        gain = variance[arm] / (variance[arm] + 16)
        mean[arm] += gain * (net(row) - mean[arm])
        variance[arm] *= 1 - gain
        mean, variance = lam * mean + (1 - lam) * theta, lam**2 * variance + vD


def seymour(rows, Arew, Apun=None, R=1, P=1, xi=0, d=None):
    value, rates = np.zeros((4, 2)), np.array([Arew, Apun or Arew])
    for row in rows.itertuples():
        yield (1 - xi) * softmax(value.sum(axis=1))[arm := row.choice - 1] + xi / 4
        learned = value[arm] + rates * (np.array([R * row.gain, -P * abs(row.loss)]) - value[arm])
        value *= 1 - (rates if d is None else d)
        value[arm] = learned


def ewa(rows, phi, rho, beta):
    value, weight = np.zeros((2, 2))
    for row in rows.itertuples():
        yield softmax(beta * value)[arm := row.choice - 1]
        before, weight[arm] = weight[arm], rho * weight[arm] + 1
        value[arm] = (phi * before * value[arm] + np.sign(row.outcome)) / weight[arm]


def fictitious(rows, eta_pos, beta, eta_neg=None, alpha=0):
    value = np.zeros(2)
    for row in rows.itertuples():
        first, arm = expit(beta * (value[0] - value[1] - alpha)), row.choice - 1
        yield 1 - first if arm else first
        errors = np.sign(row.outcome) * np.where(np.arange(2) == arm, 1, -1) - value
        value += (eta_pos if errors[arm] >= 0 else eta_neg or eta_pos) * errors


def reward_punishment(rows, Arew, Apun, beta):
    value = np.zeros(2)
    for row in rows.itertuples():
        yield softmax(beta * value)[arm := row.choice - 1]
        value[arm] += (Arew if row.outcome > 0 else Apun) * (np.sign(row.outcome) - value[arm])


def selection(rows, alpha_pos, beta, alpha_neg=None):
    value = np.zeros(7)
    for row in rows.itertuples():
        chosen, other = divmod(row.type, 10) if row.choice else divmod(row.type, 10)[::-1]
        yield expit(beta * (value[chosen] - value[other]))
        error = row.reward - value[chosen]
        value[chosen] += (alpha_pos if error >= 0 else alpha_neg or alpha_pos) * error


RATE, POSITIVE, NEGATIVE = "learning_rate", "learning_rate_positive", "learning_rate_negative"
BETA = {"beta": "inverse_temperature"}
TWO_RATES = {"Arew": "learning_rate_reward", "Apun": "learning_rate_punishment"}
SENSITIVE = {"R": "reward_sensitivity", "P": "punishment_sensitivity"}
KALMAN = {"lam": "decay", "theta": "decay_center", "mu0": "prior_mean", "v0": "prior_variance"}
# Each model's loop, and kfjax's name for each of its parameters.
MODELS = {
    "bandit2arm_delta": (delta, {"A": RATE, "tau": "inverse_temperature"}),
    "banditNarm_delta": (delta, {"A": RATE, "tau": "inverse_temperature"}),
    "bandit4arm2_kalman_filter": (kalman, KALMAN | BETA | {"vD": "innovation_variance"}),
    "banditNarm_kalman_filter": (kalman, KALMAN | BETA | {"vD": "innovation_variance"}),
    "prl_ewa": (ewa, BETA | {"phi": "payoff_decay", "rho": "experience_decay"}),
    "prl_fictitious": (fictitious, BETA | {"eta_pos": RATE, "alpha": "bias[2]"}),
    "prl_fictitious_multipleB": (fictitious, BETA | {"eta_pos": RATE, "alpha": "bias[2]"}),
    "prl_fictitious_woa": (fictitious, BETA | {"eta_pos": RATE}),
    "prl_fictitious_rp": (fictitious, BETA | {"eta_pos": POSITIVE, "eta_neg": NEGATIVE, "alpha": "bias[2]"}),
    "prl_fictitious_rp_woa": (fictitious, BETA | {"eta_pos": POSITIVE, "eta_neg": NEGATIVE}),
    "prl_rp": (reward_punishment, BETA | {"Arew": POSITIVE, "Apun": NEGATIVE}),
    "prl_rp_multipleB": (reward_punishment, BETA | {"Arew": POSITIVE, "Apun": NEGATIVE}),
    "pst_Q": (selection, BETA | {"alpha_pos": RATE}),
    "pst_gainloss_Q": (selection, BETA | {"alpha_pos": POSITIVE, "alpha_neg": NEGATIVE}),
}
for family in "bandit4arm", "banditNarm":
    MODELS |= {
        f"{family}_2par_lapse": (seymour, TWO_RATES | {"xi": "lapse"}),
        f"{family}_4par": (seymour, TWO_RATES | SENSITIVE),
        f"{family}_lapse": (seymour, TWO_RATES | SENSITIVE | {"xi": "lapse"}),
        f"{family}_lapse_decay": (seymour, TWO_RATES | SENSITIVE | {"xi": "lapse", "d": "forgetting"}),
        f"{family}_singleA_lapse": (seymour, SENSITIVE | {"Arew": "learning_rate_reward", "xi": "lapse"}),
    }


@pytest.mark.parametrize("name", HBAYESDM)
def test_a_preset_matches_a_plain_loop(name):
    (loop, names), frame = MODELS[name], table(name)
    values = dict(zip(names, np.random.default_rng(1).uniform(0.1, 0.9, len(names)), strict=True))
    blocks = [rows for _, rows in frame.groupby("block")] if "block" in frame else [frame]
    expected = sum(np.log([*loop(rows, **values)]).sum() for rows in blocks)
    data = kf.read(frame, block="block" if "block" in frame else None)
    found = kf.log_likelihood(kf.preset(name), {names[key]: value for key, value in values.items()}, data)
    assert found[0] == pytest.approx(expected, abs=1e-10)


def test_a_model_of_several_blocks_refuses_data_that_never_reset():
    model = kf.Model.from_record(kf.preset("prl_rp_multipleB").to_record(), [])
    with pytest.raises(kf.DataError, match='`block="block"`'):
        kf.fit(model, kf.read(table("prl_rp_multipleB")))


def test_a_model_of_signs_has_the_same_defaults_for_rewards_of_any_size():
    frame = table("prl_fictitious")
    small, large = (kf.read(frame.assign(outcome=frame["outcome"] * size)) for size in (0.04, 40))
    model = kf.preset("prl_fictitious")
    np.testing.assert_equal(model.resolve(small).ranges, model.resolve(large).ranges)


def test_a_model_of_signs_warns_where_wins_and_losses_have_the_same():
    frame, model = table("prl_rp"), kf.preset("prl_rp")
    assert not prepare_model(model, kf.read(frame)).off_scale(kf.read(frame))
    with pytest.warns(UserWarning, match="all lie from 1 to 2.*reward_sign=False"):
        prepare_model(model, kf.read(frame.assign(outcome=1 + (frame["outcome"] > 0))))


def test_the_latents_of_two_values():
    frame = pd.DataFrame({"subjID": 1, "choice": [1, 2, 1], "gain": [1, 0, 1], "loss": [-1, -1, 0]})
    params = dict(zip([*TWO_RATES.values(), *SENSITIVE.values()], [0.5, 0.25, 2, 8], strict=True))
    found = kf.latents(kf.preset("bandit4arm_4par"), params, kf.read(frame))
    np.testing.assert_allclose(found["reward_value_1"], [0, 1, 0.5])
    np.testing.assert_allclose(found["punishment_value_1"], [0, -2, -1.5])
    np.testing.assert_allclose(found["prediction_error"], [-6, -8, 3])
    assert found["gain"].isna().all()


def test_pairs_are_decoded_unless_a_keyword_says_what_the_arms_are():
    frame = pd.DataFrame(
        {"subjID": 1, "type": [12, 43, 12, 56], "choice": [0, 1, 9, 1], "reward": [1, 0, 0, 1]}
    )
    data = kf.read(frame, missing=[9])
    assert data.arms == [1, 2, 3, 4, 5, 6]
    assert data.trials().choice.tolist() == [[1, 3, -1, 4]]
    assert data.trials().available[0, 1].tolist() == [False, False, True, True, False, False]
    assert "two arms on offer" in repr(data)
    assert kf.read(frame, missing=[9], offered="type").arms == kf.read(data.to_frame()).arms == data.arms
    for stated in {"offered": []}, {"context": "type"}, {"arms": [0, 1]}:
        assert kf.read(frame, missing=[9], **stated).arms == [0, 1]
