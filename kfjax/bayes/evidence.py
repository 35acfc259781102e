"""A posterior as `kf.diagnose` examines it, with the faults that its model's symmetries prove."""

from typing import TYPE_CHECKING, Any

from kfjax.bayes.mcmc.kernels import MAX_TREE_DEPTH
from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.identifiability.symmetries import Symmetry
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.inference.diagnosis.findings import Finding

if TYPE_CHECKING:
    from kfjax.bayes.posterior import Posterior


def evidence(posterior: "Posterior") -> Evidence:
    if posterior.method != "nuts":
        raise ValueError(
            "A variational fit is only an approximation, which hides the faults that kf.diagnose looks for. "
            'Sample with method="nuts" first.'
        )
    hierarchy = posterior.numpyro_model
    joint = hierarchy.joint
    draws = posterior.values | {site.name: posterior.values[f"group_{site.name}"] for site in joint.shared}
    return Evidence(
        hierarchy,
        draws,
        statistics=posterior.statistics,
        max_tree_depth=MAX_TREE_DEPTH,
        sites=[site.name for site in joint.group_sites] if joint.terms else None,
        known=[(_finding(each), _sites(joint, each)) for each in posterior.identifiability.symmetries],
        labels=_labels(posterior, joint),
    )


def _labels(posterior: "Posterior", joint: HierarchicalModel) -> dict[str, list[Any]]:
    """Each site's axes, by the participants' own labels and the names of terms and levels."""
    people = posterior.data.participants
    labels = {name: list(axes.values()) for name, (_, axes) in posterior.group.items()}
    labels |= {term.offset.name: [people, *labels[term.mu.name]] for term in joint.terms}
    return labels | {site.name: [people] for site in joint.separate}


def _finding(symmetry: Symmetry) -> Finding:
    remedy = f"Fix {symmetry.pivot}={symmetry.value:g}, as model.identified() does."
    if symmetry.kind == "no_effect":
        return Finding("prior_only", [symmetry.pivot], f"{symmetry} So its posterior is its prior.", remedy)
    weights, direction = symmetry.exponents or symmetry.shifts, ""
    for name, weight in weights.items():
        size = "" if abs(weight) == 1 else f"{abs(weight):g} "
        direction += f" {'+−'[weight < 0]} {size}{f'log({name})' if symmetry.exponents else name}"
    evidence = f"{symmetry} The data cannot tell such values apart, so only the priors choose among them."
    direction = direction.removeprefix(" + ").strip()
    return Finding("weak_ridge", list(symmetry.parameters), evidence, remedy, direction or None)


def _sites(joint: HierarchicalModel, symmetry: Symmetry) -> list[str]:
    terms = [term for term in joint.terms if {joint.names[i] for i in term.columns} & {*symmetry.parameters}]
    return [*symmetry.parameters, *(site.name for term in terms for site in term.group_sites)]
