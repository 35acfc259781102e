"""The diagnosis sees a bandit model's whole likelihood, with full feedback or a further response."""

import numpy as np
import pytest

import kfjax as kf
from examples.own_response import model as timed

pytestmark = pytest.mark.slow


def diagnose(model, data):
    return kf.diagnose(kf.numpyro_model(model, data, pooling="complete"), chains=2, warmup=150, draws=150)


def test_a_parameter_that_only_response_times_bear_on_is_informed():
    model = timed.fix(prior_mean=50, learning_rate=0.4, inverse_temperature=0.1, speedup=0.5)
    diagnosis = diagnose(model, kf.simulate(model, {"log_time": 0.2}, kf.tasks.restless(trials=100)))
    assert not diagnosis.findings
    assert diagnosis.table["contraction"].item() > 0.95


def test_a_learning_rate_that_only_unchosen_rewards_bear_on_is_informed():
    model = kf.preset("delta-softmax").fix(prior_mean=50, inverse_temperature=0.2)
    played = kf.simulate(model, {"learning_rate": 0.4}, kf.tasks.restless(trials=100))
    # Every chosen arm pays the prior mean, so without the others' rewards no belief would ever move.
    chosen = np.eye(played.n_arms, dtype=bool)[played.trials().choice[0]]
    rewards = np.where(chosen, 50.0, np.random.default_rng(0).normal(50, 20, chosen.shape))
    columns = {f"payoff_{arm}": rewards[:, arm] for arm in range(played.n_arms)}
    frame = played.to_frame()[["participant", "choice"]].assign(**columns)
    full = kf.read(frame, reward=list(columns), feedback="full")
    assert "prior_only" not in [finding.kind for finding in diagnose(model, full).findings]
