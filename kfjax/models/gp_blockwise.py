"""A Gaussian process's beliefs before every trial of a block, all at once.

Updating trial by trial is the Cholesky factorisation of the chosen arms' covariance. When the choices are
known beforehand, as in a likelihood, a few matrix products give the same beliefs several times as fast.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from kfjax.data.trials import Trials
from kfjax.models.chunks import Score, Values
from kfjax.models.fixed_values import Columns
from kfjax.models.gaussian_process import ROUNDING, GaussianProcess, State
from kfjax.models.model import Model

Square = Float[Array, "trials trials"]

_SHORTEST = 4


def block_length(model: Model, trials: Trials) -> int | None:
    """The length of all blocks, if there is one and `states_before` suits the model."""
    if type(model.learner) is not GaussianProcess or model.rule.needs_first_variance:
        return None
    changing = {*dict(model.varied), *(n for n, value in model.fixed.items() if isinstance(value, Columns))}
    if changing & {"prior_mean", "prior_variance", "noise_variance", "length_scale"}:
        return None
    people, width = trials.first.shape
    length = int(np.gcd.reduce([width, *np.flatnonzero(trials.first.any(axis=0))]))
    empty = (trials.choice < 0).reshape(people, -1, length).all(axis=2)
    regular = np.all(trials.first[:, ::length] | empty)
    return length if regular and _SHORTEST <= length <= len(model.learner.positions) else None


def states_before(
    learner: GaussianProcess,
    choice: Int[Array, " trials"],
    reward: Float[Array, " trials"],
    feedback: Bool[Array, " trials"],
) -> State:
    """The state before each trial, on a first axis, without the parts that only `learn` needs."""
    start, arm = learner.start(len(learner.positions)), jnp.maximum(choice, 0)
    covariance = jax.vmap(lambda one: learner.covariance(start.prior, one))(arm)
    among_chosen = jax.vmap(lambda one: learner.covariance(start.prior, one, arm))(arm)
    noise = jnp.broadcast_to(learner.noise_variance, start.mean.shape)[arm]
    floor = jnp.where(feedback, ROUNDING * jnp.finfo(noise.dtype).eps * start.variance[arm], jnp.inf)
    whitening = _inverse_factor(among_chosen + jnp.diag(noise), floor)
    vectors, earlier = whitening @ covariance, np.tri(len(arm), k=-1)
    surprise = whitening @ jnp.where(feedback, reward - start.mean[arm], 0)
    mean = start.mean[None] + (earlier * surprise[None]) @ vectors
    variance = jnp.maximum(start.variance[None] - earlier @ vectors**2, 0)
    return State(mean, variance, None, None, None)  # type: ignore[arg-type]


@jax.custom_jvp
def _inverse_factor(matrix: Square, floor: Float[Array, " trials"]) -> Square:
    """The inverse of the Cholesky factor. A trial whose pivot is not above `floor` teaches nothing."""
    size, start = len(matrix), jnp.hstack([matrix, jnp.eye(len(matrix))])

    def row_of(table: Array, trial: Array | int) -> Array:
        row = table[trial]
        return jnp.where(row[trial] <= floor[trial], 0, row / jnp.sqrt(row[trial]))

    # Carrying the row keeps XLA from computing it again for every entry of the table.
    def eliminate(carry: tuple[Array, Array], following: Array) -> tuple[tuple[Array, Array], Array]:
        table, row = carry
        table = table - row[:size, None] * row[None]
        return (table, row_of(table, following)), row[size:]

    return jax.lax.scan(eliminate, (start, row_of(start, 0)), jnp.roll(jnp.arange(size), -1))[1]


@_inverse_factor.defjvp
def _inverse_factor_jvp(
    primals: tuple[Square, Array], tangents: tuple[Square, Array]
) -> tuple[Square, Square]:
    inverse = _inverse_factor(*primals)
    lower = jnp.tri(len(inverse)) - jnp.eye(len(inverse)) / 2
    return inverse, -(lower * (inverse @ tangents[0] @ inverse.T)) @ inverse


def summed(blocks: Trials, score: Score, params: Values) -> Any:
    """`score` summed over the first axis of `blocks`. One block at a time keeps the work within the cache."""
    each = jax.lax.map(lambda block: score(params, block), blocks)
    return jax.tree.map(lambda array: array.sum(axis=0), each)
