"""A posterior in the form that `kf.diagnose` examines, with the faults that its model's symmetries prove."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from kfjax.bayes.mcmc.kernels import MAX_TREE_DEPTH
from kfjax.bayes.numpyro_model import Hierarchy
from kfjax.identifiability.symmetries import Symmetry
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.inference.diagnosis.findings import Finding
from kfjax.models.site_names import PARTIAL_CORRELATION, site_name
from kfjax.population.draws import PopulationDraws


def build_evidence(
    hierarchy: Hierarchy, draws: PopulationDraws, group: Mapping[str, Any], statistics: dict[str, np.ndarray]
) -> Evidence:
    """`group` and `statistics` are those of the `Posterior`."""
    joint, participants = hierarchy.joint, draws.data.participants
    shared = {site.name: draws.values[site_name("group", site.name)] for site in joint.shared}
    labels = {site: list(axes.values()) for site, (_, axes) in group.items()}
    labels |= {term.site("offset"): [participants, *labels[term.site("mu")]] for term in draws.terms}
    labels |= {site.name: [participants] for site in joint.unpooled}
    if draws.correlated:
        labels[PARTIAL_CORRELATION] = [_partial_correlation_labels([term.name for term in draws.terms])]
    symmetries = draws.identifiability.symmetries
    return Evidence(
        hierarchy,
        {**draws.values, **shared},
        statistics=statistics,
        max_tree_depth=MAX_TREE_DEPTH,
        sites=[site.name for site in joint.group_sites] if joint.random_effects else None,
        known=[(_to_finding(symmetry), _sites_involved(draws, symmetry)) for symmetry in symmetries],
        labels=labels,
    )


def _partial_correlation_labels(names: list[str]) -> list[str]:
    """Such as `b, c | a`, for the correlation of b and c given a."""
    return [
        f"{names[i]}, {names[j]}" + (f" | {', '.join(names[:i])}" if i else "")
        for i, j in itertools.combinations(range(len(names)), 2)
    ]


def _to_finding(symmetry: Symmetry) -> Finding:
    remedy = f"Fix {symmetry.pivot}={symmetry.value:g}, as model.identified() does."
    if symmetry.kind == "no_effect":
        return Finding("prior_only", [symmetry.pivot], f"{symmetry} So its posterior is its prior.", remedy)
    evidence = f"{symmetry} The data cannot tell such values apart, so only the priors choose among them."
    return Finding("weak_ridge", list(symmetry.parameters), evidence, remedy, _direction(symmetry) or None)


def _direction(symmetry: Symmetry) -> str:
    """The ridge as a signed sum, such as `log(a) − 0.5 log(b)`."""
    text = ""
    for name, weight in (symmetry.exponents or symmetry.shifts).items():
        sign = "−" if weight < 0 else "+"
        size = "" if abs(weight) == 1 else f"{abs(weight):g} "
        text += f" {sign} {size}{f'log({name})' if symmetry.exponents else name}"
    return text.removeprefix(" + ").strip()


def _sites_involved(draws: PopulationDraws, symmetry: Symmetry) -> list[str]:
    terms = [term for term in draws.terms if set(term.members) & set(symmetry.parameters)]
    return [*symmetry.parameters, *(site for term in terms for site in term.site_names)]
