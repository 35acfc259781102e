"""`vmap` over participants that keeps them on the last axis.

`jax.vmap` moves its axis to the front whenever a scalar meets a vector. The innermost loop then runs over a
handful of arms, too few to fill a CPU's vector registers. With participants innermost, the likelihood's
gradient is about twice as fast. Learners and rules are still written for one participant.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, Literal, primitives

_ELEMENTWISE = {
    getattr(primitives, f"{name}_p")
    for name in (
        "add",
        "sub",
        "mul",
        "div",
        "pow",
        "max",
        "min",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "and",
        "or",
    )
} | {primitives.select_n_p}
# These count their axes from the first, so a further last one passes through. `jax.vmap` would move it.
_REARRANGING = {"concatenate", "split", "squeeze", "stack", "unstack"}


class _Value(NamedTuple):
    array: Any
    batched: bool  # whether it has the extra, last axis


def vmap_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function as `jax.vmap(function, in_axes=-1, out_axes=-1)`."""

    def mapped(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        size = leaves[0].shape[-1]
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), arguments)
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
        results = _run(program, [_Value(leaf, True) for leaf in leaves], size)
        return jax.tree.unflatten(
            jax.tree.structure(shapes),
            [
                _spread(each, like.shape, size)
                for each, like in zip(results, jax.tree.leaves(shapes), strict=True)
            ],
        )

    return mapped


def _run(program: Any, arguments: list[_Value], size: int) -> list[_Value]:
    jaxpr = program.jaxpr
    known = {name: _Value(array, False) for name, array in zip(jaxpr.constvars, program.consts, strict=True)}
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(name: Any) -> _Value:
        return _Value(name.val, False) if isinstance(name, Literal) else known[name]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(name) for name in equation.invars], size)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(name) for name in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[_Value], size: int) -> list[_Value]:
    primitive, arrays = equation.primitive, [operand.array for operand in operands]

    def bind(*arrays: Any) -> list[Any]:
        result = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    if primitive is primitives.jit_p:
        return _run(equation.params["jaxpr"], operands, size)
    if not any(operand.batched for operand in operands):
        return [_Value(result, False) for result in bind(*arrays)]
    if primitive is primitives.broadcast_in_dim_p:
        shape, axes = equation.params["shape"], equation.params["broadcast_dimensions"]
        results = [jax.lax.broadcast_in_dim(arrays[0], (*shape, size), (*axes, len(shape)))]
    elif primitive.name in _REARRANGING:
        shapes = [name.aval.shape for name in equation.invars]  # type: ignore[attr-defined]
        results = bind(*(_spread(*each, size) for each in zip(operands, shapes, strict=True)))
    elif primitive in _ELEMENTWISE:
        shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        results = bind(*(_spread(operand, shape, size) for operand in operands))
    else:
        results = jax.vmap(bind, [-1 if operand.batched else None for operand in operands], -1)(*arrays)
    return [_Value(result, True) for result in results]


def _spread(value: _Value, shape: tuple[int, ...], size: int) -> Any:
    """A scalar, or an array of the same rank as `shape`, broadcast to `shape` and the extra axis."""
    axes = (*range(jax.numpy.ndim(value.array) - value.batched), *[len(shape)] * value.batched)
    return jax.lax.broadcast_in_dim(value.array, (*shape, size), axes)
