"""Ridges: directions along which parameters trade off against each other.

Everything is measured in posterior SDs. A coordinate's precision with the others held fixed is then its
ridge's (length / width)², and a direction along the ridge has a precision near 1 or below. So a ridge is a
direction of low precision among coordinates that each have a high one.
"""

import dataclasses

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from kfjax.inference.diagnosis.context import SMALL, Survey
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT
from kfjax.inference.diagnosis.density import LIKELIHOOD, PRIOR, Position
from kfjax.inference.diagnosis.findings import Finding, Kind
from kfjax.inference.diagnosis.inflate_draws import widened
from kfjax.utils import text

# A ridge that the data do close counts from this length over width, a variance inflation of 2,500.
CLOSED_RIDGE_LENGTH = 50
# The precision below which a direction runs along a ridge.
_ALONG = 3.0
# Below these, the data have no share of the precision along a ridge, a slight one, or less than the prior.
_NONE, _SLIGHT, _LESSER = 0.01, 0.2, 0.5
# A level direction that is too short to be a ridge gets a note from this length over width.
_HILL_LENGTH = 3


@dataclasses.dataclass(frozen=True)
class Ridge:
    basis: np.ndarray  # Directions × coordinates, orthonormal in posterior SDs.
    length: float  # Over its width.
    share: float  # The data's share of the precision along it.


def find(survey: Survey, r_hat: pd.Series, shortest: float) -> tuple[list[Finding], list[str]]:
    """The ridges, and notes on those that the prior keeps under `shortest` times their width."""
    top = survey.coordinates(set(survey.reported) - survey.effects)
    if top.sum() < 2:
        return [], []
    findings, notes = _search(survey, top, r_hat, shortest)
    if findings or not (r_hat > COVERED_R_HAT).any():
        return findings, notes
    if survey.density.size > SMALL:
        return [], []
    wider, closed = widened(survey, _from_curvature(survey)[0] if survey.simple else survey.typical)
    return _search(wider, top, r_hat.clip(upper=1) if closed else r_hat, shortest)


def _search(
    survey: Survey, top: np.ndarray, r_hat: pd.Series, shortest: float
) -> tuple[list[Finding], list[str]]:
    anchor, precision = _from_curvature(survey) if survey.simple else _from_draws(survey, top)

    def among(coordinates: np.ndarray, share: float, length: float) -> list[Ridge]:
        thin = coordinates & (np.diag(precision) > min(5, length / 4) ** 2)
        found = [_ridge(survey, precision, group, r_hat, share) for group in _groups(precision, thin)]
        return [ridge for ridge in found if ridge.length > length]

    def besides(ridges: list[Ridge]) -> np.ndarray:
        return top & ~np.any([ridge.basis.any(axis=0) for ridge in ridges], axis=0)

    flat = among(top & survey.coordinates(survey.having("improper")), _NONE, shortest)
    improper = [ridge for ridge in flat if ridge.share < _NONE and not _ends_at_bounds(survey, anchor, ridge)]
    held = among(besides(improper), _LESSER, shortest)
    weak = [ridge for ridge in held if ridge.share < _LESSER or ridge.length > CLOSED_RIDGE_LENGTH]
    hills = among(besides(improper + weak), _SLIGHT, _HILL_LENGTH) if survey.simple else []
    findings = [
        _finding(survey, anchor, ridge, improper=index < len(improper))
        for index, ridge in enumerate(improper + weak)
    ]
    return findings, [_hill(survey, anchor, ridge) for ridge in hills if ridge.share < _SLIGHT]


def _from_curvature(survey: Survey) -> tuple[Position, np.ndarray]:
    """The likelihood's curvature on its crest. Beside the crest, a bent ridge would not look level."""

    def tethered(position: Position) -> tuple[float, Position]:
        height, gradient = survey.density.slope(position, LIKELIHOOD)
        away = (position - survey.typical) / survey.sd
        return height - away @ away / 2, gradient - away / survey.sd

    _, crest = survey.climb(tethered, survey.typical)
    curvature = survey.density.curvature(crest, LIKELIHOOD) * np.outer(survey.sd, survey.sd)
    return crest, np.nan_to_num(curvature, posinf=0, neginf=0)


def _from_draws(survey: Survey, top: np.ndarray) -> tuple[Position, np.ndarray]:
    """The inverse of the draws' correlation within chains, in which the random effects are integrated out."""
    precision = np.zeros((len(top), len(top)))
    moving = top & (survey.sd > 1e-99)
    if 1 < moving.sum() < len(survey.pooled) / 5:
        correlation = np.corrcoef(_centred(survey.positions[..., moving]).T)
        precision[np.ix_(moving, moving)] = np.linalg.inv(correlation + 1e-13 * np.eye(moving.sum()))
    return survey.typical, precision


def _centred(draws: np.ndarray) -> np.ndarray:
    return (draws - draws.mean(axis=1, keepdims=True)).reshape(-1, draws.shape[-1])


def _soft(precision: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, vectors = np.linalg.eigh(precision[np.ix_(members, members)])
    basis = np.zeros((int((eigenvalues < _ALONG).sum()), len(precision)))
    basis[:, members] = vectors.T[: len(basis)]
    return eigenvalues[: len(basis)], basis


def _groups(precision: np.ndarray, thin: np.ndarray) -> list[np.ndarray]:
    """Split the thin coordinates into sets that share a ridge."""
    members = np.flatnonzero(thin)
    basis = _soft(precision, members)[1]
    count, labels = connected_components(np.abs(basis.T @ basis) > 1e-3 / max(len(members), 1))
    groups = [np.flatnonzero(labels == label) for label in range(count)]
    return [group for group in groups if len(group) > 1 and len(_soft(precision, group)[0])]


def _ridge(
    survey: Survey, precision: np.ndarray, members: np.ndarray, r_hat: pd.Series, held: float
) -> Ridge:
    """The directions in which the data's share is below `held` or, if there are none, all long ones.

    A well determined parameter, such as the slope beside two intercepts, is also long for its width.
    """
    eigenvalues, basis = _soft(precision, members)
    shares = np.array([_share(survey, *each, r_hat) for each in zip(eigenvalues, basis, strict=True)])
    kept = shares < held if shares.min() < held else np.full(len(shares), True)
    carriers = np.square(basis[kept]).sum(axis=0) > 0.1 / len(members)
    fewer = np.flatnonzero(carriers)
    if not kept.all() and len(fewer) < len(members) and len(_soft(precision, fewer)[0]) >= kept.sum():
        return _ridge(survey, precision, fewer, r_hat, held)
    return Ridge(basis[kept], float(np.sqrt(np.diag(precision)[carriers].max())), float(shares[kept][0]))


def _share(survey: Survey, eigenvalue: float, direction: np.ndarray, r_hat: pd.Series) -> float:
    """The data's share of the precision in one direction."""
    variance = np.var(_centred(survey.positions / survey.sd) @ direction)
    if survey.simple:
        return float(np.clip(eigenvalue * variance, 0, 1))
    # The draws show only the total precision, so the data's part is what the prior leaves. That takes chains
    # that have covered the ridge; where they have not, nothing has been seen to hold it.
    step, main = direction * survey.sd, direction**2 > 0.1 * np.max(direction**2)
    covered = r_hat[survey.names(survey.tangent(survey.typical, step * main) != 0)].max() < COVERED_R_HAT
    ahead, behind = (
        survey.density.slope(survey.typical + side * step, PRIOR)[1] @ step for side in (0.5, -0.5)
    )
    return float(np.clip(1 - (behind - ahead) * variance, 0, 1)) if covered else 0.0


def _weights(survey: Survey, anchor: Position, ridge: Ridge) -> tuple[np.ndarray, np.ndarray]:
    """The ridge's directions in natural units, each with few parameters, and the parameters involved."""
    step = np.minimum(1, 1 / np.abs(ridge.basis * survey.sd).max(axis=1, keepdims=True))
    rates = np.array([survey.tangent(anchor, each) for each in ridge.basis * survey.sd * step]) / step
    # Each value's own scale at the anchor, which its SD overstates when the draws span orders of magnitude.
    members = ridge.basis.any(axis=0)
    reach = sum(
        np.abs(survey.tangent(anchor, each)) * sd
        for each, sd in zip(np.eye(survey.density.size)[members], survey.sd[members], strict=True)
    )
    scale = np.where(reach > 0, reach, np.inf)
    pivots = np.sort(linalg.qr(rates / scale, pivoting=True)[2][: len(rates)])
    reduced = np.linalg.lstsq((rates / scale)[:, pivots], rates / scale)[0]
    reduced[np.abs(reduced) < 0.02] = 0
    involved = reduced.any(axis=0) & survey.parameters(survey.reported)
    return reduced * np.where(involved, scale, 0), involved


def _straighter_in_logs(survey: Survey, involved: np.ndarray, directions: int) -> bool:
    values = survey.values.reshape(-1, len(involved))[:, involved]
    if not ((values > 0).all() and survey.parameters(survey.having("constrained"))[involved].all()):
        return False
    logs, natural = (np.corrcoef(each.T) for each in (np.log(values), values / values.max(axis=0)))
    across = [np.linalg.eigvalsh(each)[:-directions].sum() for each in (logs, natural)]
    return bool(across[0] < across[1])


def _ends_at_bounds(survey: Survey, anchor: Position, ridge: Ridge) -> bool:
    """Whether the ridge is a segment of the support, such as a + b = 1 for positive a and b."""
    weights, involved = _weights(survey, anchor, ridge)
    if _straighter_in_logs(survey, involved, len(weights)):
        return False
    far = np.asarray(survey.density.visit(anchor).values) + 1e6 * np.concatenate([weights, -weights])
    return not np.isfinite(survey.density.unconstrain(far)).all(axis=1).any()


def _formula(weights: np.ndarray, names: list[str]) -> str:
    terms = []
    for weight, name in zip(weights, names, strict=True):
        if weight:
            size = f"{abs(weight):.2g}"
            terms.append(f"{'−' if weight < 0 else '+'} {name if size == '1' else f'{size}·{name}'}")
    return " ".join(terms).removeprefix("+ ")


def _unit(weights: np.ndarray) -> np.ndarray:
    """Scale each row so that its largest weight is ±1 and its first is positive."""
    first = np.take_along_axis(weights, np.argmax(weights != 0, axis=1)[:, None], axis=1)
    return weights * np.sign(first) / np.abs(weights).max(axis=1, keepdims=True)


def _finding(survey: Survey, anchor: Position, ridge: Ridge, *, improper: bool) -> Finding:
    weights, involved = _weights(survey, anchor, ridge)
    names, weights = survey.names(involved), weights[:, involved]
    shown, labels = weights, names
    if _straighter_in_logs(survey, involved, len(weights)):
        shown = weights / np.asarray(survey.density.visit(anchor).values)[involved]
        labels = [f"log {name}" for name in names]
    direction = "; ".join(_formula(row, labels) for row in _unit(shown))
    evidence, remedy = _explain(ridge, direction, improper)
    kind: Kind = "improper_ridge" if improper else "weak_ridge"
    return Finding(kind, names, evidence, remedy, direction, pd.DataFrame(_unit(weights), columns=names))


def _hill(survey: Survey, anchor: Position, ridge: Ridge) -> str:
    direction = _finding(survey, anchor, ridge, improper=False).direction
    return (
        f"The likelihood is level along {direction}, or nearly so: the data determine only a combination of "
        "these parameters, and the priors or the bounds tell them apart. That does not trouble the sampler, "
        f"since the posterior runs that way for only {_length(ridge)} its width."
    )


def _length(ridge: Ridge) -> str:
    return f"{text.number(float(f'{ridge.length:.2g}')).removesuffix('.0')} times"


def _explain(ridge: Ridge, direction: str, improper: bool) -> tuple[str, str]:
    length = _length(ridge)
    combine = "Keep only the combination that the data determine, or fix one of these parameters."
    if improper:
        return (
            f"Neither the likelihood nor the prior falls along {direction}, so the posterior does not "
            f"exist. The ridge was followed for {length} its width. These parameters have no mean or SD, so "
            "the table leaves them blank.",
            f"{combine} Proper priors would make the posterior exist, but leave a ridge.",
        )
    shape = f"The posterior runs along {direction} for {length} its width."
    if ridge.share < _LESSER:
        return (
            f"{shape} The data supply {ridge.share:.0%} of the information in that direction. So they "
            "determine only a combination of these parameters, and each one's estimate comes from the prior.",
            f"{combine} Otherwise use priors that cover only plausible values, and report the combination.",
        )
    return (
        f"{shape} The data limit how far it runs, but can barely tell these parameters apart.",
        f"Centre any predictors, or drop one that nearly repeats another. {combine}",
    )
