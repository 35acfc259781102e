"""`Fit`: every participant's estimates."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import unknown
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.delta_method import propagate
from kfjax.models.labels import labelled
from kfjax.models.model import Model
from kfjax.storage.result import Result
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHOD_NAMES = {"ml": "maximum likelihood", "map": "MAP", "em": "empirical Bayes (EM)"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """What `kf.fit` found.

    Attributes:
        model: The model with its defaults settled. Use it to fit another group on the same terms.
        table: A row for each participant: estimates, standard errors, criteria and status.
        identifiability: The structural check of the model on these data's design.
        estimates: What `params` holds, as participants × parameters. Unlike `table`, it has a value for a
            parameter that a symmetry or a flat likelihood leaves arbitrary.
        on_bound: Which estimates are on a bound, or against a region where the likelihood is NaN.
        covariance: Of each participant's estimates.
        without_error: Which estimates have no standard error, for a reason other than a symmetry.
        peaks: Each participant's best few optima, as participants × optima × parameters.
        group: The population that EM estimated.
    """

    saved_as: ClassVar[str] = "fit"

    model: Model
    data: Data
    table: pd.DataFrame
    identifiability: Identifiability
    method: str
    starts: int
    seed: int
    estimates: np.ndarray
    on_bound: pd.DataFrame
    covariance: np.ndarray
    without_error: np.ndarray
    peaks: np.ndarray
    group: pd.DataFrame | None

    @property
    def params(self) -> dict[str, np.ndarray]:
        """Each free parameter's estimates, as `kf.log_likelihood` and `kf.simulate` take them."""
        estimates = dict(zip(self.model.parameters, self.estimates.T.copy(), strict=True))
        return labelled(estimates, self.table.index)

    def scale_note(self, *, regressors: bool = False) -> str:
        return self.identifiability.scale_note(regressors=regressors)

    def restate(self, **fixed: float) -> pd.DataFrame:
        """The equivalent estimates and standard errors under another choice of fixed value.

        `fit.restate(noise_variance=16)` and `fit.restate(innovation_variance=1)` give what a study that fixed
        those would report. No probability changes, so the value must be one that a symmetry moves.
        """
        structure, moving = self.identifiability, ("scaling", "shift")
        unused = [each for each in [*structure.symmetries, structure.unit] if each and each.kind in moving]
        if not fixed:
            raise ValueError("Name the value to fix, as in fit.restate(noise_variance=16).")
        moves = []
        for name, value in fixed.items():
            if name not in [*self.model.parameters, *self.model.fixed]:
                raise ValueError(unknown("parameter", name, [*self.model.parameters, *self.model.fixed]))
            symmetry = next((each for each in unused if name in each.fixable), None)
            if symmetry is None or np.isnan(structure.anchors.get(name, 0)):
                options = (
                    listing((n for each in unused for n in each.fixable), "or") or "nothing in this model"
                )
                raise ValueError(
                    f"Another value of {name} would be a different model, so fit that model instead. The "
                    f"estimates can be restated for another value of {options}."
                )
            if not np.isfinite(value) or (symmetry.kind == "scaling" and value <= 0):
                raise ValueError(
                    f"{name} must be restated at a finite number, above 0 for a scale, not {value}."
                )
            unused.remove(symmetry)
            moves.append((symmetry, name, float(value)))

        def restated(params: dict[str, Any]) -> dict[str, Any]:
            params = params | {
                name: np.full(len(self.table), value) for name, value in structure.anchors.items()
            }
            for symmetry, name, value in moves:
                params = symmetry.moved(params, name, value) | {name: np.full(len(self.table), value)}
            return {
                name: value for name, value in params.items() if not np.isnan(structure.anchors.get(name, 0))
            }

        columns = propagate(restated, self.params, self.covariance, self.without_error)
        still_entangled = {name for each in unused if each is not structure.unit for name in each.parameters}
        still_entangled |= {
            n for each in structure.symmetries if each.kind not in moving for n in each.parameters
        }
        blank = np.full(len(self.table), np.nan)
        columns |= {f"{name}{suffix}": blank for name in still_entangled for suffix in ("", "_se")}
        return pd.DataFrame(columns, index=self.table.index)

    def __str__(self) -> str:
        from kfjax.inference.fit_summary import describe

        return describe(self)

    def plot(self) -> "Figure":
        """Each parameter's estimates in rank order, with one standard error."""
        from kfjax.inference.fit_plots import estimates

        return estimates(self)

    def plot_surface(self, x: str, y: str, *, participant: Any = None, points: int = 41) -> "Figure":
        """One participant's log-likelihood over two parameters, with the others at their best.

        Other parameters that are shared stay at their estimates.
        """
        from kfjax.inference.fit_plots import surface

        return surface(self, x, y, participant, points)
