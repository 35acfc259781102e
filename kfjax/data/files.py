"""Open whatever `kf.read` is given: a data frame, a file, or one file for each participant."""

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from kfjax.data import cells
from kfjax.data.roles import USUAL_NAMES
from kfjax.data.sheets import Sheet, read_text, read_workbook
from kfjax.data.source import Source, repeat_of
from kfjax.errors import DataError

MAX_FILE_BYTES = 2 * 10**9
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def load(source: Any, expected: Collection[str], *, name_participants: bool) -> Source:
    """Open `source`, finding each file's header by the `expected` column names.

    With `name_participants`, a set of files that has no participant column gets one from the files' names.
    """
    if isinstance(source, pd.DataFrame):
        return Source(_named(_with_index_as_columns(source), "The data frame"))
    if type(source).__module__.startswith("polars"):
        return Source(
            _named(pd.DataFrame(source.lazy().collect().to_dict(as_series=False)), "The data frame")
        )
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_dir() and (path.exists() or not glob.has_magic(str(path))):
            return _open(path, expected)
        paths = _matches(path)
    elif isinstance(source, list | tuple) and all(isinstance(each, str | os.PathLike) for each in source):
        paths = [Path(each).expanduser() for each in source]
    else:
        raise TypeError(
            f"`source` must be a path, a list of paths or a data frame, not a {type(source).__name__}."
        )
    if not paths:
        raise DataError(f"Found no {', '.join(_TABLE_SUFFIXES)} files in {source}. Check the path.")
    labels = _labels(paths)
    return _join([_open(path, expected) for path in paths], labels, expected, name_participants)


def input_files(source: Any) -> list[Path]:
    """Every file that reading `source` may open: none for a data frame. No output may replace one."""
    if isinstance(source, list | tuple):
        return [path for each in source for path in input_files(each)]
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source).expanduser()
    return _matches(path) if path.is_dir() or (glob.has_magic(str(path)) and not path.exists()) else [path]


def _matches(path: Path) -> list[Path]:
    """The tables in a folder, or the files that match a pattern, in natural order."""
    if path.is_dir():
        found = [each for each in path.iterdir() if each.suffix.lower() in _TABLE_SUFFIXES]
    else:
        found = list(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
    # macOS leaves "._name.csv" beside a file, and Excel "~$name.xlsx".
    files = [each for each in found if each.is_file() and not each.name.startswith((".", "~$"))]
    return sorted(files, key=cells.sort_key)


def _open(path: Path, expected: Collection[str]) -> Source:
    suffix = path.suffix.lower()
    try:
        if suffix != ".parquet" and path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e9:g} GB. Save it as Parquet.")
        reader = {".parquet": _read_parquet, ".xlsx": read_workbook}.get(suffix, read_text)
        table, decimal_comma = reader(path, expected)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    source = Source(_named(table, str(path)), str(path), suffix != ".parquet", decimal_comma)
    first = source.table.iloc[:, 0]
    if _SUMMARY.fullmatch(str(first.iloc[-1]).strip()) and (last := first == first.iloc[-1]).sum() == 1:
        source.refuse(first.name, last.to_numpy(), "That row looks like a summary, not a trial. Delete it.")
    return source


def _read_parquet(path: Path, expected: Collection[str]) -> Sheet:
    try:
        table = _with_index_as_columns(pd.read_parquet(path))
    except ImportError as error:
        raise DataError(f"Reading {path} needs pyarrow. Install it with `pip install pyarrow`.") from error
    except ValueError as error:
        raise DataError(f"{path} is not a Parquet file, or it is damaged ({error}).") from error
    return Sheet(table.set_axis(pd.RangeIndex(1, len(table) + 1)))


def _labels(paths: list[Path]) -> list[str]:
    """Each file's stem, with as much of its folder as tells it from the others."""
    labels = [path.stem for path in paths]
    if len(set(labels)) < len(labels):
        folder = os.path.commonpath([path.absolute().parent for path in paths])
        labels = [path.absolute().relative_to(folder).with_suffix("").as_posix() for path in paths]
    if repeats := [path for path, again in zip(paths, pd.Index(labels).duplicated(), strict=True) if again]:
        raise DataError(
            f"More than one file is called {repeats[0].stem!r}. Leave out or rename {repeats[0]}."
        )
    return labels


def _join(
    parts: list[Source], labels: list[str], expected: Collection[str], name_participants: bool
) -> Source:
    """One table, indexed by file and line, with each file's label in the column `file`."""
    if len({part.text for part in parts}) > 1:
        raise DataError("Parquet files cannot be read together with other kinds. Give files of one kind.")
    spellings = {name.casefold(): name for part in reversed(parts) for name in part.table.columns}
    tables = [_respelt(part.table, spellings) for part in parts]
    needed = [name for key, name in spellings.items() if key in expected]
    for part, table in zip(parts, tables, strict=True):
        if absent := [name for name in needed if name not in table.columns]:
            raise DataError(
                f"{part.file} has no column {absent[0]!r}, which other files have. Add it, or leave the file "
                "out with a list of paths or a pattern such as 'data/sub*.csv'."
            )
    table = pd.concat(tables, keys=[part.file for part in parts])
    label = pd.Categorical(labels).repeat([len(each) for each in tables])
    if name_participants and not any(name.casefold() in spellings for name in USUAL_NAMES["participant"]):
        table = table.assign(participant=label)
    if "file" not in spellings:
        table = table.assign(file=label)
    return Source(table, parts[0].file, parts[0].text, any(part.decimal_comma for part in parts))


def _respelt(table: pd.DataFrame, spellings: dict[str, str]) -> pd.DataFrame:
    """The table with its names in the first file's letter case, unless it needs case to tell them apart."""
    names = [spellings[name.casefold()] for name in table.columns]
    return table.set_axis(names, axis=1) if len(set(names)) == len(names) else table


def _named(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """The table, which must have rows, with a different text for each column's name."""
    if table.empty:
        raise DataError(f"{origin} is empty. It needs one row for each trial.")
    names: list[str] = []
    for column in table.columns:
        name = str(column).strip()
        while name in names:
            name = repeat_of(name)
        names.append(name)
    return table.set_axis(names, axis=1)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame
