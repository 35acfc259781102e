"""Build the joint density that a model, a kind of pooling and some effects describe."""

import itertools
from typing import Any

import numpy as np
from scipy.linalg import helmert

from kfjax.data.dataset import Data
from kfjax.inference.sampling.effects import Effects, refuse_confounded
from kfjax.inference.sampling.joint import Joint, Term
from kfjax.inference.sampling.likelihood import Likelihood
from kfjax.inference.sampling.links import Link
from kfjax.inference.sampling.scaling import Scaling
from kfjax.inference.sampling.sites import Site
from kfjax.models import names
from kfjax.models.model import Model
from kfjax.models.parameters import LIMITS


def assemble(model: Model, data: Data, pooling: str, effects: dict[str, Effects], mesh: Any = None) -> Joint:
    families = pooled_families(model, pooling)
    terms = [
        term
        for family, members in families.items()
        for term in _terms(model, data, family, members, names.setting(effects, family))
    ]
    links: dict[str, Link] = {}
    shared: list[Site] = []
    separate: list[Site] = []
    for name in model.parameters:
        links[name] = link = link_of(model, name)
        if not any(name in members for members in families.values()):
            common = pooling == "complete" or is_shared(model, name)
            shape = () if common else (len(data.participants),)
            site = Site.normal(name, shape, *_moments(model, name), link)
            site = site.under(names.setting(model.priors, name))
            links[name] = site.link
            (shared if common else separate).append(site)
    personal = [all(site.name != name for site in shared) for name in links]
    scaling = Scaling.of(model, list(links.values()), personal)
    return Joint(terms, shared, separate, scaling, Likelihood.of(model, data, mesh), tuple(links))


def is_shared(model: Model, name: str) -> bool:
    return bool({name, names.base(name)} & set(model.shared))


def link_of(model: Model, name: str) -> Link:
    """Onto the values that a parameter can take, within any bounds that the user has set."""
    limits, bounds = LIMITS[model.declared[names.base(name)].support], names.setting(model.bounds, name)
    return Link(*(limits if bounds is None else np.where(np.isnan(bounds), limits, bounds)))


def pooled_families(model: Model, pooling: str) -> dict[str, list[str]]:
    """The parameters that have a group distribution, with the levels of one condition kept together."""
    pooled = [name for name in model.parameters if pooling == "partial" and not is_shared(model, name)]
    families: dict[str, list[str]] = {}
    for base, group in itertools.groupby(pooled, names.base):
        members = list(group)
        alike = len({link_of(model, name).formula("") for name in members}) == 1
        together = base in dict(model.varied) and len(members) > 1 and alike
        families |= {base: members} if together else {name: [name] for name in members}
    return families


def _moments(model: Model, name: str) -> tuple[np.ndarray, np.ndarray]:
    typical = model.ranges[name]
    return link_of(model, name).moments(float(typical.typical_lower), float(typical.typical_upper))


def _terms(model: Model, data: Data, family: str, members: list[str], effects: Effects | None) -> list[Term]:
    count, (center, spread) = len(data.participants), _moments(model, members[0])
    columns = tuple(model.parameters.index(name) for name in members)
    axes = np.eye(len(model.parameters))[list(columns)]
    # With these weights, a person's difference between any two levels has the SD sigma. For two levels, the
    # shift is the second less the first.
    shifts = -helmert(len(members)) / np.sqrt(2)
    if effects is not None:
        _refuse_confounded(model, data, members, shifts, effects)

    def term(suffix: str, loadings: np.ndarray, mean: Any, variation: Any) -> Term:
        name, shape = family + suffix, (len(loadings),) * (len(loadings) > 1)

        def own(site: Site) -> Site:
            return site.under(names.setting(model.group_priors, site.name))

        effect = None
        if effects is not None:
            scale = (spread / effects.steps).reshape(-1, *[1] * len(shape))
            effect = own(Site.normal(f"effect_{name}", (len(effects.terms), *shape), 0, scale))
        return Term(
            own(Site.normal(f"mu_{name}", shape, mean, spread)),
            own(Site.half_normal(f"sigma_{name}", variation)),
            effect,
            Site.normal(f"offset_{name}", (count, *shape), 0, 1),
            None if effects is None else effects.matrix,
            loadings,
            columns,
        )

    average = term("", axes.sum(axis=0, keepdims=True), center, spread)
    return [average, term("_shift", shifts @ axes, 0, spread / 2)] if len(members) > 1 else [average]


def _refuse_confounded(
    model: Model, data: Data, members: list[str], shifts: np.ndarray, effects: Effects
) -> None:
    """Check the terms against each other, and against the conditions that each participant met."""
    between = np.column_stack([np.ones(len(effects.matrix)), effects.matrix])
    within = np.column_stack([np.ones(len(members)), shifts.T])
    met = np.column_stack([names.met(model, data, name) for name in members]).ravel()
    column = dict(model.varied).get(names.base(members[0]))
    labels = [
        " × ".join(filter(None, pair)) or "the group's mean"
        for pair in itertools.product(["", *effects.terms], ["", *[column] * len(shifts)])
    ]
    refuse_confounded(names.base(members[0]), np.kron(between, within)[met], labels)
