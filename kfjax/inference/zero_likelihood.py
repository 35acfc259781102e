"""Say why a fit found no parameters under which some participants' responses are possible."""

from typing import Any

import numpy as np

from kfjax.data.data import Data
from kfjax.inference.failed_beliefs import explain_failures
from kfjax.inference.latents import trial_arrays
from kfjax.models.likelihood import trial_log_probabilities
from kfjax.models.model import Model
from kfjax.utils.text import count, listing

_N_TYPICAL_POINTS = 8


def explain_zero_likelihood(model: Model, data: Data, failed: list[Any]) -> list[str]:
    """A sentence each on those of the `failed` participants whom the learner, rule or response fails."""
    by_learner, sentences = _explain_failed_learner(model, data.select(failed)) if failed else ([], [])
    failed = [label for label in failed if label not in by_learner]
    by_response = (
        _find_impossible_rows(model, data.select(failed)) if failed and model.response_columns else {}
    )
    by_rule = [label for label in failed if label not in by_response]
    if by_rule and not model.fits_lapse:
        sentences.append(
            f"The likelihood is zero for {count(len(by_rule), 'participant')}: whatever the parameters, the "
            f"rule never makes one of their choices. See participant {listing(by_rule)}. Allow for such "
            "choices with `lapse=True`."
        )
    if by_response:
        places = [f"participant {label} on {place}" for label, place in by_response.items()]
        sentences.append(
            f"The likelihood is zero for {count(len(places), 'participant')}: wherever the search looked, "
            f"the response cannot give one of their values of {listing(model.response_columns, 'or')}. See "
            f"{listing(places)}. Leave such values blank, mix in a distribution that allows them, or bound "
            "the parameters that set the response's range."
        )
    return sentences


def _explain_failed_learner(model: Model, data: Data) -> tuple[list[Any], list[str]]:
    """The participants for whom the learner fails before a scored choice at every point, and a sentence."""
    valid = [trial_arrays(model, point, data).get("valid", True) for point in _spread_points(model)]
    grid, scored = data.study.grid, data.flat_trials().scored
    fails = np.all([grid.any(scored & np.logical_not(each)) for each in valid], axis=0)
    labels = [label for label, each in zip(data.participants, fails, strict=True) if each]
    if not labels:
        return [], []
    sentence = (
        f"The likelihood is zero for {count(len(labels), 'participant')}, wherever the search looked. At "
        f"typical values, {explain_failures(model, data, valid[0] | ~grid.repeat(fails))}"
    )
    return labels, [sentence]


def _find_impossible_rows(model: Model, data: Data) -> dict[Any, str]:
    """For each participant whom a further response fails, the row that is impossible at the most points."""
    points = _spread_points(model)
    joint, choice = (  # whether each term is finite, as points × flat trials
        np.isfinite([trial_log_probabilities(model, each, data, choices_only=only) for each in points])
        for only in (False, True)
    )
    impossible = (choice & ~joint).sum(axis=0)
    grid, source = data.study.grid, data.study.source
    rule_suffices = ~grid.any(~choice.T).all(axis=1)
    never_possible = grid.any((impossible > 0) & ~joint.any(axis=0))
    rows, by_participant = (
        np.split(each, grid.starts[1:]) for each in (grid.flatten(np.arange(len(grid.trial)), 0), impossible)
    )
    explained = np.asarray(rule_suffices | never_possible)
    return {
        label: source.place(int(rows[index][by_participant[index].argmax()]))
        for index, label in enumerate(data.participants)
        if by_participant[index].any() and explained[index]
    }


def _spread_points(model: Model) -> list[dict[str, Any]]:
    """Typical parameters, and the first of those with each parameter on each of its bounds in turn."""
    if not model.parameters:
        return [{}]
    transform = model.transform
    typical, alone = transform.starts(_N_TYPICAL_POINTS, 0), np.eye(len(transform), dtype=bool)
    points = np.concatenate([typical, *(np.where(alone, side, typical[0]) for side in transform.box)])
    return [transform.named(values) for values in transform.values(points)]
