"""Copy a module with some fields changed."""

import dataclasses
from typing import Any, TypeVar

import equinox as eqx

Module = TypeVar("Module", bound=eqx.Module)


def replace(module: Module, **changes: Any) -> Module:
    """Like `dataclasses.replace`, which needs the default `__init__`; `eqx.tree_at` skips static fields."""
    fields = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
    return assemble(type(module), **(fields | changes))


def assemble(cls: type[Module], /, **fields: Any) -> Module:
    """A module with exactly these fields, made without its `__init__`."""
    module = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module
