"""`vary`: which columns it takes, a bias that varies, and which levels the data bear on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from kfjax.models.influence import level_observed
from tests import plain, studies
from tests.studies import SOFTMAX

BIASED = kf.preset("kf-softmax", bias=True).fix(**SOFTMAX).vary(bias="condition")
BIASES = {"bias[2][easy]": 1.0, "bias[2][hard]": -1.5, "bias[3][easy]": 0.0, "bias[3][hard]": 2.0}


def with_column(values):
    return studies.read(studies.table().assign(x=values))


@pytest.mark.parametrize("values", [np.arange(28) / 7, np.arange(28), ["n/a?", *np.arange(27) / 7]])
def test_a_continuous_column_is_refused_unless_its_levels_are_meant(values):
    model = kf.preset("random", lapse=True)
    with pytest.raises(kf.DataError, match=r"'x' has 2\d different numbers.*C\(x\)"):
        model.vary(lapse="x").resolve(with_column(values))
    stated = model.vary(lapse="C(x)").resolve(with_column(values))
    assert len(stated.resolve(with_column(values)).parameters) == 28


@pytest.mark.parametrize("values", [np.arange(28) % 11 / 10, [f"cue {chr(945 + i)}{i}" for i in range(28)]])
def test_a_few_numbers_and_any_names_are_levels(values):
    model = kf.preset("random", lapse=True).vary(lapse="x").resolve(with_column(values))
    assert len(model.parameters) == len(set(values))


def test_a_bias_varies_by_arm_and_level(x64):
    frame = studies.table()
    by_row = SOFTMAX | {"bias": lambda row: [0, *(BIASES[f"bias[{a}][{row['condition']}]"] for a in (2, 3))]}
    expected = plain.log_likelihood(frame, 3, plain.Kalman, plain.softmax, by_row)
    model = BIASED.resolve(studies.read(frame))
    assert model.parameters == [*BIASES]
    assert_allclose(kf.log_likelihood(BIASED, BIASES, studies.read(frame)), expected, rtol=1e-12)
    assert model.fix(**{"bias[3][easy]": 0}).parameters == ["bias[2][easy]", "bias[2][hard]", "bias[3][hard]"]
    assert model.fix(bias=0).parameters == []


@pytest.mark.slow
def test_a_bias_that_varies_is_recovered_saved_and_sampled(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2400, 3)), columns=["a", "b", "c"])
    frame = frame.assign(participant=np.arange(2400) // 400, choice=rng.integers(1, 4, 2400))
    frame["condition"] = rng.choice(["easy", "hard"], 2400)
    frame["reward"] = frame[["a", "b", "c"]].to_numpy()[np.arange(2400), frame["choice"] - 1]
    data = kf.simulate(BIASED, BIASES, kf.read(frame, schedule=["a", "b", "c"]))
    assert kf.check_identifiability(BIASED).identifiable
    kf.fit(BIASED, data).save(tmp_path / "fit.kf")
    fit = kf.load(tmp_path / "fit.kf")
    assert_allclose(fit.table[[*BIASES]].mean(), [*BIASES.values()], atol=0.35)
    assert_allclose(kf.latents(fit)["chosen_log_probability"].sum(), fit.table["log_likelihood"].sum())
    posterior = kf.sample(BIASED, data, chains=2, draws=400, warmup=300)
    contrast = posterior.contrast("bias")["mean"]
    assert contrast.index.tolist() == [("bias[2]", "hard − easy"), ("bias[3]", "hard − easy")]
    assert_allclose(contrast, [-2.5, 2.0], atol=0.5)


@pytest.mark.parametrize(
    "name", ["inverse_temperature", "prior_mean", "innovation_variance", "noise_variance"]
)
def test_a_level_is_met_exactly_if_it_changes_the_likelihood(name, x64):
    """One person for each place of the rare level: forced trials, a free one, a missed one, the last."""
    forced = [True, True, False, False, False, True]
    block = pd.DataFrame({"choice": [1, 2, 1, None, 2, 1], "reward": [3, 1, 0, None, 2, 5], "forced": forced})
    frame = pd.concat(
        block.assign(participant=place, x=np.where(block.index == place, "rare", "usual"))
        for place in range(6)
    )
    data = kf.read(frame, forced="forced")
    others = {other: value for other, value in SOFTMAX.items() if other != name}
    model = kf.preset("kf-ucb").fix(exploration_bonus=1, **others).vary(**{name: "x"}).resolve(data)
    one, other, blank = (
        np.asarray(kf.log_likelihood(model, {f"{name}[usual]": 1.0, f"{name}[rare]": value}, data))
        for value in (0.5, 2.0, np.nan)
    )
    met = level_observed(model, data, f"{name}[rare]")
    assert met.tolist() == (one != other).tolist()
    assert_allclose(blank[~met], one[~met])
