"""MAP, its evidence and EM, against sums over a fine grid of a likelihood that is written out by hand."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import kfjax as kf
from tests.evaluation.sticky import PEOPLE, STICKY, TASK, simulated

DEFAULT_PRIOR = stats.norm(0, 1.5 / 1.96)


@pytest.fixture(scope="module")
def data():
    return simulated()


def log_likelihood(data, grid):
    switches = np.count_nonzero(np.diff(data.trials().choice), axis=1)[:, None]
    return np.log(0.5) + (99 - switches) * special.log_expit(grid) + switches * special.log_expit(-grid)


def midpoints(low, high, count=20_000):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def integrated(log_likelihood, log_prior):
    return special.logsumexp(log_likelihood + special.log_softmax(log_prior), axis=-1)


@pytest.mark.parametrize(
    ("own", "reference", "limits"),
    [
        (None, DEFAULT_PRIOR, None),
        (None, DEFAULT_PRIOR, (0, 5)),
        (None, DEFAULT_PRIOR, (0.2, 0.4)),
        (dist.Normal(1.0, 0.3), stats.norm(1, 0.3), None),
        (dist.Normal(1.0, 0.3), stats.norm(1, 0.3), (-5, 0.7)),
        pytest.param(dist.Uniform(0.0, 1.0), stats.uniform(0, 1), None, marks=pytest.mark.slow),
    ],
)
def test_map_finds_the_mode_and_the_evidence_within_the_bounds(data, own, reference, limits):
    model = STICKY if own is None else STICKY.prior(perseveration=own)
    fit = kf.fit(model.bound(perseveration=limits) if limits else model, data, method="map")
    grid = midpoints(*limits or (-5, 5))
    likelihood, prior = log_likelihood(data, grid), reference.logpdf(grid)
    assert_allclose(fit.table["perseveration"], grid[np.argmax(likelihood + prior, axis=1)], atol=1e-3)
    assert_allclose(fit.table["log_evidence"], integrated(likelihood, prior), atol=0.03)
    assert fit.table["converged"].all()
    assert fit.group is None


@pytest.mark.slow
def test_a_prior_on_a_positive_parameter_is_a_density_in_natural_units(data):
    model = STICKY.fix(perseveration=1).free("inverse_temperature").bound(inverse_temperature=(1e-3, 5))
    fit = kf.fit(model.prior(inverse_temperature=dist.Gamma(8.0, 12.0)), data, method="map")
    grid = midpoints(1e-3, 5)
    likelihood, prior = log_likelihood(data, grid), stats.gamma(8, scale=1 / 12).logpdf(grid)
    assert_allclose(fit.table["inverse_temperature"], grid[np.argmax(likelihood + prior, axis=1)], atol=1e-3)
    assert_allclose(fit.table["log_evidence"], integrated(likelihood, prior), atol=0.03)


@pytest.mark.parametrize("limits", [(-5, 5), (0.35, 5)])
def test_a_shared_parameter_is_integrated_once(data, limits):
    fit = kf.fit(STICKY.share("perseveration").bound(perseveration=limits), data, method="map")
    grid = midpoints(*limits, 100_000)
    expected = integrated(log_likelihood(data, grid).sum(axis=0), DEFAULT_PRIOR.logpdf(grid))
    assert fit.table["log_evidence"].sum() == pytest.approx(expected, abs=0.03)


def test_em_maximises_the_marginal_likelihood(data):
    grid = midpoints(-5, 5, 1000)
    likelihood = log_likelihood(data, grid)

    def evidence(mean, sd):
        return integrated(likelihood, stats.norm.logpdf(grid, mean, sd))

    best = optimize.minimize(lambda x: -evidence(*x).sum(), [0, 1], method="Nelder-Mead")
    fit = kf.fit(STICKY, data, method="em")
    group = fit.group.loc["perseveration"]
    assert_allclose([group["mean"], group["sd"]], best.x, atol=0.02)
    assert_allclose(fit.table["log_evidence"], evidence(group["mean"], group["sd"]), atol=0.01)
    assert group["97.5%"] == pytest.approx(group["mean"] + 1.96 * group["sd"])
    assert fit.table["converged"].all()

    table = kf.compare({"em": fit, "guess": kf.fit(kf.preset("random"), data)}, criterion="ibic").table
    assert table.loc["em", "ibic"] == pytest.approx(2 * best.fun + 2 * np.log(100 * PEOPLE), abs=0.5)


def test_em_finds_a_narrow_group_where_people_do_not_differ():
    data = kf.simulate(STICKY, {"perseveration": 0.5}, TASK, participants=PEOPLE)
    fit = kf.fit(STICKY, data, method="em")
    assert fit.table["converged"].all()
    assert fit.group.loc["perseveration", "median"] == pytest.approx(0.5, abs=0.1)
    assert fit.table["perseveration"].std() < kf.fit(STICKY, data).table["perseveration"].std() / 2


def test_someone_without_a_scored_choice_gets_the_group_and_an_evidence_of_one(data):
    fit = kf.fit(STICKY, data.scoring(data.to_frame()["participant"].to_numpy() != 1), method="em")
    assert fit.table.loc[1, "perseveration"] == pytest.approx(fit.group["median"].item(), abs=1e-3)
    assert fit.table.loc[1, "log_evidence"] == pytest.approx(0, abs=1e-4)


def test_what_has_no_prior_or_no_group_is_refused(data):
    with pytest.raises(ValueError, match="3 or more participants"):
        kf.fit(STICKY, data.select([1, 2]), method="em")
    with pytest.raises(ValueError, match="outside its bounds"):
        kf.fit(
            STICKY.prior(perseveration=dist.Uniform(1.0, 2.0)).bound(perseveration=(-1, 0)),
            data,
            method="map",
        )


@pytest.mark.slow
def test_the_evidence_of_two_correlated_parameters_matches_a_grid():
    model = kf.preset("delta-softmax").fix(prior_mean=50).resolve(center=50, scale=15)
    truth = {"learning_rate": 0.4, "inverse_temperature": 0.15}
    data = kf.simulate(model, truth, kf.tasks.daw2006(), participants=4)
    z = np.stack(np.meshgrid(*[midpoints(-4, 4, 300)] * 2), axis=-1).reshape(-1, 2)
    params, expected = model.transform.named(model.transform.from_standard(z)), []
    for choices, rewards in zip(data.trials().choice, data.trials().reward, strict=True):
        mean, total = np.full((4, len(z)), 50.0), 0
        for arm, reward in zip(choices, rewards, strict=True):
            total += special.log_softmax(params["inverse_temperature"] * mean, axis=0)[arm]
            mean[arm] += params["learning_rate"] * (reward - mean[arm])
        expected.append(integrated(total, -np.sum(z**2, axis=1) / 2))
    assert_allclose(kf.fit(model, data, method="map").table["log_evidence"], expected, atol=0.05)


@pytest.mark.slow
def test_em_beats_separate_fits_with_few_trials():
    rng, model = np.random.default_rng(0), kf.preset("chakroun2020")
    truth = {
        "inverse_temperature": rng.lognormal(np.log(0.14), 0.35, 200),
        "exploration_bonus": rng.normal(1.5, 0.8, 200),
        "perseveration": rng.normal(3, 4, 200),
    }
    data = kf.simulate(model, truth, kf.tasks.daw2006(trials=40))
    separate, pooled = (kf.fit(model, data, method=method) for method in ("ml", "em"))
    for name, true in truth.items():
        errors = [np.abs(fit.params[name] - true) for fit in (pooled, separate)]
        assert np.mean(errors[0] ** 2) < 0.6 * np.mean(errors[1] ** 2)
        assert np.median(errors[0]) < np.median(errors[1])
        linked = np.log(true) if name == "inverse_temperature" else true
        # Averaging the modes, not the means, would miss the first two by 0.3 SD.
        assert pooled.group.loc[name, "mean"] == pytest.approx(linked.mean(), abs=0.2 * linked.std())
        assert pooled.group.loc[name, "sd"] == pytest.approx(linked.std(), rel=0.15)
