"""A response at its edges: numbers of arms, supports, shapes, and distributions of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import stats

import kfjax as kf

POSITIVE = kf.parameter("positive")


def slow(test):
    return pytest.mark.slow(pytest.mark.ci(test))


def with_response(response):
    model = kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=response)
    return model.fix(prior_mean=0, learning_rate=0.5, inverse_temperature=0)


def giving(distribution):
    return with_response(lambda belief, chosen, *, w=POSITIVE: {"y": distribution(w)})


def read(arms=2, **columns):
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2], "reward": [1.5, -0.5], **columns})
    return kf.read(frame, arms=list(range(1, arms + 1)))


def difference(belief, chosen):
    first, second = belief.mean
    return {"y": distributions.Normal(first - second)}


def test_a_response_may_need_a_number_of_arms():
    model = with_response(difference)
    assert model.n_arms == 2
    assert with_response(lambda b, c: {"y": distributions.Normal(b.mean @ jnp.ones(10))}).n_arms == 10
    expected = stats.norm.logpdf([0, 1], [0, 0.75]).sum() + 2 * np.log(0.5)
    assert_allclose(kf.log_likelihood(model, {}, read(y=[0, 1])), expected, rtol=1e-6)
    with pytest.raises(kf.DataError, match="difference works with 2 arms, but not with the data's 3"):
        kf.log_likelihood(model, {}, read(3, y=[0, 1]))


@slow
def test_supports_and_columns_are_those_for_the_datas_arms():
    best = with_response(lambda belief, chosen: {"y": distributions.Categorical(logits=belief.mean)})
    assert np.isfinite(kf.log_likelihood(best, {}, read(6, y=[4, 5]))).all()
    with pytest.raises(
        kf.DataError, match=r"holds 2 on row 1.* whole numbers that are at least 0 and at most 1"
    ):
        kf.log_likelihood(best, {}, read(y=[1, 2]))
    each = with_response(lambda b, c: {f"y{arm}": distributions.Normal(m) for arm, m in enumerate(b.mean)})
    assert each.resolve(read()).response_columns == ("y0", "y1")


class Waiting:
    support = (0, np.inf)

    def __init__(self, rate):
        self.rate = rate

    def log_prob(self, time):
        return jnp.log(self.rate) - self.rate * time

    def sample(self, key):
        return jax.random.exponential(key) / self.rate


@slow
@pytest.mark.parametrize(
    ("distribution", "good", "bad", "message"),
    [
        (lambda w: distributions.Binomial(jnp.array(5), w), 5, 2.5, "whole numbers .* at most 5"),
        (lambda w: distributions.Beta(w, 2), 0.5, 0, "above 0 and below 1"),
        (lambda w: distributions.Uniform(0, 9 * w), 0, -1, "numbers that are at least 0[.]"),
        (distributions.LogNormal, 0.5, "slow", "needs a number"),
        (Waiting, 0, -1, "at least 0"),
    ],
)
def test_an_impossible_value_is_refused_also_under_jit(distribution, good, bad, message):
    model, compiled = giving(distribution), jax.jit(kf.log_likelihood)
    assert np.isfinite(compiled(model, {"w": 0.5}, read(y=[good, None]))).all()
    with pytest.raises(kf.DataError, match=f"on row 1.*{message}"):
        kf.log_likelihood(model, {"w": 0.5}, read(y=[good, bad]))
    with pytest.raises((RuntimeError, ValueError), match=message):
        compiled(model, {"w": 0.5}, read(y=[good, bad])).block_until_ready()


def test_a_value_beyond_a_parameters_limit_has_no_likelihood_without_validation():
    model = giving(lambda w: distributions.Uniform(0, w, validate_args=False))
    assert kf.log_likelihood(model, {"w": 0.01}, read(y=[1, 2]))[0] == -np.inf


@slow
def test_a_binomials_count_can_be_a_column():
    model = giving(lambda w: distributions.Binomial(w, 1.0)).fix(w=kf.columns("n"))
    frame = read(n=[3, 7], a=1.0, b=0.0).to_frame()
    simulated = kf.simulate(model, {}, kf.read(frame, schedule=["a", "b"]))
    assert simulated.to_frame()["y"].tolist() == [3, 7]


def test_available_is_an_array_and_the_variance_is_blamed_only_if_it_is_at_fault():
    model = with_response(lambda b, c, *, available: {"y": distributions.Normal(jnp.sum(available))})
    found = kf.latents(model, {}, read(y=[2, None]))["log_density_y"]
    assert_allclose(found, [stats.norm.logpdf(0), np.nan])
    with pytest.raises(TypeError, match="NoneType"):
        with_response(lambda belief, chosen: {"y": distributions.Normal(belief.mean[0] + None)})


def test_a_parameter_for_each_arm_must_be_reduced_to_one_value():
    model = giving(distributions.Normal).fix(w=kf.per_arm(4, 9))
    with pytest.raises(ValueError, match=r"of the shape \(2,\).* known for each arm"):
        kf.log_likelihood(model, {}, read(y=[1, 2]))
    with pytest.raises(ValueError, match=r"of the shape \(2,\)"):
        kf.simulate(model, {}, kf.tasks.restless(arms=2, trials=2))


@slow
@pytest.mark.parametrize("family", [distributions.Normal, distributions.Bernoulli])
def test_a_draw_that_is_undefined_is_refused(family):
    with pytest.raises(ValueError, match="draws nan as 'y' for participant 1 on trial 1"):
        kf.simulate(giving(lambda w: family(jnp.sqrt(-w))), {"w": 1}, kf.tasks.restless(trials=2))
