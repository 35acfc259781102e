"""Symmetries planted in functions that have nothing to do with bandits."""

import jax.numpy as jnp
import numpy as np
import pytest

import kfjax as kf

X = np.linspace(0.1, 2, 25)
POSITIVE = kf.parameter("positive")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_shift_a_scaling_and_an_unused_parameter_are_found_at_once(seed):
    def curve(p):
        return jnp.sin((p["a"] - 3 * p["b"]) * X) + p["c"] ** 3 * p["d"] ** 2 * X**2

    found = kf.check_identifiability(
        curve, {"a": 1.0, "b": 0.2, "c": POSITIVE, "d": POSITIVE, "e": 0.0}, seed=seed
    )
    kinds = {each.kind: each for each in found.symmetries}
    assert found.rank == 2
    assert kinds["shift"].shifts == {"a": 3, "b": 1}
    assert kinds["scaling"].exponents == {"c": -2 / 3, "d": 1}
    assert kinds["no_effect"].parameters == ("e",)
    assert found.combinations == ["a - 3 * b", "c * d^(2/3)"]


def test_two_scalings_that_overlap_are_both_found():
    found = kf.check_identifiability(lambda p: p["a"] * p["b"] / p["c"] * X, dict.fromkeys("abc", POSITIVE))
    powers = np.array([[each.exponents.get(name, 0) for name in "abc"] for each in found.symmetries])
    assert np.linalg.matrix_rank(powers) == 2
    assert (powers @ [1, 1, -1] == 0).all()
    assert found.combinations == ["a / c * b"]


def test_a_curved_ridge_names_its_parameters_and_no_others():
    found = kf.check_identifiability(
        lambda p: (p["a"] + jnp.sin(p["b"])) * X + p["c"], dict.fromkeys("abc", 0.5)
    )
    assert [(each.kind, each.parameters) for each in found.symmetries] == [("entangled", ("a", "b"))]


def test_a_near_symmetry_is_not_taken_for_one():
    found = kf.check_identifiability(lambda p: p["a"] * X + p["b"] * (X + 1e-5 * X**2), {"a": 1.0, "b": 1.0})
    assert found.identifiable


def test_a_step_function_is_not_called_flat():
    found = kf.check_identifiability(lambda p: 1.0 * (p["a"] / p["b"] > X), {"a": POSITIVE, "b": POSITIVE})
    assert [each.exponents for each in found.symmetries] == [{"a": 1, "b": 1}]


def test_one_summed_log_likelihood_is_enough_for_a_shift_among_array_entries():
    def total(p):
        return -jnp.sum((X - p["means"].sum() - p["slope"] * X**2) ** 2)

    found = kf.check_identifiability(total, {"means": np.zeros(2), "slope": 1.0})
    assert [each.shifts for each in found.symmetries] == [{"means[0]": -1, "means[1]": 1}]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("kf-ucb",), TypeError, "kf.preset"),
        ((jnp.sum,), TypeError, "give its parameters too"),
        ((jnp.sum, {"a": np.nan}), ValueError, "must be finite"),
        ((jnp.sum, {"a": np.zeros(10**6)}), ValueError, "the limit is 200"),
        ((lambda p: jnp.log(-X * p["a"]), {"a": POSITIVE}), ValueError, "no finite value"),
    ],
)
def test_bad_requests_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        kf.check_identifiability(*arguments)
