"""Any JAX function of a dict of parameters, as something to check or to profile."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kfjax.errors import unknown
from kfjax.identifiability.discovery import SymmetrySearch
from kfjax.identifiability.jacobian import OutputMap
from kfjax.identifiability.structure import Identifiability
from kfjax.models import checks
from kfjax.models.parameters import Parameter
from kfjax.models.ranges import Range, Scales, resolve_range
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize import limits
from kfjax.utils import devices

_REACH = 1e4  # the default bounds of a parameter that is given as a number, in multiples of its size
_NEARBY = 0.5


class Function(eqx.Module):
    """A user's function, with its parameters laid out in one vector."""

    function: Callable[[dict[str, Any]], Array] = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    transform: ParameterTransform

    @classmethod
    def of(cls, function: Any, params: Any, bounds: Mapping[str, Any] | None = None) -> "Function":
        """`params` gives each parameter a typical number or array, or a `kf.parameter(...)`."""
        if not isinstance(params, Mapping) or not params:
            raise TypeError(
                "With a function, give its parameters too: a dict from each name to a typical value or to "
                'kf.parameter(...), such as {"mean": 0.0, "sd": kf.parameter("positive")}.'
            )
        bounds = dict(bounds or {})
        if stray := [name for name in bounds if name not in params]:
            raise ValueError(unknown("parameter", stray[0], params))
        limits.check_parameters(sum(np.size(given) for given in params.values()))
        supports, ranges = {}, {}
        for name, given in params.items():
            for index in np.ndindex(np.shape(given)):
                label = f"{name}[{','.join(map(str, index))}]" if index else name
                one = given if isinstance(given, Parameter) else float(np.asarray(given)[index])
                supports[label], ranges[label] = _declared(name, one, bounds.get(name))
        shapes = tuple((name, np.shape(given)) for name, given in params.items())
        return cls(function, shapes, ParameterTransform.of(supports, ranges))

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "The function" if name == "<lambda>" else name

    def nested(self, vector: Any) -> dict[str, Any]:
        ends = np.cumsum([int(np.prod(shape)) for _, shape in self.shapes])
        pieces = jnp.split(vector, ends[:-1])
        return {name: piece.reshape(shape) for (name, shape), piece in zip(self.shapes, pieces, strict=True)}

    def outputs(self, vector: Array) -> Array:
        return jnp.asarray(self.function(self.nested(vector)), float)

    def __call__(self, x: Array, rows: Any, extra: Any) -> Array:
        """The negative log-likelihood of a batch of search coordinates."""
        return jax.vmap(lambda vector: -jnp.sum(self.outputs(vector)))(self.transform.from_optimizer(x))


def _declared(name: str, given: Parameter | float, pair: Any) -> tuple[Any, Range]:
    declared = (
        given if isinstance(given, Parameter) else Parameter("real", (-_REACH, _REACH), (-_NEARBY, _NEARBY))
    )
    bounds = None if pair is None else checks.as_bounds(name, pair, declared)
    if isinstance(given, Parameter):
        return given.support, resolve_range(name, given, Scales(0.0, 1.0, 1.0, 1.0), bounds)
    if not np.isfinite(given):
        raise ValueError(f"The typical value of {name} must be finite, not {given}.")
    around = dataclasses.replace(declared, location=True, reward=1.0)
    return "real", resolve_range(name, around, Scales(given, abs(given) or 1.0, 1.0, 1.0), bounds)


def check_function(function: Function, *, seed: int = 0) -> Identifiability:
    rng, transform = np.random.default_rng(seed), function.transform
    with jax.enable_x64(True):
        pointwise = jax.eval_shape(function.outputs, np.zeros(len(transform))).size > 1

    def evaluate(theta: np.ndarray, tangent: np.ndarray, _: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return devices.map_rows(functools.partial(_outputs, function), (theta, tangent), 32)

    points = transform.from_standard(rng.uniform(-1.9, 1.9, (4 + 2 * len(transform), len(transform))))
    order = sorted(range(len(transform)), key=lambda index: (transform.supports[index] != "positive", -index))
    widths = 2 * transform.prior_moments[1]
    search = SymmetrySearch(
        OutputMap(transform.names, transform.supports, evaluate, 1, points, widths, (*order,), pointwise), rng
    )
    if not np.isfinite(search.baseline).any():
        raise ValueError(
            f"{function.name} gives no finite value near the typical parameters. Give better ones."
        )
    found = search.discover(list(range(len(transform))))
    return Identifiability(function.name, "random points near the typical values", [*transform.names], *found)


@eqx.filter_jit
def _outputs(function: Function, rows: tuple[Array, Array]) -> Any:
    def flat(vector: Array) -> Array:
        values = function.outputs(vector).ravel()
        return jnp.where(values == -jnp.inf, -1e300, values)

    return jax.jvp(jax.vmap(flat), rows[:1], rows[1:])
