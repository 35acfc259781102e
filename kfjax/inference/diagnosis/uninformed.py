"""Parameters that the likelihood ℓ does not depend on, or that it bounds on one side only.

Statistics, for each coordinate x:

    score    |∂ℓ/∂x| · posterior SD, at some of the draws
    change   |Δℓ| when x alone is redrawn from its prior, at 40 draws

Thresholds. A coordinate is tested if its prior is improper or the upper quartile of its score is under 0.1.

    improper     the prior is improper, and the median change is under 0.001
    prior only   the root mean square change is under 0.1
    one-sided    some change is over 1, yet the median score is under 0.001. Separation in a logistic
                 regression does this (Albert and Anderson 1984).

A hyperparameter is exempt, since the data inform it through the priors of other sites.
"""

from typing import Literal

import numpy as np
import pandas as pd

from kfjax.inference.diagnosis import wording
from kfjax.inference.diagnosis.context import CoordinateMask, DiagnosticContext
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT
from kfjax.inference.diagnosis.density import LIKELIHOOD
from kfjax.inference.diagnosis.findings import Finding

# Changes of the log-likelihood: one too small to move a posterior visibly, and one that counts as zero.
_NEGLIGIBLE, _ZERO = 0.1, 1e-3
# One random effect often has little data, which is what pooling is for. It is tested only if it has none.
_MAX_RANDOM_EFFECT_SCORE = 1e-12
_N_REDRAWS = 40

Verdict = Literal["improper", "one_sided", "prior_only"]


def find_uninformed(context: DiagnosticContext, r_hat: pd.Series, explained: set[str]) -> list[Finding]:
    """A finding for each verdict that applies, without the parameters that are `explained` already."""
    masks = _classify_coordinates(context)
    # A chain that drifts without limit can take other parameters to where the likelihood ignores them.
    nonconverged = set(r_hat.index[~(r_hat < COVERED_R_HAT)]) if masks["improper"].any() else set()
    findings = []
    for verdict, mask in masks.items():
        excluded = explained if verdict == "improper" else explained | nonconverged
        if names := [name for name in _find_parameters_of(context, mask) if name not in excluded]:
            findings.append(_build_finding(verdict, names))
    return findings


def _classify_coordinates(context: DiagnosticContext) -> dict[Verdict, CoordinateMask]:
    scores = np.abs(context.gradients(LIKELIHOOD)) * context.sd
    max_score = np.where(
        context.coordinate_mask(context.random_effects), _MAX_RANDOM_EFFECT_SCORE, _NEGLIGIBLE
    )
    # Under an improper prior the SD grows so large that a gradient's rounding error can give a high score.
    flat_prior = context.coordinate_mask(context.improper_sites)
    tested = flat_prior | (np.nanquantile(scores, 0.75, axis=0) < max_score)
    has_data = np.ptp(context.terms.likelihood) != 0
    improper, one_sided, prior_only = np.zeros((3, context.density.size), bool)
    for index in np.flatnonzero(tested & context.coordinate_mask(context.reported_sites)).tolist():
        changes, is_hyperparameter = _redraw_from_prior(context, index)
        if is_hyperparameter and has_data:
            continue
        if flat_prior[index]:
            improper[index] = np.median(changes) < _ZERO and not is_hyperparameter
        elif np.sqrt(np.mean(changes**2)) < _NEGLIGIBLE:
            prior_only[index] = True
        else:
            one_sided[index] = changes.max() > 1 and np.nanmedian(scores[:, index]) < _ZERO
    return {"improper": improper, "one_sided": one_sided, "prior_only": prior_only}


def _redraw_from_prior(context: DiagnosticContext, index: int) -> tuple[np.ndarray, bool]:
    """|Δℓ| for each redraw of one coordinate, and whether the prior of any other site changes with it."""
    density = context.density
    others = np.array([index not in range(density.size)[site.coordinates] for site in density.sites.values()])
    changes, is_hyperparameter = [], False
    prior_values = context.rng.choice(context.prior_draws.positions[:, index], _N_REDRAWS)
    for position, value in zip(context.thin(_N_REDRAWS), prior_values, strict=True):
        moved = position.copy()
        moved[index] = value if np.isfinite(value) else position[index]
        before, after = density.trace(position), density.trace(moved)
        changes.append(abs(float(after.terms.likelihood - before.terms.likelihood)))
        is_hyperparameter |= not np.allclose(before.site_log_priors[others], after.site_log_priors[others])
    return np.nan_to_num(changes, nan=np.inf, posinf=np.inf), is_hyperparameter


def _find_parameters_of(context: DiagnosticContext, mask: CoordinateMask) -> list[str]:
    """The reported parameters that depend on these coordinates and on no others."""
    if not mask.any():
        return []
    # A draw may be too large for a finite difference to register, so the transforms are tested near 0.
    position, step = context.rng.uniform(0.5, 1, (2, len(mask)))
    by_these, by_others = (context.density.constrain_jvp(position, step * each) for each in (mask, ~mask))
    return context.reported_names((by_these != 0) & (by_others == 0))


def _build_finding(verdict: Verdict, names: list[str]) -> Finding:
    if verdict == "prior_only":
        return Finding("prior_only", names, *wording.explain_prior_only(names, _NEGLIGIBLE))
    direction = "; ".join(names)  # each parameter is a ridge by itself
    if verdict == "improper":
        return Finding("improper_ridge", names, *wording.explain_improper_parameters(names), direction)
    return Finding("weak_ridge", names, *wording.explain_one_sided(names), direction)
