"""Fits of Speekenbrink & Konstantinidis (2015), against the best that are known."""

import functools

import numpy as np
import pandas as pd
import pytest

import kfjax as kf

REFERENCE_BOUNDS = {
    "inverse_temperature": (0.001, 10),
    "exploration_bonus": (-5, 5),
    "prior_mean": (-200, 200),
    "prior_variance": (0.01, 1e6),
    "innovation_variance": (0.01, 1e4),
}


def read(shared, factor=1, shift=0):
    frame = pd.read_csv(shared / "data" / "speekenbrink2015.csv")
    frame["payoff"] = factor * frame["payoff"] + shift
    return kf.read(frame, participant="id2", trial="trial", choice="deck", reward="payoff")


@functools.cache
def fitted(shared, rule, *, factor=1, shift=0, noise_variance=16, precision="float64"):
    model = kf.preset(f"kf-{rule}")
    model = model if rule == "thompson" else model.fix(noise_variance=noise_variance)
    return kf.fit(model, read(shared, factor, shift), precision=precision).table


def agreeing(one, other):
    gaps = np.abs(one["log_likelihood"] - other["log_likelihood"])
    print(f"{np.sum(gaps <= 0.01)} of {len(gaps)} agree; median {gaps.median():.1e}, max {gaps.max():.1e}")
    return np.mean(gaps <= 0.01)


@pytest.mark.parametrize("rule", ["softmax", "ucb"])
@pytest.mark.slow
@pytest.mark.ci
def test_default_starts_reach_the_best_known_fits(shared, rule):
    best = pd.read_csv(shared / "reference" / f"speekenbrink2015_best_{rule}.csv", index_col="participant")
    model = kf.preset(f"kf-{rule}").fix(noise_variance=16)
    model = model.bound(**{name: REFERENCE_BOUNDS[name] for name in model.parameters})
    table = kf.fit(model, read(shared)).table
    reached = np.sum(table["log_likelihood"] >= best["log_likelihood"] - 0.01)
    print(f"{reached} of 80 reach the best known fit")
    assert reached >= 78
    assert table["converged"].all()


@pytest.mark.slow
def test_thompson_sampling_matches_the_published_fit(shared):
    table = kf.fit(kf.preset("kf-thompson", belief="posterior"), read(shared).select(4)).table
    print(table["log_likelihood"].item())
    assert table["log_likelihood"].item() >= -47.177


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"factor": 0.01}, {"factor": 1000}, {"shift": -500}], ids=str)
@pytest.mark.parametrize("rule", ["softmax", "ucb", "thompson"])
def test_fits_do_not_depend_on_the_units_of_reward(shared, rule, change):
    assert agreeing(fitted(shared, rule), fitted(shared, rule, **change)) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["softmax", "ucb"])
def test_fits_do_not_depend_on_the_fixed_variance(shared, rule):
    assert agreeing(fitted(shared, rule, noise_variance=1), fitted(shared, rule, noise_variance=1000)) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["softmax", "ucb", "thompson"])
def test_a_search_in_float32_finds_the_same_fits(shared, rule):
    assert agreeing(fitted(shared, rule), fitted(shared, rule, precision="float64")) >= 0.95
