"""Read each arm's features, which may change from trial to trial."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading.columns import Roles, as_list
from kfjax.data.reading.per_arm import match_by_name
from kfjax.data.source import Source
from kfjax.data.study import LEADING_COLUMNS, Study
from kfjax.errors import DataError
from kfjax.utils.text import brief


def parse_features(given: Any) -> dict[str, list[Any]]:
    """The argument as each feature's columns."""
    if given is not None and not isinstance(given, Mapping):
        raise DataError(
            '`features` gives each feature one column for each arm, as in `features={"size": ["size_1", '
            f'"size_2"]}}`, not {given!r}.'
        )
    return {str(feature): as_list(names) for feature, names in (given or {}).items()}


def add_features(study: Study, source: Source, roles: Roles, features: dict[str, list[Any]]) -> Study:
    """The `study` with these features, whose columns then hold numbers."""
    if not features:
        return study
    offered = True if study.available is None else study.available
    needed = (offered & (study.choice >= 0)[:, None]) | ~np.isnan(study.shown)
    found, numbers = {}, {}
    for feature, given in features.items():
        names = _match_to_arms(feature, [source.column(name, "features") for name in given], study, roles)
        found[feature] = [study.aliases.get(name, name) for name in names]
        for arm, (name, own) in enumerate(zip(names, found[feature], strict=True)):
            if own in ("choice", "reward") or own in study.outcome_columns:
                raise DataError(f"A feature is known before the choice, so it cannot be column {name!r}.")
            values = _read_numbers(source, name, needed[:, arm])
            if own not in LEADING_COLUMNS and not _holds(study.table[own], values):
                numbers[own] = values
    return dataclasses.replace(study, table=study.table.assign(**numbers), features=found)


def _holds(column: pd.Series, values: np.ndarray) -> bool:
    return column.dtype.kind in "biuf" and np.array_equal(column.to_numpy(float, na_value=np.nan), values)


def _match_to_arms(feature: str, names: list[str], study: Study, roles: Roles) -> list[str]:
    """The columns in the order of the arms: by name if possible, else by position."""
    by_name = match_by_name(names, study.arms)
    if not by_name and roles.offered and match_by_name(names, roles.offered):
        raise DataError(
            f"The columns {brief(names)} of the feature {feature!r} are named for the places in `offered`, "
            "and not for the arms. To make those places the arms, give the place that was chosen as "
            "`choice`, and leave out `offered`."
        )
    if len(names) != len(study.arms):
        raise DataError(
            f"The feature {feature!r} names {brief(names) or 'no column'}, but the arms are "
            f"{brief(study.arms)}. Give one column for each arm, and repeat one that they share. List the "
            "arms in `arms` if some were never chosen."
        )
    return by_name or names


def _read_numbers(source: Source, name: str, needed: np.ndarray) -> np.ndarray:
    """A column of numbers, or of true and false, with NaN wherever an unneeded cell holds neither."""
    flags = cells.as_flags(source.table[name])
    if np.isfinite(flags[needed]).all():
        return flags
    remedy = "`features` needs a finite number for every arm that was on offer or showed a reward."
    values = source.numbers(name, needed=needed, remedy=remedy)
    return np.where(np.isfinite(values), values, np.nan)
