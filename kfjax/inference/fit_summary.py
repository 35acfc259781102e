"""A fit in words, as it prints."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.inference.empirical_bayes import has_population
from kfjax.inference.fit_result import METHOD_NAMES
from kfjax.utils.text import count, listing, summary

if TYPE_CHECKING:
    from kfjax.inference.fit_result import Fit

_EXPLANATIONS = {
    "twin optimum": "A twin optimum is a second set of values that gives the same probability on every "
    "trial, as when labels swap. Bound a parameter to choose between the twins.",
    "flat": "A flat parameter can change without changing the fit. It is blank if it can change by much.",
    "no data": "No scored choice of some participants depends on the parameters flagged with 'no data'.",
    "likelihood is NaN beyond": "The model gives NaN just beyond some estimates, which stopped the search as "
    "a bound would. Look for a root or logarithm that fails there, or declare the parameter's support.",
}
_SIGN = (
    "If larger numbers in the reward column are worse, as when 1 means punished, read the data with "
    'reward_as="loss" (--reward-as loss).'
)
_CLEAR = 4.0  # standard errors


def describe(fit: "Fit") -> str:
    table, structure, flags = fit.table, fit.identifiability, flag_counts(fit)
    title = f"Fit of {fit.model.name} to {count(len(table), 'participant')} by {METHOD_NAMES[fit.method]}"
    status = f"{table['converged'].sum():,} of {len(table):,} converged."
    if len(flags):
        status += f" Flagged: {', '.join(f'{flag} ({number:,})' for flag, number in flags.items())}."
    return summary(
        f"{title}, from {count(fit.starts, 'start')} each" if fit.starts else title,
        _quartiles(fit),
        *_shared(fit),
        f"Log-likelihood {table['log_likelihood'].sum():,.2f} on {count(table['n_trials'].sum(), 'choice')}; "
        f"AIC {table['aic'].sum():,.1f}; BIC {table['bic'].sum():,.1f}.",
        status,
        *(text for flag, text in _EXPLANATIONS.items() if flag in flags),
        sign_hint([fit]),
        *_group(fit),
        None if structure.identifiable else f"Not identifiable. {structure.explanation()}",
        None
        if structure.identifiable
        else f"The estimates of {listing(structure.entangled)} are left blank.",
        fit.scale_note(),
    )


def flag_counts(fit: "Fit") -> pd.Series:
    """How many participants have each flag."""
    flags = fit.table["flags"].str.split("; ").explode().str.partition(":")[0]
    return flags.value_counts().drop("", errors="ignore")


def sign_hint(fits: list["Fit"]) -> str:
    """A question about the rewards' sign, if these fits of one study or its choices raise one."""
    if not (fits := [fit for fit in fits if fit.model.parameters]):
        return ""
    if _shift_after_gains(fits[0].data):
        return f"People leave an arm more often after its larger rewards than after its smaller ones. {_SIGN}"
    if all(flag_counts(fit).get("no better than chance", 0) > len(fit.table) / 2 for fit in fits):
        return f"Most people are fitted no better than by random choice. {_SIGN}"
    return ""


def _shift_after_gains(data: Data) -> bool:
    """Whether reward and staying are clearly anticorrelated within people.

    A bonus or perseveration can fit such choices better than chance, so the flags may not show it.
    """
    trials = data.trials()
    pairs = trials.feedback[:, :-1] & trials.scored[:, 1:] & ~trials.first[:, 1:]
    size = np.maximum(pairs.sum(axis=1, keepdims=True), 1)
    reward, stay = (
        pairs * (each - np.sum(each, axis=1, where=pairs, keepdims=True) / size)
        for each in (trials.reward[:, :-1], trials.choice[:, 1:] == trials.choice[:, :-1])
    )
    return np.sum(reward * stay) < -_CLEAR * np.linalg.norm(reward * stay)


def _shared_names(fit: "Fit") -> list[str]:
    structure, shared = fit.identifiability, [*compress(fit.model.parameters, fit.model.table.is_shared)]
    return [name for name in shared if name not in structure.entangled] + structure.combinations_of(shared)


def _quartiles(fit: "Fit") -> pd.DataFrame:
    structure = fit.identifiability
    hidden = [*structure.entangled, *_shared_names(fit)]
    shown = [name for name in [*fit.model.parameters, *structure.combinations] if name not in hidden]
    table = fit.table[shown].quantile([0.5, 0.25, 0.75]).T.set_axis(["median", "25%", "75%"], axis=1)
    counts = {
        "on a bound": fit.on_bound.reindex(columns=shown, fill_value=False),
        "blank": fit.table[shown].isna(),
    }
    return table.assign(**{name: marked.sum() for name, marked in counts.items() if marked.any(axis=None)})


def _shared(fit: "Fit") -> list[str | pd.DataFrame]:
    if not (shared := _shared_names(fit)):
        return []
    table = pd.DataFrame(
        [fit.table[[name, f"{name}_se"]].median().to_numpy() for name in shared], shared, ["estimate", "se"]
    )
    if (held := fit.on_bound.reindex(columns=shared, fill_value=False).any()).any():
        table["on a bound"] = held.map({True: "yes", False: "no"})
    if fit.model.rule.smooth or table["estimate"].notna().all():
        pooled = has_population(fit.model, len(fit.table))
        return [
            "Shared by everyone" + (", with each person's own parameters integrated out:" if pooled else ":"),
            table,
        ]
    return [
        f"There is no estimate of the shared {listing(shared)}. An unbiased one needs each person's own "
        f"parameters integrated out, which cannot be done for {fit.model.rule.name}: it has no gradient."
    ]


def _group(fit: "Fit") -> list[str | pd.DataFrame]:
    if fit.group is None or fit.group.empty:
        return []
    group = fit.group.drop(index=fit.identifiability.entangled, columns="sd_ml", errors="ignore")
    parts: list[str | pd.DataFrame] = []
    if len(group):
        parts += ["The population, in which 95% of people lie between the 2.5% and 97.5% values:", group]
    if entangled := [name for name in fit.group.index if name not in group.index]:
        parts.append(f"To estimate how people differ in {listing(entangled)}, fit model.identified().")
    if "sd_lower" in group and (alike := group.index[group["sd_lower"] == 0].tolist()):
        parts.append(
            f"These data do not show that people differ in {listing(alike)}: the SD could be 0. Do not read "
            "the differences between their estimates as real."
        )
    return parts
