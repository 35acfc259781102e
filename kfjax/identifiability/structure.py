"""`Identifiability`: the result of a structural check, and how it is put into words."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from kfjax.identifiability.symmetries import Symmetry, combinations
from kfjax.plotting import style
from kfjax.storage.result import Result
from kfjax.utils.text import count, listing, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Identifiability(Result):
    """Whether different values of the parameters always give different probabilities.

    Attributes:
        singular_values: Of the Jacobian, as shares of the largest. None where they cannot give a rank.
        unit: The scaling that a fixed variance has used up, where any other value of it would fit as well.
        anchors: The fixed values that `unit` moves, with NaN for one that is not a single number.
    """

    saved_as: ClassVar[str] = "identifiability"

    name: str
    design: str
    parameters: list[str]
    symmetries: list[Symmetry]
    singular_values: np.ndarray | None
    unit: Symmetry | None = None
    anchors: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def identifiable(self) -> bool:
        return not self.symmetries

    @property
    def rank(self) -> int:
        """How many combinations of the parameters the probabilities depend on."""
        return len(self.parameters) - len(self.symmetries)

    @property
    def entangled(self) -> list[str]:
        """The parameters that no amount of data can determine."""
        return [name for name in self.parameters if any(name in each.parameters for each in self.symmetries)]

    @property
    def combinations(self) -> list[str]:
        """Formulas in the entangled parameters that data can determine."""
        return list(combinations(self.symmetries).values())

    def combinations_of(self, names: Iterable[str]) -> list[str]:
        """The `combinations` that are made of these parameters alone."""
        among = set(names)
        among -= {name for each in self.symmetries if each.pivot not in among for name in each.parameters}
        return [formula for name, formula in combinations(self.symmetries).items() if name in among]

    @property
    def remedy(self) -> dict[str, float]:
        """The fewest values to fix so that no symmetry is left: `model.fix(**result.remedy)`."""
        return {each.pivot: each.value for each in self.symmetries}

    def explanation(self) -> str:
        """The symmetries and their remedy, in a few sentences."""
        parts = [each.sentence() for each in self.symmetries]
        parts.append(f"So no data can determine {listing(self.entangled)}.")
        if self.combinations:
            parts.append(f"They can determine {listing(self.combinations)}.")
        settings = ", ".join(f"{name}={value:g}" for name, value in self.remedy.items())
        return " ".join([*parts, f"To remove this, fix {settings}."])

    def scale_note(self, *, regressors: bool = False) -> str:
        """Which results are only relative to a fixed variance. Empty if none is."""
        if self.unit is None:
            return ""
        relative = [text for name, text in combinations([self.unit]).items() if name not in self.anchors]
        # The ratio of two fixed variances is a real assumption.
        change = "Any other value of" if len(self.anchors) == 1 else "Any common multiple of"
        note = f"{change} the fixed {listing(self.anchors)} would fit as well, with other values rescaled."
        if relative:
            note += (
                f" So the data determine only {listing(relative)}. Compare estimates between studies only "
                "where the same value was fixed."
            )
        if regressors:
            note += " Variances and uncertainties depend on it; means, gains and probabilities do not."
        return note if relative or regressors else ""

    def __str__(self) -> str:
        verdict = "identifiable" if self.identifiable else "not identifiable"
        title = f"{self.name} is {verdict}: rank {self.rank} of {count(len(self.parameters), 'parameter')}."
        choices = [
            f"Any one of {listing(each.fixable, 'or')} can be fixed"
            + (", at any value but 0." if each.kind == "scaling" else ".")
            for each in self.symmetries
            if len(each.fixable) > 1
        ]
        if self.singular_values is None:
            method = (
                f"Checked on {self.design}, by looking for parameters that can be rescaled, shifted or "
                "changed freely without changing any probability. Other kinds of trade-off could go unseen."
            )
        else:
            method = (
                f"Checked on {self.design}. The rank is the number of independent ways in which small "
                "changes of the parameters change the probabilities. It cannot see separate solutions, such "
                "as swapped labels, and does not say that your data are enough: kf.profile tests that."
            )
        return summary(
            title, "" if self.identifiable else self.explanation(), *choices, self.scale_note(), method
        )

    def plot(self) -> "Figure":
        """The Jacobian's singular values, and the parameters that each symmetry moves."""
        values = self.singular_values
        figure, axes = style.panels(1 + (values is not None), size=(4.6, 3.0))
        for index, symmetry in enumerate(self.symmetries):
            terms = symmetry.exponents or symmetry.shifts or dict.fromkeys(symmetry.parameters, 1.0)
            height, rows = 0.8 / len(self.symmetries), [self.parameters.index(name) for name in terms]
            places = np.array(rows) - 0.4 + height * (index + 0.5)
            axes[0].barh(places, list(terms.values()), height, label=symmetry.kind.replace("_", " "))
            axes[0].legend(frameon=False, fontsize=8)
        axes[0].axvline(0, color=style.GREY, lw=0.8)
        axes[0].set_yticks(range(len(self.parameters)), map(style.plain, self.parameters))
        title = "No symmetry" if self.identifiable else "Symmetries"
        axes[0].set(
            xlabel="Power or coefficient", ylim=(max(len(self.parameters), 1) - 0.5, -0.5), title=title
        )
        if values is not None:
            places = np.arange(1, len(values) + 1)
            colours = np.where(places <= self.rank, style.BLUE, style.RED)
            axes[1].scatter(places, np.maximum(values, 1e-17), c=colours)
            axes[1].set(xticks=places, xlabel="Direction", ylabel="Singular value / largest", yscale="log")
            axes[1].set(ylim=(2e-18, 5), title=f"Rank {self.rank} of {len(values)}")
        return figure
