"""Split a delimited text file into a table of text, whatever its delimiter and wherever its header."""

import csv
import io
import itertools
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kfjax.errors import DataError
from kfjax.storage.export import unguard

_DELIMITERS = ",\t;|"
_TITLE_LINES = 100
_CLEAR_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(0,\d+|\d+,(\d{1,2}|\d{4,}))(?![\d,.])")


class TextTable(NamedTuple):
    cells: pd.DataFrame  # indexed by line number
    decimal_comma: bool


def read_text(path: Path, expected: Collection[str]) -> TextTable:
    """Read `path`, taking as its header the line with the most of the `expected` names, in lower case."""
    text = _decode(path)
    delimiter, title = _find_header(text, expected)
    body = text.split("\n", title)[-1]
    widths, lines = _measure(body, delimiter, title, path)
    cells = pd.read_csv(
        io.BytesIO(body.encode()),
        sep=delimiter,
        names=range(widths.max()),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).set_axis(lines)
    if "'" in body:
        cells = cells.map(unguard).astype(object)
    filled = np.column_stack([_filled(column) for _, column in cells.items()])
    _check_widths(filled, widths, lines, path)
    header = cells.iloc[0].to_numpy()
    repeats_header = (cells.to_numpy() == header).all(axis=1)
    table = cells.loc[filled.any(axis=1) & ~repeats_header, filled.any(axis=0)]
    table.columns = [header[position].strip() or f"column_{position + 1}" for position in table.columns]
    return TextTable(table, delimiter != "," and "," in body and bool(_CLEAR_DECIMAL_COMMA.search(body)))


def _decode(path: Path) -> str:
    remedy = "Save the table as CSV with UTF-8 encoding, or read it with pandas and pass the data frame."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. {remedy}") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Give the path of a CSV file.") from error
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text. {remedy}")
    if not re.search(r"\w", text):
        raise DataError(f"{path} is empty. It needs a header and one row for each trial.")
    return text


def _find_header(text: str, expected: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header."""
    lines = [line[:100_000] for line in text.split("\n", _TITLE_LINES)[:_TITLE_LINES]]

    def likeness(candidate: tuple[int, str]) -> tuple[int, int]:
        line, delimiter = candidate
        cells = next(csv.reader([lines[line]], delimiter=delimiter, skipinitialspace=True))
        names = {cell.strip().casefold() for cell in cells}
        return len(names.intersection(expected)), sum(name[:1].isalpha() for name in names)

    title, delimiter = max(itertools.product(range(min(len(lines), _TITLE_LINES)), _DELIMITERS), key=likeness)
    return delimiter, title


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


def _filled(column: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(column)
    return np.array([bool(value.strip()) for value in values] + [False])[codes]


def _check_widths(filled: np.ndarray, widths: np.ndarray, lines: np.ndarray, path: Path) -> None:
    """Refuse a row whose cells cannot be matched with the header's, since they may have shifted."""
    named = len(np.trim_zeros(filled[0], "b"))
    wrong = filled[:, widths[0] :].any(axis=1) | (filled.any(axis=1) & (widths < named))
    if wrong.any():
        row = wrong.argmax()
        remedy = (
            "Look for a decimal comma or a delimiter inside a cell, and put that cell in quotes."
            if widths[row] > widths[0]
            else "Complete the line with blank cells, or delete it if it is not a trial."
        )
        raise DataError(
            f"Line {lines[row]} of {path} has {widths[row]} cell{'s' * (widths[row] != 1)}, but the header "
            f"on line {lines[0]} has {widths[0]}. {remedy}"
        )
