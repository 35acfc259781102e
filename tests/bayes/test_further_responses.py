"""EM, shared parameters and posteriors under full feedback, with a rating beside each choice.

The rating is linear in the chosen arm's mean. So the oracle is a plain loop for the means, and a linear mixed
model, whose marginal likelihood has a closed form.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import optimize, special, stats

import kfjax as kf
from kfjax.bayes import pointwise, sample

PEOPLE, TRIALS, NOISE = 12, 20, 0.5
PRIOR_SD = 1 / 1.96  # of both parameters, whose typical range is −1 to 1


def rated(belief, chosen, *, offset=kf.parameter(typical=(-1, 1)), gain=kf.parameter(typical=(-1, 1))):
    return {"rating": distributions.Normal(offset + gain * jnp.sum(chosen * belief.mean), NOISE)}


MODEL = (
    kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=rated)
    .fix(prior_mean=0, learning_rate=0.5, inverse_temperature=1)
    .share("gain")
)

rng = np.random.default_rng(0)
PAYOFFS, CHOICES = rng.normal(size=(PEOPLE, TRIALS, 2)), rng.integers(2, size=(PEOPLE, TRIALS))
CHOSEN = CHOICES[..., None] == np.arange(2)
MEANS = np.zeros_like(PAYOFFS)
for trial in range(1, TRIALS):
    MEANS[:, trial] = (MEANS[:, trial - 1] + PAYOFFS[:, trial - 1]) / 2
EXPECTED = np.sum(CHOSEN * MEANS, axis=2)
RATINGS = rng.normal(rng.normal(0.3, 0.4, (PEOPLE, 1)) + 0.7 * EXPECTED, NOISE)
RATINGS[rng.random(RATINGS.shape) < 0.15] = np.nan


def study(ratings=RATINGS, payoffs=PAYOFFS):
    frame = pd.DataFrame(
        {
            "participant": np.repeat(np.arange(PEOPLE), TRIALS),
            "choice": CHOICES.ravel(),
            "reward": payoffs[CHOSEN],
            "forgone": payoffs[~CHOSEN],
            "rating": ratings.ravel(),
        }
    )
    return kf.read(frame, arms=[0, 1], unchosen="forgone", reward_as="payoff", missing_reward=[])


def log_posterior(mu, sigma, gain):
    """With the offsets integrated out, up to a constant. The arguments may be grids."""
    total = -(mu**2 + sigma**2 + gain**2) / (2 * PRIOR_SD**2)
    for ratings, expected in zip(RATINGS, EXPECTED, strict=True):
        residuals = (ratings - np.expand_dims(gain, -1) * expected)[..., ~np.isnan(ratings)]
        n = residuals.shape[-1]
        total = total - n * residuals.var(axis=-1) / (2 * NOISE**2)
        total = total + stats.norm.logpdf(residuals.mean(axis=-1), mu, np.sqrt(sigma**2 + NOISE**2 / n))
    return total


@functools.cache
def posterior():
    return kf.sample(MODEL, study(), chains=2, warmup=200, draws=600)


@pytest.mark.slow
@pytest.mark.ci
def test_em_maximises_the_marginal_likelihood_of_the_ratings():
    best = optimize.minimize(lambda x: -log_posterior(x[0], np.exp(x[1]), x[2]) - x[1], [0, -1, 0])
    (mu, log_sigma, gain), errors = best.x, np.sqrt(np.diag(best.hess_inv))
    fit = kf.fit(MODEL, study(), method="em")
    assert_allclose(fit.group.loc["offset", ["mean", "sd"]].astype(float), [mu, np.exp(log_sigma)], atol=0.01)
    assert_allclose(fit.table["gain"], gain, atol=0.1 * errors[2])
    assert_allclose(fit.table["gain_se"], errors[2], rtol=0.1)


def test_the_checksum_of_a_distributed_run_covers_the_ratings_and_the_unchosen_rewards(monkeypatch):
    def checksum(data):
        hierarchy = kf.numpyro_model(MODEL.resolve(center=0, scale=1), data)
        with monkeypatch.context() as patch:
            patch.setattr(jax, "process_count", lambda: 2)
            return sample._checksum(hierarchy)

    data, other_rewards = study(), study(payoffs=PAYOFFS + ~CHOSEN)
    assert_allclose(checksum(study()), checksum(data))
    assert not np.allclose(checksum(study(RATINGS + 1)), checksum(data))
    assert not np.allclose(checksum(other_rewards), checksum(data))


def test_pointwise_terms_add_the_rating_to_the_choice_unless_it_is_blank():
    values = {
        "offset": np.linspace(-1, 1, 6 * PEOPLE).reshape(2, 3, PEOPLE),
        "gain": np.full((2, 3, PEOPLE), 0.6),
    }
    of_choices = np.sum(CHOSEN * special.log_softmax(MEANS, axis=2), axis=2)
    of_ratings = stats.norm.logpdf(RATINGS, values["offset"][..., None] + 0.6 * EXPECTED, NOISE)
    wanted, data = of_choices + np.nan_to_num(of_ratings), study()
    model = MODEL.resolve(data)
    assert_allclose(pointwise.log_likelihood(model, data, values, "trial", False), wanted.reshape(2, 3, -1))
    ((_, by_participant),) = pointwise.chunks(model, data, values, "participant", False)
    assert_allclose(by_participant, wanted.sum(axis=-1).reshape(6, PEOPLE))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning")
def test_the_posterior_matches_grid_integration():
    axes = np.linspace(-0.6, 1.2, 61), np.linspace(0.005, 1.4, 71), np.linspace(0.4, 1, 41)
    grids = np.meshgrid(*axes, indexing="ij")
    weights = special.softmax(log_posterior(*grids))
    for site, grid in zip(["mu_offset", "sigma_offset", "group_gain"], grids, strict=True):
        mean = np.sum(weights * grid)
        sd, draws = np.sqrt(np.sum(weights * (grid - mean) ** 2)), posterior().values[site]
        assert draws.mean() == pytest.approx(mean, abs=0.15 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.15)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning")
@pytest.mark.usefixtures("x64")
def test_a_posteriors_log_likelihood_is_that_of_each_draw():
    last = {name: posterior().values[name][1, -1] for name in MODEL.parameters}
    assert_allclose(posterior().log_likelihood("participant")[1, -1], kf.log_likelihood(MODEL, last, study()))
