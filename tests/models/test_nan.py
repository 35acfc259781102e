"""NaN stays NaN, so that a fit or a simulation can say so. No guard turns it into a number."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from kfjax.models.rule_spec import as_rule
from tests.studies import KALMAN, SOFTMAX

DATA = kf.read(pd.DataFrame({"participant": 1, "choice": [1, 2, 2], "reward": [9.0, 1.0, 1.0]}))


def overflowing(belief, *, inverse_temperature):
    weights = jnp.exp(inverse_temperature * belief.mean)
    return jnp.log(weights / weights.sum())


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (kf.preset("kf-softmax"), SOFTMAX | {"noise_variance": np.nan}),
        (kf.preset("random", lapse=True), {"lapse": np.nan}),
        (kf.preset("kf-ucb-greedy", lapse=0.1), KALMAN | {"exploration_bonus": np.nan}),
        (kf.Model(kf.learners.KalmanFilter(), overflowing), SOFTMAX | {"inverse_temperature": 20.0}),
    ],
)
def test_the_likelihood_is_nan(model, params):
    assert np.isnan(kf.log_likelihood(model, params, DATA)).all()


def test_a_variance_of_nan_is_not_certainty():
    belief = kf.Belief(jnp.zeros(2), jnp.array([np.nan, 1]))
    assert np.isnan(belief.sd[0])
    assert np.isnan(kf.rules.hybrid(belief, value_weight=1, directed_weight=1, random_weight=1)).all()
    assert as_rule(kf.rules.thompson).choose(belief, {}, None, jax.random.key(0)) == -1


def test_no_arm_is_drawn_from_probabilities_of_nan():
    belief, values = kf.Belief(jnp.array([9.0, 0.0])), {"inverse_temperature": 1000.0}
    assert as_rule(overflowing).choose(belief, values, None, jax.random.key(0)) == -1
