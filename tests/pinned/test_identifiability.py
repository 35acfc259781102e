"""Symmetries, profile likelihoods and expected information."""

import numpy as np
import pytest
from jax.scipy.stats import norm

import kfjax as kf
from tests.pinned.pins import ERROR, ESTIMATE, slow, slow_case
from tests.pinned.studies import TRUTH, UCB, fitted


def pin_check(pin, check):
    pin("rank", [check.identifiable, check.rank, list(check.parameters)])
    pin("combinations", check.combinations)
    pin("remedy", check.remedy)
    fields = ["kind", "parameters", "fixable", "exponents", "shifts"]
    pin(
        "symmetries", [{name: getattr(each, name) for name in fields} for each in check.symmetries], (1e-6, 0)
    )
    pin("printed", str(check))


@pytest.mark.parametrize("preset", ["kf-ucb", *map(slow_case, ["kf-thompson", "kf-hybrid", "kf-ucb-greedy"])])
def test_check(pin, preset):
    pin_check(pin, kf.check_identifiability(kf.preset(preset)))
    pin("identified", str(kf.preset(preset).identified()))


@slow
def test_a_function(pin):
    y = np.random.RandomState(0).normal(3, 2, size=50)

    def log_probabilities(p):
        return norm.logpdf(y, p["a"] + p["b"], p["sd"])

    params = {"a": 1.0, "b": 1.0, "sd": kf.parameter("positive")}
    pin_check(pin, kf.check_identifiability(log_probabilities, params))
    pin("profile", kf.profile(log_probabilities, params, bounds={"sd": (0.01, 100)}).table, ERROR)


@slow
def test_profile(pin):
    pin("table", kf.profile(fitted()).table, ERROR, estimate=ESTIMATE)


@slow
def test_profile_of_a_product(pin):
    functions = {"weight": lambda p: p["inverse_temperature"] * p["exploration_bonus"]}
    pin("table", kf.profile(fitted(), functions=functions, level=0.9).table, ERROR, estimate=ESTIMATE)


@slow
def test_design(pin):
    design = kf.design(UCB, TRUTH, kf.tasks.restless(trials=20), simulations=30, seed=1)
    pin("table", design.table, (1e-7, 0))
    pin("information", design.information, (1e-7, 0))
    pin("worst_direction", design.worst_direction, (1e-7, 0))
    pin("trials_needed", design.trials_needed(exploration_bonus=0.1))
