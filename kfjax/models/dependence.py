"""Which inputs of a function can reach each of its outputs, read from its jaxpr without computing."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Var


def find_dependencies(function: Callable[[Any], Any], inputs: Any) -> Any:
    """The pytree that `function(inputs)` gives, with the set of key paths of `inputs` that reach each leaf.

    Every result of an operation is taken to depend on all its operands, so a set is never too small.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
    paths = [frozenset([path]) for path, _ in jax.tree.leaves_with_path(inputs)]
    reached = dict(zip(closed.jaxpr.invars, paths, strict=True))

    def sources(*operands: Any) -> frozenset[Any]:
        return frozenset().union(*(reached.get(each, ()) for each in operands if isinstance(each, Var)))

    for equation in closed.jaxpr.eqns:
        reached |= dict.fromkeys(equation.outvars, sources(*equation.invars))
    return jax.tree.unflatten(jax.tree.structure(shapes), map(sources, closed.jaxpr.outvars))
