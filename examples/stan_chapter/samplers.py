"""Gibbs sampling, fixed-length HMC and NUTS on the improper ridge y ~ N(λ₁ + λ₂, 1).

None can converge, since there is no posterior. Gibbs takes a slow random walk, so its draws look harmless.
HMC runs along the ridge, and NUTS, which finds no U-turn along it, runs furthest of all.
"""

import jax
import jax.numpy as jnp
import models
import numpy as np
from numpyro.infer import HMC, MCMC, NUTS
from options import make_panels, parse

options = parse(__doc__)
y = models.normal_data()
draws = options.run["draws"]


def gibbs() -> np.ndarray:
    """Draw each λ in turn from its conditional, N(ȳ − the other, 1/√n)."""
    rng, state, path = np.random.default_rng(0), np.zeros(2), []
    for _ in range(draws):
        for index in range(2):
            state[index] = rng.normal(y.mean() - state[1 - index], len(y) ** -0.5)
        path.append(state.copy())
    return np.array(path)


def potential(lambdas: jax.Array) -> jax.Array:
    return jnp.sum((y - lambdas.sum()) ** 2) / 2


def hamiltonian(kernel: HMC) -> np.ndarray:
    mcmc = MCMC(kernel, num_warmup=0, num_samples=draws, progress_bar=False)
    with jax.enable_x64(True):
        mcmc.run(jax.random.key(0), init_params=jnp.zeros(2))
        return np.asarray(mcmc.get_samples())


# Both take steps of about the ridge's width, with no adaptation, so that only their number differs.
fixed = {"potential_fn": potential, "step_size": 0.08, "adapt_step_size": False, "adapt_mass_matrix": False}
paths = {
    "Gibbs": gibbs(),
    "HMC, 20 steps": hamiltonian(HMC(num_steps=20, trajectory_length=None, **fixed)),
    "NUTS": hamiltonian(NUTS(**fixed)),
}

figure, (top, bottom) = make_panels(3, 2, size=(3.4, 2.2), sharex=True)
for above, below, (title, path) in zip(top, bottom, paths.items(), strict=True):
    print(f"{title:14} λ₁ spans {np.ptp(path[:, 0]):7.1f}; the SD of λ₁ + λ₂ is {path.sum(axis=1).std():.3f}")
    above.plot(path[:, 0], linewidth=0.8)
    above.set(title=title, ylabel="λ₁")
    below.plot(path.sum(axis=1), linewidth=0.5, color="C2")
    below.set(xlabel="Iteration", ylabel="λ₁ + λ₂", ylim=(y.mean() - 0.5, y.mean() + 0.5))
options.save(figure, "samplers")
