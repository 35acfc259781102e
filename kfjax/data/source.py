"""A table as the user gave it, with checked access to its columns and the means to name a bad cell."""

import dataclasses
import re
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.errors import DataError, unknown

_SPREADSHEET_ERROR = re.compile(r"#(DIV/0|VALUE|REF|NUM|NULL|ERROR)!|#NAME\?")


@dataclasses.dataclass(frozen=True)
class Source:
    """One row a trial.

    The index holds each row's label in the user's frame, its line in `file`, or both its file and its line.
    """

    table: pd.DataFrame
    file: str | None = None
    text: bool = False  # every cell is still the text that the file had
    decimal_comma: bool = False

    def place(self, row: int) -> str:
        """Where the user will find the row at position `row`."""
        label = self.table.index[row : row + 1].tolist()[0]
        if self.file:
            file, number = label if isinstance(label, tuple) else (self.file, label)
            return f"{'row' if file.lower().endswith(('.xlsx', '.parquet')) else 'line'} {number} of {file}"
        return f"row {label!r}" if self.table.index.is_unique else f"row {label!r} (position {row})"

    def refuse(self, name: str, wrong: np.ndarray, remedy: str) -> None:
        """Raise a `DataError` that names the first cell of the column that is `wrong`, if any is."""
        if wrong.any():
            row, others = int(wrong.argmax()), int(wrong.sum()) - 1
            cell = self.table[name].iloc[row]
            value = cell.strip() or None if isinstance(cell, str) else cells.plain(cell)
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
        if wrong.any() and re.search(r"\d[.,'\s]\d{3}\b", str(self.table[name].iloc[wrong.argmax()])):
            remedy = (
                "Its separator could mark thousands or decimals. "
                "Write 1234 for thousands, or 1.2340 for a decimal."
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
        errors = [code for code, label in enumerate(labels) if _SPREADSHEET_ERROR.fullmatch(str(label))]
        self.refuse(name, np.isin(codes, errors), f"That is a spreadsheet's error. Write the {role} there.")
        if self.text:
            codes, labels = cells.merged(codes, cells.whole_numbers(labels))
        if twins := cells.twins(labels):
            self.refuse(
                name,
                codes == labels.index(twins[1]),
                f"It differs from {twins[0]!r} only in letter case or punctuation. "
                f"Spell them alike if they are one {role}, and rename one if not.",
            )
        return codes, labels

    def kept(self, name: str) -> pd.Series:
        """A column that is carried along for conditions, covariates and output."""
        column = self.table[name].reset_index(drop=True)
        return cells.typed(column, decimal_comma=self.decimal_comma) if self.text else column


def repeat_of(name: str) -> str:
    """What a second column called `name` is renamed to."""
    return f"{name} (repeated)"
