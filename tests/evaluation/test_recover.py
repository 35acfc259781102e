import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import kfjax as kf
from tests import fitted
from tests.evaluation.sticky import GUESS, PEOPLE, STICKY, TASK, stays

DAW_RANGES = {"inverse_temperature": (0.05, 0.25), "exploration_bonus": (0, 3), "perseveration": (-5, 10)}


def true_values(*arguments, **options):
    return kf.recover_parameters(*arguments, starts=1, **options).estimates["true"].to_numpy()


def test_estimates_and_measures_match_the_binomial_at_each_length():
    truth = np.linspace(-0.8, 0.8, PEOPLE)
    result = kf.recover_parameters(STICKY, TASK, params={"perseveration": truth}, trials=[100, 50], seed=3)
    stayed = stays(kf.simulate(STICKY, {"perseveration": truth}, TASK, seed=3))
    for trials, rows in result.estimates.groupby("trials"):
        rate = stayed[:, : trials - 1].mean(axis=1)
        estimate, se = special.logit(rate), ((trials - 1) * rate * (1 - rate)) ** -0.5
        assert_allclose(rows[["true", "estimate", "se"]], np.column_stack([truth, estimate, se]), atol=1e-4)
        expected = {
            "correlation": stats.pearsonr(truth, estimate).statistic,
            "rank_correlation": stats.spearmanr(truth, rows["estimate"]).statistic,
            "bias": np.mean(estimate - truth),
            "rmse": np.sqrt(np.mean((estimate - truth) ** 2)),
            "coverage": np.mean(np.abs(estimate - truth) < 1.96 * se),
        }
        measures = result.sweep.loc[(trials, "perseveration"), list(expected)]
        assert measures.to_dict() == pytest.approx(expected, abs=1e-4)
    assert result.trials == [50, 100]
    assert "With 100 trials" in result.conclusion() and "good for perseveration" in result.conclusion()


def test_true_values_come_from_the_priors_a_range_or_a_distribution():
    sources = {
        stats.norm(0, 1.5 / 1.96): None,
        stats.uniform(1, 2): {"perseveration": (1, 3)},
        stats.laplace(1, 0.5): {"perseveration": dist.Laplace(1.0, 0.5)},
    }
    for expected, params in sources.items():
        assert (
            stats.kstest(true_values(STICKY, TASK, params=params, participants=400), expected.cdf).pvalue
            > 0.01
        )


def expected_rank_correlation(sd, mean=0.3):
    """Of true perseveration and the rate of staying, which every method's estimates follow."""
    rng = np.random.default_rng(0)
    truth = rng.normal(mean, sd, 100_000)
    return stats.spearmanr(truth, rng.binomial(99, special.expit(truth))).statistic


def study(sd, people=PEOPLE):
    truth = 0.3 + sd * stats.norm.ppf((np.arange(people) + 0.5) / people)
    return kf.simulate(STICKY, {"perseveration": truth}, TASK)


@pytest.mark.parametrize("method", ["ml", pytest.param("em", marks=pytest.mark.slow)])
def test_a_fit_is_judged_by_its_population_and_not_by_its_estimates(method):
    fit = kf.fit(STICKY, study(0.1, 400), method=method)
    row = kf.recover_parameters(fit, participants=400).table.loc["perseveration"]
    real = expected_rank_correlation(0.1)
    assert row["rank_lower"] < real < row["rank_upper"] < 0.7
    assert row["rank_correlation"] == pytest.approx(real, abs=0.12)
    assert expected_rank_correlation(row["needed_sd"]) == pytest.approx(0.8, abs=0.08)


@pytest.mark.slow
def test_power_and_model_recovery_follow_the_population_too():
    data = study(0.0, 400)
    fits = {"sticky": kf.fit(STICKY, data), "guess": kf.fit(GUESS, data)}
    power = kf.recover_parameters(
        fits["sticky"], effect={"perseveration": 0.15}, group_sizes=30, participants=400
    ).power
    error_variance = 1 / (99 * special.expit(0.375) * special.expit(-0.375))
    expected = stats.nct(58, 0.15 / np.sqrt(2 * error_variance / 30)).sf(stats.t(58).isf(0.025))
    assert power["power"].item() == pytest.approx(expected, abs=0.1)
    n = np.arange(100)
    preferred = special.rel_entr(n, 49.5) + special.rel_entr(99 - n, 49.5) > np.log(100) / 2
    confusion = kf.recover_models(fits, participants=400).table
    chosen = stats.binom.pmf(n[preferred], 99, special.expit(0.3)).sum()
    assert confusion.loc["sticky", "sticky"] == pytest.approx(chosen, abs=0.05)


def test_a_verdict_needs_a_spread_that_is_known(data, fits):
    def recovered(source, *task):
        result = kf.recover_parameters(source, *task, participants=400)
        return result, result.table.loc["perseveration"]

    assert recovered(fits["sticky"])[1]["verdict"] == "good"
    assert recovered(STICKY.prior(perseveration=dist.Normal(0, 0.05)), TASK)[1]["verdict"] == "poor"

    result, row = recovered(kf.fit(STICKY, study(0.15, 6)))
    assert row["verdict"] == "uncertain" and row["rank_upper"] - row["rank_lower"] > 0.4
    assert "too uncertain" in result.conclusion() and "SD between people of about" in result.conclusion()

    for source in (STICKY, TASK), (kf.fit(STICKY, data.select([1, 2])),):
        result, row = recovered(*source)
        assert row["verdict"] == "spread unknown" and np.isnan(row["rank_correlation"])
        assert row["median_error"] == pytest.approx(0.675 * 2 / np.sqrt(99), rel=0.2)
        assert "no verdict" in result.conclusion() and "nan" not in str(result)
    assert "no verdict" in kf.recover_models({"a": STICKY, "b": GUESS}, TASK, participants=400).conclusion()


def test_power_is_blank_under_a_default_prior():
    result = kf.recover_parameters(
        STICKY, TASK, effect={"perseveration": 0.3}, participants=PEOPLE, trials=[50, 100]
    )
    assert result.power["power"].isna().all() and "left blank" in result.conclusion()
    assert "median error by the number of trials" in str(result)
    assert len(result.plot().axes) == 1


@pytest.mark.slow
def test_a_shared_parameters_error_is_that_of_a_study_of_the_datas_size(data):
    result = kf.recover_parameters(kf.fit(STICKY.share("perseveration"), data))
    assert result.table["rmse"].item() == pytest.approx(2 / np.sqrt(99 * PEOPLE), rel=0.4)


def test_data_without_a_schedule_get_stand_in_payoffs_and_say_so(data):
    result = kf.recover_parameters(STICKY, kf.read(data.to_frame()), params={"perseveration": 0.5})
    assert "stand-in payoffs" in result.setting
    assert result.table["verdict"].item() == "one true value"


def test_power_matches_the_noncentral_t():
    sd, effect, people = 0.3, 0.25, 2000
    result = kf.recover_parameters(
        STICKY,
        TASK,
        params={"perseveration": sd * stats.norm.ppf((np.arange(people) + 0.5) / people)},
        effect={"perseveration": effect},
        trials=[50, 100],
        group_sizes=[15, 50],
        starts=1,
    )

    def power(variance, size):
        return stats.nct(2 * size - 2, effect / np.sqrt(2 * variance / size)).sf(
            stats.t(2 * size - 2).isf(0.025)
        )

    assert len(result.power) == 4
    for (_, trials, size), row in result.power.iterrows():
        error_variance = (2 + 2 * np.exp(sd**2 / 2)) / (trials - 1)  # the mean of 1 / (n p (1 − p))
        assert row["power"] == pytest.approx(power(sd**2 + error_variance, size), abs=3 * row["power_se"])
        assert row["power_se"] < 0.02
        assert row["ceiling"] == pytest.approx(power(sd**2, size), abs=0.035)
    assert "from 50 people a group" in result.conclusion()


def test_the_confusion_matrix_matches_the_binomial():
    result = kf.recover_models(
        {"sticky": STICKY, "guess": GUESS},
        TASK,
        params={"sticky": {"perseveration": 0.4}},
        participants=2000,
        criterion="aic",
        starts=1,
    )
    n = np.arange(100)
    preferred = special.rel_entr(n, 49.5) + special.rel_entr(99 - n, 49.5) > 1
    chosen = np.array([stats.binom.pmf(n[preferred], 99, p).sum() for p in (special.expit(0.4), 0.5)])
    assert_allclose(result.table, np.column_stack([chosen, 1 - chosen]), atol=0.03)
    assert result.inverse.loc["sticky", "guess"] == pytest.approx(chosen[1] / chosen.sum(), abs=0.03)
    assert "sticky is recovered for only" in result.conclusion()


@pytest.mark.parametrize("criterion", ["log_evidence", "ibic", "held_out"])
def test_model_recovery_uses_the_criterion_asked_for(fits, criterion):
    result = kf.recover_models(
        fits, params={"sticky": {"perseveration": 1.5}}, criterion=criterion, participants=PEOPLE
    )
    guessing = {"log_evidence": -100, "ibic": 200, "held_out": -50}[criterion] * np.log(2)
    assert_allclose(result.scores["guess"], guessing)
    assert result.table.loc["sticky", "sticky"] > 0.9
    assert result.unit == ("study" if criterion == "ibic" else "participant")


def test_model_recovery_suits_its_criterion_to_the_fits(data, fits):
    by_map = fits | {"sticky": kf.fit(STICKY, data, method="map")}
    assert kf.recover_models(by_map, participants=PEOPLE).criterion == "log_evidence"
    with pytest.raises(ValueError, match="different methods"):
        kf.recover_models(by_map | {"ml": fits["sticky"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"perseveraton": 1}}, "Did you mean 'perseveration'"),
        ({"params": {"learning_rate": 0.5}}, "fixed in the model"),
        ({"params": {"perseveration": (0, 90)}}, "outside its fitting bounds"),
        ({"params": {"perseveration": (2, 1)}}, r"\(low, high\)"),
        ({"params": {"perseveration": [1, 2, 3]}, "participants": 5}, "has 3 values"),
        ({"effect": {"perseveration": 0}}, "other than 0"),
        ({"effect": {"perseveration": 1}, "method": "em"}, "separate fits"),
        ({"trials": []}, "is empty"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kf.recover_parameters(STICKY, TASK, **options)


def test_a_missing_task_or_an_unsuitable_criterion_is_refused(fits):
    with pytest.raises(TypeError, match="needs a task"):
        kf.recover_parameters(STICKY)
    with pytest.raises(ValueError, match="only 100 trials"):
        kf.recover_parameters(fits["sticky"], trials=200)
    with pytest.raises(ValueError, match="no free parameter"):
        kf.recover_parameters(fits["guess"])
    with pytest.raises(ValueError, match="gives no log evidence"):
        kf.recover_models(fits, criterion="log_evidence", method="ml")
    with pytest.raises(ValueError, match="held_out"):
        kf.recover_models(fits, criterion="loo")


def test_recovery_compiles_nothing_beyond_one_simulation_and_one_fit():
    model = STICKY.fix(inverse_temperature=0.9)
    for each in (model, GUESS):
        params = dict.fromkeys(each.parameters, 0)
        kf.fit(each, kf.simulate(each, params, TASK, participants=PEOPLE), starts=2)
    compiled = []

    def listen(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        kf.recover_parameters(
            model, TASK, participants=PEOPLE, trials=[30, 60, 100], effect={"perseveration": 1}
        )
        kf.recover_models({"sticky": model, "guess": GUESS}, TASK, participants=PEOPLE, seed=1)
        assert not any(compiled)
        jax.jit(lambda: 1)()
        assert any(compiled)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_the_claimed_recovery_is_the_real_one_over_six_designs():
    model, people, rows = kf.preset("kf-ucb").fix(**fitted.KNOWN), 200, []
    for seed, (trials, width) in enumerate(itertools.product([100, 300], [0.15, 0.5, 1])):
        z = width * np.random.default_rng(seed).standard_normal((3, people))
        truth = {
            "innovation_variance": 8 * np.exp(z[0]),
            "inverse_temperature": 0.2 * np.exp(0.5 * z[1]),
            "exploration_bonus": 1 + 0.7 * z[2],
        }
        fit = kf.fit(model, kf.simulate(model, truth, kf.tasks.restless(trials=trials), seed=seed))
        real = {name: stats.spearmanr(truth[name], fit.params[name]).statistic for name in truth}
        rows.append(kf.recover_parameters(fit).table.assign(real=real, trials=trials, width=width))
    table = pd.concat(rows)
    table["gap"] = table["rank_correlation"] - table["real"]
    shown = ["trials", "width", "real", "rank_correlation", "rank_lower", "rank_upper", "verdict"]
    print(table[shown].round(2).to_string(), table["gap"].abs().mean(), table["gap"].mean())
    assert table["gap"].abs().mean(skipna=False) < 0.07
    assert table.loc[table["verdict"] == "good", "real"].min() >= 0.6


@pytest.mark.slow
def test_what_a_symmetry_leaves_is_recovered_as_under_the_identified_model():
    model = kf.preset("kf-softmax").fix(prior_mean=50, prior_variance=0)
    rng = np.random.default_rng(0)
    ratio = np.exp(rng.normal(-1.5, 0.5, 200))
    truth = {"innovation_variance": 16 * ratio, "noise_variance": 16, "inverse_temperature": 0.2}
    with pytest.warns(kf.IdentifiabilityWarning):
        fit = kf.fit(model, kf.simulate(model, truth, kf.tasks.restless(trials=100)))
    name = "innovation_variance / noise_variance"
    row = kf.recover_parameters(fit, participants=400).table.loc[name]
    assert row["true_sd"] == pytest.approx(0.5, abs=0.2)
    assert row["rank_correlation"] == pytest.approx(
        stats.spearmanr(ratio, fit.table[name]).statistic, abs=0.15
    )


@pytest.mark.slow
def test_chakroun2020_is_recovered_on_daws_task():
    result = kf.recover_parameters(
        kf.preset("chakroun2020"), kf.tasks.daw2006(), params=DAW_RANGES, trials=[100, 300], participants=1000
    )
    mean = result.sweep[["correlation", "rank_correlation"]].groupby("trials").mean()
    assert (mean.loc[300] >= 0.9).all()
    assert (mean.loc[100] < mean.loc[300] - 0.05).all()
    assert_allclose(result.table["coverage"], 0.95, atol=0.025)
    wide = result.estimates.query("trials == 300").pivot(index="participant", columns="parameter")
    errors = (wide["estimate"] - wide["true"]).corr("spearman")
    assert_allclose(result.trade_offs, errors.reindex_like(result.trade_offs), atol=0.1)


@pytest.mark.slow
def test_a_symmetry_is_explained_and_what_it_leaves_is_recovered():
    model = kf.preset("kf-softmax").fix(prior_mean=50, prior_variance=0)
    params = {"innovation_variance": (1, 30), "noise_variance": (20, 200), "inverse_temperature": (0.15, 0.3)}
    with pytest.warns(kf.IdentifiabilityWarning):
        result = kf.recover_parameters(model, kf.tasks.daw2006(), params=params, participants=60)
    assert list(result.table.index[result.table["verdict"] == "symmetry"]) == [
        "innovation_variance",
        "noise_variance",
    ]
    assert result.table.loc["innovation_variance / noise_variance", "rank_correlation"] > 0.7
    assert "no number of trials can recover innovation_variance and noise_variance" in result.conclusion()
    assert "lost to a symmetry" in result.plot().axes[0].get_title()


@pytest.mark.slow
def test_softmax_ucb_and_thompson_are_told_apart():
    known = {"prior_mean": 50, "prior_variance": 100, "noise_variance": 16}
    models = {rule: kf.preset(f"kf-{rule}").fix(**known) for rule in ("softmax", "ucb", "thompson")}
    soft = {"innovation_variance": (5, 15), "inverse_temperature": (0.15, 0.3)}
    params = {
        "softmax": soft,
        "ucb": soft | {"exploration_bonus": (1, 2.5)},
        "thompson": {"innovation_variance": (5, 15)},
    }
    result = kf.recover_models(models, kf.tasks.daw2006(), params=params, participants=30, starts=3)
    assert np.diagonal(result.table).min() >= 0.85
    assert np.diagonal(result.inverse).min() >= 0.85
