"""`kf.design`: how precisely a task would determine a model's parameters, before any data are collected."""

import bisect
import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from kfjax.errors import unknown
from kfjax.models.likelihood import Params, prepare
from kfjax.models.model import Model, as_model
from kfjax.models.scan import Scan
from kfjax.optimize.hessian import covariances
from kfjax.plotting import style
from kfjax.simulation.simulate import as_task, simulate
from kfjax.storage.result import Result
from kfjax.utils import devices
from kfjax.utils.progress import bar
from kfjax.utils.text import count, listing, summary
from kfjax.utils.validation import check_int

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FURTHEST = 1000  # times the task's length, beyond which a precision counts as out of reach


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Design(Result):
    """The expected Fisher information of one participant.

    Attributes:
        values: The parameters that it is for.
        sizes: What errors are relative to: a positive parameter's value, or a quarter of its typical range.
        cumulative: The information so far, in units of `sizes`, as trials × parameters × parameters.
    """

    saved_as: ClassVar[str] = "design"

    name: str
    values: dict[str, float]
    sizes: np.ndarray
    cumulative: np.ndarray
    simulations: int

    @property
    def information(self) -> pd.DataFrame:
        """The whole task's information matrix, in natural units."""
        names = list(self.values)
        return pd.DataFrame(self.cumulative[-1] / np.outer(self.sizes, self.sizes), names, names)

    @property
    def table(self) -> pd.DataFrame:
        """Each parameter's expected standard error. It is infinite where the task cannot determine it."""
        errors = self._errors(self.cumulative[-1])
        columns = {"value": list(self.values.values()), "se": errors * self.sizes, "relative_se": errors}
        return pd.DataFrame(columns, pd.Index(list(self.values), name="parameter"))

    @property
    def worst_direction(self) -> dict[str, float]:
        """The unit vector of relative changes that the task determines least well."""
        vector = np.linalg.eigh(self.cumulative[-1])[1][:, 0]
        return dict(
            zip(self.values, (vector * np.sign(vector[np.abs(vector).argmax()])).tolist(), strict=True)
        )

    def trials_needed(self, **errors: float) -> float:
        """The number of trials at which each named parameter has at most that standard error, or `inf`.

        Past the task's own length, information is taken to grow as it did over the second half.
        """
        if not errors or not all(value > 0 for value in errors.values()):
            raise ValueError("Name positive standard errors, as in trials_needed(exploration_bonus=0.2).")
        if stray := [name for name in errors if name not in self.values]:
            raise ValueError(unknown("free parameter", stray[0], self.values))
        wanted, length = (
            np.array([errors.get(name, np.inf) for name in self.values]) / self.sizes,
            len(self.cumulative),
        )
        rate = (self.cumulative[-1] - self.cumulative[length // 2 - 1] * (length > 1)) / (
            length - length // 2
        )

        def enough(trials: int) -> bool:
            information = self.cumulative[min(trials, length) - 1] + max(trials - length, 0) * rate
            return bool(np.all(self._errors(information) <= wanted))

        trials = bisect.bisect_left(range(1, _FURTHEST * length + 1), True, key=enough) + 1
        return trials if trials <= _FURTHEST * length else np.inf

    @staticmethod
    def _errors(information: np.ndarray) -> np.ndarray:
        covariance, flat = covariances(information, np.zeros(information.shape[:-1], bool))
        return np.where(flat, np.inf, np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1)))

    def __str__(self) -> str:
        table = self.table
        worst = [f"{size:+.2f} {name}" for name, size in self.worst_direction.items() if abs(size) >= 0.1]
        lost = table.index[np.isinf(table["se"])]
        return summary(
            f"Expected precision of {self.name} from {count(len(self.cumulative), 'trial')}",
            table,
            f"The worst-determined direction, in relative changes, is {' '.join(worst)}.",
            f"This task cannot determine {listing(lost)}: see kf.check_identifiability." * bool(len(lost)),
            f"From {count(self.simulations, 'simulated participant')}. These are large-sample errors: "
            "where the relative one passes 0.5, check it with kf.recover_parameters.",
        )

    def plot(self) -> "Figure":
        """Each relative standard error against the number of trials."""
        figure, (axes,) = style.panels(size=(6.4, 3.6))
        trials, errors = np.arange(1, len(self.cumulative) + 1), self._errors(self.cumulative)
        for name, error in zip(self.values, errors.T, strict=True):
            axes.plot(trials[len(trials) // 20 :], error[len(trials) // 20 :], label=style.plain(name))
        axes.set(xlabel="Trials", ylabel="Expected relative standard error")
        if np.isfinite(errors).any():
            axes.set_yscale("log")
        figure.legend(loc="outside right upper", frameon=False, fontsize=8)
        return figure


def design(
    model: Model,
    params: Params,
    task: Any,
    *,
    simulations: int = 1000,
    seed: int = 0,
    progress: bool | None = None,
) -> Design:
    """The expected Fisher information of one participant with these `params` on `task`.

    The choices shape what is learned next, so it is averaged over simulated participants: the sum over
    trials of the outer product of each choice's score.
    """
    task = as_task(task)
    model = as_model(model).resolve(task)
    if not model.rule.smooth or not model.parameters:
        raise ValueError(
            "Fisher information needs free parameters and a rule with a gradient. Use kf.recover_parameters."
        )
    if any(np.size(value) != 1 for value in dict(params).values()):
        raise ValueError("Give one value for each parameter: the design is for one kind of participant.")
    data = simulate(model, params, task, participants=check_int("simulations", simulations), seed=seed)
    transform = model.transform
    values = transform.stacked(dict(params)).ravel()
    quarter_range = (transform.ranges.typical_upper - transform.ranges.typical_lower) / 4
    sizes = np.where(np.isin(transform.supports, ["real"]) | (values == 0), quarter_range, values)
    with jax.enable_x64(True), bar("Simulating", len(transform), progress, "parameter") as shown:
        scan, point, trials = prepare(model, params, data, specialise=True)
        scores = []
        for name, size in zip(transform.names, sizes, strict=True):
            tangent = {other: np.full(simulations, size * (other == name)) for other in point}
            batch = min(scan.batch_size(trials.choice.shape[1]), 1024)
            scores.append(devices.map_rows(functools.partial(_scores, scan), (point, tangent, trials), batch))
            shown.update()
    cumulative = np.cumsum(np.einsum("ipt,jpt->tij", scores, scores) / simulations, axis=0)
    return Design(
        model.name, dict(zip(transform.names, values.tolist(), strict=True)), sizes, cumulative, simulations
    )


@eqx.filter_jit
def _scores(scan: Scan, rows: Any) -> Array:
    point, tangent, trials = rows
    return jax.jvp(lambda params: scan.pointwise(params, trials), (point,), (tangent,))[1]
