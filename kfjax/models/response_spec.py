"""What a model must know about a response function: its parameters, and the columns that it describes."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from kfjax.models.learners import Belief, Chosen, one_hot
from kfjax.models.parameters import Parameter, declared_by, name_of
from kfjax.models.rules import Available, LogProbabilities

_SUPPLIED = ("available", "log_probabilities")
_STANDARD_COLUMNS = ("participant", "block", "trial", "choice", "reward")
_EXAMPLE = 'as in `return {"confidence": numpyro.distributions.Normal(mean, sd)}`'


@dataclasses.dataclass(frozen=True)
class ResponseSpec:
    """A function `(belief, chosen, *, parameters...)` that gives a distribution for each of some columns.

    Attributes:
        parameters: The declarations of the parameters that it adds to the model.
        borrowed: The parameters of the model's other parts that it takes too.
        supports: For each column whose possible values do not depend on a parameter, NumPyro's test of them.
    """

    function: Callable[..., Mapping[str, Any]]
    parameters: tuple[tuple[str, Parameter], ...]
    borrowed: tuple[str, ...]
    columns: tuple[str, ...] = ()
    supports: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def declared(self) -> dict[str, Parameter]:
        return dict(self.parameters)

    def distributions(
        self,
        belief: Belief,
        chosen: Chosen,
        values: Mapping[str, Any],
        available: Available,
        log_probabilities: Callable[[], LogProbabilities],
    ) -> dict[str, Any]:
        """Call the function. All arms' `log_probabilities` can be costly, so they are computed on request."""
        takes = inspect.signature(self.function).parameters
        arguments = {name: values[name] for name in (*self.declared, *self.borrowed)}
        if "available" in takes:
            arguments["available"] = available
        if "log_probabilities" in takes:
            arguments["log_probabilities"] = log_probabilities()
        found = self.function(belief, chosen, **arguments)
        if not isinstance(found, Mapping) or not found or not all(isinstance(name, str) for name in found):
            raise TypeError(
                f"The response {self.name} must return a dict from each column's name to its distribution, "
                f"{_EXAMPLE}."
            )
        return dict(found)


def as_response(function: Any, others: Mapping[str, Parameter], belief: Belief) -> ResponseSpec:
    """Examine a user's function, for a model whose other parts declare `others` and give such a `belief`."""
    if isinstance(function, ResponseSpec):
        function = function.function
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"A response is a function of a belief and the chosen arm, not {function!r}.")
    arguments = list(inspect.signature(function).parameters.values())
    if len(arguments) < 2 or arguments[1].kind is arguments[1].KEYWORD_ONLY:
        raise TypeError(
            "A response takes the belief and the chosen arm first: `def f(belief, chosen, *, ...)`."
        )
    borrowed = [each.name for each in arguments[2:] if each.name in others and each.default is each.empty]
    declared = declared_by(function, "response", positional=2, supplied=(*_SUPPLIED, *borrowed))
    return _with_columns(ResponseSpec(function, tuple(declared.items()), tuple(borrowed)), belief)


def _with_columns(spec: ResponseSpec, shapes: Belief) -> ResponseSpec:
    """Trace the function once, to check what it returns and to learn its columns."""
    columns: list[str] = []
    supports: dict[str, Any] = {}

    def trace(belief: Belief, value: Any) -> None:
        values, chosen = dict.fromkeys((*spec.declared, *spec.borrowed), value), one_hot(0, len(belief.mean))
        found = spec.distributions(belief, chosen, values, None, lambda: jax.nn.log_softmax(belief.mean))
        for name, distribution in found.items():
            _check_distribution(spec, name, distribution)
            columns.append(name)
            support = getattr(distribution, "support", None)
            if support is not None and not any(
                isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(support)
            ):
                supports[name] = support

    try:
        jax.eval_shape(trace, shapes, 1.0)
    except TypeError as error:
        if shapes.variance is None and "NoneType" in str(error):
            raise ValueError(
                f"The response {spec.name} needs a variance, and the learner has none."
            ) from error
        raise
    return dataclasses.replace(spec, columns=tuple(columns), supports=supports)


def _check_distribution(spec: ResponseSpec, name: str, distribution: Any) -> None:
    if name.strip().casefold() in _STANDARD_COLUMNS:
        raise ValueError(
            f"The response {spec.name} cannot describe {name!r}. It is for further columns, such as a time "
            "or a rating, and the rule gives the choice."
        )
    if not hasattr(distribution, "log_prob") or not hasattr(distribution, "sample"):
        raise TypeError(f"The response {spec.name} must give {name!r} a distribution, {_EXAMPLE}.")
    if shape := jnp.shape(distribution.sample(jax.random.key(0))):
        raise ValueError(
            f"The response {spec.name} gives {name!r} a distribution of the shape {shape}, but a trial has "
            "one value. Take the chosen arm's, as in `jnp.sum(chosen * belief.mean)`."
        )
