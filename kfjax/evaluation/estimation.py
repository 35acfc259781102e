"""The population that a fit or a posterior estimates, and new people drawn from it.

Estimates spread more widely than the people do, by their own error, and shrunken estimates spread less. So
neither can stand in for the people.
"""

import weakref
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import stats

from kfjax.evaluation.sources import Values, parameter_sets
from kfjax.identifiability.bandits import check_model
from kfjax.inference.empirical_bayes import has_population, population_of
from kfjax.inference.fit import Options, run
from kfjax.inference.fit_result import Fit
from kfjax.models.model import Model

_GRID = 2_000
_WIDEST = 5  # SD between people, in SDs of the default prior


class Spread(NamedTuple):
    """The 95% interval of the real SD between people, as multiples of the SD that was simulated."""

    lower: float
    upper: float


STATED, UNKNOWN = Spread(1, 1), Spread(np.nan, np.nan)


class Population(NamedTuple):
    """Simulated people's parameters, how well each one's spread is known, and their origin in words."""

    values: Values
    spreads: dict[str, Spread]
    origin: str


class _Group(NamedTuple):
    """A model without symmetries, the values that everyone has under it, and `population_of` the others."""

    model: Model
    common: dict[str, float]
    table: pd.DataFrame | None


# Parameter recovery and model recovery often start from the same fit.
_GROUPS: weakref.WeakKeyDictionary[Any, _Group] = weakref.WeakKeyDictionary()


def estimated(source: Any, people: int, rng: np.random.Generator) -> Population:
    """New people like those of a fit or a posterior."""
    if not isinstance(source, Fit) and source.pooling == "partial":
        return _from_hierarchy(source, people, rng)
    model = source.model
    if model.table.is_shared.all() or getattr(source, "pooling", None) == "complete":
        values = {name: np.full(people, np.nanmedian(each)) for name, each in source.params.items()}
        return Population(values, dict.fromkeys(values, STATED), "the estimates, which everyone shares")
    if source not in _GROUPS:
        _GROUPS[source] = _group(source)
    identified, common, group = _GROUPS[source]
    if group is None:
        values = {name: np.resize(each, people) for name, each in parameter_sets(source, 1, 0)[0].items()}
        few = len(source.data.participants) < 3
        lacking = "three or more participants" if few else "a rule that has gradients and gives no NaN"
        origin = f"the estimates, which exaggerate how much people differ (correcting that takes {lacking})"
        return Population(values, dict.fromkeys(values, UNKNOWN), origin)
    values = {name: np.full(people, value) for name, value in common.items()}
    spreads, transform = dict.fromkeys(values, STATED), identified.transform
    linked = np.zeros((people, len(transform)))
    for name, row in group.iterrows():
        index = transform.names.index(name)
        sd = _median_sd(row, len(source.data.participants), transform.prior_moments[1][index])
        stratified = (rng.permutation(people) + rng.random(people)) / people
        linked[:, index] = stats.norm.ppf(stratified, row["mean"], sd)
        spreads[name] = Spread(min(row["sd_lower"] / sd, 1), max(row["sd_upper"] / sd, 1))
    values = transform.named(transform.unlink(linked)) | values
    return Population(_clipped(model, values), spreads, "the population estimated from the data")


def _clipped(model: Model, values: Values) -> Values:
    """People beyond a bound count as on it."""
    return {name: np.clip(values[name], *model.ranges[name][2:4]) for name in model.parameters}


def _group(source: Any) -> _Group:
    """A symmetry leaves the population open too, so it is first removed by fixing a typical value."""
    model, fit = source.model, source
    typical = model.transform.named(model.transform.from_standard(np.zeros(len(model.parameters))))
    fixed = {name: float(typical[name]) for name in source.identifiability.remedy}
    model = model.fix(**fixed)
    if not has_population(model, len(source.data.participants)):
        return _Group(model, {}, None)
    if fixed or not isinstance(source, Fit):
        fit = run(model, source.data, check_model(model, source.data), Options("map"))
    shared = np.array(model.parameters)[model.table.is_shared]
    common = fixed | {name: np.nanmedian(fit.params[name]) for name in shared}
    return _Group(model, common, population_of(fit))


def _median_sd(group: pd.Series, people: int, prior_sd: float) -> float:
    """The posterior median of the SD between people, σ, under a half-normal prior (Gelman 2006).

    Where people differ little, the likelihood's maximum is often 0, and a mode that avoids 0 is too large.
    The likelihood is that of n estimates with the variance σ² + e², whose maximum and upper limit are the
    group's: n·(σ̂² + e²)/(σ² + e²) is χ² with n − 1 degrees of freedom.
    """
    best, upper = group["sd_ml"] ** 2, min(group["sd_upper"], 1e3 * prior_sd) ** 2
    ratio = people / stats.chi2.ppf(0.025, people - 1)
    error = max((upper - ratio * best) / (ratio - 1), 0)
    sd = np.linspace(0, min(2 * np.sqrt(upper), _WIDEST * prior_sd + 2 * np.sqrt(best)), _GRID + 1)[1:]
    total = sd**2 + error
    log_density = -((people - 1) * np.log(total) + people * (best + error) / total) / 2
    log_density += stats.halfnorm.logpdf(sd, scale=prior_sd)
    cumulative = np.cumsum(np.exp(log_density - log_density.max()))
    return float(np.interp(0.5, cumulative / cumulative[-1], sd))


def _from_hierarchy(posterior: Any, people: int, rng: np.random.Generator) -> Population:
    """New people under the group's posterior medians. They take the real people's covariates in turn."""
    joint, model = posterior.numpyro_model.joint, posterior.model
    draws = {site.name: np.concatenate(posterior.values[site.name]) for site in joint.group_sites}
    medians = {name: np.median(each, axis=0) for name, each in draws.items()}
    studies = []
    with jax.enable_x64(True):
        for _ in range(-(-people // len(posterior.data.participants))):
            offsets = {term.offset.name: rng.standard_normal(term.offset.shape) for term in joint.terms}
            studies.append(jax.device_get(joint.params(medians | offsets)))
    values = {name: np.concatenate([each[name] for each in studies])[:people] for name in model.parameters}

    def sds(sites: Values) -> np.ndarray:
        """Each parameter's SD between people, on its link's scale, as draws × parameters."""
        explained = np.var(sum(term.mean(sites, term.design) for term in joint.terms), axis=-2)
        rest = (
            np.outer(sites[term.sigma.name] ** 2, np.sum(term.loadings**2, axis=0)) for term in joint.terms
        )
        return np.sqrt(explained + sum(rest))

    spreads = dict.fromkeys(model.parameters, STATED)
    if joint.terms:
        limits = np.quantile(sds(draws), [0.025, 0.975], axis=0).T
        for name, (lower, upper), sd in zip(joint.names, limits, sds(medians)[0], strict=True):
            spreads[name] = Spread(min(lower / sd, 1), max(upper / sd, 1)) if sd else STATED
    return Population(_clipped(model, values), spreads, "the posterior's group distribution")
