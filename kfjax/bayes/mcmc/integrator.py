"""A leapfrog step that is subdivided where the posterior is too steep for it.

A likelihood can be flat on one side and a wall on the other. That of a log prior variance is: any small value
gives the same choices. No Gaussian describes that, so a step size that suits the bulk of the posterior
diverges at the wall, and one that suits the wall wastes most steps. So, as in WALNUTS (Bou-Rabee, Carpenter,
Kleppe & Liu 2025), the step size adapts within a trajectory.

A *macro step* of length h from a point x is 2ᵏ leapfrog steps of h / 2ᵏ. Let eₖ(x) be their energy error,
max H − min H along them. Starting at k = 0, an attempt is discarded for the next finer one with probability

    rₖ(x) = min(1, eₖ(x) / δ)²,    so that    p(k | x) = r₀(x) ⋯ rₖ₋₁(x) (1 − rₖ(x)).

Nearly always k is 0, which is the ordinary leapfrog step. The finest k is kept whatever its error, unless
that exceeds Stan's limit for a divergence.

Why the target is exact
-----------------------
For each k, the map preserves volume and is reversible. But the way back from its end x′ need not pick that k
with the same probability. So NUTS weights each point of a trajectory by exp(−H) times the product of

    p(k | x′, backwards) / p(k | x, forwards) = ∏ⱼ rⱼ(x′, backwards) / rⱼ(x, forwards)   over j < k

for the macro steps that led there. The factors 1 − rₖ cancel, as both ways pass through the same energies.
A point's weight is then in proportion to its density times the probability that it would have built this same
trajectory, which is what detailed balance needs. A fixed threshold for eₖ would make many of the ratios 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MAX_HALVINGS = 6
MAX_ENERGY_ERROR = 1000.0  # beyond this, a trajectory has diverged
_TOLERANCE = 4.0  # δ


class PhasePoint(NamedTuple):
    """z, its momentum, U(z) and ∇U(z)."""

    position: Any
    momentum: Any
    potential: Any
    gradient: Any


class MacroStep(NamedTuple):
    """Where a macro step ended, and how.

    Attributes:
        end: Its potential is infinite if the step diverged.
        halvings: k.
        log_ratio: log p(k | x′, backwards) − log p(k | x, forwards).
        n_gradients: How many it cost, with the discarded attempts and those on the way back.
    """

    end: PhasePoint
    halvings: Any
    log_ratio: Any
    n_gradients: Any


class Hamiltonian(NamedTuple):
    """H(z, p) = U(z) + ½ pᵀM⁻¹p, for a diagonal mass matrix M."""

    potential: Callable[[Any], Any]
    inverse_mass: Any

    def energy(self, point: PhasePoint) -> Any:
        return point.potential + kinetic_energy(self.inverse_mass, point.momentum)

    def leapfrog(self, point: PhasePoint, step_size: Any) -> PhasePoint:
        momentum = point.momentum - step_size / 2 * point.gradient
        position = point.position + step_size * self.inverse_mass * momentum
        potential, gradient = jax.value_and_grad(self.potential)(position)
        return PhasePoint(position, momentum - step_size / 2 * gradient, potential, gradient)


def kinetic_energy(inverse_mass: Any, momentum: Any) -> Any:
    return (inverse_mass * momentum**2).sum() / 2


class _Search(NamedTuple):
    """The state of `macro_step`'s loop. Until it turns `backward`, the step's `end` is still its start."""

    step: MacroStep
    halvings: Any  # the k to try next
    backward: Any


def macro_step(hamiltonian: Hamiltonian, start: PhasePoint, length: Any, uniform: Any) -> MacroStep:
    """Try k = 0, 1, … forwards until one is kept, and then each smaller k backwards from its end.

    Both ways share one loop, so that the gradient is compiled once. One `uniform` number draws k by
    inversion: the search goes on while it is below r₀ ⋯ rₖ.
    """

    def attempt(search: _Search) -> _Search:
        step, halvings, backward = search
        finest = halvings == MAX_HALVINGS
        limit = jnp.where(finest, MAX_ENERGY_ERROR, _TOLERANCE)
        path = _integrate(hamiltonian, step.end, jnp.where(backward, -length, length), halvings, limit)
        log_r = 2 * jnp.log(jnp.minimum(path.energy_error / _TOLERANCE, 1))
        # On the way forwards, `log_ratio` is −log r₀ ⋯ rₖ₋₁.
        kept = ~backward & (finest | (jnp.log(uniform) >= log_r - step.log_ratio))
        diverged = kept & (path.energy_error > MAX_ENERGY_ERROR)
        end = path.end._replace(potential=jnp.where(diverged, jnp.inf, path.end.potential))
        step = MacroStep(
            end=jax.tree.map(lambda new, old: jnp.where(kept, new, old), end, step.end),
            halvings=jnp.where(kept, halvings, step.halvings),
            log_ratio=step.log_ratio + jnp.where(kept, 0, jnp.where(backward, log_r, -log_r)),
            n_gradients=step.n_gradients + path.n_steps,
        )
        backward |= kept
        return _Search(step, jnp.where(diverged, -1, halvings + jnp.where(backward, -1, 1)), backward)

    first = _Search(MacroStep(start, halvings=0, log_ratio=0.0, n_gradients=0), halvings=0, backward=False)
    return jax.lax.while_loop(lambda search: search.halvings >= 0, attempt, first).step


class _Path(NamedTuple):
    """Some leapfrog steps, and the range of the energy along them, in which NaN counts as infinite."""

    end: PhasePoint
    n_steps: Any
    min_energy: Any
    max_energy: Any

    @property
    def energy_error(self) -> Any:
        error = self.max_energy - self.min_energy
        return jnp.where(jnp.isnan(error), jnp.inf, error)


def _integrate(hamiltonian: Hamiltonian, start: PhasePoint, length: Any, halvings: Any, limit: Any) -> _Path:
    """2ᵏ leapfrog steps, or fewer once their error is over `limit`, when the rest could change nothing."""
    n_steps = 1 << halvings

    def extend(path: _Path) -> _Path:
        end = hamiltonian.leapfrog(path.end, length / n_steps)
        energy = hamiltonian.energy(end)
        energy = jnp.where(jnp.isnan(energy), jnp.inf, energy)
        return _Path(
            end, path.n_steps + 1, jnp.minimum(path.min_energy, energy), jnp.maximum(path.max_energy, energy)
        )

    energy = hamiltonian.energy(start)
    return jax.lax.while_loop(
        lambda path: (path.n_steps < n_steps) & (path.energy_error <= limit),
        extend,
        _Path(start, 0, energy, energy),
    )
