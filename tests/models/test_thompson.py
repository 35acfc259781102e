import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_ndtr, logsumexp

from kfjax.models import special
from kfjax.models.thompson import log_probability_largest

pytestmark = pytest.mark.usefixtures("x64")

# The promise is 1e-6. Testing to a fifth of it keeps a margin for the cases that no test draws.
TOLERANCE = 2e-7
BATCH = 256


@jax.jit
@jax.vmap
def _batch(mean, variance, chosen, available):
    return log_probability_largest(mean, variance, chosen, available)


def log_p(mean, variance, arm=0, available=True):
    """Broadcast to (cases, arms), and run in batches of one size so that each arm count compiles once."""
    mean = np.atleast_2d(np.asarray(mean, float))
    chosen = np.reshape(arm, (-1, 1)) == np.arange(mean.shape[1])
    columns = np.broadcast_arrays(mean, np.asarray(variance, float), chosen, available)
    cases = len(columns[0])
    batches = np.resize(np.arange(cases), (-(-cases // BATCH), BATCH))
    return np.concatenate([_batch(*(column[rows] for column in columns)) for rows in batches])[:cases]


def error(actual, expected):
    return np.max(np.abs(actual - expected) / np.maximum(1, np.abs(expected)))


def oracle(mean, variance):
    """log P(arm 0 is largest) by brute force: search for the mass, and put 684 nodes on SciPy's log Φ."""
    sd = np.sqrt(variance)
    step, slope = (mean[:, 1:] - mean[:, :1]) / sd[:, :1], sd[:, :1] / sd[:, 1:]

    def log_f(z):
        return -(z**2) / 2 + log_ndtr(slope[:, :, None] * (z[:, None, :] - step[:, :, None])).sum(1)

    mode, high = np.zeros((len(step), 1)), np.maximum(step.max(1, keepdims=True), 0) + 20
    for _ in range(70):
        a, b = mode + 0.45 * (high - mode), mode + 0.55 * (high - mode)
        rising = log_f(a) < log_f(b)
        mode, high = np.where(rising, a, mode), np.where(rising, high, b)
    inner, ends, negligible = mode, mode + np.array([-9, 9]), log_f(mode) - 32
    for _ in range(35):
        middle = (inner + ends) / 2
        inside = log_f(middle) > negligible
        inner, ends = np.where(inside, middle, inner), np.where(inside, ends, middle)
    cuts = ends[:, :1] + np.diff(ends) * np.union1d(np.linspace(0, 1, 17), np.geomspace(1e-7, 1, 42))
    x, weight = np.polynomial.legendre.leggauss(12)
    half = np.diff(cuts)[:, :, None] / 2
    z, weight = (cuts[:, :-1, None] + half * (x + 1)), half * weight
    return (
        logsumexp(log_f(z.reshape(len(z), -1)), b=weight.reshape(len(z), -1), axis=1) - np.log(2 * np.pi) / 2
    )


def hard_cases(cases, arms, *, ratio=1e3, seed=0):
    """Far tails, overlapping or scattered steps of many widths, and groups of identical rivals."""
    rng = np.random.default_rng([seed, arms])

    def either(share, a, b):
        return np.where(rng.random((cases, 1)) < share, a, b)

    def uniform(low, high, columns=1):
        return rng.uniform(low, high, (cases, columns))

    sd = ratio ** (uniform(0, 1, arms) * either(0.5, 1, uniform(0, 1)))
    sd[:, :1] = either(0.5, sd.max(1, keepdims=True), sd[:, :1])
    scattered = rng.normal(size=sd.shape) * either(0.5, sd, sd[:, :1]) * 10 ** uniform(-1.5, 1.5)
    overlapping = sd * uniform(-5, 3, arms) * uniform(0, 1) ** 0.5
    overlapping[:, :1] = sd[:, :1] * uniform(-5.5, 5.5) * either(0.15, 5, uniform(0, 1) ** 0.5)
    mean = either(0.5, scattered, overlapping)
    copy_of = either(0.35, 1 + np.arange(arms) % rng.integers(1, min(arms, 4), (cases, 1)), np.arange(arms))
    copy_of[:, 0] = 0
    return np.take_along_axis(mean, copy_of, 1), np.take_along_axis(sd, copy_of, 1) ** 2


def first_arm(point):
    """log P(arm 0) as a function of the means and the log variances, joined."""
    mean, log_variance = jnp.split(point, 2)
    return log_probability_largest(mean, jnp.exp(log_variance), jnp.arange(len(mean)) == 0)


@jax.jit
@jax.vmap
def derivatives(point, chosen, available):
    """Value, gradient and Hessian by the means and the variances, joined."""

    def gradient(point):
        value, slope = jax.value_and_grad(
            lambda x: log_probability_largest(*jnp.split(x, 2), chosen, available)
        )(point)
        return slope, (value, slope)

    hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(point)
    return value, slope, hessian


def differentiate(mean, variance, arm=0, available=True, dtype=np.float64):
    point = np.concatenate(np.broadcast_arrays(mean, variance), axis=1).astype(dtype)
    chosen = np.reshape(arm, (-1, 1)) == np.arange(mean.shape[1])
    columns = point, np.broadcast_to(chosen, mean.shape), np.broadcast_to(available, mean.shape)
    batches = np.resize(np.arange(len(point)), (-(-len(point) // BATCH), BATCH))
    results = [derivatives(*(column[rows] for column in columns)) for rows in batches]
    return [np.concatenate(parts)[: len(point)] for parts in zip(*results, strict=True)]


def test_reference_file(shared):
    cases = [json.loads(line) for line in (shared / "reference" / "thompson.jsonl").read_text().splitlines()]
    for arms in {len(case["mean"]) for case in cases}:
        group = [case for case in cases if len(case["mean"]) == arms]
        mean, variance, arm, expected = (
            np.array([case[key] for case in group]) for key in ("mean", "variance", "arm", "log_probability")
        )
        assert error(log_p(mean, variance, arm), expected) < TOLERANCE


def test_oracle_agrees_with_mpmath():
    mean, sd = np.array([0, 2.0, 1.9, -30]), np.array([1, 1e-3, 0.05, 20])

    def integrand(z):
        return mpmath.npdf(z) * mpmath.fprod(
            mpmath.ncdf(z, m, s) for m, s in zip(mean[1:], sd[1:], strict=True)
        )

    expected = mpmath.log(mpmath.quad(integrand, [1.98, 2, 2.01, 2.3, 4, 12]))
    assert_allclose(oracle(mean[None], sd[None] ** 2), float(expected), rtol=1e-11)


@pytest.mark.parametrize(("arms", "cases"), [(2, 250), (3, 1000), (4, 3000), (8, 250), (64, 100)])
def test_hard_cases_match_the_oracle(arms, cases):
    mean, variance = hard_cases(cases, arms)
    assert error(log_p(mean, variance), oracle(mean, variance)) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("ratio", [1e3, 1e6])
@pytest.mark.parametrize("arms", [2, 3, 4, 5, 6, 7, 8, 9, 16, 32, 64])
def test_many_hard_cases_match_the_oracle(arms, ratio):
    batches = [hard_cases(BATCH, arms, ratio=ratio, seed=seed) for seed in range(1, 1 + 512 // arms)]
    worst = max(error(log_p(*batch), oracle(*batch)) for batch in batches)
    print(f"{arms} arms, SD ratios to {ratio:g}, {BATCH * len(batches)} cases: {worst:.1e}")
    assert worst < (TOLERANCE if ratio <= 1e3 else 1e-5)


@pytest.mark.parametrize("arms", [2, 4, 64])
def test_probabilities_sum_to_one(arms):
    for mean, variance in zip(*hard_cases(8, arms), strict=True):
        assert abs(logsumexp(log_p(mean, variance, np.arange(arms)))) < TOLERANCE


def test_two_arms_use_the_closed_form():
    mean, variance = hard_cases(BATCH, 2)
    expected = log_ndtr((mean[:, 0] - mean[:, 1]) / np.sqrt(variance.sum(1)))
    assert error(log_p(mean, variance), expected) < 1e-10


def test_three_equal_means_give_the_orthant_probability():
    _, variance = hard_cases(BATCH, 3)
    correlation = variance[:, 0] / np.sqrt((variance[:, :1] + variance[:, 1:]).prod(1))
    expected = np.log(1 / 4 + np.arcsin(correlation) / (2 * np.pi))
    assert error(log_p(np.zeros(3), variance), expected) < TOLERANCE


@pytest.mark.parametrize("arms", [1, 2, 4, 64])
def test_identical_arms_are_equally_likely(arms):
    variance = np.array([[0], [1e-12], [1], [1e12]])
    assert error(log_p(np.full(arms, 5), variance, arms - 1), -np.log(arms)) < TOLERANCE


def test_certain_arms():
    every = np.arange(4)
    assert_allclose(np.exp(log_p([1, 3, 3, 2], 0, every)), [0, 0.5, 0.5, 0], atol=TOLERANCE)
    wins = np.exp(log_ndtr(-0.5))
    expected = [(1 - wins) / 2, (1 - wins) / 2, 0, wins]
    assert_allclose(np.exp(log_p([1, 1, 0.999999, 0], [0, 0, 0, 4], every)), expected, atol=TOLERANCE)
    assert_allclose(np.exp(log_p([1, 0], [0, 4], [0, 1])), [1 - wins, wins])
    assert error(log_p([0, 1, -2, 30], [0, 1, 4, 9]), log_ndtr([-1, 1, -10]).sum()) < TOLERANCE


def test_arms_not_on_offer_are_ignored():
    mean, variance = hard_cases(BATCH, 3)
    padded = [np.insert(values, 1, np.nan, axis=1) for values in (mean, variance)]
    value, gradient, hessian = differentiate(*padded, available=[True, False, True, True])
    assert error(value, log_p(mean, variance)) < TOLERANCE
    assert np.isfinite(hessian).all()
    assert (gradient[:, [1, 5]] == 0).all()


@pytest.mark.parametrize("arms", [2, 4])
def test_trials_without_a_contest(arms):
    """A missed trial, one with nothing on offer, a sole arm, and the choice of an arm not on offer."""
    first = np.arange(arms) == 0
    available = np.array([first | True, first & False, first, ~first])
    value, gradient, hessian = differentiate(*hard_cases(4, arms), [-1, -1, 0, 0], available)
    assert value.tolist() == [0, 0, 0, -np.inf]
    assert not gradient.any()
    assert not hessian.any()


@pytest.mark.parametrize("arms", [2, 4, pytest.param(9, marks=pytest.mark.slow)])
def test_derivatives_match_finite_differences(arms):
    mean, variance = hard_cases(40, arms, ratio=30)
    mean[0], variance[0] = 0, 1  # every first trial, where all the piecewise formulas meet
    _, gradient, hessian = differentiate(mean, variance)
    unit = np.concatenate([np.sqrt(variance), variance], axis=1)
    for i, nudge in enumerate(1e-4 * np.eye(2 * arms)):
        point = np.concatenate([mean, variance], axis=1)
        up, down = (differentiate(*np.split(point + sign * nudge * unit, 2, axis=1)) for sign in (1, -1))
        assert error(gradient[:, i] * unit[:, i], (up[0] - down[0]) / 2e-4) < 1e-5
        assert error(hessian[:, i] * unit * unit[:, [i]], (up[1] - down[1]) * unit / 2e-4) < 1e-4


def test_hessian_with_a_certain_rival_matches_the_closed_form():
    mean, variance = np.array([[0, 0.5, -1e3, -1e3]]), np.array([[1.0, 0, 1, 1]])
    _, gradient, hessian = differentiate(mean, variance)
    _, pair_gradient, pair_hessian = differentiate(mean[:, :2], variance[:, :2])
    assert_allclose(gradient[0, [0, 1, 4]], pair_gradient[0, :3], rtol=1e-5)
    assert_allclose(hessian[0, :2, :2], pair_hessian[0, :2, :2], rtol=1e-4)


@pytest.mark.slow
def test_every_mode_of_differentiation_agrees():
    point = jnp.array([0.3, 1.0, -0.5, 0.0, -2.0, 1.0])

    @jax.jit
    def modes(point):
        along = jax.grad(lambda x: jax.grad(first_arm)(x) @ point)(point)
        return jax.jacfwd(first_arm)(point), *jax.jvp(jax.grad(first_arm), (point,), (point,)), along

    forward, reverse, forward_over_reverse, reverse_over_reverse = modes(point)
    assert_allclose(forward, reverse, rtol=1e-10)
    assert_allclose(forward_over_reverse, reverse_over_reverse, atol=1e-6)


def test_value_and_gradient_agree_at_extremes():
    mean, variance = hard_cases(BATCH, 4, ratio=1e7)
    mean *= np.resize([1, 1, 1e3, 1e6], (BATCH, 1))
    value, gradient, _ = differentiate(mean, variance)
    change = np.concatenate([mean, variance], axis=1) * np.array([1, 1, 1, 1, -1, 0.5, 1, -0.5])
    up, down = (log_p(mean + h * change[:, :4], variance + h * change[:, 4:]) for h in (1e-4, -1e-4))
    scale = np.maximum(1, np.abs(value))
    assert_allclose((gradient * change).sum(1) / scale, (up - down) / 2e-4 / scale, atol=1e-4)


@pytest.mark.parametrize("dtype", [pytest.param(np.float32, marks=pytest.mark.slow), np.float64])
@pytest.mark.parametrize("arms", [2, 4, pytest.param(9, marks=pytest.mark.slow)])
def test_extremes_stay_finite(arms, dtype):
    rng = np.random.default_rng(0)
    mean = rng.choice([0, 0, 1e-6, 1, -1, 40, 1e3, 1e6, -1e6], (8 * BATCH, arms))
    variance = rng.choice([0, 0, 1e-10, 1e-4, 1, 1, 1e4, 1e12], mean.shape)
    with jax.enable_x64(dtype == np.float64):
        value, gradient, hessian = differentiate(mean, variance, dtype=dtype)
    assert value.dtype == dtype
    assert (value <= 0).all()
    assert np.isfinite(value).all()
    assert np.isfinite(gradient).all()
    assert not np.isnan(hessian).any()


@pytest.mark.slow
@pytest.mark.parametrize("arms", [2, 4, 64])
def test_float32_is_close(arms):
    mean, variance = (values.astype(np.float32).astype(float) for values in hard_cases(BATCH, arms))
    with jax.enable_x64(False):
        value = log_p(mean, variance) if arms > 4 else differentiate(mean, variance, dtype=np.float32)[0]
    assert error(value, log_p(mean, variance)) < (1e-4 if arms > 4 else 2e-5)


@pytest.mark.parametrize("arms", [4, pytest.param(9, marks=pytest.mark.slow)])
def test_the_coarse_integral_is_close(arms):
    mean, variance = hard_cases(BATCH, arms, ratio=10)
    coarse = jax.jit(jax.vmap(lambda m, v: log_probability_largest(m, v, jnp.arange(arms) == 0, coarse=True)))
    with jax.enable_x64(False):
        value = np.asarray(coarse(mean.astype(np.float32), variance.astype(np.float32)))
    expected = oracle(mean, variance)
    assert error(value, expected) < 0.02
    assert np.sqrt(np.mean(((value - expected) / np.maximum(1, -expected)) ** 2)) < 0.002


def test_reversed_hazard_matches_mpmath():
    near, far = np.r_[-np.geomspace(1e-3, 1e3, 300), np.linspace(-7, 7, 281)], -np.geomspace(1e3, 1e9, 30)
    for t, tolerance in ((near, 2e-9), (far, 3e-7)):
        with mpmath.workdps(50):
            expected = [float(mpmath.npdf(x) / mpmath.ncdf(x)) for x in t]
        assert_allclose(jax.jit(special.reversed_hazard)(t), expected, rtol=tolerance)


def test_fast_exp():
    x = np.linspace(-700, 700, 10001)
    assert_allclose(jax.jit(special.fast_exp)(x), np.exp(x), rtol=1e-11)
    assert 0 <= jax.jit(special.fast_exp)(-np.inf) < 1e-300
