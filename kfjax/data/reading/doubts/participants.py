"""Is each file one person, and does a person who is in several files continue from one to the next?"""

import re

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading.columns import Roles, normalize_name, score_name
from kfjax.data.reading.doubts.rows import PRACTICE
from kfjax.data.reading.ordering import Rows, run_starts
from kfjax.data.source import Source, format_argument
from kfjax.errors import DataError
from kfjax.utils.text import brief

_SESSION = re.compile(r"(session|ses|run|day|visit)( (n|no|nr|num|number|id))?")
_COPY = re.compile(
    r"( - [^\W\d]+| copy( \d+)?| ?\(\d+\)|_\d|_copy|_backup|_bak|_old)$|^copy of ", re.IGNORECASE
)
_EACH_FILE = 'If each file is one person, pass `participant="file"`.'


def check_files_are_people(source: Source) -> None:
    """Where the files' names label the participants, refuse any sign that a file is not one person."""
    names = [name for name in source.table if score_name(name, "participant")]
    ids = {name: cells.factorize(source.table[name])[0] for name in names if name not in source.from_names}
    pairs = {
        name: pd.DataFrame({"file": source.part, "id": codes})[codes >= 0].value_counts().reset_index()
        for name, codes in ids.items()
    }
    n_files = source.part.max() + 1
    agree = [
        len(each) == each["id"].nunique() == each["file"].nunique() == n_files for each in pairs.values()
    ]
    if n_files > 1 and any(agree):  # in one file, so would Gorilla's BLINDED
        return
    for name, each in pairs.items():
        certain = score_name(name, "participant") > 1  # a bare `id` may number rows, or people within a group
        in_runs = each["count"].median() > 1 and run_starts(ids[name]).sum() <= len(each)
        several = each["file"].duplicated().any() and (certain or in_runs)
        if several or (certain and each["id"].duplicated().any()):
            raise DataError(
                f"Column {name!r} "
                f"{'holds several people in one file' if several else 'repeats across files'}. If it tells "
                f"people apart, pass {format_argument('participant', name)}. {_EACH_FILE}"
            )
    _check_practice(source)
    _check_runs(source)
    _check_copies(source)


def _check_practice(source: Source) -> None:
    """A name such as s01_practice, beside others that are not."""
    files = source.table["participant"].unique().tolist()
    if 0 < len(practice := [name for name in files if PRACTICE.search(normalize_name(name))]) < len(files):
        raise DataError(
            f"The file {practice[0]!r} looks like practice, and not like a person. Leave it out with a list "
            f"of paths or a pattern. {_EACH_FILE}"
        )


def _check_runs(source: Source) -> None:
    """Names such as s01_run1 and s01_run2."""
    if "file_person" in source.from_names:
        pairs = source.table[["file_person", "file"]].drop_duplicates()
        files = pairs["file"][pairs["file_person"].duplicated(keep=False)].tolist()
        raise DataError(
            f"The files {brief(files[:2])} look like parts of one person's data. If they are, pass "
            f'`participant="file_person"`. {_EACH_FILE}'
        )


def _check_copies(source: Source) -> None:
    """Names such as s01 and s01 (1), with the same cells."""
    files = source.table["participant"]
    own = source.table.drop(columns=list(source.from_names))
    for name in (known := set(files.unique())):
        if (original := _COPY.sub("", name)) != name and original in known:
            copy, first = (own[(files == each).to_numpy()].to_csv(index=False) for each in (name, original))
            if copy == first:
                raise DataError(
                    f"The file {name!r} is a copy of {original!r}. Leave it out with a list of paths or a "
                    f"pattern. {_EACH_FILE}"
                )


def check_merged_files(source: Source, roles: Roles, rows: Rows) -> None:
    """Refuse a participant who starts again in a second file."""
    if not source.part.any():
        return
    trial = np.zeros_like(rows.block) if rows.trial is None else rows.trial
    keys = pd.DataFrame(dict(enumerate([rows.participant, rows.session, rows.block, rows.context, trial])))
    keys = keys[~keys.assign(part=source.part).duplicated()]
    if not keys.duplicated().any():
        return
    row = keys.duplicated().idxmax()
    twin = (keys == keys.loc[row]).all(axis=1).idxmax()
    if rows.block.any() and in_other_sessions(source, twin, row):
        return
    part = "sheet" if "sheet" in source.from_names else "file"
    raise DataError(
        f"Participant {rows.labels[rows.participant[row]]!r} is on {source.place(twin)} and starts again on "
        f"{source.place(row)}. If these are two people, pass "
        f"{format_argument('participant', [*roles.participant, part])}. If one person met new arms, pass "
        f"{format_argument('block', [*roles.block, part])}. If their beliefs carry on, pass "
        f"{format_argument('trial', [part, *roles.trial] if roles.trial else [])}. If one file is a copy or "
        "a false start, leave it out with a list of paths or a pattern."
    )


def in_other_sessions(source: Source, row: int, other: int) -> bool:
    """Whether a column such as `session` tells the two rows apart."""
    columns = (source.table[name] for name in source.table if _SESSION.fullmatch(normalize_name(name)))
    return any(str(column.iloc[row]) != str(column.iloc[other]) for column in columns)
