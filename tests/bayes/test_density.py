"""The public NumPyro model against a density written out in SciPy."""

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import special, stats

import kfjax as kf

PEOPLE = 6
GROUP = np.arange(PEOPLE) % 2


@pytest.fixture(scope="module")
def hierarchy():
    model = kf.preset("kf-ucb", lapse=True).fix(noise_variance=16, prior_mean=50)
    truth = {
        "prior_variance": 90,
        "innovation_variance": 8,
        "inverse_temperature": 0.2,
        "exploration_bonus": 0.5,
        "lapse": 0.05,
    }
    frame = kf.simulate(model, truth, kf.tasks.restless(arms=3, trials=20), participants=PEOPLE).to_frame()
    frame["group"] = np.where(GROUP[frame["participant"] - 1], "patient", "control")
    frame["half"] = np.where(frame["trial"] > 10, "b", "a")
    model = (
        model.vary(inverse_temperature="half")
        .share("prior_variance")
        .prior(prior_variance=dist.Gamma(3.0, 0.03))
        .group_prior(sigma_lapse=dist.Exponential(2.0))
    )
    return kf.numpyro_model(model, kf.read(frame), effects={"exploration_bonus": "~ group"})


def by_hand(hierarchy, sites):
    """The log density of the sites in natural units, and the parameters that they give."""
    scales = {site.name: site.prior for site in hierarchy.joint.group_sites}
    total = stats.gamma.logpdf(sites["prior_variance"], 3, scale=1 / 0.03)
    total += stats.expon.logpdf(sites["sigma_lapse"], scale=0.5)
    linked = {}
    for name in [name.removeprefix("mu_") for name in sites if name.startswith("mu_")]:
        mu, sigma, offset = (sites[f"{role}_{name}"] for role in ("mu", "sigma", "offset"))
        linked[name] = mu + sigma * offset
        total += stats.norm.logpdf(mu, scales[f"mu_{name}"].loc, scales[f"mu_{name}"].scale)
        total += stats.norm.logpdf(offset).sum()
        if name != "lapse":
            total += stats.halfnorm.logpdf(sigma, scale=scales[f"sigma_{name}"].scale)
    (effect,) = sites["effect_exploration_bonus"]
    total += stats.norm.logpdf(effect, 0, scales["effect_exploration_bonus"].scale[0])
    average, shift = linked["inverse_temperature"], linked["inverse_temperature_shift"]
    params = {
        "prior_variance": sites["prior_variance"],
        "innovation_variance": np.exp(linked["innovation_variance"]),
        "inverse_temperature[a]": np.exp(average - shift / 2),
        "inverse_temperature[b]": np.exp(average + shift / 2),
        "exploration_bonus": linked["exploration_bonus"] + effect * (GROUP - 0.5),
        "lapse": special.expit(linked["lapse"]),
    }
    return total + float(kf.log_likelihood(hierarchy.model, params, hierarchy.data).sum()), params


def test_the_numpyro_model_has_the_same_density_and_can_be_extended(hierarchy, x64):
    joint, drawn = hierarchy.joint, hierarchy.prior_draws(1, seed=3)
    sites = {site.name: drawn[site.name][0] for site in joint.group_sites + joint.local_sites}
    sites["prior_variance"] = drawn["group_prior_variance"][0]
    expected, params = by_hand(hierarchy, sites)

    def extended():
        numpyro.sample("score", dist.Normal(hierarchy()["exploration_bonus"], 2.0), obs=GROUP * 1.0)

    expected += stats.norm.logpdf(GROUP, params["exploration_bonus"], 2).sum()
    assert jax.jit(lambda sites: log_density(extended, (), {}, sites)[0])(sites) == pytest.approx(expected)


def test_priors_print_with_their_links(hierarchy):
    text = str(hierarchy)
    assert "logit(lapse) ~ Normal(mu_lapse, sigma_lapse)" in text
    assert "sigma_lapse ~ Exponential(2)" in text
    assert "prior_variance ~ Gamma(3, 0.03), one value for everyone" in text
    assert "group[T.patient]" in text


def test_prior_draws_follow_the_priors_and_the_bounds(hierarchy):
    model = kf.preset("kf-softmax").fix(noise_variance=16, prior_variance=1, innovation_variance=1)
    model = model.prior(prior_mean=dist.Normal(50.0, 10.0)).bound(prior_mean=(45, 80))
    alone = kf.numpyro_model(model, hierarchy.data, pooling="none")
    drawn = alone.prior_draws(300)["prior_mean"].ravel()
    assert stats.kstest(drawn, stats.truncnorm(-0.5, 3, 50, 10).cdf).pvalue > 0.01
    study = alone.simulate(kf.tasks.restless(arms=3, trials=20))
    assert study.trials().choice.shape == (PEOPLE, 20)
