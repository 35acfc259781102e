"""The estimates of each method: maximum likelihood, MAP, and empirical Bayes by EM (Huys et al. 2011).

| Method | Each participant's local parameters maximise |
|---|---|
| `"ml"` | The likelihood |
| `"map"` | The likelihood × the model's priors |
| `"em"` | The likelihood × the estimated population |

Maximising over the local parameters biases a shared one by O(1/trials), however many participants there are
(Neyman and Scott 1948). So under every method the shared parameters come from the marginal likelihood, with
the local ones integrated out over their estimated population. The local ones are then fitted given them.
Only where there is no population to estimate (`has_population`) are all parameters maximised together.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from kfjax.inference import laplace
from kfjax.inference.empirical_bayes import MarginalLikelihood, PopulationEstimate, has_population
from kfjax.inference.hyperparameters import Layout
from kfjax.inference.objective import Prior, default_prior, prior_box
from kfjax.models.model import Model
from kfjax.optimize.bfgs import BFGS
from kfjax.optimize.multistart import Multistart, Optima, on_bound
from kfjax.optimize.nested import NestedMinimizer


class OptimizationResult(NamedTuple):
    """Everyone's optimum in `search`, under `prior` if there is one.

    Attributes:
        population: Under EM, and wherever shared parameters needed one.
        log_evidence: Each participant's, by Laplace's approximation, wherever there is a prior.
    """

    search: Multistart
    optima: Optima
    prior: Prior | None
    population: PopulationEstimate | None
    log_evidence: np.ndarray | None


def estimate(
    model: Model,
    search: Multistart,
    method: str,
    warm: np.ndarray | None = None,
    layout: Layout | None = None,
) -> OptimizationResult:
    """Fit by `method`, from the starts of `search` and each participant's `warm` ones.

    `layout` gives the population any effects or correlations.
    """
    shared, population = model.table.is_shared, None
    prior = None if method == "ml" else default_prior(shared, search.n_rows)
    if has_population(model, search.n_rows) and (method == "em" or shared.any()):
        search, population, shared_values, optima = _estimate_population(model, search, method, warm, layout)
        prior = population.prior if method == "em" else prior
        if method != "em" or search.minimizer.objective.priors:  # otherwise they are the modes already
            starts = (
                optima.local_optima if warm is None else np.concatenate([optima.local_optima, warm], axis=1)
            )
            optima = search.fix(np.flatnonzero(shared), shared_values).solve(prior, warm=starts)
    else:
        search, optima = _maximize_jointly(model, search, prior, warm)
    log_evidence = None if prior is None else _log_evidence(search, optima, prior, shared)
    return OptimizationResult(search, optima, prior, population, log_evidence)


def _estimate_population(
    model: Model, search: Multistart, method: str, warm: np.ndarray | None, layout: Layout | None
) -> tuple[Multistart, PopulationEstimate, np.ndarray, Optima]:
    """The search, the population, the shared parameters, and everyone's mode given both.

    It works within narrower bounds, where every linked value is finite. A shared parameter that ends on one
    of those is moved out to the bound of `search`.
    """
    shared, inner_box = model.table.is_shared, prior_box(model.transform, search.minimizer.objective.priors)
    # These modes are only a start, so they need no basin hopping.
    rough = dataclasses.replace(search, box=inner_box, hop=None)
    rough, modes = _maximize_jointly(model, rough, default_prior(shared, search.n_rows), warm)
    search = dataclasses.replace(search, minimizer=rough.minimizer)
    likelihood = MarginalLikelihood.of(model, dataclasses.replace(search, box=inner_box), method, layout)
    population, modes = likelihood.estimate(modes)
    on_lower, on_upper = on_bound(population.mean, inner_box)
    shared_values = np.select([on_lower, on_upper], search.box, population.mean)[shared]
    return search, population, shared_values, modes


def _maximize_jointly(
    model: Model, search: Multistart, prior: Prior | None, warm: np.ndarray | None
) -> tuple[Multistart, Optima]:
    """The optimum over all parameters at once, and the search that last refined it.

    For a rule without gradients, BFGS still refines a free lapse, in which the likelihood is smooth.
    """
    columns = np.flatnonzero(model.table.is_shared)
    optima = NestedMinimizer(search, columns, prior).solve(warm)
    if model.smooth:
        return search, optima
    minimizer = dataclasses.replace(search.minimizer, solver=BFGS())
    search = dataclasses.replace(search, minimizer=minimizer)
    silent = dataclasses.replace(search, progress=None)
    polished = NestedMinimizer(silent, columns, prior).solve(optima.x, cold=False)
    local_optima = np.concatenate([polished.x[:, None], optima.local_optima[:, 1:]], axis=1)
    # BFGS is at rest on any plateau, so only the first search can have failed.
    polished = polished._replace(status=np.maximum(polished.status, optima.status))
    return search, polished._replace(
        n_starts_at_best=optima.n_starts_at_best, local_optima=local_optima, tied_optima=optima.tied_optima
    )


def _log_evidence(search: Multistart, optima: Optima, prior: Prior, shared: np.ndarray) -> np.ndarray:
    """Laplace's approximation, which needs the mode in the standard coordinates that it integrates over.

    The estimate takes a user's prior as a density in natural units, so with one the mode is found again.
    """
    with_jacobian = prior._replace(jacobian=np.ones(1))
    if search.minimizer.objective.priors:
        optima = NestedMinimizer(search, np.flatnonzero(shared), with_jacobian).solve(optima.local_optima)
    normal = laplace.approximate(search, optima, with_jacobian, shared)
    if shared.any() and not shared.all():
        normal = laplace.with_marginal_gradient(search, optima, with_jacobian, shared, normal)
    return laplace.truncate_to_bounds(search, normal, prior).log_evidence
