"""A table as the user gave it, with checked access to its columns and the means to name a bad cell."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.textfile import read_text
from kfjax.errors import DataError, unknown


@dataclasses.dataclass(frozen=True)
class Source:
    """One row a trial. The index holds each row's line in `file`, or its label in the user's frame."""

    table: pd.DataFrame
    file: str | None = None
    decimal_comma: bool = False

    def place(self, row: int) -> str:
        """Where the user will find the row at position `row`."""
        label = self.table.index[row : row + 1].tolist()[0]
        if self.file:
            return f"line {label} of {self.file}"
        return f"row {label!r}" if self.table.index.is_unique else f"row {label!r} (position {row})"

    def refuse(self, name: str, wrong: np.ndarray, remedy: str) -> None:
        """Raise a `DataError` that names the first cell of the column that is `wrong`, if any is."""
        if wrong.any():
            row, others = int(wrong.argmax()), int(wrong.sum()) - 1
            value = cells.plain(self.table[name].iloc[row])
            found = "is blank" if value is None else f"holds {value!r}"
            more = f" (and {others:,} more {'row is' if others == 1 else 'rows are'} wrong)" if others else ""
            raise DataError(f"Column {name!r} {found} on {self.place(row)}{more}. {remedy}")

    def find(self, name: object) -> str | None:
        """The column called `name`, exactly or else apart from letter case and stray spaces."""
        wanted, names = str(name).strip(), list(self.table.columns)
        matches = [each for each in names if each == wanted]
        matches = matches or [each for each in names if each.casefold() == wanted.casefold()]
        if len(matches) > 1 or (matches and repeat_of(matches[0]) in names):
            raise DataError(f"More than one column is called {wanted!r}. Rename or remove the others.")
        return matches[0] if matches else None

    def column(self, name: object, keyword: str) -> str:
        """The column that `keyword` names, which must exist."""
        found = self.find(name)
        if found is None:
            raise DataError(f"{unknown('column', name, self.table.columns)} Name one of them as `{keyword}`.")
        return found

    def numbers(self, name: str, *, needed: np.ndarray, blanks: bool = False, remedy: str) -> np.ndarray:
        """A column as floats, which must be finite, or blank if that is allowed, on the `needed` rows."""
        values, blank = cells.as_numbers(self.table[name], decimal_comma=self.decimal_comma)
        finite = np.isfinite(values)
        wrong = needed & ~finite & ~(blank & blanks)
        if wrong.any() and re.search(r"\d[.,' ]\d{3}\b", str(self.table[name].iloc[wrong.argmax()])):
            remedy = (
                "Its separator could mark thousands or decimals. Write 1234 or 1.234 throughout the file."
            )
        self.refuse(name, wrong, remedy)
        return np.where(finite, values, np.nan)

    def flags(self, name: str, *, needed: np.ndarray) -> np.ndarray:
        """A true/false column, which may hold anything, taken as true, on rows that are not `needed`."""
        values = cells.as_flags(self.table[name])
        self.refuse(name, needed & np.isnan(values), "Write true or false, or 1 or 0.")
        return values != 0

    def labels(self, name: str, *, role: str) -> tuple[np.ndarray, list[Any]]:
        """Codes and labels of a column that says which participant or block each row belongs to."""
        codes, labels = cells.distinct(self.table[name])
        self.refuse(name, codes < 0, f"Every row needs its {role}. Fill it in, or remove the row.")
        if self.file:
            codes, labels = cells.merged(codes, cells.whole_numbers(labels))
        if twins := cells.case_twins(labels):
            self.refuse(
                name,
                codes == labels.index(twins[1]),
                f"It differs from {twins[0]!r} only in letter case. "
                f"Spell them alike if they are one {role}, and rename one if not.",
            )
        return codes, labels

    def kept(self, name: str) -> pd.Series:
        """A column that is carried along for conditions, covariates and output."""
        column = self.table[name].reset_index(drop=True)
        return cells.typed(column, decimal_comma=self.decimal_comma) if self.file else column


def load(source: Any, expected: Collection[str]) -> Source:
    """Open a path, or a pandas or Polars frame. The `expected` column names help to find a file's header."""
    file, decimal_comma = None, False
    if isinstance(source, str | os.PathLike):
        file = os.fspath(source)
        table, decimal_comma = read_text(Path(file).expanduser(), expected)
    elif isinstance(source, pd.DataFrame):
        table = _with_index_as_columns(source)
    elif type(source).__module__.startswith("polars"):
        table = pd.DataFrame(source.to_dict(as_series=False))
    else:
        raise TypeError(f"`source` must be a path or a data frame, not a {type(source).__name__}.")
    if table.empty:
        raise DataError(f"{file or 'The data frame'} is empty. It needs one row for each trial.")
    return Source(table.set_axis(_unique_names(table.columns), axis=1), file, decimal_comma)


def repeat_of(name: str) -> str:
    """What a second column called `name` is renamed to."""
    return f"{name} (repeated)"


def _unique_names(columns: Iterable[object]) -> list[str]:
    names: list[str] = []
    for column in columns:
        name = str(column).strip()
        while name in names:
            name = repeat_of(name)
        names.append(name)
    return names


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame
