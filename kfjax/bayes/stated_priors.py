"""Refuse a user's prior that would play no part, or whose meaning would depend on the order of the levels.

A prior for a parameter that was then fixed is simply overruled, so that one model can be nested in another.
"""

from typing import TYPE_CHECKING

from kfjax.bayes import groups
from kfjax.bayes.model.assembly import is_centred_normal
from kfjax.models import names
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from kfjax.bayes.numpyro_model import Hierarchy


def check(hierarchy: "Hierarchy") -> None:
    _refuse_individual_priors(hierarchy)
    _refuse_unused_group_priors(hierarchy)
    _refuse_dependence_on_order(hierarchy)


def _refuse_individual_priors(hierarchy: "Hierarchy") -> None:
    joint = hierarchy.joint
    for term in joint.terms:
        for column in term.columns:
            if names.lookup(hierarchy.model.priors, name := joint.names[column]) is not None:
                raise ValueError(
                    f"model.prior gives {name} a prior, but under partial pooling each person's prior is the "
                    "group's distribution, which is estimated. To give every person your prior, pass "
                    'pooling="none". If it is about the group, replace it with '
                    f"model.group_prior({term.mu.name}=..., {term.sigma.name}=...), for the mean and SD of "
                    f"{groups.subject(joint, term)}. For one value that everyone has, add "
                    f"model.share({name!r})."
                )


def _refuse_unused_group_priors(hierarchy: "Hierarchy") -> None:
    model, joint = hierarchy.model, hierarchy.joint
    sites = [site.name for term in joint.terms for site in term.group_sites]
    for site in model.group_priors:
        role, _, name = site.partition("_")
        if names.base(name) not in model.declared:
            name = name.removesuffix("_shift")
        members = [each for each in model.parameters if name in (each, names.base(each))]
        if (
            site in {*sites, *map(names.base, sites)}
            or name in model.fixed
            or names.base(name) in model.fixed
        ):
            continue
        if name == names.base(name) and not members:  # each of its levels is fixed
            continue
        pooled = [term for term in joint.terms if {joint.names[i] for i in term.columns} & {*members}]
        if hierarchy.pooling != "partial":
            reason = (
                f'pooling="{hierarchy.pooling}" has no group distribution. Pass pooling="partial", or '
                f"replace that prior with model.prior({name}=...), in natural units"
            )
        elif members and not pooled:
            reason = (
                f"{name} is shared, so it has no group distribution. Leave it out of model.share, or replace "
                f"that prior with model.prior({name}=...), in natural units"
            )
        elif role == "effect" and all(term.effect is None for term in pooled):
            reason = f'{name} has no effects. Pass effects={{"{name}": "~ group"}}, or leave that prior out'
        else:
            reason = f"this model has no such quantity. It has {listing(sites, limit=20)}"
        raise ValueError(f"model.group_prior gives {site} a prior, but {reason}.")


def _refuse_dependence_on_order(hierarchy: "Hierarchy") -> None:
    """Only a normal around 0 can be the same for every pair of three or more levels."""
    model, joint, data = hierarchy.model, hierarchy.joint, hierarchy.data
    for term in joint.terms:
        for site in filter(None, (term.mu, term.effect)):
            prior = names.lookup(model.group_priors, site.name)
            if prior is None or is_centred_normal(prior):
                continue
            if site is term.effect:
                effects = groups.effects_of(hierarchy.effects, joint, term)
                if effects.stated_covariance is not None:
                    raise ValueError(
                        f"With {effects.formula!r}, this prior for {site.name} would depend on which group "
                        "comes first. Give Normal(0, sd), which treats all groups alike. Or name the group "
                        "that the others are measured from, as in C(group, contr.treatment('control'))."
                    )
            if term.mu.shape:
                column = str(model.table[joint.names[term.columns[0]]].column)
                if not getattr(data.study.table[data.find(column)].dtype, "ordered", False):
                    raise ValueError(
                        f"This prior for {site.name} would depend on the order of the levels of {column!r}. "
                        "Give Normal(0, sd), which treats all levels alike. Or state the order, by making "
                        "that column a pandas.Categorical with ordered=True."
                    )
