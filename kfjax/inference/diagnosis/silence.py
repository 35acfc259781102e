"""Parameters that the likelihood does not respond to."""

import numpy as np

from kfjax.inference.diagnosis.density import LIKELIHOOD
from kfjax.inference.diagnosis.findings import Finding
from kfjax.inference.diagnosis.survey import Survey
from kfjax.storage import text

# Changes of the log-likelihood: one too small to move a posterior visibly, and one that is as good as none.
NEGLIGIBLE, NIL = 0.1, 1e-3
_SWAPS = 40


def find(survey: Survey, explained: set[str]) -> list[Finding]:
    """Find the parameters, other than those `explained`, that the data say nothing of, or bound on one side.

    A coordinate is silent if the likelihood stays level over one posterior SD of it at nine draws in ten. If it
    stays level when the coordinate is redrawn from its prior too, the posterior is the prior.
    """
    response = np.nanquantile(np.abs(survey.gradients(LIKELIHOOD)) * survey.sd, 0.9, axis=0)
    # One member of a population often has little data of its own, and that is what pooling is for.
    limit = np.where(survey.coordinates(survey.effects), 1e-12, NEGLIGIBLE)
    silent = (response < limit) & survey.coordinates(survey.reported)
    no_data = np.ptp(survey.terms[..., 1]) == 0
    changes = np.full(survey.density.size, np.inf)
    for index in np.flatnonzero(silent):
        changes[index], reaches_others = _redraw(survey, int(index))
        silent[index] = no_data or not reaches_others
    improper = silent & survey.coordinates(survey.having("improper")) & (response < NIL)
    proper = silent & ~survey.coordinates(survey.having("improper"))
    groups = [
        (_improper, improper),
        (_one_sided, proper & (changes > 1) & (response < NIL) & (not no_data)),
        (_prior_only, proper & (changes < 2 * NEGLIGIBLE)),
    ]
    named = [
        (write, [name for name in _moved_only_by(survey, group) if name not in explained])
        for write, group in groups
    ]
    return [write(names) for write, names in named if names]


def _redraw(survey: Survey, index: int) -> tuple[float, bool]:
    """How far the log-likelihood moves when a coordinate is redrawn, and whether other sites' priors move too."""
    others = [
        not site.coordinates.start <= index < site.coordinates.stop for site in survey.density.sites.values()
    ]
    changes, reaches_others = [], False
    redrawn = survey.rng.choice(survey.prior_positions[:, index], _SWAPS)
    for position, value in zip(survey.sample(_SWAPS), redrawn, strict=True):
        moved = position.copy()
        moved[index] = value if np.isfinite(value) else position[index]
        before, after = survey.density.visit(position), survey.density.visit(moved)
        changes.append(min(np.nan_to_num(abs(float(after.terms[1] - before.terms[1])), nan=1e3), 1e3))
        reaches_others |= not np.allclose(before.priors[np.array(others)], after.priors[np.array(others)])
    return float(np.sqrt(np.mean(np.square(changes)))), reaches_others


def _moved_only_by(survey: Survey, coordinates: np.ndarray) -> list[str]:
    if not coordinates.any():
        return []
    step = survey.rng.uniform(0.5, 1, len(coordinates)) * np.minimum(survey.sd, 1)
    by_these, by_others = (
        survey.tangent(survey.typical, step * each) for each in (coordinates, ~coordinates)
    )
    return survey.names((by_these != 0) & (by_others == 0))


def _improper(names: list[str]) -> Finding:
    return Finding(
        "improper_ridge",
        names,
        f"The prior of {text.listing(names)} is flat without end, and so is the likelihood where the chains have "
        "drifted. The posterior does not exist, and its means and SDs only tell how far the chains went.",
        "Give each a proper prior on its real scale, or take it out of the model.",
        direction="; ".join(names),
    )


def _one_sided(names: list[str]) -> Finding:
    return Finding(
        "weak_ridge",
        names,
        f"The data rule out some values of {text.listing(names)}, but the likelihood is level over nearly all of "
        "the posterior, as when a predictor separates the outcomes. Only the prior says how far it reaches.",
        "Use a prior on the parameter's real scale, and report a bound rather than a mean.",
        direction="; ".join(names),
    )


def _prior_only(names: list[str]) -> Finding:
    return Finding(
        "prior_only",
        names,
        f"Redrawing {text.listing(names, 'or')} from the prior changes the log-likelihood by less than "
        f"{2 * NEGLIGIBLE:g} (root mean square), so these data say nothing about it.",
        "Say that the estimate is the prior, or collect data that bear on it. Predictions remain valid.",
    )
