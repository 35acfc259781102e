"""One value and gradient: Thompson against SciPy's CDF, and the general scan against one for UCB alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import kfjax as kf
from benchmarks.common import Rows, bahrami, timed
from kfjax.models.scan import Scan
from kfjax.utils.compilation import tuned_jit
from kfjax.utils.workload import slow_on_cpu

VALUES = {"prior_mean": 50.0, "prior_variance": 100.0, "innovation_variance": 8.0, "noise_variance": 16.0}
VALUES |= {"inverse_temperature": 0.15, "exploration_bonus": 0.5}


def per_trial(function: Callable[..., Any], names: list[str], data: kf.Data) -> tuple[float, float]:
    """Seconds a trial for the value and gradient of `function(params, data)`, and its value."""
    params = {name: np.full(len(data.participants), VALUES[name]) for name in names}
    with jax.enable_x64(True):
        compiled = tuned_jit(jax.value_and_grad(lambda params, data: function(params, data).sum()))
        arguments = jax.device_put((params, data))
        once, _ = [timed(lambda: jax.block_until_ready(compiled(*arguments)))[0] for _ in range(2)][::-1]
        repeats = int(np.clip(1 / once, 3, 200))
        seconds, (value, _) = timed(lambda: jax.block_until_ready(compiled(*arguments)), repeats)
    return seconds / data.trials().choice.size, float(value)


def of_preset(name: str, data: kf.Data) -> tuple[float, float]:
    """The likelihood as a fit compiles it, for this layout of blocks."""
    model = kf.preset(name).resolve(data)
    scan = Scan.of(model, data, specialise=True)
    return per_trial(lambda params, data: scan.log_likelihood(params, data.trials()), model.parameters, data)


def only_ucb(params: dict[str, jax.Array], data: kf.Data) -> jax.Array:
    """The paper's UCB with none of the other parts: no blocks, modifiers, conditions or arms off offer."""

    def step(carry: Any, trial: Any) -> tuple[Any, None]:
        (mean, variance, total), chosen = carry, jnp.arange(4)[:, None] == trial[0]
        variance = variance + params["innovation_variance"]
        utility = params["inverse_temperature"] * (mean + params["exploration_bonus"] * jnp.sqrt(variance))
        total += jnp.sum(jnp.where(chosen, jax.nn.log_softmax(utility, axis=0), 0), axis=0)
        gain = jnp.where(chosen, variance / (variance + params["noise_variance"]), 0)
        variance = jnp.where(chosen, gain * params["noise_variance"], variance)
        return (mean + gain * (trial[1] - mean), variance, total), None

    ones, trials = jnp.ones((4, 1)), data.trials()
    start = ones * params["prior_mean"], ones * params["prior_variance"], 0 * params["prior_mean"]
    body = jax.checkpoint(step, prevent_cse=False, policy=slow_on_cpu)
    return jax.lax.scan(body, start, (trials.choice.T, trials.reward.T))[0][2]


def scipy_thompson(mean: np.ndarray, variance: np.ndarray, arm: int) -> float:
    differences = np.delete(np.eye(4) - np.eye(4)[arm], arm, axis=0)
    return stats.multivariate_normal.cdf(
        np.zeros(3), differences @ mean, differences * variance @ differences.T
    )


def run() -> Rows:
    data = bahrami()
    data = data.select(data.participants[:128])
    (ucb, value), (bare, same) = of_preset("kf-ucb", data), per_trial(only_ucb, list(VALUES), data)
    assert np.isclose(value, same)
    yield "Softmax value and gradient", f"{of_preset('kf-softmax', data)[0] * 1e9:.0f} ns a trial"
    yield "UCB", f"{ucb * 1e9:.0f} ns: {ucb / bare:.2f}× the time of a scan written for UCB alone"

    model, (thompson, _) = kf.preset("kf-thompson"), of_preset("kf-thompson", data)
    with jax.enable_x64(True):
        beliefs = jax.device_get(kf.filter(model, {name: VALUES[name] for name in model.parameters}, data))
    cases = [tuple(index) for index in np.argwhere(beliefs.scored)[::20]]
    choice = data.trials().choice
    seconds, found = timed(
        lambda: [scipy_thompson(beliefs.mean[i], beliefs.variance[i], choice[i]) for i in cases]
    )
    gap = np.abs(np.exp([beliefs.log_probability[i] for i in cases]) - found).max()
    yield "Thompson, four arms", f"{thompson * 1e6:.2f} µs"
    each = seconds / len(cases)
    yield (
        "SciPy's normal CDF, value alone",
        f"{each * 1e6:,.0f} µs: {each / thompson:,.0f}×; they agree to {gap:.0e}",
    )
