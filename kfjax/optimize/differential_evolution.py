"""Differential evolution (Storn and Price 1997), for piecewise constant objectives, which have no gradient.

The members of a population take turns as the parent p. From three random members a, b, c and the best point,

    mutant = a + λ (best − a) + F (b − c),  with F ~ U(0.3, 1) and √λ ~ U(0, 1).

The child takes each coordinate from the mutant with probability 0.8, and from p otherwise. It replaces p if
it is no worse, so that a population can cross a plateau. The first generation is scattered around the start.
"""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar, UInt32

from kfjax.optimize.solver import AbstractSolver, Box, Function, State, Vector, make_status

_INITIAL_SPREAD = 3.0
_CROSSOVER_PROBABILITY = 0.8


class EvolutionState(NamedTuple):
    """The population with its values, the evaluations so far, and the last of them that improved the best."""

    members: Float[Array, "members dimensions"]
    values: Float[Array, " members"]
    step: Int[Array, ""]
    last_improvement: Int[Array, ""]
    seed: UInt32[Array, ""]


class DifferentialEvolution(AbstractSolver):
    """One child a step. It has converged when `patience` generations have not gained `tolerance`."""

    needs_gradient: ClassVar[bool] = False
    members: int = eqx.field(static=True, default=24)
    patience: int = 25
    tolerance: float = 1e-3
    max_steps: int = 12_000

    def init(self, x: Vector, box: Box) -> State:
        # The random numbers follow from the start alone, so no problem depends on its place in the queue.
        seed = jnp.sum(jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32), dtype=jnp.uint32)
        members, values = jnp.tile(x, (self.members, 1)), jnp.full(self.members, jnp.inf, x.dtype)
        return State.initial(x, EvolutionState(members, values, jnp.int32(0), jnp.int32(0), seed))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        members, values, step, last_improvement, seed = state.solver_state
        replaced = (jnp.arange(self.members) == step % self.members) & (value <= values)
        members = jnp.where(replaced[:, None], state.candidate[None, :], members)
        last_improvement = jnp.where(value < state.value - self.tolerance, step, last_improvement)
        evolved = EvolutionState(
            members, jnp.where(replaced, value, values), step + 1, last_improvement, seed
        )
        x, value, gradient = state.accept_if(value < state.value, value, gradient)
        stagnant = step - last_improvement >= self.patience * self.members
        status = make_status(not_finite=stagnant & ~jnp.isfinite(value), converged=stagnant)
        return State(x, value, gradient, status, self._breed(evolved, x, box), evolved)

    def _breed(self, population: EvolutionState, best: Vector, box: Box) -> Vector:
        """The next parent's child. All its random numbers come from one call, which is much the cheapest."""
        key = jax.random.fold_in(jax.random.key(population.seed), population.step)
        scalars, vectors = jnp.split(jax.random.uniform(key, (2, 3 + len(best)), best.dtype), [3], axis=1)
        ((weight, pull, _), picks), (scatter, crossover) = scalars, vectors
        parent = population.members[population.step % self.members]
        a, b, c = population.members[(picks * self.members).astype(int)]
        mutant = a + pull**2 * (best - a) + (0.3 + 0.7 * weight) * (b - c)
        child = jnp.where(crossover < _CROSSOVER_PROBABILITY, mutant, parent)
        child = jnp.where(population.step < self.members, parent + _INITIAL_SPREAD * (2 * scatter - 1), child)
        # A child outside the box goes only halfway to the bound, where a population would collapse.
        return jnp.where(child == box.project(child), child, (parent + box.project(child)) / 2)
