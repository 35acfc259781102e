"""`fit.params` is matched to data by participant, whatever has been done with it on the way."""

import copy
import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.models import labels
from tests import fitted, plain, studies
from tests.studies import SOFTMAX

MODEL = kf.preset("kf-softmax")
TEMPERATURES = {"a": 0.2, "b": 0.9, "c": 2.0}
PLAIN = {name: np.full(3, value) for name, value in SOFTMAX.items()}
PLAIN["inverse_temperature"] = np.array([*TEMPERATURES.values()])
SAME_PEOPLE = {
    "itself": lambda params: params,
    "or": lambda params: jax.device_put(params) | {"prior_mean": 0.5},
    "reflected or": lambda params: {"prior_mean": 0.0} | jax.device_put(params),
    "plain array put in": lambda params: params | {"inverse_temperature": PLAIN["inverse_temperature"]},
    "copy": lambda params: jax.device_put(params).copy(),
    "deepcopy": lambda params: copy.deepcopy(dict(params)),
    "pickle": lambda params: pickle.loads(pickle.dumps(jax.device_put(params))),
    "pickle of a dict": lambda params: pickle.loads(pickle.dumps(dict(params))),
    "unpacked": lambda params: {**params, "prior_mean": 0.5},
    "comprehension": lambda params: {name: np.exp(np.log(value)) for name, value in params.items()},
    "whole slice": lambda params: {name: value[:] for name, value in params.items()},
    "reordered by hand": lambda params: {name: value[[2, 0, 1]] for name, value in params.items()},
    "tree.map": lambda params: jax.tree.map(np.asarray, params),
    "tree.map that reorders": lambda params: jax.tree.map(lambda value: np.take(value, [2, 0, 1]), params),
    "jit": jax.jit(lambda params: params),
}


@pytest.fixture
def params():
    return labels.labelled({name: value.copy() for name, value in PLAIN.items()}, "abc")


def study(people):
    """Data of these people in this order, and their log-likelihoods by a plain loop."""
    frame = pd.concat(studies.table().query("participant == @person") for person in people)
    by_row = SOFTMAX | {"inverse_temperature": lambda row: TEMPERATURES[row["participant"]]}
    each = [frame[frame["participant"] == person] for person in people]
    expected = [plain.log_likelihood(rows, 3, plain.Kalman, plain.softmax, by_row)[0] for rows in each]
    return studies.read(frame.reset_index(drop=True)), expected


def test_a_fits_estimates_follow_its_participants(x64):
    fit = fitted.fit()
    backwards = fit.data.select(fit.data.participants[::-1])
    found = kf.log_likelihood(fit.model, fit.params, backwards)
    assert_allclose(found, fit.table["log_likelihood"][::-1], rtol=1e-9)


@pytest.mark.parametrize("change", SAME_PEOPLE)
def test_labels_survive(change, params, x64):
    data, expected = study("cab")
    assert_allclose(kf.log_likelihood(MODEL, SAME_PEOPLE[change](params), data), expected, rtol=1e-12)


def test_a_subset_gets_its_own_values_and_plain_arrays_go_by_position(params, x64):
    data, expected = study("ca")
    assert labels.aligned(params, data)["inverse_temperature"].tolist() == [2.0, 0.2]
    data, expected = study("cab")
    by_position = {name: np.asarray(value)[[2, 0, 1]] for name, value in params.items()}
    assert_allclose(kf.log_likelihood(MODEL, by_position, data), expected, rtol=1e-12)


def test_values_can_be_shuffled_among_people_on_purpose(params):
    shuffled = jax.jit(lambda params: params)(jax.tree.map(lambda value: value[::-1], params))
    assert_allclose(labels.aligned(shuffled, study("abc")[0])["inverse_temperature"], [2.0, 0.9, 0.2])


def test_other_people_are_refused_unless_the_parameter_is_shared(params, x64):
    frame = studies.table()
    others = studies.read(frame.assign(participant=frame["participant"].replace("b", "z")))
    with pytest.raises(ValueError, match="no values for participant 'z'"):
        kf.filter(MODEL, params, others)
    found = kf.log_likelihood(MODEL.share(*SOFTMAX), params | {"inverse_temperature": 0.8}, others)
    assert_allclose(found, plain.log_likelihood(frame, 3, plain.Kalman, plain.softmax, SOFTMAX), rtol=1e-12)


def test_one_compiled_function_aligns_each_calls_data(params, x64):
    function = jax.jit(kf.log_likelihood)
    for data, expected in map(study, ["abc", "cab"]):
        assert_allclose(function(MODEL, params, data), expected, rtol=1e-12)
    frame = studies.table()
    with pytest.raises(Exception, match="no values for some"):
        function(MODEL, params, studies.read(frame.replace({"participant": {"b": "z"}}))).block_until_ready()


def test_gradients_and_optax_keep_the_labels(params, x64):
    gradient = jax.grad(lambda params, data: kf.log_likelihood(MODEL, params, data).sum(), allow_int=True)
    found, expected = gradient(params, study("cab")[0]), gradient(PLAIN, study("abc")[0])
    jax.tree.map(assert_allclose, dict(found), expected)
    optimizer = optax.adam(0.01)
    stepped = optax.apply_updates(params, optimizer.update(found, optimizer.init(params))[0])
    assert labels.participants_of(stepped) == ("a", "b", "c")


def test_labelled_arrays_act_as_arrays(params):
    values = params["inverse_temperature"]
    assert type(values.mean()) is type(np.median(values)) is type(values[0]) is np.float64
    assert_array_equal(values[[0, 0]], [0.2, 0.2])
    assert repr(params) == repr(PLAIN)
    pd.testing.assert_frame_equal(pd.DataFrame(params), pd.DataFrame(PLAIN))
