"""The result of a diagnosis."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from kfjax.inference.diagnosis import plots
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT, Convergence
from kfjax.storage.result import Record, Result
from kfjax.utils import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal["improper_ridge", "weak_ridge", "multimodal", "unbounded_density", "prior_only"]
TITLES = {
    "improper_ridge": "Improper ridge",
    "weak_ridge": "Weak ridge",
    "multimodal": "Several modes",
    "unbounded_density": "Unbounded density",
    "prior_only": "Posterior equal to the prior",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Finding(Record):
    """One fault of a posterior.

    Attributes:
        parameters: Those that it concerns, such as `lambda1` or `mu[0]`.
        direction: For a ridge, the way that it runs. `a − b` means that a rises by as much as b falls.
        points: A column for each of `parameters`. A ridge has a row of weights for each direction, in
            natural units at a typical draw. Modes have a row each.
    """

    saved_as: ClassVar[str] = "finding"

    kind: Kind
    parameters: list[str]
    evidence: str
    remedy: str
    direction: str | None = None
    points: pd.DataFrame | None = None

    @property
    def title(self) -> str:
        return f"{TITLES[self.kind]}: {text.listing(self.parameters)}"

    def __str__(self) -> str:
        return text.summary(self.title, self.evidence, f"Remedy: {self.remedy}")

    __repr__ = __str__


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """What `kf.diagnose` found.

    Attributes:
        findings: Empty for a healthy posterior.
        table: Each parameter's `mean`, `sd`, `contraction`, `prior_sensitivity` and `likelihood_sensitivity`.
        convergence: The checks of the chains that the findings rest on.
        draws: Of the parameters in `table`, in natural units.
        notes: What is no fault of the posterior, such as a hill, or a chain stuck where it has no mass.
    """

    saved_as: ClassVar[str] = "diagnosis"

    findings: list[Finding]
    table: pd.DataFrame
    convergence: Convergence
    draws: Float[np.ndarray, "chains draws parameters"]
    notes: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        if self.findings:
            verdict = f"Diagnosis: {text.count(len(self.findings), 'finding')}"
        elif (self.convergence.table["r_hat"] > COVERED_R_HAT).any():
            verdict = "Diagnosis: inconclusive, since the chains have not covered the posterior"
        else:
            verdict = "Diagnosis: no ridge, second mode, unbounded density or uninformed parameter was found"
        head = text.summary(verdict, self.table, *self.notes)
        return "\n\n".join([head, *map(str, self.findings), str(self.convergence)])

    def plot(self) -> "Figure":
        """The draws behind each finding, coloured by chain, and each parameter's contraction."""
        return plots.overview(self)
