"""NUTS over subdivided steps, on densities with walls that the whole step is far too long for."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from kfjax.bayes.mcmc.integrator import Hamiltonian, PhasePoint, macro_step
from kfjax.bayes.mcmc.kernels import HMCState, KernelInputs, nuts_step

pytestmark = pytest.mark.usefixtures("x64")


def wall(position):
    """The potential of the logarithm of an exponential variable."""
    return (jnp.exp(position) - position).sum()


def transition(potential, step_size):
    """`nuts_step` for rows of positions and seeds."""

    def step(position, seed):
        state = HMCState(position, *jax.value_and_grad(potential)(position))
        inputs = KernelInputs(state, seed, step_size, jnp.full_like(position, 1.5), early=True)
        return nuts_step(types.SimpleNamespace(potential=potential), inputs)

    return jax.jit(jax.vmap(step))


def test_the_way_back_returns_to_the_start_with_the_inverse_ratio():
    position, momentum = np.random.default_rng(0).normal(size=(2, 2000, 2))
    uniform = np.random.default_rng(1).random(2000)
    step = jax.jit(jax.vmap(functools.partial(macro_step, Hamiltonian(wall, np.ones(2))), (0, None, 0)))
    start = PhasePoint(position, momentum, np.sum(np.exp(position) - position, 1), np.exp(position) - 1)
    there = jax.device_get(step(start, 2.0, uniform))
    back = jax.device_get(step(there.end, -2.0, uniform))
    same = there.halvings == back.halvings
    assert np.sum(same & (there.halvings > 1) & (there.log_ratio != 0)) > 10
    np.testing.assert_allclose(back.end.position[same], position[same], atol=1e-8)
    np.testing.assert_allclose(back.log_ratio[same], -there.log_ratio[same], atol=1e-6)


def test_exact_draws_stay_exact_and_do_not_diverge():
    rng, step = np.random.default_rng(2), transition(wall, 1.5)
    position = start = np.log(rng.exponential(size=(10_000, 1)))
    for seeds in rng.integers(2**62, size=(4, len(start))):
        position, statistics = jax.device_get(step(position, seeds))
        assert not statistics["diverging"].any()
    assert statistics["n_gradients"].mean() > 1.5 * statistics["n_steps"].mean()
    assert abs(np.corrcoef(start[:, 0], position[:, 0])[0, 1]) < 0.2
    assert stats.kstest(np.exp(position[:, 0]), "expon").pvalue > 0.001


@pytest.mark.slow
@pytest.mark.ci
def test_a_cliff_that_no_subdivision_resolves_is_a_divergence():
    def cliff(position):
        return (
            position**2 / 2 + jnp.where(position > 0, 2000, 0) + jnp.where(position < -1, jnp.nan, 0)
        ).sum()

    position, statistics = jax.device_get(transition(cliff, 0.3)(np.full((100, 1), -0.5), np.arange(100)))
    assert statistics["diverging"].mean() > 0.5
    assert np.all((position >= -1) & (position <= 0))
    assert np.isfinite(statistics["acceptance_rate"] + statistics["energy"]).all()
