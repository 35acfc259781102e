"""Build the joint density that a model, a kind of pooling and some effects describe."""

import itertools
from typing import Any

import numpy as np
from numpyro import distributions

from kfjax.bayes.model.hierarchical_model import HierarchicalModel, RandomEffect
from kfjax.bayes.model.likelihood import Likelihood
from kfjax.bayes.model.product_reparam import ProductReparam
from kfjax.data.data import Data
from kfjax.models import names
from kfjax.models.influence import level_observed
from kfjax.models.model import Model
from kfjax.models.transforms import Link
from kfjax.population.effects import Effects, refuse_confounded
from kfjax.population.exchangeable import level_contrasts
from kfjax.population.sites import Site

Priors = dict[
    str, dict[str, float]
]  # by site, the `loc` and `scale` of a normal, or of a sigma's half-normal


def build_model(
    model: Model,
    data: Data,
    pooling: str,
    effects: dict[str, Effects],
    mesh: Any = None,
    *,
    priors: Priors | None = None,
) -> HierarchicalModel:
    """`priors`, by default `default_priors`, serve the sites for which the model holds none of the user's."""
    families, priors = pooled_families(model, pooling), priors or default_priors(model, pooling, effects)
    terms = [
        term
        for family, members in families.items()
        for term in _terms(model, data, family, members, names.lookup(effects, family), priors)
    ]
    links: dict[str, Link] = {}
    shared: list[Site] = []
    separate: list[Site] = []
    for name in model.parameters:
        links[name] = link = model.table[name].link
        if not any(name in members for members in families.values()):
            common = pooling == "complete" or model.table[name].scope == "shared"
            shape = () if common else (len(data.participants),)
            site = Site.normal(name, shape, priors[name]["loc"], priors[name]["scale"], link)
            site = site.under(model.table[name].prior)
            links[name] = site.link
            (shared if common else separate).append(site)
    personal = [all(site.name != name for site in shared) for name in links]
    scaling = ProductReparam.of(model, list(links.values()), personal)
    return HierarchicalModel(terms, shared, separate, scaling, Likelihood.of(model, data, mesh), tuple(links))


def pooled_families(model: Model, pooling: str) -> dict[str, list[str]]:
    """The parameters that have a group distribution, with the levels of one condition kept together."""
    pooled = [
        name for name in model.parameters if pooling == "partial" and model.table[name].scope != "shared"
    ]
    families: dict[str, list[str]] = {}
    for base, group in itertools.groupby(pooled, names.base):
        members = list(group)
        alike = len({model.table[name].link.formula("") for name in members}) == 1
        one_arm = (
            len({model.table[name].stem for name in members}) == 1
        )  # a bias has levels for each of several arms
        together = model.table[base].column is not None and len(members) > 1 and alike and one_arm
        families |= {base: members} if together else {name: [name] for name in members}
    return families


def default_priors(model: Model, pooling: str, effects: dict[str, Effects]) -> Priors:
    """Each site's prior on the link's scale. An effect's scale multiplies its design's `covariance`."""
    families = pooled_families(model, pooling)
    pooled = set().union(*families.values())
    found = {name: _moments(model, name) for name in model.parameters if name not in pooled}
    for family, members in families.items():
        center, spread = _moments(model, members[0])
        terms = {family: (center, spread)}
        if len(members) > 1:
            terms[f"{family}_shift"] = 0.0, spread / 2
        for name, (mean, variation) in terms.items():
            found |= {f"mu_{name}": (mean, spread), f"sigma_{name}": (0.0, variation)}
            if names.lookup(effects, family) is not None:
                # Two groups may lie at opposite ends of the typical range, which is 2 × 1.96 spreads wide.
                found[f"effect_{name}"] = 0.0, 2 * spread
    return {site: {"loc": loc, "scale": scale} for site, (loc, scale) in found.items()}


def _moments(model: Model, name: str) -> tuple[float, float]:
    typical = model.ranges[name]
    mean, sd = model.table[name].link.moments(float(typical.typical_lower), float(typical.typical_upper))
    return float(mean), float(sd)


def _terms(
    model: Model, data: Data, family: str, members: list[str], effects: Effects | None, priors: Priors
) -> list[RandomEffect]:
    count = len(data.participants)
    columns = tuple(model.parameters.index(name) for name in members)
    axes = np.eye(len(model.parameters))[list(columns)]
    # With these weights, a person's difference between any two levels has the SD sigma. For two levels, the
    # shift is the second less the first.
    shifts = level_contrasts(len(members))
    if effects is not None:
        _refuse_confounded(model, data, members, shifts, effects)

    def term(suffix: str, loadings: np.ndarray) -> RandomEffect:
        name, shape = family + suffix, (len(loadings),) * (len(loadings) > 1)

        def own(site: Site) -> Site:
            return site.under(names.lookup(model.group_priors, site.name))

        effect = None
        if effects is not None:
            site = f"effect_{name}"
            effect = _effect(
                site, shape, effects, priors[site]["scale"], names.lookup(model.group_priors, site)
            )
        return RandomEffect(
            own(Site.normal(f"mu_{name}", shape, priors[f"mu_{name}"]["loc"], priors[f"mu_{name}"]["scale"])),
            own(Site.half_normal(f"sigma_{name}", priors[f"sigma_{name}"]["scale"])),
            effect,
            Site.normal(f"offset_{name}", (count, *shape), 0, 1),
            None if effects is None else effects.matrix,
            loadings,
            columns,
        )

    average = term("", axes.sum(axis=0, keepdims=True))
    return [average, term("_shift", shifts @ axes)] if len(members) > 1 else [average]


def _effect(name: str, shifts: tuple[int, ...], effects: Effects, scale: float, prior: Any) -> Site:
    shape = (len(effects.terms), *shifts)
    if effects.stated_covariance is not None and is_centred_normal(prior):
        return Site.correlated(name, shape, float(prior.scale) ** 2 * effects.stated_covariance)
    return Site.correlated(name, shape, scale**2 * effects.covariance).under(prior)


def is_centred_normal(prior: Any) -> bool:
    return isinstance(prior, distributions.Normal) and float(prior.loc) == 0


def _refuse_confounded(
    model: Model, data: Data, members: list[str], shifts: np.ndarray, effects: Effects
) -> None:
    """Check the terms against each other, and against the conditions that each participant met."""
    between = np.column_stack([np.ones(len(effects.matrix)), effects.matrix])
    within = np.column_stack([np.ones(len(members)), shifts.T])
    met = np.column_stack([level_observed(model, data, name) for name in members]).ravel()
    column = model.table[members[0]].column
    labels = [
        " × ".join(filter(None, pair)) or "the group's mean"
        for pair in itertools.product(["", *effects.terms], ["", *[column] * len(shifts)])
    ]
    refuse_confounded(names.base(members[0]), np.kron(between, within)[met], labels)
