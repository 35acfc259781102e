"""Write tables as CSV in which users' text stays text.

A spreadsheet runs a cell that starts with `=`, `+`, `-` or `@`. Such text is written after an apostrophe,
which `kf.read` takes off again. Numbers are written as they are, to full precision.
"""

import functools
import os
import re
import sys
from typing import TextIO

import pandas as pd

from kfjax.storage.atomic import replacing

_FORMULA = re.compile(r"['\s]*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str] | TextIO | None, *, index: bool) -> None:
    """Write `frame` in UTF-8: to a file in one step, to a stream, or to standard output if `path` is None."""
    table = frame.reset_index(allow_duplicates=True) if index else frame.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufmM":
            table.isetitem(position, table.iloc[:, position].astype(object).map(_guard, na_action="ignore"))
    table = table.rename(columns=_guard)
    table.columns = table.columns.set_names([_guard(name) for name in table.columns.names])
    write = functools.partial(table.to_csv, index=False, lineterminator="\n", encoding="utf-8")
    if isinstance(path, str | os.PathLike):
        with replacing(path) as file:
            write(file)
    else:
        stream = path or sys.stdout
        stream.flush()
        write(getattr(stream, "buffer", stream))  # the stream's own encoding may lack a label's letters
        stream.flush()


def unguard(text: str) -> str:
    """The text that `write_csv` was given for a cell that it wrote as `text`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _guard(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)  # a lone carriage return would end the row without being quoted
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
