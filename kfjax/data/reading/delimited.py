"""Turn a delimited text file, wherever its header is, or a JSON list of rows into a table of text.

Cells stay text until their column's role is known, so that a participant 007 keeps its zeros.
"""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from kfjax.data.reading.columns import guess_role
from kfjax.errors import DataError
from kfjax.storage.csv import unguard
from kfjax.utils.text import count

TITLE_LINES = 100
_DELIMITERS = ",\t;|"
_CLEAR_DECIMAL_COMMA = re.compile(r"(?<![\d,.[(])(0,\d+|\d+,(\d{1,2}|\d{4,}))(?![\d,.\])])")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_GORILLA_END = re.compile(r'^"?END OF FILE"?[,;\t" ]*$', re.MULTILINE)
_EPRIME_TYPES = {"STRING", "INTEGER", "LONG", "FLOAT", "DOUBLE", "DATE", "TIME", ""}


class NotATable(DataError):
    """A file shows no sign of holding trials. Among other files it is skipped, and the summary says so."""


class Sheet(NamedTuple):
    table: pd.DataFrame  # indexed by the number of the line or row, from 1
    decimal_comma: bool = False
    name: str = ""


def read_text(path: Path, expected: Collection[str], encoding: str | None) -> Sheet:
    """Read `path`, taking as its header the line with the most of the `expected` names, in lower case."""
    text = _decode(path, encoding)
    if text.startswith("*** Header Start ***"):
        raise NotATable(f"{path} is E-Prime's own log. Export its .edat file as text from E-DataAid.")
    text = _GORILLA_END.sub("", text) if "END OF FILE" in text else text
    head = [line[:100_000] for line in text.split("\n", TITLE_LINES)[:TITLE_LINES]]
    delimiter, rows = _detect_delimiter(head, expected)
    title = find_header(rows, expected, path)
    body = _add_row_names_header(text.split("\n", title)[-1].rstrip("\n"), delimiter)
    try:
        table = apply_header(_parse_cells(body, delimiter, title, path))
    except DataError as error:
        if score_header(rows[title], expected).expected > 1:
            raise
        raise NotATable(str(error)) from error
    if re.search(r"""'['\s]*[=+\-@]""", body):
        table = table.astype(object).map(unguard).rename(columns=unguard)
    return Sheet(table, delimiter != "," and "," in body and bool(_CLEAR_DECIMAL_COMMA.search(body)))


def read_json(path: Path) -> Sheet:
    """Read a list of objects, one for each row, as jsPsych saves it."""
    try:
        rows = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise (DataError if path.stat().st_size else NotATable)(f"{path} is not JSON: {error}.") from error
    rows = rows.get("trials") if isinstance(rows, dict) else rows
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        raise NotATable(f"{path} is not a list of objects, one for each row.")

    def text(cell: object) -> str:
        return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)

    texts = [{name: text(cell) for name, cell in row.items()} for row in rows]
    return Sheet(pd.DataFrame(texts, pd.RangeIndex(1, len(rows) + 1), dtype=object))


def _decode(path: Path, encoding: str | None) -> str:
    """The file's text with plain line ends, in `encoding` or else the likeliest of the usual three."""
    content = path.read_bytes()
    remedy = 'Name its encoding, as in `encoding="shift_jis"`, or save the table as CSV UTF-8 or as .xlsx.'
    unreadable = DataError if path.suffix.lower() in (".csv", ".tsv", ".txt") else NotATable
    if encoding is None:
        # Tables are not prose, so no reading is too untidy, and bytes that form UTF-8 characters are UTF-8.
        readings = charset_normalizer.from_bytes(
            content,
            cp_isolation=["utf_8", "utf_16", "cp1252"],
            threshold=math.inf,
            preemptive_behaviour=False,
        )
        if not readings:
            raise unreadable(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")
        text = str(max(readings, key=lambda reading: reading.multi_byte_usage))
    else:
        try:
            text = content.decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise DataError(f"Cannot read {path} as {encoding}: {error}. Check `encoding`.") from error
    if "\0" in text:  # pandas would cut the cell short
        raise unreadable(f"{path} holds NUL characters, so it was not read as plain text. {remedy}")
    if not re.search(r"\w", text):
        raise NotATable(f"{path} is empty. It needs a header and one row for each trial.")
    # Files that were joined end to end have a byte-order mark each.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _detect_delimiter(head: list[str], expected: Collection[str]) -> tuple[str, list[list[str]]]:
    """The delimiter that gives the likeliest header, and the first lines split by it."""
    rows = {
        each: [_split(line, each) for line in head] for each in _DELIMITERS + " " if each in "".join(head)
    }
    scores = {each: [score_header(row, expected) for row in rows[each]] for each in rows}
    best = {each: max(scores[each]) for each in rows}
    if " " in rows:  # any sentence splits at spaces, so the lines below must split alike
        from_header = rows[" "][scores[" "].index(best[" "]) :]
        header, *below = (len(list(filter(None, row))) for row in from_header if row)
        alike = sum(width in (header, header + 1) for width in below) > len(below) / 2
        spaces = best[" "]
        other = max((best[each] for each in best if each != " "), default=HeaderScore(0, 0, 0))
        as_good = other.words > 1 and (other.expected, other.likely) >= (spaces.expected, spaces.likely)
        if not alike or as_good or other.expected > 1:
            del best[" "]
    delimiter = max(best, key=best.__getitem__, default=",")
    return delimiter, rows.get(delimiter, [[]])


def _add_row_names_header(body: str, delimiter: str) -> str:
    """The text with a header for the row names that R's `write.table` puts at the start of each line."""
    if not body.startswith('"'):
        return body
    header, first = (_split(line[:100_000], delimiter) for line in [*body.split("\n", 2), ""][:2])
    if len(first) != len(header) + 1 or not first[-1]:
        return body
    names = set(re.findall(rf'\n"(\d+)"{re.escape(delimiter)}', body))
    return f'""{delimiter}{body}' if len(names) == body.count("\n") > 1 else body


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


class HeaderScore(NamedTuple):
    """How much a row looks like the header."""

    expected: int  # names that were asked for
    likely: int  # names that logs often use
    words: int


def score_header(row: Iterable[str], expected: Collection[str]) -> HeaderScore:
    """How much `row` looks like the header. One of mostly numbers does not, whatever words it has."""
    names = {cell.strip().casefold() for cell in row}
    words, found = [name for name in names if name[:1].isalpha()], len(names.intersection(expected))
    numbers = sum(bool(_NUMBER.fullmatch(name)) for name in names.difference(expected))
    if found < 3 and numbers >= max(1, min(2, len(words))):  # a trial whose screen is called Choice
        found = 0
    return HeaderScore(found, len(set(map(guess_role, words)) - {None}), len(words))


def find_header(rows: list[list[str]], expected: Collection[str], path: Path) -> int:
    """The number of rows above the header, none of which may look like a trial."""
    scores = [score_header(row, expected) for row in rows]
    title = scores.index(max(scores))
    if any(len(row) > 2 and {"STRING"} <= set(row) <= _EPRIME_TYPES for row in rows[:title]):
        return title  # E-Prime describes its columns in three rows, the last of them numbers
    names = [position for position, cell in enumerate(rows[title]) if cell.strip().casefold() in expected]
    for number, row in enumerate(rows[:title], start=1):
        under = [row[position].strip() for position in names if position < len(row)]
        if len(under) == len(names) > 2 and all(under) and sum(map(bool, map(_NUMBER.fullmatch, under))) > 1:
            raise DataError(
                f"Row {number} of {path} looks like a trial, but the header is below it, on row {title + 1}. "
                "Move the header to the top, or delete the rows above it."
            )
    return title


def _skips_spaces(body: str, delimiter: str) -> bool:
    """Whether spaces before a cell mean nothing. Where single spaces separate cells, two mark a blank."""
    if delimiter != " ":
        return True
    lines = [line for line in re.sub(r'"[^"]*"', "x", body).split("\n") if line.strip()]
    return "" in lines[0].split(" ") or len({line.count(" ") for line in lines}) > 1


def _parse_cells(body: str, delimiter: str, title: int, path: Path) -> pd.DataFrame:
    """Every row's cells, indexed by its line in the file."""
    skip_spaces = _skips_spaces(body, delimiter)

    def parse(width: int, dtype: Any = "category") -> pd.DataFrame:  # which builds each distinct text once
        grid = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=delimiter,
            names=range(width) if width else None,
            header=None,
            dtype=dtype,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=skip_spaces,
            low_memory=False,
        ).astype("category")
        # pandas 3.1 turns a column of numbers under a heading such as 1 into numbers.
        all_text = all(each.categories.inferred_type == "string" for each in grid.dtypes)
        return grid if all_text or dtype is str else parse(width, str)

    try:
        grid = parse(0)
        # Unless a cell spans lines or a row may be short, the slower count of each row's cells adds nothing.
        if len(grid) == body.count("\n") + 1 and "" not in grid.iloc[:, -1].cat.categories:
            return grid.set_axis(grid.index + title + 1)
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        pass  # `_measure_rows` and `_check_widths` name the line
    widths, lines = _measure_rows(body, delimiter, skip_spaces, title, path)
    grid = parse(widths.max()).set_axis(lines)
    _check_widths(_find_filled(grid), widths, lines, path)
    return grid


def _measure_rows(
    body: str, delimiter: str, skip_spaces: bool, title: int, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number of cells and its line in the file, neither of which pandas reports."""
    # Spaces after a closing quote are harmless, but a strict reader refuses them.
    text = body if delimiter == " " else re.sub('" +', '"', body)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)
    widths, ends = [], [0]
    limit = csv.field_size_limit(2**31 - 1)  # a browser's log may hold a whole image in one cell
    try:
        for row in reader:
            widths.append(len(row))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise DataError(
            f"Line {title + ends[-1] + 1} of {path} cannot be split into cells ({error}). "
            "Look for a quotation mark that is not closed."
        ) from error
    finally:
        csv.field_size_limit(limit)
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
            f"Line {lines[row]} of {path} has {count(widths[row], 'cell')}, but the "
            f"header on line {lines[0]} has {widths[0]}. {remedy}"
        )


def _find_filled(grid: pd.DataFrame) -> np.ndarray:
    """Rows × columns: whether the cell holds more than spaces."""
    columns = (pd.Categorical(column) for _, column in grid.items())
    return np.column_stack(
        [np.array([bool(text.strip()) for text in each.categories.tolist()])[each.codes] for each in columns]
    )


def apply_header(grid: pd.DataFrame) -> pd.DataFrame:
    """The table that the first row heads, without empty rows and columns or repeats of the header."""
    filled, header = _find_filled(grid), grid.iloc[0].tolist()
    is_header = np.all([grid[position].array == name for position, name in enumerate(header)], axis=0)
    table = grid.loc[filled.any(axis=1) & ~is_header, filled.any(axis=0)]
    return table.rename(columns=lambda position: header[position].strip() or f"column_{position + 1}")
