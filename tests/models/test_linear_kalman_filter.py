"""The linear Kalman filter against a plain loop, and the features that it reads."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.cli.main import main
from kfjax.simulation.linear import LinearPayoffs
from tests import plain

MODEL = kf.preset("linear-ucb", decay=True)
VALUES = {
    "prior_mean": 0.4,
    "prior_variance": 3.0,
    "innovation_variance": 0.2,
    "noise_variance": 0.7,
    "decay": 0.9,
    "decay_center": -0.3,
    "inverse_temperature": 0.8,
    "exploration_bonus": 0.6,
}
FEATURES = {name: [f"{name}_{arm}" for arm in (1, 2, 3)] for name in ("size", "hue")}
PAID = ["paid_1", "paid_2", "paid_3"]


def table():
    """Two people of unequal length, with missed, forced and full-feedback trials, and hidden rewards."""
    rng, rows = np.random.default_rng(0), np.arange(45)
    choice = np.where(rows % 7 == 3, np.nan, rng.integers(1, 4, len(rows)))
    shown = ((choice[:, None] == [1, 2, 3]) & (rows % 11 != 5)[:, None]) | (rows % 4 == 1)[:, None]
    frame = pd.DataFrame({"participant": rows // 25, "block": rows // 10, "choice": choice})
    frame[PAID] = np.where(shown, rng.normal(1, 2, shown.shape), np.nan)
    for names in FEATURES.values():
        frame[names] = np.where(
            shown.any(axis=1, keepdims=True) | (rows % 7 != 3)[:, None], rng.normal(size=shown.shape), np.nan
        )
    return frame.assign(told=rows % 6 == 0)


def read(frame, features=FEATURES):
    return kf.read(frame, block="block", reward=PAID, feedback="full", forced="told", features=features)


def plain_loop(frame, p):
    """Each person's log-likelihood, and each trial's weights. It conditions on all shown arms at once."""
    totals, weights = np.zeros(2), []
    for (person, _), rows in frame.groupby(["participant", "block"]):
        w, c = np.full(2, p["prior_mean"]), p["prior_variance"] * np.eye(2)
        for _, row in rows.iterrows():
            w = p["decay"] * w + (1 - p["decay"]) * p["decay_center"]
            c = p["decay"] ** 2 * c + p["innovation_variance"] * np.eye(2)
            weights.append(w)
            x, y = np.array([row[names] for names in FEATURES.values()], float).T, row[PAID].to_numpy(float)
            if not np.isnan(row["choice"]) and not row["told"]:
                totals[person] += plain.ucb(x @ w, np.diag(x @ c @ x.T), p)[int(row["choice"]) - 1]
            x, y = x[~np.isnan(y)], y[~np.isnan(y)]
            gain = c @ x.T @ np.linalg.inv(x @ c @ x.T + p["noise_variance"] * np.eye(len(y)))
            w, c = w + gain @ (y - x @ w), c - gain @ x @ c
    return totals, np.array(weights)


def test_it_matches_a_plain_loop(x64):
    frame = table()
    totals, weights = plain_loop(frame, VALUES)
    assert_allclose(jax.jit(kf.log_likelihood)(MODEL, VALUES, read(frame)), totals, rtol=0, atol=1e-8)
    latents = kf.latents(MODEL, VALUES, read(frame))
    assert_allclose(latents[["weight_size", "weight_hue"]], weights, rtol=0, atol=1e-8)


def test_one_hot_features_give_the_ordinary_filter(x64):
    one_hot = {str(arm): np.where(np.arange(3) == arm, "one", "zero").tolist() for arm in range(3)}
    data, ordinary = read(table().assign(one=True, zero=0), one_hot), kf.preset("kf-ucb", decay=True)
    found, expected = (kf.log_likelihood(each, VALUES, data) for each in (MODEL, ordinary))
    assert_allclose(found, expected, rtol=0, atol=1e-8)
    np.testing.assert_equal(MODEL.resolve(data).ranges, ordinary.resolve(data).ranges)


def test_the_defaults_follow_the_unit_of_the_features():
    frame, names = table(), [name for each in FEATURES.values() for name in each]
    small, large = (MODEL.resolve(read(frame.assign(**frame[names] * unit))).ranges for unit in (1, 1000))
    for name, power in {"prior_mean": 1, "prior_variance": 2, "noise_variance": 0}.items():
        assert_allclose(np.multiply(large[name], 1000**power), small[name])


def test_columns_are_matched_to_arms_by_name():
    shuffled = {name: columns[::-1] for name, columns in FEATURES.items()}
    assert read(table(), shuffled).study.features == FEATURES


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["size_1"], "one column for each arm, as in"),
        ({"size": ["size_1", "size_2"]}, "but the arms are 1, 2, 3"),
        ({"size": ["size_1", "size_2", "size_4"]}, "size_4"),
        ({"size": PAID}, "known before the choice"),
        ({"size": ["size_1", "size_2", "gap"]}, "needs a finite number"),
    ],
)
def test_bad_features_are_refused(features, message):
    frame = table()
    with pytest.raises(kf.DataError, match=message):
        read(frame.assign(gap=frame["size_3"].mask(frame.index == 2)), features)


def test_data_without_features_are_refused():
    with pytest.raises(kf.DataError, match="these data have none"):
        kf.log_likelihood(MODEL, VALUES, read(table(), None))
    with pytest.raises(kf.DataError, match=r"kf\.tasks\.linear"):
        kf.simulate(MODEL, VALUES, kf.tasks.restless())


def test_the_task_pays_linearly_and_its_stand_in_finds_how():
    exact = kf.tasks.linear(blocks=1, trials=5, noise_variance=0).draw(1, 0).study
    x, y = exact.feature_values.reshape(-1, 2), exact.payoffs.ravel()
    assert_allclose(x @ np.linalg.lstsq(x, y)[0], y)
    data = kf.tasks.linear(mean=2, variance=4, noise_variance=0.5).draw(25, 0)
    found = LinearPayoffs.fit(data.study)
    assert_allclose([*found.weights, found.variance, found.noise_variance], [2, 2, 4, 0.5], rtol=0.15)
    assert found.decay > 0.995
    again = kf.tasks.matched(data).draw(50, 0).study
    assert_array_equal(again.feature_values[:5000], data.study.feature_values)
    assert_allclose(np.linalg.lstsq(again.feature_values[:, 0], again.payoffs[:, 0])[0], 2, rtol=0.25)


def test_payoffs_that_are_borrowed_bring_their_features():
    task = kf.tasks.linear(blocks=2, trials=5)
    borrowed, drawn = kf.tasks.replay(task.draw(3, 0), payoffs=task).draw(3, 1).study, task.draw(3, 1).study
    assert_array_equal(borrowed.payoffs, drawn.payoffs)
    assert_array_equal(borrowed.feature_values, drawn.feature_values)


@pytest.mark.slow
def test_only_the_scale_of_the_variances_is_lost():
    for design in None, kf.tasks.linear():
        assert kf.check_identifiability(kf.preset("linear-ucb"), design).remedy == {"noise_variance": 1}


@pytest.mark.slow
def test_the_command_line_simulates_fits_and_saves(tmp_path):
    choices, saved = str(tmp_path / "choices.csv"), str(tmp_path / "fit.kf")
    model = [
        "--model",
        "linear-softmax",
        "--fix",
        "prior_mean=0,prior_variance=1,innovation_variance=0",
        "--quiet",
    ]
    truth = ["--params", "noise_variance=1,inverse_temperature=2", "--task", "linear", "--arms", "2"]
    assert main(["simulate", *model, *truth, "--blocks", "40", "--out", choices]) == 0
    features = ["--features", "x1=x1_1,x1_2", "--features", "x2=x2_1,x2_2", "--block", "block"]
    assert main(["fit", choices, *model, *features, "--save", saved, "--out", str(tmp_path / "fit.csv")]) == 0
    fit = kf.load(saved)
    assert_allclose(fit.table[["noise_variance", "inverse_temperature"]].median(), [1, 2], rtol=0.3)
    assert_allclose(
        kf.latents(fit).groupby("participant")["log_probability"].sum(), fit.table["log_likelihood"]
    )
