"""What was read: each participant's trials, and anything odd about them."""

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.utils.text import count, listing

_MANY_MISSED = 0.2
_SHORT = 0.5  # of the median length


def participants(data: Data) -> pd.DataFrame:
    """A row for each participant, which counts each kind of trial."""
    study = data.study
    chosen, reward = study.choice >= 0, study.table["reward"].to_numpy()
    rows = pd.DataFrame(
        {
            "blocks": study.first,
            "scored": study.scored,
            "forced": study.forced,
            "unscored": chosen & ~study.scored & ~study.forced,
            "without_feedback": chosen & np.isnan(reward),
        }
    )
    table = rows.groupby(study.participant).sum()
    table.insert(0, "trials", study.lengths)
    table.insert(5, "missed", study.lengths - np.bincount(study.participant, chosen).astype(int))
    choices = pd.DataFrame({"arm": study.choice, "reward": reward}).where(pd.Series(chosen), axis=0)
    by_person = choices.groupby(study.participant)
    table = table.assign(arms_chosen=by_person["arm"].nunique(), mean_reward=by_person["reward"].mean())
    return table.set_axis(study.index)


def totals(data: Data) -> pd.DataFrame:
    """Each kind of trial in all, and its range over participants."""
    counts = (
        participants(data)
        .drop(columns=["arms_chosen", "mean_reward"])
        .rename(columns=lambda name: name.replace("_", " "))
    )
    return pd.DataFrame({"in all": counts.sum(), "fewest for one person": counts.min(), "most": counts.max()})


def sentence(data: Data) -> str:
    table = participants(data)
    trials, scored, missed = (int(table[name].sum()) for name in ("trials", "scored", "missed"))
    return (
        f"{count(len(table), 'participant')} chose among {data.n_arms} arms. Of {count(trials, 'trial')}, "
        f"{'all' if scored == trials else format(scored, ',')} are scored"
        + f" and {missed:,} missed" * bool(missed)
        + "."
    )


def oddities(data: Data) -> list[str]:
    """What a reader should check before trusting the rest. Nobody is left out for any of it."""
    table = participants(data)
    marked = {
        "had no scored choice": table["scored"] == 0,
        "chose one arm throughout": table["arms_chosen"] == 1,
        f"missed more than {_MANY_MISSED:.0%} of their trials": table["missed"]
        > _MANY_MISSED * table["trials"],
        "had fewer than half the usual number of trials": table["trials"] < _SHORT * table["trials"].median(),
    }
    people = [
        f"{count(int(who.sum()), 'participant')} {what}: {listing(table.index[who])}."
        for what, who in marked.items()
        if who.any()
    ]
    return [*people, *_of_design(data)]


def _of_design(data: Data) -> list[str]:
    study, found = data.study, list(data.study.notes)
    if gaps := int(study.lengths.sum()) - len(study.table):
        found.append(f"Gaps in the trial numbers count as {count(gaps, 'missed trial')}.")
    if unchosen := [arm for index, arm in enumerate(data.arms) if not (study.choice == index).any()]:
        found.append(f"Nobody chose arm {listing(unchosen, 'or')}.")
    for name in study.carried_across:
        found.append(
            f"Beliefs carry on when the column {name} changes. That is right if it only groups trials; if "
            "each of its values has new arms, name it as the block."
        )
    return found
