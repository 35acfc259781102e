"""Every verb of this package on real posteriors, against sums over a grid."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import kfjax as kf
from tests.evaluation.sticky import PEOPLE, STICKY, log_probabilities, stays

pytestmark = pytest.mark.slow

GRID = np.linspace(-5, 5, 2001)


@pytest.fixture(scope="module")
def posteriors(data):
    options = {"chains": 2, "warmup": 400, "draws": 1000}
    return {
        pooling: kf.sample(STICKY, data, pooling=pooling, **options)
        for pooling in ("none", "complete", "partial")
    }


def stay_probability(stayed, switched):
    """The posterior predictive probability of a stay after so many of each, under the default prior."""
    log_density = np.outer(stayed, special.log_expit(GRID)) + np.outer(switched, special.log_expit(-GRID))
    return special.softmax(log_density + stats.norm.logpdf(GRID, 0, 1.5 / 1.96), axis=1) @ special.expit(GRID)


def test_psis_loo_matches_leaving_each_choice_out(data, posteriors):
    comparison, n = kf.compare(posteriors), stays(data).sum(axis=1)
    exact = n * np.log(stay_probability(n - 1, 99 - n)) + (99 - n) * np.log1p(-stay_probability(n, 98 - n))
    assert_allclose(comparison.scores["none"], np.log(0.5) + exact, atol=0.2)
    table = comparison.table
    assert table.loc["none", "loo"] == pytest.approx(np.sum(np.log(0.5) + exact), abs=1.5)
    assert table.loc["complete", "p_loo"] == pytest.approx(1, abs=0.2)
    assert table.loc["partial", "p_loo"] < table.loc["none", "p_loo"] < PEOPLE
    assert comparison.ranked.index[-1] == "complete"
    assert "One choice is left out at a time" in str(comparison)


def test_leaving_out_a_person_with_their_own_parameters_warns(posteriors):
    with pytest.warns(UserWarning, match="unreliable for 'none'"):
        comparison = kf.compare({name: posteriors[name] for name in ("none", "complete")}, unit="participant")
    assert comparison.table.loc["none", "n_high_k"] > comparison.table.loc["complete", "n_high_k"] == 0
    assert "unreliable" in comparison.conclusion() and comparison.best is None
    assert comparison.table[["difference", "protected_exceedance"]].isna().all(axis=None)
    assert comparison.plot().axes


def test_draws_that_may_not_be_the_posteriors_are_pointed_out(data):
    with pytest.warns(kf.ConvergenceWarning):
        short = kf.sample(STICKY, data, pooling="complete", chains=2, warmup=100, draws=50)
    quick = kf.sample(STICKY, data, pooling="complete", method="variational")
    with pytest.warns(UserWarning, match="PSIS-LOO"):
        notes = " ".join(kf.compare({"short": short, "quick": quick}).notes)
    assert "'short' failed some checks" in notes and "'quick' is a variational" in notes


def test_a_posterior_predictive_check_carries_the_parameters_uncertainty(data, posteriors):
    check = kf.predictive_check(posteriors["complete"])
    rate = stays(data).mean()
    sampling_sd = np.sqrt(rate * (1 - rate) / (99 * PEOPLE))
    assert check.simulations["switch_rate"].std() == pytest.approx(np.sqrt(2) * sampling_sd, rel=0.15)
    assert not check.table.loc["switch_rate", "rejected"]


def test_complete_pooling_is_rejected_for_the_spread_between_people(posteriors):
    def spread(table):
        return table.groupby("participant")["choice"].agg(lambda own: np.mean(np.diff(own) != 0)).std()

    checks = {
        name: kf.predictive_check(each, statistics={"spread": spread}, simulations=60)
        for name, each in posteriors.items()
    }
    assert checks["complete"].table.loc["spread", "rejected"]
    assert checks["partial"].passed


def test_one_step_ahead_averages_the_probabilities_over_draws(data, posteriors):
    stayed = stays(data)
    rate = stay_probability(stayed.sum(axis=1), 99 - stayed.sum(axis=1))
    table = kf.one_step_ahead(posteriors["none"], draws=200).table
    assert_allclose(table["predicted_switch_rate"], 1 - rate, atol=0.015)
    assert_allclose(
        np.log(table["per_choice"]),
        (np.log(0.5) + log_probabilities(stayed, rate).sum(axis=1)) / 100,
        atol=2e-3,
    )


def test_a_posterior_with_effects_and_group_priors_can_be_recovered_from():
    posterior = kf.load(Path(__file__).parents[1] / "saved" / "v1" / "posterior.kf")
    table = kf.recover_parameters(posterior, participants=60).table
    assert (table["rank_upper"] - table["rank_lower"] > 0.4).all()  # from 6 people × 20 trials
    assert "good" not in set(table["verdict"])


def test_recovery_from_a_posterior_draws_new_people_from_the_population(data, posteriors):
    logits = special.logit(stays(data).mean(axis=1))
    sd = np.sqrt(logits.var(ddof=1) - np.mean((2 + 2 * np.cosh(logits)) / 99))  # less the estimates' error
    for pooling, method in ("partial", "em"), ("none", "map"):
        result = kf.recover_parameters(posteriors[pooling], participants=400)
        true, row = result.estimates["true"], result.table.loc["perseveration"]
        assert result.method == method
        assert abs(np.corrcoef(true, np.resize(logits, 400))[0, 1]) < 0.15
        assert true.std() == pytest.approx(sd, rel=0.12)
        assert row["rank_lower"] < row["rank_correlation"] < row["rank_upper"] and row["verdict"] == "good"
    shared = kf.recover_parameters(posteriors["complete"], participants=PEOPLE)
    assert shared.table["verdict"].item() == "one true value"
