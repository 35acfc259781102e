"""`Model` and `Data` are pytrees whose numbers never enter a compilation's key."""

import contextlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import plain, studies
from tests.studies import SOFTMAX

FREE = {name: value for name, value in SOFTMAX.items() if name != "noise_variance"}


@pytest.fixture
def compilations():
    """A list that grows with each program that XLA compiles."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def study(seed):
    """A model, data with their own participants' labels, and the log-likelihood that they should give."""
    frame, noise = studies.table(seed), 1.0 + seed
    frame["participant"] += str(seed)
    data = studies.read(frame)
    expected = plain.log_likelihood(frame, 3, plain.Kalman, plain.softmax, FREE | {"noise_variance": noise})
    return kf.preset("kf-softmax").fix(noise_variance=noise).resolve(data), data, expected


@contextlib.contextmanager
def precision(bits):
    with jax.enable_x64(bits == 64):
        yield 1e-12 if bits == 64 else 1e-5


@pytest.mark.parametrize("bits", [32, 64])
def test_new_values_and_new_data_as_arguments_of_jit_compile_once(bits, compilations):
    function, counts = jax.jit(lambda *arguments: kf.log_likelihood(*arguments)), []
    with precision(bits) as tolerance:
        for model, data, expected in map(study, range(3)):
            found = function(model, FREE, data)
            counts.append(len(compilations))
            assert found.dtype.itemsize * 8 == bits
            assert_allclose(found, expected, rtol=tolerance)
    assert counts[0] == counts[-1] > 0


@pytest.mark.parametrize("verb", [kf.log_likelihood, kf.filter, kf.latents])
def test_the_verbs_do_not_compile_again(verb, compilations, x64):
    first, *others = map(study, range(3))
    verb(first[0], FREE, first[1])
    compilations.clear()
    for model, data, _ in others:
        verb(model, {name: 2 * value for name, value in FREE.items()}, data)
    assert not compilations


def test_simulation_compiles_once_for_any_seed_and_group_size(compilations):
    task, model = kf.tasks.restless(trials=7), kf.preset("kf-softmax")
    kf.simulate(model.fix(noise_variance=1), FREE, task, participants=3)
    assert compilations
    compilations.clear()
    kf.simulate(model.fix(noise_variance=2), FREE, task, participants=700, seed=5)
    assert not compilations


def test_one_function_can_close_over_both_in_either_precision():
    model, data, expected = study(0)
    function = jax.jit(lambda params: kf.log_likelihood(model, params, data))
    for bits in (32, 64, 32):
        with precision(bits) as tolerance:
            found = function(FREE)
        assert found.dtype.itemsize * 8 == bits
        assert_allclose(found, expected, rtol=tolerance)


def test_a_compiled_function_reads_the_conditions_of_new_data(x64):
    model, function = kf.preset("kf-softmax").vary(prior_mean="condition"), jax.jit(kf.log_likelihood)
    params = {name: value for name, value in SOFTMAX.items() if name != "prior_mean"}
    means = {"prior_mean[easy]": 2.0, "prior_mean[hard]": -1.0}
    by_row = params | {"prior_mean": lambda row: means[f"prior_mean[{row['condition']}]"]}
    for frame in map(studies.table, range(2)):
        expected = plain.log_likelihood(frame, 3, plain.Kalman, plain.softmax, by_row)
        assert_allclose(function(model, params | means, studies.read(frame)), expected, rtol=1e-12)


def test_a_fixed_value_can_be_traced(x64):
    model, data, expected = study(1)
    found = jax.vmap(lambda noise: kf.log_likelihood(model.fix(noise_variance=noise), FREE, data))(
        np.array([5.0, 2])
    )
    assert_allclose(found[1], expected, rtol=1e-12)
    assert not np.allclose(found[0], expected)
