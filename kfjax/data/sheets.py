"""Turn a delimited text file or a workbook into a table of text, wherever its header is.

Cells stay text until their column's role is known, so that a participant 007 keeps its zeros.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import DataError
from kfjax.storage.export import unguard

_DELIMITERS = ",\t;|"
_TITLE_LINES = 100
_CLEAR_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(0,\d+|\d+,(\d{1,2}|\d{4,}))(?![\d,.])")


class Sheet(NamedTuple):
    table: pd.DataFrame  # indexed by the number of the line or row, from 1
    decimal_comma: bool = False


def read_text(path: Path, expected: Collection[str]) -> Sheet:
    """Read `path`, taking as its header the line with the most of the `expected` names, in lower case."""
    text = _decode(path)
    head = [line[:100_000] for line in text.split("\n", _TITLE_LINES)[:_TITLE_LINES]]
    rows = {each: [_split(line, each) for line in head] for each in _DELIMITERS if each in "".join(head)}
    delimiter = max(rows, key=lambda each: max(_likeness(row, expected) for row in rows[each]), default=",")
    title = _title_length(rows.get(delimiter, [[]]), expected, path)
    body = text.split("\n", title)[-1].rstrip("\n")
    table = _below_header(_grid(body, delimiter, title, path))
    if "'" in body:
        table = table.map(unguard).rename(columns=unguard)
    return Sheet(table, delimiter != "," and "," in body and bool(_CLEAR_DECIMAL_COMMA.search(body)))


def read_workbook(path: Path, expected: Collection[str]) -> Sheet:
    """Read the one sheet of an Excel workbook whose header has the most of the `expected` names."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            book = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise DataError(f"{path} is not an Excel workbook ({error}). Save it again as .xlsx.") from error
    # Blank cells arrive as "", and only errors such as #DIV/0! as NaN.
    grids = {name: grid.mask(grid.isna(), "#ERROR!").map(str) for name, grid in book.items() if grid.size}
    if not grids:
        raise DataError(f"{path} is empty. It needs a header and one row for each trial.")
    heads = {name: grid.head(_TITLE_LINES).to_numpy().tolist() for name, grid in grids.items()}
    found = {name: max(_likeness(row, expected)[0] for row in head) for name, head in heads.items()}
    name, *others = (name for name in found if found[name] == max(found.values()))
    if others and found[name]:
        raise DataError(
            f"The sheets {name!r} and {others[0]!r} of {path} both look like trials. Save the right one as a "
            f"file of its own, or pass `pandas.read_excel(path, sheet_name={name!r})`."
        )
    grid = grids[name].iloc[_title_length(heads[name], expected, path) :]
    return Sheet(_below_header(grid.set_axis(grid.index + 1)))


def _decode(path: Path) -> str:
    remedy = "Save the table as CSV UTF-8 or as .xlsx, or read it with pandas and pass the data frame."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. {remedy}") from error
    if "\0" in text:  # pandas would cut the cell short
        raise DataError(f"{path} holds NUL characters, so it is not plain UTF-8 text. {remedy}")
    if not re.search(r"\w", text):
        raise DataError(f"{path} is empty. It needs a header and one row for each trial.")
    return text.replace("\ufeff", "")  # files that were joined end to end have a mark each


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _likeness(row: Iterable[str], expected: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header: its number of expected names, and then of words."""
    names = {cell.strip().casefold() for cell in row}
    return len(names.intersection(expected)), sum(name[:1].isalpha() for name in names)


def _title_length(rows: list[list[str]], expected: Collection[str], path: Path) -> int:
    """The number of rows above the header, none of which may look like a trial."""
    likeness = [_likeness(row, expected) for row in rows]
    title = likeness.index(max(likeness))
    names = [position for position, cell in enumerate(rows[title]) if cell.strip().casefold() in expected]
    for number, row in enumerate(rows[:title], start=1):
        under = [row[position].strip() for position in names if position < len(row)]
        if len(under) == len(names) > 2 and all(under) and sum(cell[-1].isdigit() for cell in under) > 1:
            raise DataError(
                f"Row {number} of {path} looks like a trial, but the header is below it, on row {title + 1}. "
                "Move the header to the top, or delete the rows above it."
            )
    return title


def _grid(body: str, delimiter: str, title: int, path: Path) -> pd.DataFrame:
    """Every row's cells, indexed by its line in the file."""

    def parse(width: int) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(body.encode()),
            sep=delimiter,
            names=range(width) if width else None,
            header=None,
            dtype="category",  # builds each distinct text once
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )

    try:
        grid = parse(0)
        # Unless a cell spans lines or a row may be short, the slower count of each row's cells adds nothing.
        if len(grid) == body.count("\n") + 1 and "" not in grid.iloc[:, -1].cat.categories:
            return grid.set_axis(grid.index + title + 1)
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        pass  # `_measure` and `_check_widths` name the line
    widths, lines = _measure(body, delimiter, title, path)
    grid = parse(widths.max()).set_axis(lines)
    _check_widths(_filled(grid), widths, lines, path)
    return grid


def _measure(body: str, delimiter: str, title: int, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number of cells and its line in the file, neither of which pandas reports."""
    # Spaces after a closing quote are harmless, but a strict reader refuses them.
    reader = csv.reader(
        io.StringIO(re.sub('" +', '"', body)), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    widths, ends = [], [0]
    try:
        for row in reader:
            widths.append(len(row))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise DataError(
            f"Line {title + ends[-1] + 1} of {path} cannot be split into cells ({error}). "
            "Look for a quotation mark that is not closed."
        ) from error
    return np.array(widths), np.array(ends[:-1]) + title + 1


def _check_widths(filled: np.ndarray, widths: np.ndarray, lines: np.ndarray, path: Path) -> None:
    """Refuse a row whose cells cannot be matched with the header's, since they may have shifted."""
    named = len(np.trim_zeros(filled[0], "b"))
    wrong = filled[:, widths[0] :].any(axis=1) | (filled.any(axis=1) & (widths < named))
    if wrong.any():
        row = wrong.argmax()
        remedy = (
            "Look for a decimal comma or a delimiter inside a cell, and put that cell in quotes. "
            "If the lines start with row names, as R writes them, give those a header."
            if widths[row] > widths[0]
            else "Complete the line with blank cells, or delete it if it is not a trial."
        )
        raise DataError(
            f"Line {lines[row]} of {path} has {widths[row]} cell{'s' * int(widths[row] != 1)}, but the "
            f"header on line {lines[0]} has {widths[0]}. {remedy}"
        )


def _filled(grid: pd.DataFrame) -> np.ndarray:
    columns = (pd.Categorical(column) for _, column in grid.items())
    return np.column_stack(
        [np.array([bool(text.strip()) for text in each.categories.tolist()])[each.codes] for each in columns]
    )


def _below_header(grid: pd.DataFrame) -> pd.DataFrame:
    """The table that the first row heads, without empty rows and columns or repeats of the header."""
    filled, header = _filled(grid), grid.iloc[0].tolist()
    is_header = np.all([grid[position].array == name for position, name in enumerate(header)], axis=0)
    table = grid.loc[filled.any(axis=1) & ~is_header, filled.any(axis=0)]
    return table.rename(columns=lambda position: header[position].strip() or f"column_{position + 1}")
