"""The scan against the published numbers, a plain loop, and finite differences."""

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from tests import plain, studies
from tests.studies import KALMAN, SOFTMAX, UCB

POSITIONS = np.array([[0, 0], [1, 0], [1.5, 2]])
DECAY = {"decay": 0.9, "decay_center": -1.0}
MODIFIERS = {"lapse": 0.1, "perseveration": -0.8}
WEIGHTS = {"value_weight": 0.4, "directed_weight": -0.3, "random_weight": 0.9}
GP = {name: value for name, value in UCB.items() if name != "innovation_variance"} | {"length_scale": 1.3}


class Case(NamedTuple):
    model: kf.Model
    params: dict
    learner: object
    rule: object
    arms: int = 3

    @property
    def tolerance(self):
        """Only quadrature, whose promise is 1e-6, has more than rounding error."""
        return 1e-6 if self.rule is plain.thompson else 1e-10

    def expected(self, frame, params):
        own = params | self.model.fixed
        options = {"belief": self.model.belief, "drift_first": self.model.drift_first}
        return plain.everyone(frame, self.arms, self.learner, self.rule, own, **options)


CASES = {
    "softmax": Case(kf.preset("kf-softmax"), SOFTMAX, plain.Kalman, plain.softmax),
    "ucb with everything": Case(
        kf.preset(
            "kf-ucb", decay=True, drift_first=False, lapse=True, perseveration=True, bias=kf.per_arm(0, 1, -2)
        ),
        UCB | DECAY | MODIFIERS,
        plain.Kalman,
        plain.ucb,
    ),
    "thompson on the posterior": Case(
        kf.preset("kf-thompson", belief="posterior", decay=True), KALMAN | DECAY, plain.Kalman, plain.thompson
    ),
    "thompson on two outcomes": Case(
        kf.preset("kf-thompson", belief="outcome", lapse=True, perseveration=True),
        KALMAN | MODIFIERS,
        plain.Kalman,
        plain.thompson,
        arms=2,
    ),
    "epsilon-greedy": Case(
        kf.preset("kf-ucb-greedy", lapse=True),
        KALMAN | {"exploration_bonus": 0.7, "lapse": 0.1},
        plain.Kalman,
        plain.greedy_ucb,
    ),
    "hybrid": Case(kf.preset("kf-hybrid"), KALMAN | WEIGHTS, plain.Kalman, plain.hybrid, arms=2),
    "delta": Case(
        kf.preset("delta-softmax", perseveration=0.5),
        {"prior_mean": 0.5, "learning_rate": 0.3, "inverse_temperature": 0.8},
        plain.Delta,
        plain.softmax,
    ),
    "gaussian process": Case(
        kf.preset("gp-ucb", positions=POSITIONS, belief="outcome"),
        GP,
        functools.partial(plain.GaussianProcess, positions=POSITIONS),
        plain.ucb,
    ),
    "random": Case(
        kf.preset("random"), {}, lambda arms, _: plain.Delta(arms, {"prior_mean": 0}), plain.random
    ),
}


@st.composite
def tables(draw, arms):
    """Any history, of which only the number of participants and the longest length are given."""
    trial = st.tuples(
        st.sampled_from(studies.KINDS),
        st.integers(0, arms - 1),
        st.integers(-40, 40).map(lambda tenths: tenths / 10),
        st.lists(st.sampled_from([True, True, False]), min_size=arms, max_size=arms),
    )
    rows, longest = [], max(studies.LENGTHS)
    for person, length in enumerate([longest, draw(st.integers(1, longest)), draw(st.integers(1, longest))]):
        block = 1
        for number in range(length):
            block += draw(st.integers(0, 4)) == 4
            cells = studies.row(*draw(trial)) if rows else studies.row("free", 0, 1.0, [True] * arms)
            rows.append({"participant": person, "block": block, "trial": number + 1, **cells})
    return pd.DataFrame(rows)


def test_published_likelihoods_of_one_participant(shared, x64):
    data = kf.read(shared / "data/speekenbrink2015.csv", participant="id2", choice="deck", reward="payoff")
    lines = (shared / "reference/speekenbrink2015_participant4.jsonl").read_text().splitlines()
    assert len(lines) == 15
    for case in map(json.loads, lines):
        found = kf.log_likelihood(
            kf.preset(case["model"], belief=case["belief"]), case["parameters"], data.select(4)
        )
        assert_allclose(found, [case["log_likelihood"]], rtol=0, atol=1e-5)
        if case["published"] is not None:
            assert_allclose(found, [case["published"]], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case, id=name, marks=[pytest.mark.slow] * (name in ("softmax", "thompson on two outcomes"))
        )
        for name, case in CASES.items()
    ],
)
@given(draws=st.data())
def test_the_scan_agrees_with_a_plain_loop(case, draws):
    frame = draws.draw(tables(case.arms))
    factors = st.floats(0.3, 1.1)
    params = {name: value * draws.draw(factors, label=name) for name, value in case.params.items()}
    with jax.enable_x64(True):
        found = jax.device_get(kf.filter(case.model, params, studies.read(frame)))
    tolerance = case.tolerance
    for person, steps in enumerate(case.expected(frame, {"learning_rate": 0} | params)):
        mean, variance, _, score, *_ = zip(*steps, strict=True)
        assert_allclose(found.log_probability[person, : len(steps)], score, rtol=tolerance, atol=tolerance)
        assert not found.log_probability[person, len(steps) :].any()
        assert_allclose(found.mean[person, : len(steps)], mean, atol=1e-10)
        if variance[0] is None:
            assert found.variance is None
        else:
            assert_allclose(found.variance[person, : len(steps)], variance, atol=1e-10)


def derivatives(model, params, data):
    """A function from a vector of parameters to the summed log-likelihood's Hessian, value and gradient."""

    def total(x):
        return kf.log_likelihood(model, dict(zip(params, x, strict=True)), data).sum()

    def gradient(x):
        value, slope = jax.value_and_grad(total)(x)
        return slope, (value, slope)

    return jax.jit(jax.jacfwd(gradient, has_aux=True))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "ucb with everything"))
        for name, case in CASES.items()
        if case.params
    ],
)
def test_gradients_and_hessians_agree_with_finite_differences(name, x64):
    case, step = CASES[name], 1e-5
    frame = studies.table(arms=case.arms)
    at, x = derivatives(case.model, case.params, studies.read(frame)), np.array([*case.params.values()])

    def plain_total(x):
        people = case.expected(frame, dict(zip(case.params, x, strict=True)))
        return sum(each.score for person in people for each in person)

    def slopes(function):
        return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))])

    hessian, (value, gradient) = at(x)
    assert_allclose(value, plain_total(x), rtol=case.tolerance)
    assert_allclose(gradient, slopes(plain_total), rtol=1e-6, atol=1e-6)
    assert_allclose(hessian, slopes(lambda x: at(x)[1][1]), rtol=1e-5, atol=1e-5)


def test_known_values_and_conditions_follow_the_rows(x64):
    frame = studies.table()
    model = kf.preset("kf-ucb", bias=True).vary(
        inverse_temperature="condition", innovation_variance="condition"
    )
    model = model.fix(
        prior_mean=kf.per_arm(1, 0, -1),
        prior_variance=kf.per_arm(4, 0, 2),
        noise_variance=kf.columns("noise_1", "noise_2", "noise_3"),
    )
    params = {"inverse_temperature[easy]": 1.2, "inverse_temperature[hard]": 0.4, "exploration_bonus": 0.7}
    params |= {
        "innovation_variance[easy]": 0.0,
        "innovation_variance[hard]": 0.9,
        "bias[2]": 0.5,
        "bias[3]": -1.0,
    }
    expected = {
        "prior_mean": [1, 0, -1],
        "prior_variance": [4, 0, 2],
        "noise_variance": lambda row: [row["noise_1"], row["noise_2"], row["noise_3"]],
        "inverse_temperature": lambda row: params[f"inverse_temperature[{row['condition']}]"],
        "innovation_variance": lambda row: params[f"innovation_variance[{row['condition']}]"],
        "exploration_bonus": 0.7,
        "bias": [0, 0.5, -1],
    }
    found = kf.log_likelihood(model, params, studies.read(frame))
    assert_allclose(found, plain.log_likelihood(frame, 3, plain.Kalman, plain.ucb, expected), rtol=1e-12)


@pytest.mark.parametrize(
    ("preset", "arms", "own"),
    [("kf-ucb", 3, UCB), pytest.param("kf-hybrid", 2, KALMAN | WEIGHTS, marks=pytest.mark.slow)],
)
def test_variances_of_zero_leave_the_gradient_finite(preset, arms, own):
    data = studies.read(studies.table(arms=arms))
    params = own | {"innovation_variance": 0.0, "noise_variance": 0.0}
    value, gradient = jax.value_and_grad(lambda p: kf.log_likelihood(kf.preset(preset), p, data).sum())(
        params
    )
    assert np.isfinite([value, *gradient.values()]).all()


@pytest.mark.slow
def test_each_participant_has_their_own_parameters_and_gradient(x64):
    frame, model = studies.table(), kf.preset("kf-softmax")
    frame.loc[frame["participant"] == "c", ["choice", "reward", "forced"]] = np.nan, np.nan, False
    data, temperatures = studies.read(frame), np.array([0.2, 1.0, 3.0])

    def at(temperatures):
        return kf.log_likelihood(model, KALMAN | {"inverse_temperature": temperatures}, data)

    alike = jax.vmap(at)(temperatures)
    assert_allclose(at(temperatures), np.diag(alike), rtol=1e-12)
    assert_array_equal(jax.jacrev(at)(temperatures) != 0, np.diag([True, True, False]))


def test_a_gap_in_the_trial_numbers_is_a_missed_trial(x64):
    frame = studies.table()
    missed = frame.copy()
    missed.loc[[2, 3], ["choice", "reward", "forced"]] = np.nan, np.nan, False
    gapped = studies.read(frame.drop([2, 3]))
    expected = plain.log_likelihood(missed, 3, plain.Kalman, plain.softmax, SOFTMAX)
    assert_allclose(kf.log_likelihood(kf.preset("kf-softmax"), SOFTMAX, gapped), expected, rtol=1e-12)


def test_without_a_lapse_one_choice_off_the_greedy_rule_is_impossible():
    frame = pd.DataFrame({"participant": [1, 1, 2, 2], "choice": [1, 1, 1, 2], "reward": 9.0})
    found = kf.log_likelihood(kf.preset("kf-ucb-greedy"), KALMAN | {"exploration_bonus": 0}, kf.read(frame))
    assert_allclose(found, [np.log(0.5), -np.inf], rtol=1e-6)


def test_a_tiny_lapse_still_counts_in_single_precision():
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2], "reward": 9.0})
    model = kf.preset("kf-ucb-greedy", lapse=1e-12)
    found = kf.log_likelihood(model, KALMAN | {"exploration_bonus": 0}, kf.read(frame))
    assert_allclose(found, np.log(0.5 * 0.5e-12), rtol=1e-6)


def test_the_hybrid_keeps_its_derivatives_far_in_the_tail_in_single_precision():
    def unlikely(value):
        belief = kf.Belief(jnp.stack([value, 0]), jnp.ones(2))
        return kf.rules.hybrid(belief, value_weight=1, directed_weight=0, random_weight=0)[0]

    # Far to the left, log Φ(t) is −t²/2 − log(−t) and a constant.
    found = jax.jit(jax.value_and_grad(jax.grad(unlikely)))(-300.0)
    assert_allclose(found, [300 + 1 / 300, -1], rtol=1e-3)


def test_a_long_sum_keeps_single_precision():
    frame = pd.DataFrame({"participant": 1, "choice": np.arange(50_000) % 3 + 1, "reward": 0.0})
    found = kf.log_likelihood(kf.preset("random"), {}, kf.read(frame))
    assert found.dtype == jnp.float32
    assert_allclose(found, -50_000 * np.log(3), rtol=2e-7)


def test_the_filter_sums_to_the_likelihood(x64):
    data, model = studies.read(studies.table()), kf.preset("kf-softmax")
    filtered = kf.filter(model, SOFTMAX, data)
    assert_array_equal(filtered.scored, data.trials().scored)
    assert_allclose(filtered.log_probability.sum(axis=1), kf.log_likelihood(model, SOFTMAX, data), rtol=1e-12)


def by_participant(labels):
    return pd.Series([0.1, 0.2, 0.3], pd.Index(list(labels), name="participant"))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (KALMAN, "No value is given for inverse_temperature"),
        (SOFTMAX | {"inverse_temp": 1}, "Did you mean 'inverse_temperature'"),
        (SOFTMAX | {"prior_mean": [1, 2]}, "one for each of the 3 participants"),
        (SOFTMAX | {"noise_variance": -1}, "noise_variance must be finite and at least 0"),
        (SOFTMAX | {"prior_mean": np.inf}, "prior_mean must be a finite number"),
        (SOFTMAX | {"prior_mean": by_participant("cab")}, "another order than the data"),
    ],
)
def test_wrong_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        kf.log_likelihood(kf.preset("kf-softmax"), params, studies.read(studies.table()))


def test_a_table_of_participants_serves_as_parameters(x64):
    data, model = studies.read(studies.table()), kf.preset("kf-softmax")
    table = pd.DataFrame(SOFTMAX | {"prior_mean": by_participant("abc")})
    expected = kf.log_likelihood(model, SOFTMAX | {"prior_mean": [0.1, 0.2, 0.3]}, data)
    assert_array_equal(kf.log_likelihood(model, table, data), expected)


def test_wrong_arguments_are_named():
    frame, model = studies.table(), kf.preset("kf-softmax")
    with pytest.raises(TypeError, match="must be a model"):
        kf.log_likelihood("kf-softmax", SOFTMAX, studies.read(frame))
    with pytest.raises(TypeError, match="must be a dict"):
        kf.log_likelihood(model, [1, 2], studies.read(frame))
    with pytest.raises(TypeError, match=r"Call kf\.read"):
        kf.log_likelihood(model, SOFTMAX, frame)
    with pytest.raises(ValueError, match="noise_variance is fixed"):
        kf.log_likelihood(model.fix(noise_variance=1), SOFTMAX, studies.read(frame))
