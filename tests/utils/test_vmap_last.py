"""`vmap_last` must be `jax.vmap` for whatever a user's learner or rule may contain."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kfjax.utils.vmap_last import vmap_last

MATRIX = np.arange(9, dtype=np.float32).reshape(3, 3)


@jax.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda primals, tangents: (primals[0], 3 * tangents[0]))

FUNCTIONS = {
    "scalar meets vector": lambda s, v: s * v + jnp.where(v > s, s, 2) - v**s,
    "reductions": lambda s, v: (jax.nn.log_softmax(s * v), v.argmax(), jnp.cumsum(v), jnp.sort(v)),
    "outer product": lambda s, v: v[:, None] * v[None, :] + s * MATRIX @ jnp.diag(v),
    "indexing": lambda s, v: v.at[v.argmin()].add(s)[::-1] + v[v.argmax()],
    "constants": lambda s, v: {"number": 1.5, "array": jnp.ones(2), "input": s, "none": None},
    "branch": lambda s, v: jax.lax.cond(s > 1, jnp.sin, jnp.cos, v),
    "loop": lambda s, v: jax.lax.scan(lambda total, x: (total * s + x, total), s, v),
    "nested jit and own derivative": lambda s, v: jax.jit(lambda a, b: steep(a) * b)(v, s),
    "rearranging": lambda s, v: (
        jnp.stack([*v, s, 1.0], axis=-1).reshape(5, 1).squeeze(-1),
        jnp.split(jnp.concatenate([MATRIX, v[None]], axis=-2), 2, axis=0),
    ),
    "solve": lambda s, v: jnp.linalg.solve(s * jnp.eye(3) + jnp.outer(v, v), v),
    "narrow types": lambda s, v: (
        2 * v.astype(jnp.float32) + 1,
        (v > 1).astype(jnp.int8) + 1,
        (v > 1) & True,
    ),
    "random": lambda s, v: v + jax.random.normal(jax.random.fold_in(jax.random.key(0), v.argmax()), (3,)),
}


def results(mapped, scalars, vectors):
    def total(*arguments):
        return sum(jnp.sum(jnp.sin(leaf * 1.0)) for leaf in jax.tree.leaves(mapped(*arguments)))

    return mapped(scalars, vectors), jax.grad(total, (0, 1))(scalars, vectors)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_values_types_and_gradients_are_those_of_vmap(function, x64):
    # With as many participants as arms, a mix-up of the axes would not fail by its shape.
    scalars, *vectors = np.random.default_rng(0).uniform(0.5, 2, (4, 3))
    both = vmap_last(function), jax.vmap(function, in_axes=-1, out_axes=-1)
    found, expected = jax.jit(lambda *arguments: [results(each, *arguments) for each in both])(
        scalars, np.stack(vectors)
    )
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=1e-12, strict=True)
