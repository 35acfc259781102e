"""The HGF's canonical trajectories and Piray and Daw's (2020) fits, through the public interface."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import stats
from scipy.special import expit, logit

import kfjax as kf


def follow(model, inputs):
    """The first arm's beliefs before each input and after the last, with one row more than there are."""
    frame = pd.DataFrame({"participant": 1, "choice": 1, "reward": [*inputs, np.nan]})
    return kf.latents(model, {}, kf.read(frame, arms=[1, 2], reward_as="payoff", missing_reward=[]))


def test_the_binary_hgf_matches_its_canonical_trajectory(shared):
    authors = pd.read_csv(shared / "reference/hgf_canonical_binary3level.csv")
    model = kf.preset("hgf-softmax", binary=True, belief="posterior").fix(
        prior_mean=0,
        prior_variance=1,
        prior_phasic_mean=1,
        prior_phasic_variance=1,
        coupling=1,
        tonic_volatility=-2.5,
        meta_volatility=np.exp(-6),
        inverse_temperature=1,
    )
    found = follow(model, authors["mu1"])
    after = found[["mean_1", "variance_1", "phasic_mean_1", "phasic_variance_1"]][1:]
    ours = np.column_stack([after, found[["volatility_1", "prediction_error", "gain"]][:-1]])
    expected = authors[["mu2", "sa2", "mu3", "sa3", "v2", "da1", "psi2"]].to_numpy()
    last_digit = 10 ** (np.floor(np.log10(np.abs(expected))) - 4)
    assert (np.abs(ours - expected) <= 0.5 * last_digit).all()


def test_the_continuous_hgf_matches_its_canonical_trajectory(shared):
    authors = pd.read_csv(shared / "reference/hgf_canonical_continuous2level_states.csv")
    start = authors.iloc[0]
    model = kf.preset("hgf-softmax", belief="posterior").fix(
        prior_mean=start["mu1"],
        prior_variance=1 / start["pi1"],
        prior_phasic_mean=start["mu2"],
        prior_phasic_variance=1 / start["pi2"],
        coupling=1,
        tonic_volatility=-13,
        meta_volatility=np.exp(-2),
        noise_variance=1e-4,
        inverse_temperature=1,
    )
    found = follow(model, np.loadtxt(shared / "reference/hgf_canonical_continuous2level_inputs.dat"))
    assert_allclose(found[["mean_1", "phasic_mean_1"]], authors[["mu1", "mu2"]], rtol=0, atol=1e-11)
    assert_allclose(1 / found[["variance_1", "phasic_variance_1"]], authors[["pi1", "pi2"]], rtol=1e-11)


# Piray and Daw's coordinates x have N(0, 2.5²) priors. A fit finds the mode in natural units, so each prior
# here is proportional to the density of x, without a Jacobian.

SD = 2.5
SIGNS = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]  # of the three biases, for each cue


class NormalInLogits(distributions.Uniform):
    def log_prob(self, value):
        return distributions.Normal(0, SD).log_prob(jax.scipy.special.logit(value / self.high))


def logistic(high):
    return lambda x: high * expit(x), lambda value: logit(value / high), NormalInLogits(0.0, float(high))


def shifted(by):
    return lambda x: x + by, lambda value: value - by, distributions.Normal(by, SD)


LOG = np.exp, np.log, distributions.LogNormal(SD**2, SD)


def rule_on(value_of):
    """The first arm's belief is about whether the first action is correct, and the only one that counts."""
    real = kf.parameter()

    def rule(belief, *, inverse_temperature, b1=real, b2=real, b3=real, cue=real):
        bias = jnp.asarray(SIGNS, float)[cue.astype(int) - 1] @ jnp.stack([b1, b2, b3])
        preference = inverse_temperature * value_of(belief.mean[0]) + bias
        return jax.nn.log_sigmoid(jnp.stack([preference, -preference]))

    return rule


def piray_model(name):
    """The model, and for each of the authors' coordinates its parameter, both maps and the prior."""
    if name == "vkf":
        model = kf.Model(kf.learners.VolatileKalmanFilter(binary=True), rule_on(lambda m: m))
        model = model.tie(prior_variance="noise_variance")
        own = {"volatility_rate": logistic(1), "initial_volatility": logistic(10), "noise_variance": LOG}
    elif name == "hgf":
        model = kf.Model(
            kf.learners.HierarchicalGaussianFilter(binary=True), rule_on(lambda m: jnp.tanh(m / 2))
        )
        model = model.fix(prior_variance=0.1, prior_phasic_mean=1, prior_phasic_variance=1)
        own = {"meta_volatility": logistic(1), "coupling": logistic(1), "tonic_volatility": shifted(-1)}
    else:
        model = kf.Model(kf.learners.KalmanFilter(), rule_on(lambda m: 2 * m - 1))
        model = model.tie(prior_variance="innovation_variance")
        own = {"innovation_variance": LOG, "noise_variance": LOG}
    coordinates = own | {"inverse_temperature": LOG} | dict.fromkeys(["b1", "b2", "b3"], shifted(0))
    priors = {parameter: prior for parameter, (_, _, prior) in coordinates.items()}
    return model.fix(prior_mean=0, cue=kf.columns("cue")).prior(**priors), coordinates


@pytest.fixture(scope="module")
def piray(shared):
    frame = pd.read_csv(shared / "data/piray2019.csv")
    frame["second_was_correct"] = 1 - frame["first_was_correct"]
    data = kf.read(frame, block="cue", reward=["first_was_correct", "second_was_correct"], feedback="full")
    fits = pd.read_csv(shared / "reference/piray2020_fits.csv", index_col=["model", "participant"])
    return data, fits


@pytest.mark.parametrize("name", ["vkf", "hgf", "kf"])
def test_piray_2020_likelihoods(piray, x64, name):
    (data, fits), (model, coordinates) = piray, piray_model(name)
    authors = fits.loc[name].loc[data.participants]
    params = {
        parameter: to_natural(authors[f"x{index}"].to_numpy())
        for index, (parameter, (to_natural, _, _)) in enumerate(coordinates.items(), 1)
    }
    assert len(authors) == 44
    assert_allclose(kf.log_likelihood(model, params, data), authors["log_likelihood"], rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::kfjax.IdentifiabilityWarning")  # the Kalman filter's scale is free
@pytest.mark.parametrize("name", ["vkf", "hgf", "kf"])
def test_piray_2020_map_fits_reach_the_authors_log_joint(piray, name):
    (data, fits), (model, coordinates) = piray, piray_model(name)
    fit = kf.fit(model, data, method="map")
    x = [to_x(np.asarray(fit.params[parameter])) for parameter, (_, to_x, _) in coordinates.items()]
    log_joint = fit.table["log_likelihood"] + stats.norm.logpdf(x, 0, SD).sum(axis=0)
    gain = log_joint - fits.loc[name, "log_posterior"]
    print(f"{name}: {(gain > -1e-6).sum()} reach it, {(gain > 0.01).sum()} pass it; worst {gain.min():.1e}")
    assert (gain > -1e-6).sum() >= 42
