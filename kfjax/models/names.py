"""Parameter names: those that a learner declares, and `name[level]` for a condition's levels or the arms.

A bias that varies by a condition has both: `bias[arm][level]`.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from kfjax.data.cells import sort_key
from kfjax.data.data import Data
from kfjax.data.trials import level_code
from kfjax.errors import DataError, unknown
from kfjax.models import influence
from kfjax.models.fixed_values import Columns
from kfjax.models.parameters import Parameter

if TYPE_CHECKING:
    from kfjax.models.model import Model

_BIAS_CONDITIONS = "bias[condition]"  # their key in `model.levels`, where "bias" has the arms
_MOST_FRACTIONS, _MOST_NUMBERS = 12, 20  # a column with more different ones is taken for a measurement


def is_declaration(node: Any) -> bool:
    return isinstance(node, Parameter)


def field_name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def declared_in(learner: Any) -> dict[str, Parameter]:
    """The parameters of a learner, and of any learner that it wraps."""
    leaves = jax.tree.leaves_with_path(learner, is_leaf=is_declaration)
    return {field_name(path): leaf for path, leaf in leaves if is_declaration(leaf)}


def bound(learner: Any, values: Mapping[str, Any]) -> Any:
    """The learner with each declaration replaced by its value."""
    return jax.tree.map_with_path(
        lambda path, leaf: values[field_name(path)] if is_declaration(leaf) else leaf,
        learner,
        is_leaf=is_declaration,
    )


def base(name: str) -> str:
    """`name` without its level."""
    return name.partition("[")[0]


def level(name: str) -> str:
    """The condition's level in `name`, or the arm of a bias that does not vary."""
    return name.removeprefix(stem(name))[1:-1]


def stem(name: str) -> str:
    """`name` without its `level`. That is its `base`, except that a bias that varies keeps its arm."""
    first, bracket, _ = name.partition("][")
    return f"{first}]" if bracket and base(name) == "bias" else base(name)


def conditions(model: "Model", name: str) -> tuple[str, ...]:
    """The levels of the condition that the parameter `name` varies by, or none if they are not yet known."""
    return dict(model.levels).get(_conditions_key(model, name), ())


def bias_arms(model: "Model") -> tuple[str, ...]:
    """The arms of a free bias, of which the first is the reference, or none if they are not yet known."""
    return dict(model.levels).get("bias", ()) if "bias" in model.modifiers else ()


def _conditions_key(model: "Model", name: str) -> str:
    return _BIAS_CONDITIONS if name == "bias" and name in model.modifiers else name


def setting(settings: Mapping[str, Any], name: str) -> Any:
    """The setting for `name`, or else that for all its levels, or else None."""
    return settings.get(name, settings.get(base(name)))


def is_shared(model: "Model", name: str) -> bool:
    return name in model.shared or base(name) in model.shared


def expanded(model: "Model") -> list[str]:
    """Every parameter's name, with one for each level where the levels are known."""
    found = []
    for name in model.declared:
        arms = bias_arms(model)[1:] if name == "bias" else ()
        for each in [f"{name}[{arm}]" for arm in arms] or [name]:
            found += [f"{each}[{level}]" for level in conditions(model, name)] or [each]
    return found


def checked_base(model: "Model", name: str) -> str:
    """The declared parameter that `name` refers to, or an error that suggests the one meant."""
    if not isinstance(name, str):
        raise TypeError(f"Name each parameter as a separate piece of text, not as {name!r}.")
    has_levels = base(name) in dict(model.varied) or (base(name) == "bias" and "bias" in model.modifiers)
    unseen_levels = has_levels and base(name) not in dict(model.levels) and name.endswith("]")
    if name not in model.declared and not unseen_levels and name not in expanded(model):
        raise ValueError(unknown("parameter", name, dict.fromkeys([*model.declared, *expanded(model)])))
    return base(name)


def levels(model: "Model", data: Data, known: Iterable[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The levels of each parameter that has them: the model's own, those in `data`, and those `known`."""
    found = {}
    for name, column in model.varied:
        own = conditions(model, name)
        named = [level(each) for each in known if base(each) == name != each]
        if data.traced:
            named += [level(each) for each in model.fixed if base(each) == name]
        seen = () if data.traced else data.levels(column)
        every = {*(own or named), *seen}
        orders = [order for order in (own, seen) if set(order) == every]
        if name not in model.categorical and not own and not set(seen) <= set(named):
            _refuse_measurement(name, column, seen, data)
        found[_conditions_key(model, name)] = orders[0] if orders else tuple(sorted(every, key=sort_key))
    if "bias" in model.modifiers and "bias" not in model.fixed:
        arms = tuple(map(str, data.arms_when_traced))
        found["bias"] = bias_arms(model) or arms
        if len(found["bias"]) != len(arms) or (found["bias"] != arms and not data.traced):
            raise DataError(f"The model's biases are for the arms {found['bias']}, but the data have {arms}.")
    return tuple(found.items())


def _refuse_measurement(name: str, column: str, seen: tuple[str, ...], data: Data) -> None:
    """Refuse a column of many different numbers, even if a few of its cells are text."""
    numbers = pd.to_numeric(np.array(seen, object), errors="coerce").astype(float)
    numbers = numbers[np.isfinite(numbers)]
    many = len(numbers) > (_MOST_FRACTIONS if (numbers % 1).any() else _MOST_NUMBERS)
    if many and data.study.table[data.find(column)].dtype != "category":
        raise DataError(
            f"Column {column!r} has {len(numbers):,} different numbers, so it looks continuous, and `vary` "
            f"would fit a separate {name} for each. Cut it into a few levels first, as pandas.qcut does. If "
            f'each number really is a condition, say so with vary({name}="C({column})").'
        )


def columns_read(model: "Model") -> list[str]:
    """The columns of the data that the model needs on each trial."""
    known = [name for value in model.fixed.values() if isinstance(value, Columns) for name in value.names]
    return sorted({*known, *(column for _, column in model.varied)})


def met(model: "Model", data: Data, name: str) -> np.ndarray:
    """For each participant, whether the level that `name` is for bears on any of their scored choices.

    A rule's parameter acts only on its own trial. A learner's also acts through what is learned, so a level
    that is only seen on forced trials counts if a scored choice follows in the block.
    """
    column = dict(model.varied).get(base(name))
    if column is None:
        return np.ones(len(data.participants), bool)
    trials = data.trials([column])
    reaching = influence.reaching(trials, _methods_reading(model, base(name), data.n_arms))
    return np.any(reaching & (trials.columns[column] == level_code(level(name))), axis=1)


def _methods_reading(model: "Model", name: str, arms: int) -> set[str]:
    """Where the parameter `name` is read. The rule's turn is that of the learner's `belief`."""
    if name not in declared_in(model.learner):
        return {"belief"}

    def learner_with(value: Any) -> Any:
        return bound(model.learner, dict.fromkeys(model.declared, jax.numpy.ones(())) | {name: value})

    try:
        methods = influence.methods_reading(learner_with, arms)
    except ValueError:  # a result was loaded without its learner's code
        return set(influence.METHODS)
    return methods | {"belief"} if name == "noise_variance" and model.belief == "outcome" else methods


def check_given(free: list[str], params: Mapping[str, Any], fixed: Iterable[str] = ()) -> None:
    """Refuse `params` unless it holds exactly the free parameters."""
    for name in params:
        if name in fixed:
            raise ValueError(f"{name} is fixed in the model. Leave it out, or call model.free({name!r}).")
        if name not in free:
            raise ValueError(unknown("free parameter", name, free))
    if lacking := [name for name in free if name not in params]:
        raise ValueError(
            f"No value is given for {', '.join(lacking)}. Give each one, or fix it in the model."
        )
