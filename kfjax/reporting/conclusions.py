"""The results in plain words."""

import numpy as np
import pandas as pd

from kfjax.reporting import overview
from kfjax.reporting.analyses import Analysis, Examined
from kfjax.storage.text import count, listing

_MOSTLY_BOUNDED = 0.75


def headlines(analysis: Analysis) -> dict[str, str]:
    """Each question that the report can answer, with its answer."""
    best, comparison, confusion = analysis.models[0], analysis.comparison, analysis.confusion
    answers = {
        "What was read?": " ".join([overview.sentence(analysis.data), *overview.oddities(analysis.data)]),
        "Which model is best?": comparison and comparison.conclusion(),
        "Can this study tell the models apart?": confusion and confusion.conclusion(),
        f"Which estimates of {best.name} can be trusted?": trust(best),
        f"Does {best.name} behave as the people did?": behaviour(best),
        "Did anything have to be fixed?": _fixed(analysis.models),
    }
    return {question: answer for question, answer in answers.items() if answer}


def remedy(model: Examined) -> str:
    """What was fixed to remove a symmetry. Empty if nothing was."""
    return listing(f"{name} at {value:g}" for name, value in model.structure.remedy.items())


def parameters(model: Examined) -> pd.DataFrame:
    """A row for each free parameter: its estimates, and the evidence for trusting them."""
    estimates, ranges = model.fit.table[model.fit.model.parameters], model.fit.model.ranges
    table = pd.DataFrame(
        {"median": estimates.median(), "25%": estimates.quantile(0.25), "75%": estimates.quantile(0.75)}
    )
    table["on a bound"] = [estimates[name].isin(np.array(ranges[name][2:4])).mean() for name in estimates]
    if model.profile:
        table["interval closed"] = (
            _closed(model.profile.table).groupby(model.profile.table["parameter"]).mean()
        )
    if model.recovery:
        table["recovery"] = model.recovery.table["rank_correlation"]
    return table.rename_axis("parameter")


def trust(model: Examined) -> str:
    """Which parameters are determined well enough, person by person, to compare people."""
    if not model.fit.model.parameters:
        return "It has no free parameter."
    if not (model.profile and model.recovery):
        recovery = model.recovery.conclusion() if model.recovery else ""
        caveat = "Not every check could be made, so treat the estimates with care."
        return " ".join(filter(None, [caveat, recovery, _unfinished(model)]))
    table, verdicts = parameters(model), model.recovery.table["verdict"]
    bounded = table["interval closed"] >= _MOSTLY_BOUNDED
    verdicts = verdicts.reindex(table.index)
    sound, weak = verdicts.isin(["good", "one true value"]), verdicts == "poor"
    groups = {
        "The data are enough for {}": bounded & sound,
        "Use {} with care": ~(bounded & sound) & ~weak & (bounded | sound),
        "Do not interpret one person's {}": weak | ~(bounded | sound),
    }
    people = model.profile.table["participant"].nunique()
    sentences = [
        sentence.format(listing(_evidence(name, row, people) for name, row in table[rows].iterrows())) + "."
        for sentence, rows in groups.items()
        if rows.any()
    ]
    return " ".join([*sentences, _unfinished(model)]).strip()


def flags(model: Examined) -> str:
    """How many participants have each of the fit's flags."""
    counts = (
        model.fit.table["flags"]
        .str.replace(r":[^;]*", "", regex=True)
        .str.get_dummies("; ")
        .sum()
        .drop("", errors="ignore")
    )
    return f"Flagged: {listing(f'{flag} ({number:,})' for flag, number in counts.items())}." * bool(
        len(counts)
    )


def behaviour(model: Examined) -> str:
    if model.predictive:
        return model.predictive.conclusion()
    untested = " That is untested, as the data do not say what the unchosen arms would have paid."
    return (
        model.one_step.conclusion() + untested * (model.fit.data.schedule is None) if model.one_step else ""
    )


def _closed(profiles: pd.DataFrame) -> pd.Series:
    """Which intervals the data close on both sides, without the help of another parameter's bound."""
    unheld = (profiles["lower_held_by"] == "") & (profiles["upper_held_by"] == "")
    return (profiles["verdict"] == "identifiable") & unheld


def _evidence(name: str, row: pd.Series, people: int) -> str:
    recovered = f", recovery {row['recovery']:.2f}" * bool(np.isfinite(row["recovery"]))
    return f"{name} (bounded for {row['interval closed'] * people:,.0f} of {people:,} profiled{recovered})"


def _unfinished(model: Examined) -> str:
    table = model.fit.table
    failed = table.index[~table["converged"] & (table["n_trials"] > 0)]
    return f"The fit did not converge for {count(len(failed), 'participant')}: {listing(failed)}." * bool(
        len(failed)
    )


def _fixed(models: list[Examined]) -> str:
    by_remedy: dict[str, list[str]] = {}
    for model in models:
        by_remedy.setdefault(remedy(model), []).append(model.name)
    sentences = [
        f"No data can determine all the parameters of {listing(names, 'or')}, so the report fixes {fixed}."
        for fixed, names in by_remedy.items()
        if fixed
    ]
    if not sentences:
        return f"No. As given, {listing(by_remedy[''])} {'is' if len(models) == 1 else 'are'} identifiable."
    entangled = dict.fromkeys(
        name for each in models for name in each.structure.entangled if name not in each.structure.remedy
    )
    caveat = f"That choice is arbitrary, and the estimates of {listing(entangled)} depend on it."
    return " ".join(["Yes.", *sentences, *[caveat] * bool(entangled)])
