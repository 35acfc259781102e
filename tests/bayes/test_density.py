"""The sampler's coordinates and the public NumPyro model against a density written out in SciPy."""

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import special, stats

import kfjax as kf
from kfjax.bayes.mcmc import variational
from kfjax.bayes.mcmc.conditional import Conditional, StandIn
from kfjax.bayes.mcmc.reparameterization import Whitened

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


def whitened(joint, rng):
    size, guide = len(joint.names), variational.first_guide(joint)
    root, (information, middle) = (
        0.3 * rng.normal(size=(PEOPLE, size, size)),
        rng.normal(size=(2, size, PEOPLE)),
    )
    reach = np.outer(~joint.scaling.scaled, np.ones(PEOPLE))
    stand_in = StandIn(np.moveaxis(root @ root.mT, 0, -1), information / 10, middle, reach)
    return Whitened(joint, guide._replace(stand_in=stand_in, knees=guide.mean[joint.sigmas]))


def test_the_potential_is_the_posterior_with_the_jacobian_of_the_coordinates(hierarchy, x64):
    rng, joint = np.random.default_rng(0), hierarchy.joint
    target, latent = whitened(joint, rng), [site.name for site in joint.group_sites + joint.own_sites]

    def flat(position):
        values = target.values(target.point(position))
        return jax.numpy.concatenate([values[name].ravel() for name in latent]), values

    jacobian, potential, gaps = (
        jax.jit(jax.jacfwd(flat, has_aux=True)),
        jax.jit(lambda at: target.potential(at)),
        [],
    )
    for position in rng.normal(size=(3, target.size)):
        matrix, values = jax.device_get(jacobian(position))
        expected, params = by_hand(hierarchy, {name: values[name] for name in latent})
        gaps.append(expected + np.linalg.slogdet(matrix)[1] + potential(position))
        for name, value in params.items():
            np.testing.assert_allclose(values[name], value, rtol=1e-10)
    assert np.ptp(gaps) < 1e-8


def test_the_numpyro_model_has_the_same_density_and_can_be_extended(hierarchy, x64):
    joint, drawn = hierarchy.joint, hierarchy.prior_draws(1, seed=3)
    sites = {site.name: drawn[site.name][0] for site in joint.group_sites + joint.own_sites}
    sites["prior_variance"] = drawn["group_prior_variance"][0]
    expected, params = by_hand(hierarchy, sites)

    def extended():
        numpyro.sample("score", dist.Normal(hierarchy()["exploration_bonus"], 2.0), obs=GROUP * 1.0)

    expected += stats.norm.logpdf(GROUP, params["exploration_bonus"], 2).sum()
    assert jax.jit(lambda sites: log_density(extended, (), {}, sites)[0])(sites) == pytest.approx(expected)


def test_new_coordinates_can_be_found_for_a_draw(hierarchy, x64):
    rng, joint = np.random.default_rng(1), hierarchy.joint
    target = whitened(joint, rng)
    position = rng.normal(size=target.size)

    def forward(position):
        point = target.point(position)
        return *joint.affine(point.sites), point.standard

    center, stretch, standard = jax.device_get(jax.jit(forward)(position))
    found, _ = Conditional(joint, target.guide.stand_in, center, stretch).white(standard)
    np.testing.assert_allclose(found.ravel(), position[len(target.guide.mean) :], atol=1e-9)


def test_the_tangent_of_the_scaled_values_matches_automatic_differentiation(hierarchy, x64):
    rng, scaling = np.random.default_rng(2), hierarchy.joint.scaling
    anchor, direction = rng.normal(size=(2, len(hierarchy.joint.names), PEOPLE))
    expected = jax.jvp(lambda linked: linked * scaling.factors(linked), (anchor,), (direction,))[1]
    assert scaling.scaled.any()
    np.testing.assert_allclose(scaling.tangent(anchor, direction[None])[0], expected, rtol=1e-12)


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
