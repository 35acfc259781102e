"""A checked table with what each of its rows means, and the arrays that follow from it."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.padding import Grid, read_only
from kfjax.data.reading.columns import MAY_RESET
from kfjax.data.source import Source
from kfjax.data.trials import Trials, level_code


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Everything that `Data` knows outside traced code. Each array has one entry for each row of `table`."""

    table: pd.DataFrame  # indexed as the `Source` was, so that later errors can still name the line
    file: str | None
    aliases: dict[str, str]  # the user's names for columns that `table` calls otherwise
    participants: list[Any]
    arms: list[Any]
    participant: np.ndarray
    trial: np.ndarray
    first: np.ndarray
    choice: np.ndarray
    forced: np.ndarray
    scored: np.ndarray
    available: np.ndarray | None
    payoffs: np.ndarray | None
    time: np.ndarray | None = None  # each row's place in time, where contexts put `trial` in another order
    notes: tuple[str, ...] = ()  # what the summary says about how the table was read
    unchosen: np.ndarray | None = None  # rows × arms: what each unchosen arm showed, or NaN if nothing

    @property
    def source(self) -> Source:
        return Source(self.table, self.file)

    @property
    def grid(self) -> Grid:
        return Grid(self.participant, self.trial, self.first)

    @functools.cached_property
    def trials(self) -> Trials:
        pad, reward = self.grid.pad, self.table["reward"].to_numpy()
        feedback = (self.choice >= 0) & ~np.isnan(reward)
        shown = None if self.unchosen is None else ~np.isnan(self.unchosen)
        return Trials(
            choice=pad(self.choice, -1),
            reward=pad(np.where(feedback, reward, 0.0), 0.0),
            feedback=pad(feedback, False),
            scored=pad(self.scored, False),
            first=pad(self.first, False),
            available=None if self.available is None else pad(self.available, True),
            unchosen_reward=None if self.unchosen is None else pad(np.nan_to_num(self.unchosen), 0.0),
            unchosen_feedback=None if shown is None else pad(shown, False),
            columns={},
            responses={},
            recorded={},
        )

    @functools.cached_property
    def schedule(self) -> np.ndarray | None:
        if self.payoffs is None:
            return None
        return read_only(np.stack([self.grid.pad_nearest(arm) for arm in self.payoffs.T], axis=-1))

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Each participant's number of trials, missed ones included."""
        lengths = np.zeros(len(self.participants), int)
        np.maximum.at(lengths, self.participant, self.trial + 1)
        return lengths

    @functools.cached_property
    def time_order(self) -> np.ndarray:
        """For each participant, the positions in the padded arrays in order of time. Padding comes last."""
        time = self.grid.pad(self.trial if self.time is None else self.time, -1)
        # A gap or padding stays just after the trial before it in the arrays.
        latest = np.maximum.accumulate(np.where(time >= 0, np.arange(time.shape[1]), 0), axis=1)
        time = np.take_along_axis(time, latest, axis=1)
        time[np.arange(time.shape[1]) >= self.lengths[:, None]] = np.iinfo(time.dtype).max
        return read_only(np.argsort(time, axis=1, kind="stable"))

    @property
    def carried_across(self) -> list[str]:
        """The columns with names such as block or run that change while beliefs carry on."""
        names = [name for name in self.table if MAY_RESET.fullmatch(name)]
        if not names:
            return []
        order = np.lexsort((self.trial, self.participant))
        within = ~self.first[order][1:]
        return [name for name in names if np.diff(pd.factorize(self.table[name])[0][order])[within].any()]

    @property
    def index(self) -> pd.Index:
        """The participants' labels, as the index of a table of results."""
        return pd.Index(self.participants, name="participant", tupleize_cols=False)

    @functools.cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return {}

    def column(self, name: str) -> np.ndarray:
        """A column of the table as a padded array, built on first use."""
        if name not in self._columns:
            self._columns[name] = self.grid.pad_nearest(_coded(self.table[name]))
        return self._columns[name]

    def recorded(self, name: str) -> np.ndarray:
        """Where a column of the table is not blank, as a padded array."""
        return self.grid.pad(~np.isnan(_coded(self.table[name])), False)

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def keeping(self, rows: np.ndarray) -> "Study":
        """Only these rows, which must leave every participant some."""
        arrays = {name: value[rows] for name, value in self.fields().items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, table=self.table.iloc[rows], **arrays)

    def subset(self, indices: list[int]) -> "Study":
        """The participants at `indices`, in that order."""
        renumbered = np.full(len(self.participants), -1)
        renumbered[indices] = np.arange(len(indices))
        participant = renumbered[self.participant]
        rows = np.flatnonzero(participant >= 0)
        if indices != sorted(indices):  # keep participants in order of first appearance
            rows = rows[np.argsort(participant[rows], kind="stable")]
        labels = [self.participants[index] for index in indices]
        return dataclasses.replace(self, participant=participant, participants=labels).keeping(rows)


def _coded(column: pd.Series) -> np.ndarray:
    """A column as floats, with NaN where it is blank."""
    if column.dtype.kind in "biuf":
        values = cells.as_numbers(column)[0]
        return np.nan_to_num(values, nan=np.nan, posinf=level_code("inf"), neginf=level_code("-inf"))
    codes, labels = cells.distinct(column)
    return np.array([*(level_code(str(label)) for label in labels), np.nan])[codes]
