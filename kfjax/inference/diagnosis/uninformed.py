"""Parameters that the likelihood does not respond to."""

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis.context import Survey
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT
from kfjax.inference.diagnosis.density import LIKELIHOOD
from kfjax.inference.diagnosis.findings import Finding
from kfjax.utils import text

# Changes of the log-likelihood: one too small to move a posterior visibly, and one that is as good as none.
NEGLIGIBLE, NIL = 0.1, 1e-3
_SWAPS = 40


def find(survey: Survey, explained: set[str], r_hat: pd.Series) -> list[Finding]:
    """Find the parameters, other than those `explained`, that the data say nothing of, or bound on one side.

    The likelihood of both is level at the draws. If it stays level when the parameter is redrawn from its
    prior, the posterior is the prior.
    """
    response = np.abs(survey.gradients(LIKELIHOOD)) * survey.sd
    # One member of a population often has little data of its own, and that is what pooling is for.
    limit = np.where(survey.coordinates(survey.effects), 1e-12, NEGLIGIBLE)
    improper = survey.coordinates(survey.having("improper"))
    # Chains drift so far under a flat prior that a gradient's rounding error can look like a response.
    suspects = (improper | (np.nanquantile(response, 0.75, axis=0) < limit)) & survey.coordinates(
        survey.reported
    )
    no_data = np.ptp(survey.terms[..., 1]) == 0
    groups = {write: np.zeros_like(suspects) for write in (_improper, _one_sided, _prior_only)}
    for index in np.flatnonzero(suspects).tolist():
        changes, reaches_others = _redraw(survey, index)
        if reaches_others and not no_data:
            continue
        if improper[index]:
            groups[_improper][index] = np.median(changes) < NIL and not reaches_others
        elif np.sqrt(np.mean(changes**2)) < NEGLIGIBLE:
            groups[_prior_only][index] = True
        else:
            groups[_one_sided][index] = changes.max() > 1 and np.nanmedian(response[:, index]) < NIL
    # A chain that runs away can fling the other parameters to where the likelihood ignores everything.
    flung = set(r_hat.index[~(r_hat < COVERED_R_HAT)]) if groups[_improper].any() else set()
    left_out = {_improper: explained, _one_sided: explained | flung, _prior_only: explained | flung}
    named = {
        write: [name for name in _moved_only_by(survey, group) if name not in left_out[write]]
        for write, group in groups.items()
    }
    return [write(names) for write, names in named.items() if names]


def _redraw(survey: Survey, index: int) -> tuple[np.ndarray, bool]:
    """How far the log-likelihood moves when a coordinate is redrawn, and whether other sites' priors move."""
    places = [site.coordinates for site in survey.density.sites.values()]
    others = np.array([not place.start <= index < place.stop for place in places])
    changes, reaches_others = [], False
    redrawn = survey.rng.choice(survey.prior_positions[:, index], _SWAPS)
    for position, value in zip(survey.sample(_SWAPS), redrawn, strict=True):
        moved = position.copy()
        moved[index] = value if np.isfinite(value) else position[index]
        before, after = survey.density.visit(position), survey.density.visit(moved)
        changes.append(abs(float(after.terms[1] - before.terms[1])))
        reaches_others |= not np.allclose(before.priors[others], after.priors[others])
    return np.nan_to_num(changes, nan=np.inf, posinf=np.inf), reaches_others


def _moved_only_by(survey: Survey, coordinates: np.ndarray) -> list[str]:
    if not coordinates.any():
        return []
    # A draw may be too large for a step to register, so the transforms are probed near 0.
    origin, step = survey.rng.uniform(0.5, 1, (2, len(coordinates)))
    by_these, by_others = (survey.tangent(origin, step * each) for each in (coordinates, ~coordinates))
    return survey.names((by_these != 0) & (by_others == 0))


def _improper(names: list[str]) -> Finding:
    return Finding(
        "improper_ridge",
        names,
        f"The prior of {text.listing(names)} is flat without end, and so is the likelihood where the "
        "chains have drifted. The posterior does not exist, so the table gives no mean or SD.",
        "Give each a proper prior that covers its plausible values, or take it out of the model.",
        direction="; ".join(names),
    )


def _one_sided(names: list[str]) -> Finding:
    return Finding(
        "weak_ridge",
        names,
        f"The data rule out some values of {text.listing(names)}, but the likelihood is level over "
        "most of the posterior, as when a predictor gets every outcome right. Only the prior limits the "
        "values on that side.",
        "Use a prior that covers only plausible values, and report a bound rather than a mean.",
        direction="; ".join(names),
    )


def _prior_only(names: list[str]) -> Finding:
    return Finding(
        "prior_only",
        names,
        f"Redrawing {text.listing(names, 'or')} from the prior moves the log-likelihood by under "
        f"{NEGLIGIBLE:g} (root mean square), so these data say nothing about it.",
        "Say that the estimate is the prior, or collect data that bear on it. Predictions remain valid.",
    )
