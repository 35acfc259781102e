"""A population with a full covariance: its model, what it refuses, and what its tables leave blank."""

import dataclasses
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import special, stats

import kfjax as kf
from kfjax.bayes import quantities
from kfjax.bayes.posterior import Posterior
from kfjax.evaluation.estimated_population import draw_from_result
from kfjax.identifiability.structural import Identifiability
from kfjax.identifiability.symmetries import Symmetry

PEOPLE = 8
KNOWN = {"noise_variance": 16, "prior_mean": 50, "prior_variance": 100, "innovation_variance": 8}
UCB = kf.preset("kf-ucb").fix(**KNOWN)
# Its parameters are in another order than its terms, in which the bonuses come last.
MODEL = kf.preset("kf-ucb", lapse=True).fix(**KNOWN).vary(exploration_bonus="session")
NAMES = ["inverse_temperature", "exploration_bonus[a]", "exploration_bonus[b]", "lapse"]


@pytest.fixture(scope="module")
def data():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(PEOPLE), 10)
    frame = {
        "participant": person,
        "choice": rng.integers(2, size=len(person)),
        "reward": rng.normal(50, 10, len(person)),
        "session": np.tile(np.repeat(["a", "b"], 5), PEOPLE),
        "group": np.where(person % 2, "patient", "control"),
    }
    return kf.read(pd.DataFrame(frame))


def invented(model, data, symmetries=(), **replaced):
    """A posterior whose draws are random numbers, and whose SDs are all near 0.1."""
    hierarchy, rng = kf.numpyro_model(model, data, correlated=True), np.random.default_rng(0)
    joint, table = hierarchy.joint, hierarchy.model.table
    sites = {site.name: rng.uniform(0.09, 0.11, (2, 200, *site.shape)) for site in joint.group_sites}
    sites["partial_correlation"] = sites["partial_correlation"] + np.resize([0.6, -0.5, 0.1], 6)
    own = {name: rng.uniform(0.1, 1, (2, 200, PEOPLE)) for name in joint.names if name not in sites}
    values = quantities.add_derived(joint, table, sites | own | replaced)
    structure = Identifiability(model.name, "", list(joint.names), list(symmetries), None)
    group = quantities.describe_group(joint, table, {})
    setting = hierarchy.model, data, "partial", {}, structure
    return Posterior(*setting, "nuts", 0, 0, values, group, {}, None, None, "", correlated=True)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (UCB, {"pooling": "none"}, ValueError, 'pooling="none" has none'),
        (UCB.share("exploration_bonus"), {}, ValueError, "two or more .* only inverse_temperature"),
        (UCB, {"correlated": "session"}, TypeError, "True or False"),
        (UCB.group_prior(correlation=dist.LKJ(4)), {}, ValueError, r"for 4 parameters.*LKJ\(2, conc"),
        (UCB.group_prior(correlation=dist.LKJ(2)), {"correlated": False}, ValueError, "Pass correlated=True"),
        (
            MODEL.group_prior(sigma_exploration_bonus_shift=dist.HalfNormal(1)),
            {},
            ValueError,
            r"no such quantity.*sigma_exploration_bonus\[a\]",
        ),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(data, model, options, error, message):
    with pytest.raises(error, match=message):
        kf.sample(model, data, **{"correlated": True} | options)


def test_only_lkj_is_a_prior_of_the_correlations():
    with pytest.raises(ValueError, match=r"must be NumPyro's LKJ\(dimension, concentration\)"):
        UCB.group_prior(correlation=dist.Uniform(-1, 1))


@pytest.mark.parametrize("family", [dist.LKJ, dist.LKJCholesky])
def test_a_stated_prior_is_used_printed_and_saved(data, family, tmp_path):
    posterior = invented(MODEL.group_prior(correlation=family(4, 2.5)), data)
    posterior.save(tmp_path / "posterior.kf")
    loaded = kf.load(tmp_path / "posterior.kf")
    assert "correlation ~ LKJ(4, 2.5)" in str(loaded.numpyro_model)
    assert loaded.numpyro_model.joint.partial_correlation.prior.b.tolist() == [3.5, 3.5, 3.5, 3, 3, 2.5]
    assert loaded.correlations.equals(posterior.correlations)


@pytest.mark.slow
@pytest.mark.ci
def test_the_density_is_that_of_a_multivariate_normal(data, x64):
    """In the centred form, whose density is the non-centred one's over |det L| for each person."""
    hierarchy = kf.numpyro_model(MODEL, data, correlated=True, effects={"exploration_bonus": "~ group"})
    joint, drawn = hierarchy.joint, hierarchy.prior_draws(1, seed=1)
    drawn = {name: each[0] for name, each in drawn.items()}
    sites = {site.name: drawn[site.name] for site in joint.group_sites + joint.local_sites}
    correlation, sd = np.eye(4), np.array([drawn[f"sigma_{name}"] for name in NAMES])
    correlation[np.triu_indices(4, 1)] = correlation.T[np.triu_indices(4, 1)] = drawn["correlation"]
    covariance, patient = correlation * np.outer(sd, sd), np.arange(PEOPLE) % 2 - 0.5
    mean = [drawn[f"mu_{name}"] + drawn.get(f"effect_{name}", 0) * patient for name in NAMES]
    links = np.log, np.positive, np.positive, special.logit
    linked = [link(drawn[name]) for link, name in zip(links, NAMES, strict=True)]

    expected = stats.multivariate_normal.logpdf(np.subtract(linked, mean).T, cov=covariance).sum()
    expected += PEOPLE * np.linalg.slogdet(covariance).logabsdet / 2
    b = np.array([2, 2, 2, 1.5, 1.5, 1])
    expected += stats.beta.logpdf(drawn["partial_correlation"], b, b, -1, 2).sum()
    for site in (site for each in joint.random_effects for site in each.group_sites):
        family = stats.halfnorm if site.name.startswith("sigma") else stats.norm
        expected += np.sum(family.logpdf(drawn[site.name], getattr(site.prior, "loc", 0), site.prior.scale))
    expected += float(kf.log_likelihood(hierarchy.model, {name: drawn[name] for name in NAMES}, data).sum())
    assert jax.jit(lambda sites: log_density(hierarchy, (), {}, sites)[0])(sites) == pytest.approx(expected)


def test_the_table_the_summary_and_the_tree_agree(data):
    posterior = invented(MODEL, data)
    table, summary = posterior.correlations, posterior.summary()
    assert table.index.tolist() == list(itertools.combinations(NAMES, 2))
    assert (table["note"] == "").all()
    row = summary.loc["correlation[inverse_temperature, lapse]"]
    assert row["meaning"] == "correlation between people of log(inverse_temperature) and logit(lapse)"
    draws = posterior.tree.posterior["correlation"].sel(parameter_pair="inverse_temperature, lapse")
    expected = np.quantile(draws, [0.5, 0.025, 0.975]).tolist()
    assert table.loc["inverse_temperature", "lapse"].tolist()[:3] == pytest.approx(expected)
    assert row[["median", "lower", "upper"]].tolist() == pytest.approx(expected)
    assert "Correlations between people's values" in str(posterior)
    with pytest.raises(ValueError, match="correlated=True"):
        _ = dataclasses.replace(posterior, correlated=False).correlations


def test_an_sd_that_could_be_zero_leaves_its_correlations_blank(data):
    posterior = invented(MODEL, data, sigma_lapse=np.abs(np.random.default_rng(1).normal(size=(2, 200))))
    table = posterior.correlations
    assert table["correlation"].isna().tolist() == ["lapse" in pair for pair in table.index]
    row = posterior.summary().loc["correlation[inverse_temperature, lapse]"]
    assert np.isnan(row["mean"]) and row["meaning"] == "cannot be estimated: no detectable spread in lapse"
    assert "3 of the 6 correlations cannot be estimated" in str(posterior)


def test_levels_that_nobody_met_both_of_have_no_correlation(data):
    table = invented(MODEL.vary(exploration_bonus="group"), data).correlations
    note = table.loc[("exploration_bonus[control]", "exploration_bonus[patient]"), "note"]
    assert "people have data on both" in note
    assert table["correlation"].isna().sum() == 1


def test_a_symmetry_leaves_the_correlations_of_what_it_moves_blank(data):
    table = invented(MODEL, data, [Symmetry("no_effect", ("lapse",), "lapse", 0.0, ("lapse",))]).correlations
    assert table["note"].str.contains("symmetry").tolist() == ["lapse" in pair for pair in table.index]


def test_recovery_simulates_people_with_the_posteriors_correlations(data):
    posterior = invented(MODEL, data, mu_lapse=np.full((2, 200), -3.0))
    values = draw_from_result(posterior, 8000, np.random.default_rng(0)).values
    links = np.log, np.positive, np.positive, special.logit
    found = np.corrcoef([link(values[name]) for link, name in zip(links, NAMES, strict=True)])
    np.testing.assert_allclose(found[np.triu_indices(4, 1)], posterior.correlations["correlation"], atol=0.04)
