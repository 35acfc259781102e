"""Checks of plain arguments, which any verb may take."""

import numbers
from typing import Any


def check_int(name: str, value: Any, least: int = 1) -> int:
    """The argument `name` as an int, or a `ValueError` unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)
