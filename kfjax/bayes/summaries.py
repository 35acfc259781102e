"""A posterior as tables: the full one of `summary()`, and the short one that is printed."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from kfjax.bayes import entangled, groups
from kfjax.bayes.estimates import estimates
from kfjax.bayes.model.assembly import pooled_families
from kfjax.inference.diagnosis.convergence import check_convergence, element_names
from kfjax.models import names
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from kfjax.bayes.posterior import Posterior

_CHECKS = ["r_hat", "ess_bulk", "ess_tail"]


class Row(NamedTuple):
    """One number's draws, or None where the data cannot determine it, and what it is in full and in brief."""

    draws: np.ndarray | None
    meaning: str
    brief: str


_ENTANGLED = Row(None, entangled.REASON, "not identifiable")


def full(posterior: "Posterior", participants: bool, level: float) -> pd.DataFrame:
    table = _group_table(posterior, _group_rows(posterior), level)
    if not participants and posterior.pooling != "none":
        return table
    own = _participant_table(posterior, level)
    labels = posterior.data.participants * (len(own) // len(posterior.data.participants))
    people = pd.Index([""] * len(table) + labels, object, name="participant", tupleize_cols=False)
    return pd.concat([table, own] if len(table) else [own]).set_index(people, append=True)


def short(posterior: "Posterior") -> pd.DataFrame:
    if posterior.pooling == "none" and len(posterior.data.participants) > 1:
        return _quartiles(posterior)
    rows = _group_rows(posterior)
    table = full(posterior, False, 0.95).drop(columns=["median", "ess_tail"], errors="ignore")
    table = table.set_axis(table.index.get_level_values("parameter").rename(None))
    table["meaning"] = [
        rows[name].brief if name in rows else "not identifiable" if np.isnan(mean) else "value"
        for name, mean in table["mean"].items()
    ]
    if posterior.convergence is not None:
        for column, style in {"r_hat": "{:.3f}", "ess_bulk": "{:,.0f}"}.items():
            table[column] = table[column].map(style.format, na_action="ignore")
    return table.loc[~table.index.map(groups.repeats_typical).to_numpy(bool)]


def _quartiles(posterior: "Posterior") -> pd.DataFrame:
    medians = {
        name: np.where(entangled.informed(posterior, name), np.median(draws, axis=(0, 1)), np.nan)
        for name, draws in entangled.with_combinations(posterior).items()
        if name not in posterior.identifiability.entangled
    }
    quartiles = pd.DataFrame(medians, dtype=float).quantile([0.5, 0.25, 0.75]).T
    return quartiles.set_axis(["median of participants", "25%", "75%"], axis=1)


def _group_table(posterior: "Posterior", rows: dict[str, Row], level: float) -> pd.DataFrame:
    table = estimates({name: row.draws for name, row in rows.items()}, level).rename_axis("parameter")
    if posterior.convergence is not None:
        derived = {name: rows[name].draws for name in posterior.identifiability.combinations if name in rows}
        checks = [posterior.convergence.table, *([check_convergence(derived).table] if derived else [])]
        table[_CHECKS] = pd.concat(checks).reindex(table.index)
    table["meaning"] = [row.meaning for row in rows.values()]
    return table


def _participant_table(posterior: "Posterior", level: float) -> pd.DataFrame:
    model = posterior.model
    rows: dict[tuple[str, int], tuple[np.ndarray | None, str]] = {}
    for name, draws in entangled.with_combinations(posterior).items():
        alone = posterior.pooling == "none" and model.table[name].scope != "shared"
        for person, informed in enumerate(entangled.informed(posterior, name)):
            if name in posterior.identifiability.entangled:
                rows[name, person] = None, entangled.REASON
            elif alone and not informed:
                rows[name, person] = None, "unknown: this participant never met the condition"
            else:
                rows[name, person] = draws[..., person], "participant's value"
    table = estimates({key: draws for key, (draws, _) in rows.items()}, level)
    if posterior.participant_convergence is not None:
        derived = {str(key): draws for key, (draws, _) in rows.items() if key[0] not in model.parameters}
        checks = [posterior.participant_convergence]
        if derived:
            known = {key: draws for key, draws in derived.items() if draws is not None}
            checks.append(check_convergence(known).table.reindex(list(derived)))
        table[_CHECKS] = pd.concat(checks)[_CHECKS].to_numpy()
    table["meaning"] = [meaning for _, meaning in rows.values()]
    return table.set_axis(pd.Index([name for name, _ in rows], name="parameter"))


def _group_rows(posterior: "Posterior") -> dict[str, Row]:
    rows, undetermined = {}, entangled.undetermined(posterior)
    for array, (meaning, axes) in posterior.group.items():
        shape = tuple(map(len, axes.values()))
        for name, index in zip(element_names(array, shape, axes.values()), np.ndindex(shape), strict=True):
            row = Row(posterior.values[array][(..., *index)], *_meanings(posterior, array, meaning, index))
            rows[name] = _ENTANGLED if array in undetermined else row
    if posterior.pooling != "none":
        draws = entangled.with_combinations(posterior)
        for formula in posterior.identifiability.combinations:
            median = np.median(draws[formula][..., entangled.informed(posterior, formula)], axis=-1)
            rows[formula] = Row(median, "median of the participants' values", "median")
    return rows


def _meanings(posterior: "Posterior", array: str, stored: str, index: tuple[int, ...]) -> tuple[str, str]:
    """What one element of a group's array is, in full and in brief."""
    role, _, stem = array.partition("_")
    if role == "group":
        return stored, re.sub(r"^(group|everyone's) ", "", stored)
    if role == "sigma":
        return stored, "SD"
    families = pooled_families(posterior.model, posterior.pooling)
    is_shift = stem not in families
    members = families[stem.removesuffix("_shift") if is_shift else stem]
    about = stored.removeprefix("group mean of ").removeprefix("effect on ")
    if is_shift and len(members) > 2:
        about = _shift(posterior, members, index[-1] + 1)
    if role == "mu":
        return about if is_shift and len(members) > 2 else stored, "shift" if is_shift else "mean"
    brief = names.lookup(posterior.effects, members[0]).meanings[index[0]]
    kind, where, held = brief.partition(" where ")
    full = f"{kind} {'of' if kind == 'slope' else 'on'} {about}"
    return f"{full},{where}{held}" if held else full, brief


def _shift(posterior: "Posterior", members: list[str], place: int) -> str:
    """One of three or more levels against those before it, weighted as in `level_contrasts`."""
    levels = [str(posterior.model.table[name].level) for name in members]
    difference = f"{levels[place]} - {levels[0]}"
    if place > 1:
        weight = np.sqrt(2 * place / (place + 1))
        difference = f"{weight:.3g} * ({levels[place]} - the average of {listing(levels[:place])})"
    return f"shift in {posterior.model.table[members[0]].link.formula(names.base(members[0]))}: {difference}"
