"""A within-person formula through every verb, on one simulated 2 × 2 study with a covariate."""

import warnings

import numpy as np
import pytest

import kfjax as kf
from kfjax.cli.main import main

pytestmark = pytest.mark.slow

FIXED = {"noise_variance": 16, "prior_mean": 50, "prior_variance": 100, "innovation_variance": 8}
BASE = kf.preset("kf-ucb").fix(**FIXED)
FORMULA = "~ drug * horizon + scale(pupil)"
MODEL = BASE.vary(exploration_bonus=FORMULA)
PEOPLE, TRIALS = 20, 120
MEANS = {"Intercept": 0.3, "drug[on]": 0.6, "horizon[6]": 0, "scale(pupil)": -0.3, "drug[on]:horizon[6]": 0.8}


def design(people, trials, seed=0):
    task = kf.tasks.restless(trials=trials)
    frame = task.draw(people, seed).to_frame()
    frame["drug"] = np.where(frame["trial"] // 5 % 2, "on", "off")
    frame["horizon"] = np.where(frame["trial"] // 10 % 2, 6, 1)
    frame["pupil"] = np.random.default_rng(seed).normal(4000, 200, len(frame))
    return kf.tasks.replay(kf.read(frame), payoffs=task)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    truth = {f"exploration_bonus[{term}]": rng.normal(mean, 0.15, PEOPLE) for term, mean in MEANS.items()}
    return kf.simulate(MODEL, truth | {"inverse_temperature": 0.2}, design(PEOPLE, TRIALS), seed=1)


@pytest.fixture(scope="module")
def fit(data):
    return kf.fit(MODEL, data, starts=4)


def test_a_full_factorial_is_one_value_for_each_cell(data):
    frame = data.to_frame()
    cells = kf.read(frame.assign(cell=frame["drug"] + frame["horizon"].astype(str))).select([1, 2, 3])
    by_cell = kf.fit(BASE.vary(exploration_bonus="cell"), cells, starts=4).table
    by_term = kf.fit(BASE.vary(exploration_bonus="~ drug * horizon"), cells, starts=4).table
    np.testing.assert_allclose(by_term["log_likelihood"], by_cell["log_likelihood"], atol=1e-4)
    values = by_cell[[f"exploration_bonus[{cell}]" for cell in ("off1", "off6", "on1", "on6")]]
    np.testing.assert_allclose(
        by_term["exploration_bonus[drug[on]]"], values @ [-0.5, -0.5, 0.5, 0.5], atol=0.01
    )
    np.testing.assert_allclose(
        by_term["exploration_bonus[drug[on]:horizon[6]]"], values @ [1, -1, -1, 1], atol=0.01
    )


@pytest.mark.parametrize("method", ["em", "nuts"])
def test_contrasts_find_the_true_terms(data, method):
    if method == "em":
        result = kf.fit(MODEL, data, method="em", starts=4)
    else:
        with warnings.catch_warnings(action="ignore", category=kf.ConvergenceWarning):  # few draws
            result = kf.sample(MODEL, data, chains=2, warmup=100, draws=100)
    table = result.contrast("exploration_bonus")
    assert (abs(table["median"] - list(MEANS.values())[1:]) < 3 * table["sd"]).all()
    assert (table["lower"] > 0).tolist() == [True, False, False, True]
    assert "exploration_bonus[drug[on]:horizon[6]]" in str(result)


def test_a_saved_fit_keeps_its_centring_for_other_data(fit, data, tmp_path):
    fit.save(tmp_path / "fit.kf")
    loaded = kf.load(tmp_path / "fit.kf")
    assert str(loaded.model) == str(fit.model)
    one = kf.log_likelihood(loaded.model, loaded.params, data.select(3))
    np.testing.assert_allclose(one, fit.table.loc[3, "log_likelihood"], rtol=1e-5)


def test_latents_profiles_and_folds(fit, data):
    assert len(kf.latents(fit)) == PEOPLE * TRIALS
    few = kf.fit(fit.model, data.select([1, 2]), starts=4)
    name = "exploration_bonus[drug[on]:horizon[6]]"
    profile = kf.profile(few, parameters=[name]).table
    np.testing.assert_allclose(profile["upper"] - profile["lower"], 3.92 * few.table[f"{name}_se"], rtol=0.25)
    folds = kf.cross_validate(few, folds=2).table
    assert (folds["held_out"] > -folds["n_trials"] * np.log(4)).all()  # better than guessing


def test_recovery_and_checks(fit):
    recovery = kf.recover_parameters(fit, design(PEOPLE, TRIALS), participants=PEOPLE)
    assert recovery.table.index.tolist() == fit.model.parameters
    assert "switch" in str(kf.predictive_check(fit, design(PEOPLE, TRIALS), simulations=40))


def test_a_symmetry_scales_a_weights_terms_but_only_a_variances_intercept():
    model = BASE.free(*FIXED).vary(exploration_bonus="~ drug", innovation_variance="~ scale(x)")
    (symmetry,) = kf.check_identifiability(model).symmetries
    varied = {name: power for name, power in symmetry.exponents.items() if name.endswith("]")}
    assert varied == {
        "innovation_variance[Intercept]": 1,
        "exploration_bonus[Intercept]": -0.5,
        "exploration_bonus[drug[B]]": -0.5,
    }


def test_the_command_line(fit, data, tmp_path):
    data.to_frame().to_csv(tmp_path / "data.csv", index=False)
    fixed = ",".join(f"{name}={value}" for name, value in FIXED.items())
    options = ["--fix", fixed, "--vary", f"exploration_bonus={FORMULA}", "--starts", "4"]
    main(
        ["fit", str(tmp_path / "data.csv"), "--model", "kf-ucb", *options, "--save", str(tmp_path / "fit.kf")]
    )
    np.testing.assert_allclose(kf.load(tmp_path / "fit.kf").estimates, fit.estimates, atol=1e-3)


def test_em_intervals_stay_finite_in_a_small_study_of_people_who_do_not_differ():
    truth = {f"exploration_bonus[{term}]": mean for term, mean in MEANS.items() if "pupil" not in term}
    model = BASE.vary(exploration_bonus="~ drug * horizon")
    data = kf.simulate(model, truth | {"inverse_temperature": 0.2}, design(12, 80))
    table = kf.fit(model, data, method="em").contrast("exploration_bonus")
    assert (table["sd"] < 1).all()
    assert ((table["lower"] < [0.6, 0, 0.8]) & (table["upper"] > [0.6, 0, 0.8])).all()
