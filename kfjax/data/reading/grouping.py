"""Read the columns that place each row: its participant, session, block, context and trial number."""

from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading.columns import Roles
from kfjax.data.reading.ordering import Rows, run_starts
from kfjax.data.source import Source, format_argument


def group_rows(source: Source, roles: Roles, *, in_row_order: bool) -> Rows:
    """Each row's groups, as whole numbers. Unless `in_row_order`, sessions are ranked in time."""
    participant, labels = _factorize_columns(source, roles.participant, "participant")
    session = block = context = np.zeros(len(participant), np.intp)
    trial = None
    if roles.block:
        codes, names = _factorize_columns(source, roles.block, "block")
        block = cells.rank_labels(names)[codes]
    if roles.context:
        context = _factorize_columns(source, roles.context, "context")[0]
    if roles.trial:
        remedy = (
            "Every trial needs a trial number. Correct it, or choose the rows that are trials with `where`."
        )
        trial = source.numbers(roles.trial[-1], needed=np.ones(len(participant), dtype=bool), remedy=remedy)
    if not in_row_order:
        session = _rank_sessions(source, roles, participant)
    return Rows(participant, labels, session, block, context, trial)


def _factorize_columns(source: Source, names: list[str], role: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's group and the groups' labels, which are tuples if several columns make them."""
    parts = [source.labels(name, role=role) for name in names]
    if len(parts) == 1:
        return parts[0]
    group = parts[0][0]
    for codes, labels in parts[1:]:
        group = pd.factorize(group * len(labels) + codes)[0]
    heads = np.unique(group, return_index=True)[1]
    return group, list(zip(*(cells.as_objects(labels)[codes[heads]] for codes, labels in parts), strict=True))


def _rank_sessions(source: Source, roles: Roles, participant: np.ndarray) -> np.ndarray:
    """Each row's rank in time by the outer columns of `trial`, or else by its BIDS session and run."""
    names = roles.trial[:-1]
    if source.bids and not names:
        names = [
            name
            for name in ("session", "run", "task")
            if name in source.table and _is_constant_in_each_file(source, name)
        ]
    session = np.zeros(len(participant), np.intp)
    for name in names:
        rank = _rank_in_time(source, roles, name, participant * (session.max() + 1) + session)
        session = np.unique(session * (rank.max() + 1) + rank, return_inverse=True)[1]
    return session


def _is_constant_in_each_file(source: Source, name: str) -> bool:
    """Whether each file has one label in the column, whether its name or its cells gave it."""
    codes = cells.factorize(source.table[name])[0]
    return bool((codes >= 0).all() and (run_starts(codes) <= run_starts(source.part)).all())


def _rank_in_time(source: Source, roles: Roles, name: str, group: np.ndarray) -> np.ndarray:
    """By the labels if they show time, and otherwise, as with drug and placebo, by the order of the rows."""
    if name in ("file", "sheet") and name in source.from_names:
        return source.part
    codes, labels = source.labels(name, role="session")
    if cells.sorts_by_time(labels):
        return cells.rank_labels(labels, cells.time_key)[codes]
    if name not in (*roles.trial, *roles.block, *roles.context, *roles.participant):
        source.check_cells(
            name,
            pd.Series(codes).groupby(group).transform("nunique").to_numpy() > 1,
            f"The names do not say which {name} came first. If each had new arms, pass "
            f"{format_argument('block', [*roles.block, name])}. If beliefs carry on, list the files in order "
            "and pass `trial=[]`.",
        )
    order, rank = np.argsort(group, kind="stable"), pd.factorize(group * len(labels) + codes)[0]
    returns = np.zeros(len(rank), bool)
    returns[order] = ~run_starts(group[order]) & (np.diff(rank[order], prepend=0) < 0)
    remedy = "Its labels do not say which came first, and the rows are not in order. Number them instead."
    source.check_cells(name, returns, remedy)
    return rank
