"""The columns that a formula reads: one value for each participant, as a number or as a group."""

import re

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.data import Data
from kfjax.errors import DataError
from kfjax.utils.text import listing

_GROUP_WORDS = {"group", "grp", "cond", "condition", "site", "cohort", "diagnosis", "category", "type", "lab"}
_MAX_GROUPS = 9  # in a column whose name has none of those words


def participant_table(data: Data, factors: dict[str, set[str]]) -> pd.DataFrame:
    """Each participant's value in each column, given the columns that each factor of a formula reads."""
    table = {}
    for column in sorted(set().union(*factors.values())):
        uses = [factor for factor, columns in factors.items() if column in columns]
        as_labels = all(factor != column and re.search(r"^C\(|[=!]=", factor) for factor in uses)
        if not as_labels:
            _check_no_stray_text(data, column)
        values = _value_per_participant(data, column)
        if isinstance(values.dtype, pd.CategoricalDtype):
            table[column] = values.cat.remove_unused_categories()
        elif values.dtype.kind in "iuf" or (not as_labels and _is_numbers(values, bare=column in uses)):
            table[column] = pd.Series(cells.as_numbers(values)[0])
            if column in uses:
                _check_not_numbered_groups(column, table[column].to_numpy())
        else:
            labels = [str(cells.as_label(value)) for value in values]
            table[column] = pd.Series(pd.Categorical(labels, data.levels(column)))
    return pd.DataFrame(table, index=pd.RangeIndex(len(data.participants)))


def _value_per_participant(data: Data, column: str) -> pd.Series:
    """The one value that each participant has in `column`."""
    grouped = data.study.table[data.find(column)].groupby(data.study.participant)
    distinct = grouped.nunique().to_numpy()
    if (distinct > 1).any():
        raise DataError(
            f"Column {column!r} changes within participant {data.participants[distinct.argmax()]!r}, and "
            "`effects` compares people. For a condition within people, use model.vary(...)."
        )
    if (distinct == 0).any():
        raise DataError(
            f"Participant {data.participants[distinct.argmin()]!r} has no value in column {column!r}. "
            "Fill it in, or leave them out with data.select(...)."
        )
    values = grouped.first().reset_index(drop=True)
    if values.nunique() == 1:
        raise DataError(f"Everyone has the same {column!r}, so its effect is confounded with the mean.")
    if values.dtype.kind in "mM":
        raise DataError(f"Column {column!r} holds dates or durations. Turn them into numbers or text first.")
    return values


def _is_numbers(values: pd.Series, *, bare: bool) -> bool:
    """Whether a column that is stored as text holds a quantity. Codes such as "1" and "007" are labels."""
    numbers = cells.as_numbers(values)[0]
    if values.dtype.kind == "b" or np.isnan(numbers).any():
        return False
    padded = any(re.match(r"0\d", str(value)) for value in values)
    return not (bare and (padded or values.nunique() == 2 or _could_number_groups(str(values.name), numbers)))


def _check_no_stray_text(data: Data, column: str) -> None:
    """One cell such as "unknown" would make a group of each number in the column."""
    source, name = data.study.source, data.find(column)
    if isinstance(source.table[name].dtype, pd.CategoricalDtype):
        return
    numbers, blank = cells.as_numbers(source.table[name])
    text, known = np.isnan(numbers) & ~blank, numbers[~np.isnan(numbers)]
    distinct = len(np.unique(known))
    if distinct > _MAX_GROUPS or len(known) > text.sum() * (1 if distinct > 2 else 9):
        source.check_cells(
            name,
            text,
            "Its other cells are numbers. If it is a quantity, write a number there, or leave that "
            f"participant out with data.select(...). If each value is a group, write C({_quote(column)}).",
        )


def _could_number_groups(column: str, values: np.ndarray) -> bool:
    """Whether these could be the numbers of three or more groups. With two, both readings agree."""
    distinct = np.unique(values)
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    if not 2 < len(distinct) < len(values) or (distinct % 1).any():
        return False
    if words & _GROUP_WORDS and "score" not in words:
        return True
    if words & {"age", "years", "months"}:
        return False
    consecutive = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all() and len(distinct) <= _MAX_GROUPS
    few = len(distinct) <= 4 or np.abs(distinct).max() <= _MAX_GROUPS
    return bool(consecutive or (few and 2 * len(distinct) <= len(values)))


def _check_not_numbered_groups(column: str, values: np.ndarray) -> None:
    if _could_number_groups(column, values):
        name = _quote(column)
        raise DataError(
            f"Column {column!r} holds {listing(f'{value:.15g}' for value in np.unique(values))}, which could "
            f"number groups or measure a quantity. In the formula, write C({name}) to compare the groups, or "
            f"scale({name}) to fit one slope."
        )


def _quote(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"
