"""Fits by each method. The models are well identified, so that optima are the same on any machine."""

import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from tests.pinned.pins import ANY, ERROR, ESTIMATE, OPTIMUM, slow
from tests.pinned.studies import KNOWN, SOFTMAX, UCB, fitted, study


def pin_fit(pin, fit, estimates=ESTIMATE, criteria=OPTIMUM):
    errors = {name: ERROR for name in fit.table if name.endswith("_se")}
    sums = dict.fromkeys(["log_likelihood", "aic", "bic"], criteria)
    pin("table", fit.table, estimates, starts_agreed=ANY, **errors, **sums)
    pin("on_bound", fit.on_bound)
    pin("group", fit.group, ERROR)


def test_ml(pin, tmp_path):
    fit = fitted()
    pin_fit(pin, fit)
    pin("params", dict(fit.params), ESTIMATE)
    pin("model", str(fit.model))
    pin("latents", kf.latents(fit), ESTIMATE)
    pin("restated", fit.restate(noise_variance=1), ERROR)
    fit.save(tmp_path / "fit.kf")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "fit.kf").table, fit.table)


@slow
def test_map(pin):
    pin_fit(pin, fitted(method="map"), criteria=(1e-5, 0))  # the optimum is not the likelihood's


@slow
def test_em(pin):
    pin_fit(pin, fitted(method="em"), ERROR, (1e-5, 0))


@slow
def test_shared(pin):
    pin_fit(pin, kf.fit(UCB.share("inverse_temperature"), study()), ERROR, (1e-5, 0))


@slow
def test_flags(pin):
    """One person is on a bound, one chooses at random, one has two trials and one has none scored."""
    table = study().to_frame()[["participant", "block", "trial", "choice", "reward"]]
    guesser = table["participant"] == 2
    table.loc[guesser, "choice"] = np.random.RandomState(2).randint(1, 4, guesser.sum())
    table["counts"] = (table["participant"] > 4) | (table["participant"] < 3)
    table.loc[
        (table["participant"] == 3) & (table["block"] == 1) & table["trial"].isin([9, 10]), "counts"
    ] = True
    data = kf.read(table, block="block", scored="counts")
    pin_fit(pin, kf.fit(SOFTMAX.bound(inverse_temperature=(0.02, 0.15)), data), criteria=(1e-6, 1e-6))


@slow
def test_a_symmetry(pin):
    model = (
        kf.preset("kf-softmax")
        .fix(**KNOWN)
        .fix(innovation_variance=0)
        .free("prior_variance", "noise_variance")
    )
    with pytest.warns(kf.IdentifiabilityWarning):
        fit = kf.fit(model, study())
    columns = ["prior_variance", "noise_variance", "n_parameters", "log_likelihood", "bic"]
    pin("table", fit.table[columns], OPTIMUM)
    pin("combinations", fit.identifiability.combinations)
    assert set(fit.identifiability.combinations) <= set(fit.table)
