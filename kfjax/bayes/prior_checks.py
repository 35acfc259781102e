"""Refuse a user's prior that would play no part, or whose meaning would depend on the order of the levels.

A prior for a parameter that was then fixed is simply overruled, so that one model can be nested in another.
"""

from collections.abc import Mapping
from typing import Any

from kfjax.bayes.model.assembly import is_centred_normal
from kfjax.data.data import Data
from kfjax.models import names
from kfjax.models.model import Model
from kfjax.models.site_names import CORRELATION, parse_site
from kfjax.population.effects import Effects
from kfjax.population.terms import Term, build_terms
from kfjax.utils.text import listing


def check_priors(
    model: Model, data: Data, pooling: str, effects: Mapping[str, Effects], *, correlated: bool
) -> None:
    """Raise a `ValueError` that names the prior, and the call that would use it."""
    terms = build_terms(model.table, pooling, effects, correlated=correlated)
    for term in terms:
        _check_no_individual_prior(model, term)
    for site in model.group_priors:
        if site == CORRELATION:
            _check_correlation_prior(model.group_priors[site], terms, correlated)
        elif reason := _why_unused(model, pooling, terms, site):
            raise ValueError(f"model.group_prior gives {site} a prior, but {reason}.")
    for term in terms:
        _check_order_is_irrelevant(model, data, term, term.effects(effects))


def _check_correlation_prior(prior: Any, terms: list[Term], correlated: bool) -> None:
    if not correlated:
        raise ValueError(
            f"model.group_prior gives {CORRELATION} a prior, but the group has no correlations. "
            "Pass correlated=True, or leave that prior out."
        )
    if prior.dimension != len(terms):
        raise ValueError(
            f"The prior of {CORRELATION} is for {prior.dimension} parameters, and there are {len(terms)}: "
            f"{listing([term.name for term in terms], limit=20)}. Write LKJ({len(terms)}, concentration)."
        )


def _check_no_individual_prior(model: Model, term: Term) -> None:
    table = model.table
    for name in term.members:
        if table[name].prior is not None:
            raise ValueError(
                f"model.prior gives {name} a prior, but under partial pooling each person's prior is the "
                "group's distribution, which is estimated. To give every person your prior, pass "
                'pooling="none". If it is about the group, replace it with '
                f"model.group_prior({term.site('mu')}=..., {term.site('sigma')}=...), for the mean and SD of "
                f"{term.describe(table)}. For one value that everyone has, add model.share({name!r})."
            )


def _why_unused(model: Model, pooling: str, terms: list[Term], site: str) -> str:
    """Why the group prior for `site` would play no part. Empty if it is used, or overruled by `fix`."""
    sites = [name for term in terms for name in term.site_names]
    kind, family, _ = parse_site(site, model.declared)
    table = model.table
    free = {row.name for row in table.matching(family) if row.scope not in ("fixed", "tied")}
    overruled = table[family].scope == "fixed" or (family in table.declared and not free)
    if overruled or site in {*sites, *map(names.base, sites)}:
        return ""
    pooled = [term for term in terms if free & set(term.members)]
    if pooling != "partial":
        return (
            f'pooling="{pooling}" has no group distribution. Pass pooling="partial", or replace that prior '
            f"with model.prior({family}=...), in natural units"
        )
    if free and not pooled:
        return (
            f"{family} is shared, so it has no group distribution. Leave it out of model.share, or replace "
            f"that prior with model.prior({family}=...), in natural units"
        )
    if kind == "effect" and all(term.design is None for term in pooled):
        return f'{family} has no effects. Pass effects={{"{family}": "~ group"}}, or leave that prior out'
    return f"this model has no such quantity. It has {listing(sites, limit=20)}"


def _check_order_is_irrelevant(model: Model, data: Data, term: Term, effects: Effects | None) -> None:
    """Only a normal around 0 can be the same for every pair of three or more levels or groups."""
    for site in term.site_names:
        prior = names.lookup(model.group_priors, site)
        if site == term.site("sigma") or prior is None or is_centred_normal(prior):
            continue
        if site == term.site("effect") and effects is not None and effects.stated_covariance is not None:
            raise ValueError(
                f"With {effects.formula!r}, this prior for {site} would depend on which group comes first. "
                "Give Normal(0, sd), which treats all groups alike. Or name the group that the others are "
                "measured from, as in C(group, contr.treatment('control'))."
            )
        column = str(model.table[term.members[0]].column)
        if term.shape and not getattr(data.study.table[data.find(column)].dtype, "ordered", False):
            raise ValueError(
                f"This prior for {site} would depend on the order of the levels of {column!r}. Give "
                "Normal(0, sd), which treats all levels alike. Or state the order, by making that column a "
                "pandas.Categorical with ordered=True."
            )
