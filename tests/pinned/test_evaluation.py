"""Comparison, recovery, predictive checks and the report. Seeded simulations are pinned draw for draw."""

import pandas as pd
import pytest

import kfjax as kf
from tests.pinned.pins import ANY, ERROR, ESTIMATE, OPTIMUM, slow
from tests.pinned.studies import RANDOM, UCB, fitted, study

RANGES = {"inverse_temperature": (0.08, 0.2), "exploration_bonus": (-0.5, 2)}


def pin_comparison(pin, comparison, tolerance):
    pin("table", comparison.table, ERROR, **dict.fromkeys(["log_likelihood", "aic", "bic"], tolerance))
    pin("scores", comparison.scores, tolerance)
    pin("verdict", [comparison.criterion, comparison.best, comparison.omnibus_risk], ERROR)


def test_compare(pin):
    pin_comparison(pin, kf.compare({name: fitted(name) for name in ["ucb", "softmax", "random"]}), OPTIMUM)


@slow
@pytest.mark.parametrize("method", ["map", "em"])
def test_compare_by_evidence(pin, method):
    pin_comparison(pin, kf.compare({"ucb": fitted(method=method), "random": fitted("random")}), ESTIMATE)


@slow
@pytest.mark.parametrize(("scheme", "method"), [("blocks", None), ("forward", "ml")])
def test_cross_validate(pin, scheme, method):
    held_out = {
        name: kf.cross_validate(model, study(), scheme=scheme, folds=3, method=method)
        for name, model in {"ucb": UCB, "random": RANDOM}.items()
    }
    pin("held_out", held_out["ucb"].table, ESTIMATE)
    pin_comparison(pin, kf.compare(held_out), ESTIMATE)


def test_one_step_ahead(pin):
    check = kf.one_step_ahead(fitted())
    for name in ["table", "calibration", "switching"]:
        pin(name, getattr(check, name), ESTIMATE)


@slow
def test_predictive_check(pin):
    statistics = {"first_arm": lambda table: (table["choice"] == 1).mean()}
    check = kf.predictive_check(fitted(), statistics=statistics, simulations=40, seed=1)
    for name in ["table", "curves", "simulations", "by_participant", "passed"]:
        pin(name, getattr(check, name), ERROR)


def pin_recovery(pin, recovery):
    for name in ["table", "sweep", "estimates", "trade_offs", "power"]:
        pin(name, getattr(recovery, name), ERROR)


@slow
def test_recover_parameters_with_power(pin):
    effect = {"effect": {"exploration_bonus": 0.5}, "group_sizes": [10, 20]}
    pin_recovery(pin, kf.recover_parameters(UCB, study(), params=RANGES, participants=16, seed=1, **effect))


@slow
def test_recover_parameters_from_a_fit(pin):
    pin_recovery(pin, kf.recover_parameters(fitted(), participants=8, trials=[80, 120], seed=2))


@slow
def test_recover_models(pin):
    models = {"ucb": UCB, "random": RANDOM}
    confusion = kf.recover_models(models, study(), params={"ucb": RANGES}, participants=8, seed=1)
    pin("matrices", [confusion.table, confusion.inverse, confusion.criterion, confusion.unit])
    pin("scores", confusion.scores, OPTIMUM)


@slow
def test_report(pin, tmp_path):
    report = kf.report({"ucb": UCB, "random": RANDOM}, study(), tmp_path / "report.html", subset=8)
    pin("sections", [list(report.conclusions), report.cautions])
    pin("files", sorted(path.name for path in tmp_path.iterdir()))
    for path in sorted(tmp_path.glob("*.csv")):
        pin(path.name, pd.read_csv(path), ERROR, starts_agreed=ANY)
