"""Peaks that the starts miss, ridges that are not twins, and edges that are not estimates."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kfjax as kf
from tests.evaluation.sticky import GUESS, STICKY, simulated, stays

CASES = Path(__file__).parents[1] / "cases"
MODEL = kf.preset("kf-ucb", perseveration=True).fix(prior_mean=0.5, prior_variance=0.25, noise_variance=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_peak_beyond_the_typical_range_is_found(seed):
    row = kf.fit(MODEL, kf.read(CASES / "missed_optimum.csv"), seed=seed).table.iloc[0]
    assert row["log_likelihood"] == pytest.approx(-23.048, abs=1e-3)
    assert row["exploration_bonus"] == pytest.approx(3.66, abs=0.02)


def test_two_points_of_one_ridge_are_not_twins_and_are_not_precise():
    fit = kf.fit(MODEL, kf.read(CASES / "one_ridge.csv"))
    row = fit.table.iloc[0]
    assert "twin" not in row["flags"]
    lower = kf.fit(fit.model.bound(inverse_temperature=(None, row["inverse_temperature"] / 3)), fit.data)
    other = lower.table.iloc[0]
    assert other["log_likelihood"] == pytest.approx(row["log_likelihood"], abs=0.01)
    assert not abs(other["perseveration"] - row["perseveration"]) > row["perseveration_se"]


@pytest.mark.slow
@pytest.mark.ci
def test_a_nan_from_a_rule_is_flagged_and_closes_no_interval():
    def capped(belief, *, weight=kf.parameter(typical=(-2, 2))):
        return jax.nn.log_softmax(jnp.where(weight > 0.4, jnp.nan, weight) * belief.mean)

    model = kf.Model(kf.learners.DeltaRule(), capped, perseveration=1).fix(prior_mean=0, learning_rate=0)
    fit = kf.fit(model, simulated())
    rate = stays(simulated()).mean(axis=1)
    stopped = np.log(rate / (1 - rate)) > 0.4
    assert 5 < stopped.sum() < 35
    assert fit.table["flags"].str.contains("likelihood is NaN beyond: weight").tolist() == stopped.tolist()
    assert fit.on_bound["weight"].tolist() == fit.table["weight_se"].isna().tolist() == stopped.tolist()
    with pytest.raises(ValueError, match="no log evidence for participant"):
        kf.compare({"capped": kf.fit(model, simulated(), method="map"), "guess": kf.fit(GUESS, simulated())})
    intervals = kf.profile(fit).table
    assert intervals["upper"][stopped].isna().all()
    assert (intervals["upper"].dropna() < 0.4 - 1e-4).all()
    assert intervals["lower"].notna().all()


def test_a_parameter_that_changes_nothing_for_someone_is_left_blank():
    data = simulated()
    first_only = data.scoring(((frame := data.to_frame())["participant"] != 1) | (frame["trial"] == 1))
    fit = kf.fit(STICKY, first_only)
    assert "flat: perseveration" in fit.table.loc[1, "flags"]
    assert fit.table["perseveration"].isna().tolist() == [True] + [False] * 39
    assert np.isfinite(kf.log_likelihood(fit.model, fit.params, fit.data)).all()
