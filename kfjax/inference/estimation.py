"""The estimates of each method: maximum likelihood, MAP, and empirical Bayes by EM (Huys et al. 2011).

Maximising over each person's own parameters biases a shared one by O(1/trials), however many people there are
(Neyman and Scott 1948). So under every method the shared parameters come from the marginal likelihood, with
the own ones integrated out over their estimated population. The own ones are then fitted given them.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from kfjax.inference import laplace
from kfjax.inference.empirical_bayes import MarginalLikelihood, Population, has_population
from kfjax.inference.objective import Prior, default_prior, prior_box
from kfjax.models.model import Model
from kfjax.optimize.bfgs import BFGS
from kfjax.optimize.multistart import Multistart, Optima
from kfjax.optimize.nested import NestedMinimizer


class Estimates(NamedTuple):
    """Everyone's optimum in `search`, under `prior` if there is one.

    Attributes:
        population: Under EM, and wherever shared parameters needed one.
    """

    search: Multistart
    optima: Optima
    prior: Prior | None
    population: Population | None
    log_evidence: np.ndarray | None


def estimate(model: Model, search: Multistart, method: str, warm: np.ndarray | None = None) -> Estimates:
    """Fit by `method`, from the starts of `search` and each person's `warm` ones."""
    shared = model.table.is_shared
    columns = np.flatnonzero(shared)
    prior = None if method == "ml" else default_prior(shared, search.count)
    if not (has_population(model, search.count) and (method == "em" or shared.any())):
        search, optima = _joint(model, search, prior, warm)
        evidence = None if prior is None else _log_evidence(search, optima, prior, shared)
        return Estimates(search, optima, prior, None, evidence)

    first = dataclasses.replace(search, box=prior_box(model.transform, search.minimizer.objective.priors))
    # These modes are only a start, and are searched for again under the population.
    rough, modes = _joint(
        model, dataclasses.replace(first, hop=None), default_prior(shared, search.count), warm
    )
    first = dataclasses.replace(first, minimizer=rough.minimizer)
    population, modes = MarginalLikelihood.of(model, first, method).estimate(modes)
    search, common = dataclasses.replace(first, box=search.box), population.common
    for drawn_in, bound in zip(first.box, search.box, strict=True):
        common = np.where(common == drawn_in[shared], bound[shared], common)
    prior = population.prior if method == "em" else prior
    if method != "em" or search.minimizer.objective.priors:
        starts = modes.peaks if warm is None else np.concatenate([modes.peaks, warm], axis=1)
        modes = search.pinned(columns, common).solve(prior, warm=starts)
    evidence = None if prior is None else _log_evidence(search, modes, prior, shared)
    return Estimates(search, modes, prior, population, evidence)


def _joint(
    model: Model, search: Multistart, prior: Prior | None, warm: np.ndarray | None
) -> tuple[Multistart, Optima]:
    """The optimum over all parameters at once, polished by BFGS in float64, and the search that does that.

    For a rule with steps, polishing settles the lapse.
    """
    columns = np.flatnonzero(model.table.is_shared)
    optima = NestedMinimizer(search, columns, prior).solve(warm)
    if search.minimizer.x64 and model.rule.smooth:
        return search, optima
    search = dataclasses.replace(
        search, minimizer=dataclasses.replace(search.minimizer, method=BFGS(), x64=True)
    )
    better = NestedMinimizer(dataclasses.replace(search, progress=None), columns, prior).solve(
        optima.x, cold=False
    )
    peaks = np.concatenate([better.x[:, None], optima.peaks[:, 1:]], axis=1)
    return search, better._replace(agreed=optima.agreed, peaks=peaks, equals=optima.equals)


def _log_evidence(search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray) -> np.ndarray:
    """Laplace's approximation, which needs the mode in the coordinates that it integrates over.

    A user's prior counts as a density in natural units for the estimate, so that is not the same mode.
    """
    linked, columns = prior._replace(jacobian=np.ones(1)), np.flatnonzero(shared)
    if search.minimizer.objective.priors:
        optima = NestedMinimizer(search, columns, linked).solve(optima.peaks)
    found = laplace.approximate(search, optima, linked, shared)
    if shared.any() and not shared.all():
        found = laplace.with_marginal_slope(search, optima, linked, shared, found)
    return laplace.within_bounds(search, found, prior).log_evidence
