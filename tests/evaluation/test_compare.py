import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import kfjax as kf
from kfjax.evaluation.comparability import check_same_data
from kfjax.evaluation.group_selection import exceedance_probability, mark_best, select_models
from tests.evaluation.sticky import GUESS, PEOPLE, STICKY, TASK, TRIALS, log_probabilities, simulated, stays


def changed(fit, participant, **values):
    table = fit.table.copy()
    for name, value in values.items():
        table.loc[participant, name] = value
    return dataclasses.replace(fit, table=table)


@pytest.mark.parametrize(("criterion", "penalty"), [("aic", 2), ("bic", np.log(TRIALS))])
def test_totals_differences_and_counts_match_the_binomial(data, fits, criterion, penalty):
    stayed = stays(data)
    sticky = penalty - 2 * (np.log(0.5) + log_probabilities(stayed, stayed.mean(axis=1)).sum(axis=1))
    gap = 2 * TRIALS * np.log(2) - sticky
    comparison = kf.compare(fits, criterion=criterion)
    table = comparison.table
    assert list(table.index) == ["sticky", "guess"]
    assert_allclose(table[criterion], [sticky.sum(), (sticky + gap).sum()])
    assert_allclose(table["difference"], [0, gap.sum()])
    assert_allclose(table["difference_se"], [0, PEOPLE * stats.sem(gap)], rtol=1e-6)
    assert list(table["n_best"]) == [np.sum(gap > 0), np.sum(gap < 0)]
    assert_allclose(table["alpha"], select_models(np.column_stack([gap / 2, 0 * gap])).alpha, rtol=1e-6)
    assert comparison.conclusion().startswith(
        f"sticky has the best total {criterion.upper()}, ahead of guess by"
    )


def test_bic_is_the_default_and_a_fit_ties_with_itself(fits):
    comparison = kf.compare({"a": fits["sticky"], "b": fits["sticky"]})
    assert comparison.criterion == "bic"
    assert_allclose(comparison.table[["n_best", "protected_exceedance"]], [[PEOPLE / 2, 0.5]] * 2)
    assert "within the noise" in comparison.conclusion()


def test_log_evidence_is_better_when_higher(data, fits):
    fit = kf.fit(STICKY, data, method="map")
    gain = fit.table["log_evidence"] - TRIALS * np.log(0.5)
    comparison = kf.compare(fits | {"sticky": fit})
    table = comparison.table
    assert comparison.criterion == "log_evidence" and np.isnan(table.loc["sticky", "bic"])
    assert_allclose(table["difference"], [0, gain.sum()])
    assert table.loc["sticky", "n_best"] == np.sum(gain > 0)
    stated = kf.compare(fits | {"sticky": fit}, criterion="bic")
    assert "priors moved the estimates of sticky" in stated.notes[0]
    assert stated.table.loc["sticky", "bic"] == pytest.approx(fit.table["bic"].sum())
    with pytest.raises(ValueError, match="'sticky' by maximum likelihood and 'map' by MAP"):
        kf.compare(fits | {"map": fit})


def test_em_fits_pay_once_for_their_group_and_nobody_is_counted():
    # BIC charges each person for the parameter, and misses a small effect that everyone has.
    data = kf.simulate(STICKY, {"perseveration": 0.25}, TASK, participants=PEOPLE)
    fits = {"sticky": kf.fit(STICKY, data, method="em"), "guess": kf.fit(GUESS, data)}
    comparison = kf.compare(fits)
    assert (comparison.criterion, comparison.best) == ("ibic", "sticky")
    stayed = stays(data)
    pooled = PEOPLE * np.log(0.5) + log_probabilities(stayed, np.full(PEOPLE, stayed.mean())).sum()
    expected = 2 * np.log(PEOPLE * TRIALS) - 2 * pooled
    assert comparison.table.loc["sticky", "ibic"] == pytest.approx(expected, abs=4)
    assert comparison.table[["n_best", "exceedance", "protected_exceedance"]].isna().all(axis=None)
    same_size = kf.compare({"a": fits["sticky"], "b": fits["sticky"]})
    assert_allclose(same_size.table["protected_exceedance"], 0.5)


def test_a_shared_penalty_does_not_vote_for_everyone():
    # Nobody's choices tell these models apart, so only the penalty could make one of them common.
    data = kf.simulate(STICKY, {"perseveration": 0}, TASK, participants=PEOPLE)
    fits = {"shared": kf.fit(STICKY.share("perseveration"), data), "guess": kf.fit(GUESS, data)}
    comparison = kf.compare(fits)
    stayed = stays(data)
    gain = log_probabilities(stayed, np.full(PEOPLE, stayed.mean())).sum() - stayed.size * np.log(0.5)
    assert comparison.table.loc["shared", "difference"] == pytest.approx(
        np.log(PEOPLE * TRIALS) - 2 * gain, abs=0.01
    )
    assert comparison.table[["n_best", "frequency", "protected_exceedance"]].isna().all(axis=None)
    assert "most common is left blank" in comparison.conclusion() and "nan" not in str(comparison)
    assert len(comparison.plot().axes) == 1


def test_exceedance_matches_a_beta_and_dirichlet_draws():
    assert exceedance_probability(np.array([7.5, 3.0]))[0] == pytest.approx(
        stats.beta(7.5, 3).sf(0.5), abs=1e-7
    )
    alpha = np.array([300.0, 1.0, 310.5, 280.0])
    draws = np.random.default_rng(0).dirichlet(alpha, 400_000)
    assert_allclose(exceedance_probability(alpha), np.bincount(draws.argmax(axis=1)) / len(draws), atol=3e-3)


def test_selection_is_exact_when_everyones_model_is_certain():
    counts = np.array([9, 4, 0])
    selection = select_models(np.where(np.repeat(np.eye(3), counts, axis=0), -500.0, -np.inf))
    unequal = special.gammaln(3) + special.gammaln(counts + 1).sum() - special.gammaln(16)
    assert_allclose(selection.alpha, counts + 1)
    assert selection.omnibus_risk == pytest.approx(special.expit(13 * np.log(1 / 3) - unequal))
    assert selection.protected_exceedance.sum() == pytest.approx(1)


def test_the_omnibus_risk_bounds_the_exact_one_from_above():
    evidence = np.random.default_rng(0).normal([3, 0], 5, (25, 2))
    ratio = special.softmax(evidence, axis=1)
    unequal = integrate.quad(lambda r: np.prod(2 * ratio @ [r, 1 - r]), 0, 1)[0]
    assert 1 <= select_models(evidence).omnibus_risk * (1 + unequal) < 1.25


def test_a_tie_is_shared():
    assert_allclose(mark_best(np.array([[1, 1, 0], [-np.inf, 2, 3]])), [[0.5, 0.5, 0], [0, 0, 1]])


def test_a_fit_that_did_not_converge_is_kept_and_named(fits):
    with pytest.warns(UserWarning, match="'sticky' did not converge for participant 3"):
        comparison = kf.compare(fits | {"sticky": changed(fits["sticky"], 3, converged=False)})
    assert_allclose(comparison.table["bic"], kf.compare(fits).table["bic"])
    assert list(comparison.table["n_failed"]) == [1, 0]
    assert "1 failed fit" in comparison.conclusion()


def test_an_impossible_participant_makes_the_total_infinite(fits):
    broken = changed(fits["sticky"], 3, log_likelihood=-np.inf, aic=np.inf, bic=np.inf, converged=False)
    with pytest.warns(UserWarning, match="no probability to the choices of participant 3"):
        comparison = kf.compare(fits | {"sticky": broken})
    assert comparison.best == "guess"
    assert comparison.table.loc["sticky", "difference"] == np.inf
    assert comparison.table["n_best"].sum() == PEOPLE
    assert "infinite" in [text.get_text() for text in comparison.plot().axes[0].texts]
    with pytest.raises(ValueError, match="No model can make the choices of participant 3"):
        kf.compare({"a": broken, "b": broken})
    with pytest.warns(UserWarning, match="no probability"):
        neither = kf.compare({"a": broken, "b": changed(fits["guess"], 4, bic=np.inf)})
    assert neither.conclusion().startswith("No model has a finite total BIC.")


def test_someone_with_nothing_scored_does_not_vote(data):
    fewer = data.scoring(data.to_frame()["participant"].to_numpy() != 2)
    comparison = kf.compare({"sticky": kf.fit(STICKY, fewer), "guess": kf.fit(GUESS, fewer)})
    assert comparison.table["alpha"].sum() == pytest.approx(PEOPLE - 1 + 2)
    assert comparison.notes == ["Participant 2 had no choice to score, and is not counted."]


def test_fits_of_different_data_are_refused(data, fits):
    others = {
        "choices": simulated(1),
        "scored trials": data.scoring(data.to_frame()["trial"].to_numpy() > 1),
        "rewards": kf.read(data.to_frame().eval("reward = reward + 1")),
        "participants": data.select(data.participants[::-1]),
    }
    for part, other in others.items():
        with pytest.raises(kf.DataError, match=f"different data: their {part}"):
            kf.compare(fits | {"guess": kf.fit(GUESS, other)})


def test_no_other_criterion_stands_in_for_one_that_is_lacking(data, fits):
    for criterion in ("log_evidence", "ibic", "held_out", "loo"):
        with pytest.raises(ValueError, match="'sticky' has no"):
            kf.compare(fits, criterion=criterion)
    with pytest.raises(ValueError, match="Did you mean 'bic'"):
        kf.compare(fits, criterion="bicc")
    with pytest.raises(TypeError, match="share no criterion"):
        kf.compare(fits | {"guess": kf.cross_validate(GUESS, data)})
    with pytest.raises(TypeError, match="in a dict"):
        kf.compare(list(fits.values()))
    with pytest.raises(ValueError, match="two or more"):
        kf.compare({"one": fits["guess"]})


def test_the_same_rewards_on_other_trials_are_different_data():
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2, 1], "reward": [3, 4, 5], "game": [1, 1, 2]})
    one, other = (kf.read(frame.assign(rest=rest), unchosen="rest") for rest in ([0, None, 2], [None, 0, 2]))
    with pytest.raises(kf.DataError, match="unchosen arms' rewards differ"):
        check_same_data({"one": one, "other": other})
    check_same_data({"one": kf.read(frame), "blocks": kf.read(frame, block="game")})
