"""Build the `HierarchicalModel` for a model, a kind of pooling and some effects, with its priors."""

from collections.abc import Mapping
from typing import Any

from numpyro import distributions

from kfjax.bayes.model.hierarchical_model import HierarchicalModel, RandomEffect
from kfjax.bayes.model.likelihood import Likelihood
from kfjax.bayes.model.product_reparam import ProductReparam
from kfjax.data.data import Data
from kfjax.models import names
from kfjax.models.model import Model
from kfjax.models.site_names import CORRELATION
from kfjax.models.transforms import Link
from kfjax.population.between import check_design
from kfjax.population.effects import Effects
from kfjax.population.lkj import partial_correlation_site
from kfjax.population.priors import EFFECT_SCALE, LKJ_CONCENTRATION, MEAN_SCALE, SD_SCALE, SHIFT_SD_SCALE
from kfjax.population.sites import Site
from kfjax.population.terms import Term, build_terms

# By site, the `loc` and `scale` of a normal on the linked scale, or of a half-normal for a sigma.
# The correlations have LKJ's `concentration`.
Priors = dict[str, dict[str, float]]


def build_model(
    model: Model,
    data: Data,
    pooling: str,
    effects: dict[str, Effects],
    mesh: Any = None,
    *,
    correlated: bool = False,
    priors: Priors | None = None,
) -> HierarchicalModel:
    """A site takes the user's prior from `model`, or else that in `priors`, by default `default_priors`.

    With a `mesh`, the likelihood is split among its devices.
    """
    table, n_participants = model.table, len(data.participants)
    terms = build_terms(table, pooling, effects, correlated=correlated)
    priors = priors or default_priors(model, pooling, effects, correlated=correlated)
    for term in terms:
        if term.design is not None and not term.shift:
            check_design(model, data, term, term.effects(effects))
    random_effects = [
        _build_random_effect(
            term,
            term.effects(effects),
            n_participants,
            priors,
            table[term.members[0]].applicable(model.group_priors),
        )
        for term in terms
    ]
    pooled, links = {name for term in terms for name in term.members}, {}
    shared: dict[str, Site] = {}
    separate: dict[str, Site] = {}
    for row in table.free:
        links[row.name] = row.link
        if row.name not in pooled:
            is_shared = pooling == "complete" or row.scope == "shared"
            prior, shape = priors[row.name], () if is_shared else (n_participants,)
            site = Site.normal(row.name, shape, prior["loc"], prior["scale"], row.link).with_prior(row.prior)
            links[row.name] = site.link  # a user's prior may have a narrower support
            (shared if is_shared else separate)[row.name] = site
    return HierarchicalModel(
        random_effects=random_effects,
        shared=list(shared.values()),
        unpooled=list(separate.values()),
        links=list(links.values()),
        product_reparam=ProductReparam.of(
            model, list(links.values()), [name not in shared for name in links]
        ),
        likelihood=Likelihood.of(model, data, mesh),
        names=tuple(links),
        partial_correlation=(
            partial_correlation_site(len(terms), lkj_concentration(model, priors)) if correlated else None
        ),
    )


def default_priors(
    model: Model, pooling: str, effects: dict[str, Effects], *, correlated: bool = False
) -> Priors:
    """The priors of `population/priors.py` by site. An effect's scale multiplies its design's covariance."""
    table = model.table
    terms, moments = build_terms(table, pooling, effects, correlated=correlated), {}
    for row in table.free:
        moments[row.name] = _moments(row.link, row.range)
    pooled = {name for term in terms for name in term.members}
    priors = {name: (m, MEAN_SCALE * s) for name, (m, s) in moments.items() if name not in pooled}
    for term in terms:
        m, s = moments[term.members[0]]
        priors[term.site("mu")] = 0.0 if term.shift else m, MEAN_SCALE * s
        priors[term.site("sigma")] = 0.0, (SHIFT_SD_SCALE if term.shift else SD_SCALE) * s
        if term.design is not None:
            priors[term.site("effect")] = 0.0, EFFECT_SCALE * s
    normals = {site: {"loc": loc, "scale": scale} for site, (loc, scale) in priors.items()}
    return normals | ({CORRELATION: {"concentration": LKJ_CONCENTRATION}} if correlated else {})


def lkj_concentration(model: Model, priors: Priors | None) -> float:
    """That of the user's prior of the correlations, or else that in `priors`, or else the default."""
    if (stated := model.group_priors.get(CORRELATION)) is not None:
        return float(stated.concentration)
    return priors[CORRELATION]["concentration"] if priors else LKJ_CONCENTRATION


def is_centred_normal(prior: Any) -> bool:
    return isinstance(prior, distributions.Normal) and float(prior.loc) == 0


def _moments(link: Link, values: Any) -> tuple[float, float]:
    """m and s of the normal that puts 95% of the linked values on the typical part of this `Range`."""
    mean, sd = link.moments(float(values.typical_lower), float(values.typical_upper))
    return float(mean), float(sd)


def _build_random_effect(
    term: Term, effects: Effects | None, n_participants: int, priors: Priors, stated: Mapping[str, Any]
) -> RandomEffect:
    mu, sigma, effect = term.site("mu"), term.site("sigma"), term.site("effect")
    mean = Site.normal(mu, term.shape, priors[mu]["loc"], priors[mu]["scale"])
    coefficients = None
    if effects is not None:
        coefficients = _build_effect(term, effects, priors[effect]["scale"], names.lookup(stated, effect))
    return RandomEffect(
        term=term,
        mu=mean.with_prior(names.lookup(stated, mu)),
        sigma=Site.half_normal(sigma, priors[sigma]["scale"]).with_prior(names.lookup(stated, sigma)),
        effect=coefficients,
        offset=Site.normal(term.site("offset"), (n_participants, *term.shape), 0, 1),
    )


def _build_effect(term: Term, effects: Effects, scale: float, stated: Any) -> Site:
    """A user's Normal(0, sd) is made exchangeable among groups. Any other serves each coefficient alone."""
    name, shape = term.site("effect"), (len(effects.terms), *term.shape)
    if effects.stated_covariance is not None and is_centred_normal(stated):
        return Site.correlated(name, shape, float(stated.scale) ** 2 * effects.stated_covariance)
    return Site.correlated(name, shape, scale**2 * effects.covariance).with_prior(stated)
