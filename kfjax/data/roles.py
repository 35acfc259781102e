"""Find the columns that play each part in a table of choices."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kfjax.data.source import Source
from kfjax.errors import DataError

USUAL_NAMES = {
    "participant": ("participant", "subjID"),
    "trial": ("trial",),
    "choice": ("choice",),
    "reward": ("reward", "outcome"),
}
_REQUIRED = ("participant", "choice", "reward")
_ONE_PERSON = (
    " If every row is one person's, add the column: `frame.assign(participant=1)`.",
    " If the file is one person's, give its folder or, in Python, give it in a list. Its name is the label.",
)
_SINGLE = ("trial", "choice", "forced", "scored")


class Roles(NamedTuple):
    """The table's own names for the columns of each keyword of `kf.read`; empty where there are none."""

    participant: list[str]
    block: list[str]
    trial: list[str]
    choice: list[str]
    reward: list[str]
    forced: list[str]
    scored: list[str]
    available: list[str]
    schedule: list[str]


def listed(value: Any) -> list[Any]:
    """An argument that may be None, one value or several, as a list."""
    if value is None:
        return []
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def expected_names(given: dict[str, Any]) -> set[str]:
    """The names, in lower case, by which a file's header can be told from a title above it."""
    names = (listed(value) or USUAL_NAMES.get(role, ()) for role, value in given.items())
    return {str(name).strip().casefold() for each in names for name in each}


def find_roles(source: Source, given: dict[str, Any]) -> Roles:
    """Look up the columns that the user named, and then the others under their usual names."""
    found = {role: [source.column(name, role) for name in listed(value)] for role, value in given.items()}
    taken = {name for role in USUAL_NAMES for name in found[role]}
    for role, usual in USUAL_NAMES.items():
        found[role] = found[role] or _first_found(source, usual, taken)
    if absent := [role for role in _REQUIRED if not found[role]]:
        raise DataError(
            f"Found no {' or '.join(absent)} column. The columns are: {', '.join(source.table.columns)}. "
            f"Name the right one{'s' * (len(absent) > 1)} as {' and '.join(f'`{role}`' for role in absent)}."
            + _ONE_PERSON[source.file is not None]
            * (absent == ["participant"])
        )
    for role in _SINGLE:
        if len(found[role]) > 1:
            raise DataError(f"`{role}` takes one column, not {len(found[role])}.")
    if found["choice"][0] in found["reward"]:
        raise DataError(
            f"Column {found['choice'][0]!r} is named as both `choice` and `reward`. "
            "`choice` is the column of chosen arms, and `reward` that of what they paid."
        )
    return Roles(**found)


def _first_found(source: Source, names: Iterable[str], taken: set[str]) -> list[str]:
    for name in names:
        if (column := source.find(name)) is not None and column not in taken:
            return [column]
    return []
