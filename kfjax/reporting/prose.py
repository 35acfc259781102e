"""The results in plain words."""

import numpy as np
import pandas as pd

from kfjax.inference.fit_summary import flag_counts, sign_hint
from kfjax.reporting import overview
from kfjax.reporting.analyses import Analysis, Examined
from kfjax.utils.text import count, listing, number

_MOSTLY_BOUNDED = 0.75
_NO_VERDICT = ["uncertain", "spread unknown"]


def headlines(analysis: Analysis) -> dict[str, str]:
    """Each question that the report can answer, with its answer."""
    best, comparison, confusion = analysis.models[0], analysis.comparison, analysis.confusion
    answers = {
        "What was read?": " ".join([overview.sentence(analysis.data), *overview.oddities(analysis.data)]),
        "Could the rewards have the wrong sign?": sign_hint([each.fit for each in analysis.models]),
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
    estimates = model.fit.table[model.fit.model.parameters]
    table = pd.DataFrame(
        {"median": estimates.median(), "25%": estimates.quantile(0.25), "75%": estimates.quantile(0.75)}
    )
    table["on a bound"] = model.fit.on_bound.mean()
    if model.profile:
        table["interval closed"] = (
            _closed(model.profile.table).groupby(model.profile.table["parameter"]).mean()
        )
    if model.recovery:
        table["recovery"] = model.recovery.table["rank_correlation"]
    return table.rename_axis("parameter")


def shared(model: Examined) -> pd.DataFrame:
    """A row for each shared parameter that was profiled: its estimate and its 95% interval."""
    if not (model.profile and model.profile.shared):
        return pd.DataFrame()
    rows = model.profile.table.drop_duplicates("parameter").set_index("parameter")
    return rows.loc[list(model.profile.shared), ["estimate", "lower", "upper"]]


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
    sound, weak, open_ = (
        verdicts.isin(["good", "one true value"]),
        verdicts == "poor",
        verdicts.isin(_NO_VERDICT),
    )
    groups = {
        "The data are enough for {}.": bounded & sound,
        "Use {} with care.": ~(bounded & sound) & ~weak & ~open_ & (bounded | sound),
        "Do not interpret one person's {}.": weak | ~(bounded | sound | open_),
        "There is no verdict on {}, because the data do not settle how much people differ.": open_,
    }
    sentences = [
        sentence.format(
            listing(f"{name} ({_evidence(model, name, row)})" for name, row in table[rows].iterrows())
        )
        for sentence, rows in groups.items()
        if rows.any()
    ]
    return " ".join([*sentences, _unfinished(model)]).strip()


def flags(model: Examined) -> str:
    """How many participants have each of the fit's flags."""
    counts = flag_counts(model.fit)
    return (
        f"Flagged: {listing(f'{flag} ({size:,})' for flag, size in counts.items())}." if len(counts) else ""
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


def _evidence(model: Examined, name: str, row: pd.Series) -> str:
    assert model.profile and model.recovery
    if name in (common := shared(model)).index:
        estimate, *ends = ("no limit" if np.isnan(each) else number(each) for each in common.loc[name])
        return f"shared: {estimate}, with a 95% interval from {' to '.join(ends)}"
    people, recovery = model.profile.table["participant"].nunique(), model.recovery.table.loc[name]
    text = f"interval closed for {row['interval closed'] * people:,.0f} of {people:,} profiled"
    if np.isnan(row["recovery"]):
        return text
    if recovery["verdict"] in _NO_VERDICT:
        return f"{text}, recovery anywhere from {recovery['rank_lower']:.2f} to {recovery['rank_upper']:.2f}"
    return f"{text}, recovery {row['recovery']:.2f}"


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
    caveat = f"Any other value would fit as well, and would rescale the estimates of {listing(entangled)}."
    return " ".join(["Yes.", *sentences, *[caveat] * bool(entangled)])
