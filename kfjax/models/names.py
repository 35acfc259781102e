"""Parameter names: those that a learner declares, and `name[level]` for a condition's levels or the arms."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from kfjax.data.cells import sort_key
from kfjax.data.dataset import Data
from kfjax.data.trials import level_code
from kfjax.errors import DataError, unknown
from kfjax.models.known import Columns
from kfjax.models.parameters import Parameter

if TYPE_CHECKING:
    from kfjax.models.model import Model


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
    return name.partition("[")[2][:-1]


def setting(settings: Mapping[str, Any], name: str) -> Any:
    """The setting for `name`, or else that for all its levels, or else None."""
    return settings.get(name, settings.get(base(name)))


def is_shared(model: "Model", name: str) -> bool:
    return name in model.shared or base(name) in model.shared


def expanded(model: "Model") -> list[str]:
    """Every parameter's name, with one for each level where the levels are known."""
    known = dict(model.levels)
    if "bias" in known and "bias" in model.modifiers:
        known["bias"] = known["bias"][1:]  # the first arm is the reference
    return [
        full
        for name in model.declared
        for full in ([f"{name}[{each}]" for each in known[name]] if name in known else [name])
    ]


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
    own, found = dict(model.levels), {}
    for name, column in model.varied:
        named = [level(each) for each in known if base(each) == name != each]
        if data.traced:
            named += [level(each) for each in model.fixed if base(each) == name]
        seen = () if data.traced else data.levels(column)
        every = {*own.get(name, named), *seen}
        orders = [order for order in (own.get(name, ()), seen) if set(order) == every]
        found[name] = orders[0] if orders else tuple(sorted(every, key=sort_key))
    if "bias" in model.modifiers and "bias" not in model.fixed:
        arms = tuple(map(str, data.arms_when_traced))
        found["bias"] = own.get("bias", arms)
        if len(found["bias"]) != len(arms) or (found["bias"] != arms and not data.traced):
            raise DataError(f"The model's biases are for the arms {found['bias']}, but the data have {arms}.")
    return tuple(found.items())


def columns_read(model: "Model") -> list[str]:
    """The columns of the data that the model needs on each trial."""
    known = [name for value in model.fixed.values() if isinstance(value, Columns) for name in value.names]
    return sorted({*known, *(column for _, column in model.varied)})


def met(model: "Model", data: Data, name: str) -> np.ndarray:
    """For each participant, whether any of their choices is made under the level that `name` is for."""
    column = dict(model.varied).get(base(name))
    if column is None:
        return np.ones(len(data.participants), bool)
    trials = data.trials([column])
    return np.any((trials.columns[column] == level_code(level(name))) & (trials.choice >= 0), axis=1)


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
