"""Turn the sheets of an Excel workbook into tables of text."""

import io
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from kfjax.data.reading.columns import Expected
from kfjax.data.reading.delimited import (
    TITLE_LINES,
    NotATable,
    Sheet,
    apply_header,
    find_header,
    score_header,
)
from kfjax.data.source import UNCOMPUTED, format_argument
from kfjax.errors import DataError, unknown
from kfjax.utils.text import listing


def read_workbook(path: Path, expected: Expected, names: list[Any]) -> tuple[list[Sheet], list[str]]:
    """The sheets called `names`, or else the one that holds trials, and the names of the others."""
    content = path.read_bytes()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            book = _read_cells(content)
    except Exception as error:  # a damaged file may fail anywhere in zip, XML or openpyxl
        raise DataError(
            f"{path} is not an Excel workbook, or it is damaged ({error}). Save it again as .xlsx."
        ) from error
    filled = {name: rows for name, rows in book.items() if any(map(any, rows))}
    chosen = list(dict.fromkeys(_find_sheet(name, list(book), path) for name in names))
    if not filled or any(name not in filled for name in chosen):
        raise NotATable(f"{path} has an empty sheet. It needs a header and one row for each trial.")
    chosen = chosen or [_find_trial_sheet(filled, expected, path)]
    sheets = []
    for name in chosen:
        title = find_header(filled[name][:TITLE_LINES], expected.names, path)
        grid = pd.DataFrame(filled[name][title:], dtype=object)
        sheets.append(Sheet(apply_header(grid.set_axis(grid.index + title + 1)), name=name))
    return sheets, [name for name in filled if name not in chosen]


def _read_cells(content: bytes) -> dict[str, list[list[str]]]:
    """Every sheet's rows, all of one length, as text."""
    import openpyxl  # type: ignore[import-untyped]

    def sheets(*, values: bool) -> dict[str, list[Any]]:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # other programs often store wrong ones
        return {sheet.title: list(sheet.rows) for sheet in book.worksheets}

    texts, formulas = {}, None
    for name, rows in sheets(values=True).items():
        width = max(map(len, rows), default=0)
        texts[name] = [[*map(_cell_text, row), *[""] * (width - len(row))] for row in rows]
        # A formula whose value is "" is stored as text, and one that was never computed as no number.
        for cell in (cell for row in rows for cell in row if cell.value is None and hasattr(cell, "row")):
            formulas = formulas or sheets(values=False)
            if cell.data_type == "n" and formulas[name][cell.row - 1][cell.column - 1].data_type == "f":
                texts[name][cell.row - 1][cell.column - 1] = UNCOMPUTED
    return texts


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "e":
        return "#ERROR!"
    return str(int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value)


def _find_sheet(wanted: Any, names: list[str], path: Path) -> str:
    for name in names:
        if name.strip().casefold() == str(wanted).strip().casefold():
            return name
    raise DataError(f"In {path}: {unknown('sheet', wanted, names)} Name one of them as `sheet`.")


def _find_trial_sheet(book: dict[str, list[list[str]]], expected: Expected, path: Path) -> str:
    """The sheet whose header has the most of the expected names, if no other may hold trials too."""
    headers = {
        name: max(rows[:TITLE_LINES], key=lambda row: score_header(row, expected.names))
        for name, rows in book.items()
    }
    scores = {name: score_header(header, expected.names) for name, header in headers.items()}
    best = max(scores, key=scores.__getitem__)
    rivals = [
        name
        for name, score in scores.items()
        if score.expected == scores[best].expected
        or (score.expected > 1 and score_header(headers[name], expected.choice).expected)
        or score.likely >= max(3, scores[best].likely)
    ]
    if len(rivals) > 1 and scores[best].expected:
        raise DataError(
            f"The sheets {listing(map(repr, rivals))} of {path} each look like trials. Pass "
            f"{format_argument('sheet', rivals)} to read them together, or "
            f"{format_argument('sheet', rivals[0])} for one."
        )
    return best
