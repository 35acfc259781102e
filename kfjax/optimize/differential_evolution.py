"""Minimisation without gradients, for functions that move in steps."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar, UInt32

from kfjax.optimize.solver import AbstractSolver, Box, Function, State, Vector, outcome

_FIRST_SPREAD = 3.0
_CROSSOVER = 0.8


class Memory(NamedTuple):
    members: Float[Array, "members dimensions"]
    values: Float[Array, " members"]
    turn: Int[Array, ""]
    last_gain: Int[Array, ""]
    seed: UInt32[Array, ""]


class DifferentialEvolution(AbstractSolver):
    """Differential evolution (Storn & Price 1997), one member at a time.

    Equal values are accepted, so a population can cross a plateau. It has converged when its best value has
    not fallen by `tolerance` for `patience` generations.
    """

    needs_gradient: ClassVar[bool] = False
    members: int = eqx.field(static=True, default=24)
    patience: int = 25
    tolerance: float = 1e-3
    max_steps: int = 12_000

    def init(self, x: Vector, box: Box) -> State:
        # The random numbers follow from the start alone, so no problem depends on its place in the queue.
        seed = jnp.sum(jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32), dtype=jnp.uint32)
        members, values = jnp.tile(x, (self.members, 1)), jnp.full(self.members, jnp.inf, x.dtype)
        return State.at(x, Memory(members, values, jnp.int32(0), jnp.int32(0), seed))

    def step(self, state: State, value: Scalar, gradient: Vector, box: Box, function: Function) -> State:
        members, values, turn, last_gain, seed = state.memory
        replaced = (jnp.arange(self.members) == turn % self.members) & (value <= values)
        members = jnp.where(replaced[:, None], state.candidate[None, :], members)
        last_gain = jnp.where(value < state.value - self.tolerance, turn, last_gain)
        memory = Memory(members, jnp.where(replaced, value, values), turn + 1, last_gain, seed)
        x, value, gradient = state.best(value < state.value, value, gradient)
        settled = turn - last_gain >= self.patience * self.members
        status = outcome(failed=settled & ~jnp.isfinite(value), converged=settled)
        return State(x, value, gradient, status, self._offspring(memory, x, box), memory)

    def _offspring(self, memory: Memory, best: Vector, box: Box) -> Vector:
        key = jax.random.fold_in(jax.random.key(memory.seed), memory.turn)
        random = jax.random.uniform(key, (2, len(best) + 3), best.dtype)
        (weight, pull, _), picks, (spread, cross) = random[0, :3], random[1, :3], random[:, 3:]
        parent = memory.members[memory.turn % self.members]
        base, one, other = memory.members[(picks * self.members).astype(int)]
        mutant = base + pull**2 * (best - base) + (0.3 + 0.7 * weight) * (one - other)
        child = jnp.where(cross < _CROSSOVER, mutant, parent)
        child = jnp.where(memory.turn < self.members, parent + _FIRST_SPREAD * (2 * spread - 1), child)
        # Halfway to a bound rather than onto it, where a population would collapse.
        return jnp.where(child == box.clip(child), child, (parent + box.clip(child)) / 2)
