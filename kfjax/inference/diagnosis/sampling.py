"""Draw from a NumPyro model with NumPyro's NUTS, in one compilation for all chains."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer.hmc import hmc

from kfjax.inference.diagnosis.density import Density, Position
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.utils.progress import bar

# Iterations between two updates of the progress bar.
_STRIDE = 50


def run_nuts(
    model: Callable[..., Any],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    target_acceptance: float = 0.8,
    progress: bool | None = None,
) -> Evidence:
    """Sample in float64 with NumPyro's default settings, from starts that are uniform on (−2, 2)."""
    if min(chains, warmup, draws) < 1:
        raise ValueError(
            f"chains, warmup and draws must be positive, but are {chains}, {warmup} and {draws}."
        )
    if not 0 < target_acceptance < 1:
        raise ValueError(f"`target_acceptance` must lie between 0 and 1, not {target_acceptance!r}.")
    rng, total = np.random.default_rng(seed), warmup + draws
    with jax.enable_x64(True), bar("Sampling", chains * total, progress, "iteration") as meter:
        density = Density(model, args, kwargs or {})
        begin, advance = _kernel(density, warmup, target_acceptance)
        runs = []
        for _ in range(chains):
            state, pieces = _start(begin, density.size, rng), []
            for done in range(0, total, _STRIDE):
                state, piece = advance(state)
                pieces.append(jax.device_get(piece))
                meter.update(min(_STRIDE, total - done))
            runs.append(jax.tree.map(lambda *parts: np.concatenate(parts)[warmup:total], *pieces))
    values, statistics = jax.tree.map(lambda *parts: np.stack(parts), *runs)
    sites = density.sites.items()
    by_site = {name: values[..., site.values].reshape(chains, draws, *site.shape) for name, site in sites}
    return Evidence(model, by_site, args, kwargs or {}, statistics)


def _kernel(
    density: Density, warmup: int, acceptance: float
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    init, transition = hmc(lambda position: -density.log_density(position), algo="NUTS")

    def begin(position: Position, seed: int) -> Any:
        key = jax.random.PRNGKey(seed)
        state = init(position, warmup, target_accept_prob=acceptance, trajectory_length=None, rng_key=key)
        # Weak types would differ from those that a transition returns, and compile it twice.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype=jnp.asarray(leaf).dtype), state)

    def step(state: Any, _: None) -> tuple[Any, tuple[Array, dict[str, Array]]]:
        state = transition(state)
        values = density.run(lambda site, _: density.part(state.z, site["name"])).values
        return state, (
            values,
            {"diverging": state.diverging, "energy": state.energy, "n_steps": state.num_steps},
        )

    return jax.jit(begin), jax.jit(lambda state: jax.lax.scan(step, state, length=_STRIDE))


def _start(begin: Callable[..., Any], size: int, rng: np.random.Generator) -> Any:
    for _ in range(100):
        state = begin(rng.uniform(-2, 2, size), rng.integers(2**31))
        if np.isfinite(state.potential_energy) and np.isfinite(state.z_grad).all():
            return state
    raise ValueError(
        "The model's density or its gradient was not finite at any of 100 starting points. Check the "
        "data for NaN, and for values that the likelihood does not allow."
    )
