"""Under a symmetry: which draws only the priors decide, and the combinations that the data determine."""

from typing import TYPE_CHECKING

import numpy as np

from kfjax.bayes.model.assembly import pooled_families
from kfjax.identifiability.symmetries import Symmetry, combinations, combined
from kfjax.models.influence import level_observed
from kfjax.models.model import Model

if TYPE_CHECKING:
    from kfjax.bayes.posterior import Posterior

REASON = "not identifiable: only the priors decide it"


def undetermined(posterior: "Posterior") -> set[str]:
    """The parameters, and the group's arrays, that a symmetry moves."""
    model, structure = posterior.model, posterior.identifiability
    found = {*structure.entangled, *(f"group_{name}" for name in structure.entangled)}
    for family, members in pooled_families(model, posterior.pooling).items():
        for symmetry in structure.symmetries:
            if not set(members) & set(symmetry.parameters):
                continue
            found.add(f"mu_{family}")
            alike = _adds_a_constant(model, symmetry, members)
            if not alike:
                found |= {f"{role}_{family}_shift" for role in ("mu", "sigma", "effect")}
            # With a shared parameter in it, a symmetry moves everyone together.
            if not (alike and any(model.table[name].scope == "shared" for name in symmetry.parameters)):
                found |= {f"sigma_{family}", f"effect_{family}"}
    return found


def _adds_a_constant(model: Model, symmetry: Symmetry, members: list[str]) -> bool:
    """Whether it changes the linked value of each of these levels by the same amount."""
    weights = symmetry.exponents or symmetry.shifts
    link = model.table[members[0]].link.formula("x")
    alike = members[0] in weights and len({weights.get(name) for name in members}) == 1
    return alike and link == ("log(x)" if symmetry.exponents else "x")


def moves_difference(posterior: "Posterior", first: str, second: str) -> bool:
    """Whether a symmetry changes the difference between two levels, in natural units."""
    return any(
        {first, second} & set(each.parameters)
        and not (first in each.shifts and each.shifts[first] == each.shifts.get(second))
        for each in posterior.identifiability.symmetries
    )


def with_combinations(posterior: "Posterior") -> dict[str, np.ndarray]:
    """The draws of each parameter and then of each combination, as chain × draw × participant."""
    own = {name: posterior.values[name] for name in posterior.model.parameters}
    return own | combined(posterior.identifiability.symmetries, own)


def informed(posterior: "Posterior", name: str) -> np.ndarray:
    """For each participant, whether they met the level that a parameter or a combination is for."""
    formulas = {formula: own for own, formula in combinations(posterior.identifiability.symmetries).items()}
    return level_observed(posterior.model, posterior.data, formulas.get(name, name))
