"""Data that are an argument of `jit` give that call's result, or are refused. Never an earlier call's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import plain, studies
from tests.studies import SOFTMAX

MODEL = kf.preset("kf-softmax")
ROWS = np.arange(sum(studies.LENGTHS)) % 3 > 0
NEED_THE_TABLE = {
    "participants": lambda data: data.participants,
    "arms": lambda data: data.arms,
    "to_frame": lambda data: data.to_frame(),
    "positions": lambda data: data.positions(),
    "levels": lambda data: data.levels("condition"),
    "select": lambda data: data.select("a"),
    "resolve": lambda data: MODEL.resolve(data),
    "latents": lambda data: kf.latents(MODEL, SOFTMAX, data),
}


def expected(frame):
    return plain.log_likelihood(
        frame.assign(scored=frame["scored"] & ROWS), 3, plain.Kalman, plain.softmax, SOFTMAX
    )


def test_scoring_follows_each_calls_data_and_their_order_of_rows(x64):
    function = jax.jit(lambda data: kf.log_likelihood(MODEL, SOFTMAX, data.scoring(ROWS)))
    interleaved = studies.table(1).sort_values("trial", kind="stable")
    for frame in studies.table(), interleaved:
        assert_allclose(function(studies.read(frame)), expected(frame), rtol=1e-12)
    with pytest.raises(Exception, match="true or false for each row"):
        function(studies.read(studies.table().iloc[:-1])).block_until_ready()


def test_scoring_keeps_the_gradient_in_the_rewards(x64):
    frame = studies.table()
    total = jax.grad(lambda data: kf.log_likelihood(MODEL, SOFTMAX, data.scoring(ROWS)).sum(), allow_int=True)
    up, down = (np.sum(expected(frame.assign(reward=frame["reward"] + step))) for step in (1e-5, -1e-5))
    assert_allclose(total(studies.read(frame)).trials().reward.sum(), (up - down) / 2e-5, rtol=1e-6)


@pytest.mark.parametrize("name", NEED_THE_TABLE)
def test_what_needs_the_table_is_refused(name):
    with pytest.raises(kf.DataError, match="before JAX transforms"):
        jax.jit(NEED_THE_TABLE[name])(studies.read(studies.table()))


def test_data_that_come_out_of_jit_have_their_own_table_or_none():
    first, second = (studies.read(studies.table(seed)) for seed in (0, 1))
    identity = jax.jit(lambda data: data)
    assert identity(first).to_frame().equals(first.to_frame())
    with pytest.raises(kf.DataError, match="before JAX transforms"):
        identity(second).to_frame()


def test_biases_are_not_applied_to_other_arms(x64):
    frame = studies.table()[["participant", "choice", "reward"]]
    model, params = kf.preset("kf-softmax", bias=True), SOFTMAX | {"bias[2]": 1.0, "bias[3]": -1.0}
    function = jax.jit(lambda data: kf.log_likelihood(model, params, data))
    assert np.isfinite(function(kf.read(frame))).all()
    with pytest.raises(Exception, match="bias is for the arms"):
        function(kf.read(frame.assign(choice=frame["choice"] + 1), arms=[2, 3, 4])).block_until_ready()
