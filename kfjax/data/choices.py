"""Match the choice column with the arms, and catch codes and columns that are not choices."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.source import Source
from kfjax.errors import DataError

MAX_ARMS, MAX_UNLISTED_ARMS = 10_000, 1000
_FEW_ARMS = 10
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_REWARD_NAME = re.compile(r"reward|payoff|outcome|points|score", re.IGNORECASE)


def encode(
    source: Source, name: str, arms: Sequence[Any] | None, missing: Sequence[Any]
) -> tuple[np.ndarray, list[Any]]:
    """Each row's index into the arms, -1 for a missed trial, and the arms' labels."""
    codes, labels = cells.distinct(source.table[name])
    keys = _keys(labels, source.decimal_comma)
    missed = set(_keys([cells.plain(code) for code in missing]))
    if arms is None:
        missed.add("none")  # how Python, and so PsychoPy, writes no response
        listed = _seen(source, name, codes, labels, [None if key in missed else key for key in keys])
    else:
        listed = _listed(arms, missed)
    exact = {arm: index for index, arm in enumerate(listed)}
    loose = {key: index for index, key in enumerate(_keys(listed))}
    outside = -2
    indices = [
        -1 if key in missed else exact.get(label, loose.get(key, -1 if key == "none" else outside))
        for label, key in zip(labels, keys, strict=True)
    ]
    choice = np.array([*indices, -1], dtype=np.int32)[codes]
    remedy = f"The arms are {brief(listed)}. Add it to `arms`, or to `missing` if it marks a missed trial."
    source.refuse(name, choice == outside, remedy)
    return choice, listed


def check_unlisted(
    source: Source, name: str, choice: np.ndarray, arms: list[Any], reward: np.ndarray
) -> None:
    """Point out arms that were found in the data, but look like a missed trial's code or skip a number."""
    if len(arms) > 2 and np.nan_to_num(reward[choice >= 0]).any():
        _check_unpaid(source, name, choice, arms, reward)
    if all(type(arm) is int for arm in arms) and arms[-1] - arms[0] >= len(arms):
        skipped = arms[int(np.argmax(np.diff(arms) > 1))] + 1
        warnings.warn(
            f"Column {name!r} holds the arms {brief(arms)}, which skip {skipped}. List all the arms in "
            "`arms` if some were never chosen, or pass `missing` if a code marks missed trials.",
            stacklevel=4,
        )


def _check_unpaid(source: Source, name: str, choice: np.ndarray, arms: list[Any], reward: np.ndarray) -> None:
    """Refuse a choice such as 0 or -1 that never pays, and warn of others that may mark missed trials."""
    paid = pd.Series(reward).groupby(choice).agg(["count", "min", "max"]).drop(index=-1, errors="ignore")
    for index, (arm, (count, least, most)) in enumerate(zip(arms, paid.to_numpy(), strict=True)):
        code, nothing = type(arm) is int and arm <= 0, not count or least == most == 0
        listed = f'"{arm}"' if isinstance(arm, str) else arm
        remedy = f"If it is, pass `missing=[{listed}]`; if it is an arm, list all the arms in `arms`."
        if code and nothing:
            problem = "That choice never pays, so it looks like a code for a missed trial."
            source.refuse(name, choice == index, f"{problem} {remedy}")
        penalty = count > 1 and least == most < 0
        if not count or ((code or isinstance(arm, str)) and (nothing or penalty)):
            warnings.warn(
                f"The choice {arm!r} in column {name!r} never pays, so it may be a code for a missed trial. "
                + remedy,
                stacklevel=5,
            )


def check_order(role: str, names: list[str], arms: list[Any]) -> None:
    """Warn if columns that are one for each arm bear the arms' labels, but in another order."""
    places = {str(arm).casefold(): index for index, arm in enumerate(arms)}
    words = [{name.casefold(), *map(str.casefold, _WORD.findall(name))} for name in names]
    common = set.intersection(*words)
    found = [[places[word] for word in each - common if word in places] for each in words]
    if found != sorted(found) == [[index] for index in range(len(arms))]:
        warnings.warn(
            f"`{role}` names {brief(names)}, which are taken to be for the arms {brief(arms)} in that order, "
            "although their names suggest another. Reorder the columns, or give the order in `arms`.",
            stacklevel=5,
        )


def brief(labels: Sequence[Any]) -> str:
    """A list of labels, without its middle if it is long."""
    shown = [*map(repr, labels[:6]), "...", repr(labels[-1])] if len(labels) > 10 else map(repr, labels)
    return ", ".join(shown)


def _keys(labels: list[Any], decimal_comma: bool = False) -> list[Any]:
    """What labels are matched by, so that "2.0" is 2 and "Left" is "left"."""
    values = cells.parse(labels, decimal_comma=decimal_comma)
    return [
        cells.plain(value) if np.isfinite(value) else str(label).casefold()
        for label, value in zip(labels, values, strict=True)
    ]


def _listed(arms: Sequence[Any], missed: set[Any]) -> list[Any]:
    if len(arms) > MAX_ARMS:
        raise DataError(
            f"`arms` lists {len(arms):,} labels, and the limit is {MAX_ARMS:,}. List each arm once."
        )
    listed = [cells.plain(arm) for arm in arms]
    if len(listed) < 2 or None in listed or len(set(listed)) < len(listed):
        raise DataError(
            f"`arms` must list two or more different labels, none of them blank, not {list(arms)}."
        )
    if both := [arm for arm, key in zip(listed, _keys(listed), strict=True) if key in missed]:
        raise DataError(f"{both[0]!r} is in both `arms` and `missing`. Take it out of one of them.")
    return listed


def _seen(source: Source, name: str, codes: np.ndarray, labels: list[Any], keys: list[Any]) -> list[Any]:
    """The arms that were chosen, sorted, each in its commonest spelling."""
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    spellings = {keys[i]: labels[i] for i in np.argsort(counts, kind="stable") if keys[i] is not None}
    arms = [label if isinstance(key, str) else key for key, label in spellings.items()]
    _check_count(name, arms)
    is_text = np.array([isinstance(key, str) for key in keys] + [False])
    if sum(not isinstance(key, str) for key in spellings) > 1:
        remedy = (
            "The other choices are numbers. If it marks a missed trial, add it to `missing`; "
            "if it is an arm, list all the arms in `arms`."
        )
        source.refuse(name, is_text[codes], remedy)
    return sorted(arms, key=cells.sort_key)


def _check_count(name: str, arms: list[Any]) -> None:
    if not arms:
        raise DataError(
            f"Column {name!r} holds no choices: every trial is missed. Check `choice` and `missing`."
        )
    if len(arms) == 1:
        raise DataError(f"Every choice in column {name!r} is {arms[0]!r}. List all the arms in `arms`.")
    amounts = any(isinstance(arm, float) or (isinstance(arm, int) and arm < -1) for arm in arms)
    if len(arms) > MAX_UNLISTED_ARMS or (len(arms) > _FEW_ARMS and (amounts or _REWARD_NAME.search(name))):
        raise DataError(
            f"Column {name!r} has {len(arms):,} different values, such as {brief(arms[:5])}, "
            "so it looks like rewards or times rather than choices. Name the column of chosen arms as "
            "`choice`, or list the arms in `arms` if there really are so many."
        )
