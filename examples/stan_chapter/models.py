"""The models of the Stan manual's chapter *Model Identifiability*, in plain NumPyro."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import factor, plate, sample
from numpyro.distributions import constraints

FLAT = dist.ImproperUniform(constraints.real, (), ())
FLAT_POSITIVE = dist.ImproperUniform(constraints.positive, (), ())


def normal_data(seed: int = 0) -> np.ndarray:
    """The chapter's running example: 100 draws from N(0, 1)."""
    return np.random.default_rng(seed).normal(size=100)


def two_locations(y: np.ndarray, prior_sd: float | None = None) -> None:
    """y ~ N(λ₁ + λ₂, σ), with flat priors unless `prior_sd` is given."""
    prior = FLAT if prior_sd is None else dist.Normal(0, prior_sd)
    location = sample("lambda1", prior) + sample("lambda2", prior)
    sample("y", dist.Normal(location, sample("sigma", FLAT_POSITIVE)), obs=y)


def one_location(y: np.ndarray) -> None:
    """y ~ N(μ, σ), with flat priors."""
    sample("y", dist.Normal(sample("mu", FLAT), sample("sigma", FLAT_POSITIVE)), obs=y)


def mixture(y: np.ndarray, ordered: bool = False) -> None:
    """y ~ θ·N(μ₀, 1) + (1 − θ)·N(μ₁, 1), optionally with μ₀ < μ₁."""
    support = constraints.ordered_vector if ordered else constraints.real_vector
    mu = sample("mu", dist.ImproperUniform(support, (), (2,)))
    factor("mu_prior", dist.Normal(0, 5).log_prob(mu).sum())
    theta = sample("theta", dist.Beta(5, 5))
    parts = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(parts, dist.Normal(mu, 1)), obs=y)


def item_response(correct: np.ndarray, positive: bool = False) -> None:
    """P(correct) = logistic(discrimination · (ability − difficulty)), for people × items."""
    with plate("items", correct.shape[1], dim=-1):
        discrimination = sample("discrimination", dist.HalfNormal(2) if positive else dist.Normal(0, 2))
        difficulty = sample("difficulty", dist.Normal(0, 2))
    with plate("people", correct.shape[0], dim=-1):
        ability = sample("ability", dist.Normal(0, 1))
    logits = discrimination[None, :] * (ability[:, None] - difficulty[None, :])
    sample("correct", dist.Bernoulli(logits=logits), obs=correct)


def shrinking_mixture(y: np.ndarray, scale_prior: dist.Distribution) -> None:
    """y ~ ½·N(0, 1) + ½·N(μ, σ). With μ on a data point, the likelihood grows as 1/σ."""
    part = dist.Normal(sample("mu", dist.Normal(0, 2)), sample("sigma", scale_prior))
    factor("y", jnp.sum(jnp.logaddexp(dist.Normal(0, 1).log_prob(y), part.log_prob(y)) - jnp.log(2)))


def coin(successes: int, trials: int, prior_count: float) -> None:
    """A binomial count with the prior θ ~ Beta(`prior_count`, `prior_count`)."""
    theta = sample("theta", dist.Beta(prior_count, prior_count))
    sample("successes", dist.Binomial(trials, theta), obs=successes)


def uninformed(y: np.ndarray) -> None:
    """y ~ N(μ, 1), beside a θ on [0, 1] that nothing depends on."""
    sample("theta", dist.Uniform(0, 1))
    sample("y", dist.Normal(sample("mu", dist.Normal(0, 5)), 1), obs=y)


def regression(x: np.ndarray, y: np.ndarray, prior_sd: float) -> None:
    """y ~ N(xβ, σ), with β ~ N(0, `prior_sd`)."""
    beta = sample("beta", dist.Normal(0, prior_sd).expand([x.shape[1]]))
    sample("y", dist.Normal(x @ beta, sample("sigma", dist.HalfNormal(5))), obs=y)
