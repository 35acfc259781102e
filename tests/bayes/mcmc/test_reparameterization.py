"""Each formula of the transport map's derivation, against autodiff, NumPyro's density or a closed form."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density

import kfjax as kf
from kfjax.bayes.mcmc.kernels import Evaluation
from kfjax.bayes.mcmc.reparameterization import (
    ConditionalMap,
    GaussianSurrogate,
    ReparameterizedPosterior,
    SoftplusTransform,
    TransportMap,
    position_size,
)
from kfjax.bayes.mcmc.surrogate import SurrogateStats, update_surrogate
from kfjax.population.terms import build_population

pytestmark = pytest.mark.usefixtures("x64")

PARTICIPANTS = 6


@pytest.fixture(scope="module")
def hierarchy():
    """It has a scaled parameter with an effect, a condition, a shared parameter and priors of the user's."""
    model = kf.preset("kf-ucb", lapse=True).fix(noise_variance=16, prior_mean=50)
    truth = {
        "prior_variance": 90,
        "innovation_variance": 8,
        "inverse_temperature": 0.2,
        "exploration_bonus": 0.5,
        "lapse": 0.05,
    }
    task = kf.tasks.restless(arms=3, trials=20)
    frame = kf.simulate(model, truth, task, participants=PARTICIPANTS).to_frame()
    frame["group"] = np.where(frame["participant"] % 2, "control", "patient")
    frame["half"] = np.where(frame["trial"] > 10, "b", "a")
    model = (
        model.vary(inverse_temperature="half")
        .share("prior_variance")
        .prior(prior_variance=dist.Gamma(3.0, 0.03))
        .group_prior(sigma_lapse=dist.Exponential(2.0))
    )
    return kf.numpyro_model(model, kf.read(frame), effects={"exploration_bonus": "~ group"})


@pytest.fixture(params=[False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.ci])])
def either(hierarchy, request):
    """That model with an uncorrelated population, and with a correlated one."""
    return dataclasses.replace(hierarchy, correlated=request.param)


def arbitrary_target(joint, rng):
    """With a transport map that has nothing to do with the data, and in which every step takes effect."""
    size, initial = len(joint.names), TransportMap.initial(joint)
    root = 0.3 * rng.normal(size=(PARTICIPANTS, size, size))
    surrogate = GaussianSurrogate(
        precision=np.moveaxis(root @ root.mT, 0, -1),
        information=rng.normal(size=(size, PARTICIPANTS)) / 10,
        expansion_point=rng.normal(size=(size, PARTICIPANTS)),
        trust_radius=np.outer(~joint.product_reparam.is_multiplied, np.ones(PARTICIPANTS)),
    )
    mixing = np.eye(initial.n_group) + 0.1 * rng.normal(size=initial.scale_matrix.shape)
    transport = initial._replace(
        scale_matrix=initial.scale_matrix @ mixing,
        softplus=SoftplusTransform(initial.loc[joint.sigma_indices]),
        surrogate=surrogate,
    )
    return ReparameterizedPosterior(joint, transport)


def test_the_log_jacobian_and_the_potential_are_exact_for_an_arbitrary_map(either):
    rng, joint = np.random.default_rng(0), either.joint
    target, sites = arbitrary_target(joint, rng), joint.group_sites + joint.local_sites
    log_j1 = np.linalg.slogdet(target.transport.scale_matrix).logabsdet

    def flat_sites(position):
        point = target.forward(position)
        flat = jnp.concatenate([point.sites[site.name].ravel() for site in sites])
        return flat, (point, target.constrain(point))

    jacobian = jax.jit(jax.jacfwd(flat_sites, has_aux=True))
    potential = jax.jit(lambda position: target.potential(position))

    @jax.jit
    def by_numpyro(linked):
        values = {site.name: site.link.from_linked(linked[site.name]) for site in sites}
        constraints = sum(jnp.sum(site.link.log_jacobian(linked[site.name])) for site in sites)
        return log_density(either, (), {}, values)[0] + constraints, joint.params(values)

    for position in rng.normal(size=(3, position_size(joint))):
        matrix, (point, values) = jax.device_get(jacobian(position))
        log_determinant = np.linalg.slogdet(matrix).logabsdet
        assert log_j1 + point.log_jacobian == pytest.approx(log_determinant, abs=1e-9)
        density, params = jax.device_get(by_numpyro(point.sites))
        assert log_j1 - float(potential(position)) == pytest.approx(density + log_determinant, abs=1e-8)
        for name, value in params.items():
            np.testing.assert_allclose(values[name], value, rtol=1e-10)


def test_the_conditional_map_can_be_inverted(either):
    rng, joint = np.random.default_rng(1), either.joint
    target = arbitrary_target(joint, rng)
    position = rng.normal(size=position_size(joint))
    loc, scale = jax.device_get(jax.jit(lambda at: joint.affine(target.group_forward(at)[0]))(position))
    conditional, z = (
        ConditionalMap(joint, target.transport.surrogate, loc, scale),
        target.local_part(position),
    )
    noncentered, log_jacobian = conditional.forward(z)
    found, same_log_jacobian = conditional.inverse(noncentered)
    np.testing.assert_allclose(found, z, atol=1e-9)
    np.testing.assert_allclose(same_log_jacobian, log_jacobian, atol=1e-9)


def test_no_offset_of_a_multiplied_parameter_moves_its_multiplier(hierarchy):
    """Step 3b relies on it. In the model's own order, the bonus would come before the lapse rate."""
    joint = dataclasses.replace(hierarchy, correlated=True).joint
    terms = [each.term for each in joint.random_effects]
    values = {site.name: np.full(site.shape, 0.3) for site in joint.group_sites}
    scale = build_population(terms, values).scale
    assert np.count_nonzero(scale) == 15
    assert not scale[~joint.product_reparam.is_multiplied][:, joint.is_multiplied].any()


def test_one_parameter_goes_from_the_noncentered_form_to_the_centered_one(hierarchy):
    model = kf.preset("delta-softmax").fix(prior_mean=50, learning_rate=0.5)
    joint, mu, sigma = kf.numpyro_model(model, hierarchy.data).joint, 0.3, 0.7
    precision, z = np.array([0, 0.1, 1, 10, 100, 1e14]), np.linspace(-2, 2, PARTICIPANTS)
    information = -1.5 * precision
    surrogate = GaussianSurrogate.flat(joint)._replace(
        precision=precision[None, None], information=information[None]
    )
    conditional = ConditionalMap(joint, surrogate, np.full((1, PARTICIPANTS), mu), np.array([[sigma]]))
    (noncentered,), _ = conditional.forward(z[None])
    total = 1 + sigma**2 * precision
    np.testing.assert_allclose(noncentered, sigma * (information - precision * mu) / total + z / total**0.5)
    assert noncentered[0] == z[0]
    assert mu + sigma * noncentered[-1] == pytest.approx(-1.5 + z[-1] / 1e7, abs=1e-12)


def test_the_softplus_transform_can_be_inverted_and_has_the_stated_derivative():
    v, softplus = np.linspace(-60, 900, 97), SoftplusTransform(np.asarray(1.5))
    log_sd, log_derivative = softplus.forward(v)
    np.testing.assert_allclose(softplus.inverse(log_sd), v, atol=1e-9)
    (above, _), (below, _) = softplus.forward(v + 1e-4), softplus.forward(v - 1e-4)
    np.testing.assert_allclose(np.exp(log_derivative), (above - below) / 2e-4, rtol=1e-6)


def test_the_products_can_be_inverted_and_their_jvp_matches_autodiff(hierarchy):
    rng, reparam = np.random.default_rng(2), hierarchy.joint.product_reparam
    linked, tangent = rng.normal(size=(2, len(hierarchy.joint.names), PARTICIPANTS))
    products, expected = jax.jvp(lambda at: reparam.forward(at), (linked,), (tangent,))
    assert reparam.is_multiplied.any()
    np.testing.assert_allclose(reparam.jvp(linked, tangent[None])[0], expected, rtol=1e-12)
    np.testing.assert_allclose(reparam.inverse(np.asarray(products)), linked, rtol=1e-12)


def test_the_surrogate_of_a_likelihood_that_is_quadratic_in_the_products_is_that_quadratic(hierarchy):
    rng, joint = np.random.default_rng(3), hierarchy.joint
    reparam, size = joint.product_reparam, len(joint.names)
    truth = arbitrary_target(joint, rng).transport.surrogate

    def gradient_at(linked):
        by_products = truth.information - np.einsum("ijn,jn->in", truth.precision, reparam.forward(linked))
        jacobian = reparam.jvp(linked, np.eye(size)[..., None])
        return np.einsum("ijn,jn->in", jacobian, by_products)

    points = 0.5 * rng.normal(size=(40, size, PARTICIPANTS))
    evaluations = Evaluation(*[None] * len(Evaluation._fields))._replace(
        linked=points,
        likelihood_gradient=np.array([gradient_at(point) for point in points]),
        loc=points,
        scale=np.tile(0.1 * np.eye(size), (len(points), 1, 1)),  # a narrow group, so that no step is limited
    )
    _, fitted = update_surrogate(SurrogateStats.zeros(joint), reparam, evaluations, 1.0)
    np.testing.assert_allclose(fitted.precision, truth.precision, atol=1e-9)
    np.testing.assert_allclose(fitted.information, truth.information, atol=1e-9)


@pytest.mark.parametrize("from_posterior", [False, True])
def test_an_indefinite_hessian_gives_the_same_surrogate_in_any_units(hierarchy, from_posterior):
    model = kf.preset("delta-softmax").fix(prior_mean=50)  # none of its parameters is multiplied
    rng, joint = np.random.default_rng(4), kf.numpyro_model(model, hierarchy.data).joint
    points, neg_hessian = rng.normal(size=(40, 2, PARTICIPANTS)), np.array([[1.0, 2], [2, 1]])

    def precision(units):
        """Fitted to the points times `units`, and converted back."""
        evaluations = Evaluation(*[None] * len(Evaluation._fields))._replace(
            linked=points * units[:, None],
            likelihood_gradient=-neg_hessian @ points / units[:, None],
            loc=points * units[:, None],
            scale=np.tile(np.diag(units), (len(points), 1, 1)),
        )
        _, fitted = update_surrogate(
            SurrogateStats.zeros(joint),
            joint.product_reparam,
            evaluations,
            1.0,
            from_posterior=from_posterior,
        )
        return np.moveaxis(fitted.precision, -1, 0) * np.outer(units, units)

    assert np.linalg.eigvalsh(precision(np.ones(2))).min() > -1e-12
    np.testing.assert_allclose(precision(np.array([10, 0.5])), precision(np.ones(2)), atol=1e-9)
