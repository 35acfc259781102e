"""Score participants a chunk of the data at a time, with a gradient that needs only one chunk's memory."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kfjax.data.trials import Trials

Values = dict[str, Float[Array, " participants"]]
Score = Callable[[Values, Trials], Any]
# Applies a score to every chunk, and combines each array of the results into one number a participant.
Over = Callable[[Score, Values], Any]


@eqx.filter_custom_jvp
def chunked_sum(params: Values, score: Score, over: Over) -> Float[Array, " participants"]:
    """`over(score, params)`, for a score in which each participant depends on their own parameters alone.

    Only `params` has derivatives. They are taken within each chunk, and combined as the scores are.
    """
    return over(score, params)


@chunked_sum.def_jvp
def _chunked_sum_jvp(primals: tuple[Values, Score, Over], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    params, score, over = primals

    def with_gradient(values: Values, chunk: Trials) -> tuple[Array, Values]:
        value, pull_back = jax.vjp(lambda values: score(values, chunk), values)
        return value, pull_back(jnp.ones_like(value))[0]

    value, gradient = over(with_gradient, params)
    terms = [gradient[name] * change for name, change in tangents[0].items() if change is not None]
    return value, sum(terms, jnp.zeros_like(value))
