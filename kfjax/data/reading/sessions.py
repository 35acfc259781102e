"""Put a participant's sessions and runs, across which beliefs carry on, in order of time."""

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading.columns import Roles
from kfjax.data.reading.ordering import starts
from kfjax.data.source import Source, argument


def rank_sessions(source: Source, roles: Roles, participant: np.ndarray) -> np.ndarray:
    """Each row's rank in time by the outer columns of `trial`, or else by its BIDS session and run."""
    names = roles.trial[:-1]
    if source.bids and not names:
        names = [
            name for name in ("session", "run", "task") if name in source.table and _by_file(source, name)
        ]
    session = np.zeros(len(participant), np.intp)
    for name in names:
        rank = _rank(source, roles, name, participant * (session.max() + 1) + session)
        session = np.unique(session * (rank.max() + 1) + rank, return_inverse=True)[1]
    return session


def _by_file(source: Source, name: str) -> bool:
    """Whether each file has one label in the column, whether its name or its cells gave it."""
    codes = cells.distinct(source.table[name])[0]
    return bool((codes >= 0).all() and (starts(codes) <= starts(source.part)).all())


def _rank(source: Source, roles: Roles, name: str, group: np.ndarray) -> np.ndarray:
    """By the labels if they show time, and otherwise, as with drug and placebo, by the order of the rows."""
    if name in ("file", "sheet") and name in source.from_names:
        return source.part
    codes, labels = source.labels(name, role="session")
    if cells.shows_time(labels):
        return cells.ranks(labels, cells.time_key)[codes]
    if name not in (*roles.trial, *roles.block, *roles.context, *roles.participant):
        source.refuse(
            name,
            pd.Series(codes).groupby(group).transform("nunique").to_numpy() > 1,
            f"The names do not say which {name} came first. If each had new arms, pass "
            f"{argument('block', [*roles.block, name])}. If beliefs carry on, list the files in order and "
            "pass `trial=[]`.",
        )
    order, rank = np.argsort(group, kind="stable"), pd.factorize(group * len(labels) + codes)[0]
    returns = np.zeros(len(rank), bool)
    returns[order] = ~starts(group[order]) & (np.diff(rank[order], prepend=0) < 0)
    remedy = "Its labels do not say which came first, and the rows are not in order. Number them instead."
    source.refuse(name, returns, remedy)
    return rank
