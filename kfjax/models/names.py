"""How a parameter's scalars are spelled: `base[index][level]`. No other module takes a name apart.

The base is the declared name. The index picks an element of a parameter that is an array, as the arm does in
`bias[left]`. The level is that of the condition that it varies by, as in `exploration_bonus[short]`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Name(NamedTuple):
    """The parts of a name. `str` joins them."""

    base: str
    element: str | None = None
    level: str | None = None

    def __str__(self) -> str:
        return self.base + "".join(f"[{part}]" for part in (self.element, self.level) if part is not None)


def parse(name: str, *, indexed: bool = False) -> Name:
    """The parts of `name`. Its first brackets hold an index only if the parameter is `indexed`."""
    whole, bracket, rest = name.partition("[")
    if not bracket:
        return Name(whole)
    if not indexed:
        return Name(whole, None, rest[:-1])
    index, second, level = rest[:-1].partition("][")
    return Name(whole, index, level if second else None)


def base(name: str) -> str:
    """`name` without its index and level."""
    return parse(name).base


def is_labelled(name: str) -> bool:
    """Whether `name` ends in an index or a level."""
    return name.endswith("]")


def lookup(settings: Mapping[str, Any], name: str) -> Any:
    """The setting for `name`, or else that for its whole base, or else None."""
    return settings.get(name, settings.get(base(name)))
