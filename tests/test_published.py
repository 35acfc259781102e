"""Published results, reproduced from the authors' data through the public interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kfjax as kf

WEIGHTS = {"value_weight", "directed_weight", "random_weight"}
GERSHMAN = {  # each rule's free weights, and its summed log-likelihood in experiments 1 and 2
    ("value_weight", "directed_weight"): (-3500.70, -3012.70),
    ("random_weight",): (-4953.29, -3194.94),
    ("random_weight", "directed_weight"): (-3499.13, -2851.08),
    ("value_weight",): (-5028.65, -3467.89),
}


@pytest.fixture(scope="module")
def tomov(shared):
    """The answered trials, with the regressors V, RU and VTU."""
    frame = pd.read_csv(shared / "data/tomov2020.csv", skipinitialspace=True)
    frame["noise_1"] = np.where(frame["cond"].isin([1, 3]), 16, 1e-5)
    frame["noise_2"] = np.where(frame["cond"].isin([2, 3]), 16, 1e-5)
    model = kf.preset("kf-hybrid").fix(prior_mean=0, prior_variance=100, innovation_variance=0)
    model = model.fix(noise_variance=kf.columns("noise_1", "noise_2"))
    data = kf.read(frame, participant="subject", block=["run", "block"])
    found = kf.latents(model, dict.fromkeys(WEIGHTS, 0), data).dropna(subset="choice")
    return found.eval("V = value_difference \n RU = relative_uncertainty \n VTU = V / total_uncertainty")


def test_tomov_2020_regressors(shared, tomov):
    authors = pd.read_csv(shared / "reference/tomov2020_regressors.csv")
    assert len(tomov) == len(authors) == 9719
    assert_allclose(tomov[["V", "RU"]], authors[["V", "RU"]], rtol=0, atol=1e-6)
    # Between two safe arms V/TU passes 10,000, where the authors' (1 − k)v leaves them nine digits.
    # The next test shows that the last ones are right here.
    allowed = np.maximum(1e-6, 1e-9 * authors["VTU"].abs())
    assert (np.abs(tomov["VTU"].to_numpy() - authors["VTU"]) <= allowed).all()


def test_tomov_2020_regressors_equal_the_closed_form(tomov):
    """Without drift, precisions add, and nothing cancels."""
    beliefs = []
    for arm in 1, 2:
        weight = (tomov["choice"] == arm).astype(float) / tomov[f"noise_{arm}"]
        evidence = tomov[["participant", "block"]].assign(precision=weight, total=weight * tomov["reward"])
        so_far = evidence.groupby(["participant", "block"]).transform(
            lambda x: x.shift(fill_value=0).cumsum()
        )
        variance = 1 / (1 / 100 + so_far["precision"])
        beliefs.append((variance * so_far["total"], variance))
    (m1, v1), (m2, v2) = beliefs
    expected = np.column_stack([m1 - m2, np.sqrt(v1) - np.sqrt(v2), (m1 - m2) / np.sqrt(v1 + v2)])
    assert_allclose(tomov[["V", "RU", "VTU"]], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["gp-ucb", "kf-ucb"])
def test_wu_2020_round_likelihoods(shared, x64, name):
    frame, key = pd.read_csv(shared / "data/wu2020.csv"), ["id", "context", "round"]
    rounds = pd.read_csv(shared / "reference/wu2020_rounds.csv").query("model == @name")
    frame = rounds[key].merge(frame).assign(reward=lambda rows: (rows["reward"] - 50) / 100)
    data = kf.read(frame, participant=key, choice="arm", arms=range(64), forced=1)
    if name == "gp-ucb":
        model = kf.preset(name, positions=["x", "y"], belief="outcome").fix(prior_mean=0, prior_variance=1)
    else:
        model = kf.preset(name).fix(prior_mean=0, prior_variance=5, innovation_variance=0)
    found = kf.log_likelihood(model, rounds[model.parameters], data)
    assert found.shape == (720,)
    assert_allclose(found, rounds["log_likelihood"], rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("free", GERSHMAN, ids="+".join)
@pytest.mark.parametrize(("experiment", "variances"), [(1, (10, 0)), (2, (100, 100))])
def test_gershman_2018_likelihoods(shared, experiment, variances, free):
    frame = pd.read_csv(shared / f"data/gershman2018_exp{experiment}.csv").query("RT < 20000")
    data = kf.read(frame, participant="subject", block="block", gaps="ignore")
    known = {
        "prior_mean": 0,
        "prior_variance": kf.per_arm(*variances),
        "innovation_variance": 0,
        "noise_variance": 10,
    }
    fit = kf.fit(kf.preset("kf-hybrid").fix(**known, **dict.fromkeys(WEIGHTS - {*free}, 0)), data)
    assert_allclose(fit.table["log_likelihood"].sum(), GERSHMAN[free][experiment - 1], rtol=0, atol=0.05)


@pytest.mark.slow
def test_the_horizon_raises_the_bonus_of_the_first_free_choice(shared):
    data = kf.read(shared / "data/horizon.csv", participant="Subject", block="Block", forced=4)
    model = kf.preset("kf-ucb").fix(
        prior_mean=50, prior_variance=400, innovation_variance=0, noise_variance=64
    )
    model = model.vary(exploration_bonus="Horizon", inverse_temperature="Horizon")

    def higher_when_long(data):
        table = kf.fit(model, data).table
        return int((table["exploration_bonus[10]"] > table["exploration_bonus[5]"] + 1e-3).sum())

    assert higher_when_long(data.scoring(data.to_frame()["trial"] == 5)) >= 24
    assert stats.binomtest(higher_when_long(data), 30).pvalue > 0.05
