"""What the names of a BIDS data set's files say (Gorgolewski et al., 2016, Scientific Data 3, 160044)."""

import re
from pathlib import Path
from typing import Any

from kfjax.data import cells
from kfjax.data.source import format_argument
from kfjax.errors import DataError
from kfjax.utils.text import listing

_COLUMNS = {"sub": "participant", "ses": "session", "task": "task", "run": "run"}
_NAME = re.compile(r"sub-[A-Za-z0-9+]+(_[A-Za-z]+-[A-Za-z0-9+]+)*(_[A-Za-z0-9]+)?")
_TRIAL_FILES = ("_events.tsv", "_beh.tsv")


def parse_entities(path: Path) -> dict[str, str]:
    """The participant, session, task and run that a file's name gives. Empty if it is not a BIDS name."""
    if not _NAME.fullmatch(path.stem):
        return {}
    pairs = dict(part.split("-") for part in path.stem.split("_") if "-" in part)
    if not (pairs.keys() & {"ses", "task", "run"} or path.name.endswith(_TRIAL_FILES)):
        return {}
    if pairs.get("run", "").isdecimal():
        pairs["run"] = str(int(pairs["run"]))
    return {column: pairs[key] for key, column in _COLUMNS.items() if key in pairs}


def find_trial_files(folder: Path) -> list[Path]:
    """The events and behavioural files of a data set, or of one participant's or session's folder.

    Copies under `derivatives` and `sourcedata` are not among them.
    """
    inside = folder.resolve().name.startswith(("sub-", "ses-"))
    found = folder.glob("**/sub-*.tsv" if inside else "sub-*/**/sub-*.tsv")
    return [path for path in found if path.name.endswith(_TRIAL_FILES)]


def find_participants_file(path: Path) -> Path | None:
    """The data set's table of participants, if `path` lies in a data set that has one."""
    roots = (folder.parent for folder in path.parents if folder.name.startswith("sub-"))
    return next((table for root in roots if (table := root / "participants.tsv").is_file()), None)


def sort_key(path: Path) -> list[Any]:
    found = parse_entities(path)
    return [cells.time_key(found.get(column, "")) for column in ("participant", "session", "run", "task")]


def select_tasks(paths: list[Path], wanted: list[Any] | None) -> list[Path]:
    """The files of the `wanted` tasks, which must be named if there are several."""
    task = {path: parse_entities(path).get("task", "") for path in paths}
    names = {str(each).casefold() for each in wanted or ()}
    if chosen := [path for path in paths if task[path].casefold() in names]:
        return chosen
    if len(tasks := sorted(set(task.values()))) > 1:
        raise DataError(
            f"The files are of the tasks {listing(map(repr, tasks))}. Say which to read, as in "
            f"{format_argument('where', {'task': tasks[0]})}."
        )
    return paths
