"""Copy a module with some fields changed."""

import dataclasses
from typing import Any, TypeVar

import equinox as eqx

Module = TypeVar("Module", bound=eqx.Module)


def replace(module: Module, **changes: Any) -> Module:
    """Like `dataclasses.replace`, which needs the default `__init__`; `eqx.tree_at` skips static fields."""
    copy = object.__new__(type(module))
    for field in dataclasses.fields(module):
        object.__setattr__(copy, field.name, changes.get(field.name, getattr(module, field.name)))
    return copy
