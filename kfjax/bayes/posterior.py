"""`Posterior`: the draws of `kf.sample`, and what can be read from them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from kfjax.bayes import contrasts, plots, pointwise, summaries
from kfjax.bayes.model.assembly import Priors, default_priors
from kfjax.bayes.numpyro_model import Hierarchy
from kfjax.data.data import Data
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.diagnosis.convergence import MAX_R_HAT, Convergence
from kfjax.inference.stored_likelihood import ModelResult
from kfjax.models.labels import labelled
from kfjax.models.model import Model
from kfjax.population.effects import Effects
from kfjax.utils.text import count, listing, summary
from kfjax.utils.validation import check_int

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from kfjax.inference.diagnosis.evidence import Evidence

WHAT_NEXT = "`kf.diagnose(posterior)` looks for the cause."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Posterior(ModelResult):
    """What `kf.sample` drew.

    Attributes:
        values: Arrays of chain × draw × their own axes. `tree` has them with labels.
        group: For each of the group's arrays, its meaning and the labels of its own axes.
        statistics: The sampler's, as chain × draw. If the group has several modes, `mode` numbers them. A
            variational fit has no others.
        convergence: The checks of the sampler and the group's parameters (without pooling, everyone's).
        participant_convergence: R-hat and ESS of each participant's parameters.
        hardware: Where the chains ran, in words.
        priors: The default priors that it was drawn with, once it has been saved. A user's are in `model`.
    """

    saved_as: ClassVar[str] = "posterior"

    model: Model
    data: Data
    pooling: str
    effects: dict[str, Effects]
    identifiability: Identifiability
    method: str
    warmup: int
    seed: int
    values: dict[str, np.ndarray]
    group: dict[str, Any]
    statistics: dict[str, np.ndarray]
    convergence: Convergence | None
    participant_convergence: pd.DataFrame | None
    hardware: str
    priors: Priors | None = None

    def to_record(self) -> dict[str, Any]:
        priors = self.priors or default_priors(self.model, self.pooling, self.effects)
        return super().to_record() | {"priors": priors}

    @functools.cached_property
    def tree(self) -> "xarray.DataTree":
        """The draws for ArviZ: each parameter over chain, draw and participant, and the group's arrays."""
        import xarray

        run, (chains, draws) = ["chain", "draw"], self._shape
        coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
        arrays = {name: ([*run, "participant"], self.values[name]) for name in self.model.parameters}
        arrays |= {name: ([*run, *axes], self.values[name]) for name, (_, axes) in self.group.items()}
        labels = {axis: each for _, axes in self.group.values() for axis, each in axes.items()}
        labels["participant"] = self.data.study.index.to_numpy()
        nodes = {"posterior": xarray.Dataset(arrays, coords | labels)}
        if self.statistics:
            nodes["sample_stats"] = xarray.Dataset(
                {n: (run, each) for n, each in self.statistics.items()}, coords
            )
        return xarray.DataTree.from_dict(nodes)

    @property
    def params(self) -> dict[str, np.ndarray]:
        """Each participant's posterior medians, as `kf.latents` and `kf.simulate` take them."""
        medians = {name: np.median(self.values[name], axis=(0, 1)) for name in self.model.parameters}
        return labelled(medians, self.data.participants)

    @functools.cached_property
    def numpyro_model(self) -> Hierarchy:
        """The model that was sampled. Print it to see the priors."""
        return Hierarchy(self.model, self.data, self.pooling, self.effects, self.priors)

    def draws(self, count: int, *, seed: int = 0) -> dict[str, np.ndarray]:
        """So many joint draws of everyone's parameters, picked at random, as draws × participants."""
        order = np.random.default_rng(seed).permutation(np.prod(self._shape))
        picked = np.unravel_index(np.resize(order, check_int("count", count)), self._shape)
        return {name: self.values[name][picked] for name in self.model.parameters}

    def summary(self, *, participants: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Posterior means, SDs, medians and central intervals of the group's parameters, with R-hat and ESS.

        With `participants`, or without pooling, each participant's rows follow. What the data cannot
        determine is blank, and under a symmetry the combinations that they can determine have rows too.
        """
        return summaries.full(self, participants, level)

    def contrast(self, parameter: str, column: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """The difference in `parameter` between each pair of values of `column`, in natural units.

        `column` is one that `effects` or `model.vary` names for it, and can be left out if there is only one.
        A covariate gives one row, its slope: the change from its mean to one SD above.
        """
        return contrasts.contrast(self, parameter, column, level)

    def log_likelihood(
        self, unit: Literal["trial", "block", "participant"] = "trial", *, progress: bool | None = None
    ) -> "xarray.DataArray":
        """Of each scored trial, block or participant, as chain × draw × observation."""
        return pointwise.log_likelihood(self.model, self.data, self.values, unit, progress)

    def scale_note(self, *, regressors: bool = False) -> str:
        return self.identifiability.scale_note(regressors=regressors)

    def __str__(self) -> str:
        pooling, structure = "no" if self.pooling == "none" else self.pooling, self.identifiability
        people, note = len(self.data.participants), ""
        if self.pooling == "partial":
            note = (
                "Rows that start with group_ are in natural units. SDs, shifts and effects are on the "
                "log scale for a positive parameter, and in log-odds for a bounded one: summary() spells out "
                "each row."
            )
        elif self.pooling == "none" and self.group and people > 1:
            note = "A shared parameter has one value for everyone, and summary() gives its interval."
        return summary(
            f"Posterior of {self.model.name} for {count(people, 'participant')}, with {pooling} pooling",
            summaries.short(self),
            note,
            self._modes(),
            *self._checks(),
            "" if structure.identifiable else f"Not identifiable. {structure.explanation()}",
            self.scale_note(),
        )

    def plot(self) -> "Figure":
        """The forest plot of every parameter."""
        return self.plot_forest()

    def plot_forest(self, parameters: Sequence[str] | None = None) -> "Figure":
        """Each participant's median with 50% and 95% intervals, over the group's value."""
        return plots.forest(self, parameters)

    def plot_trace(self, names: Sequence[str] | None = None) -> "Figure":
        """Each chain's path, for rows of `summary()` or for a participant's `name[label]`."""
        return plots.trace(self, names)

    def plot_pair(self, names: Sequence[str] | None = None) -> "Figure":
        """The draws of each pair, with divergent transitions marked."""
        return plots.pair(self, names)

    def plot_prior(self, names: Sequence[str] | None = None) -> "Figure":
        """Each posterior against its prior."""
        return plots.against_prior(self, names)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.values[self.model.parameters[0]].shape[:2]

    def _telling_params(self, model: Model) -> dict[str, np.ndarray]:
        return {name: self.values[name][0, -1] for name in model.parameters}

    def _modes(self) -> str:
        mode = np.ravel(self.statistics.get("mode", 0))
        shares = [f"{share:.0%}" for share in np.sort(np.bincount(mode))[::-1] / len(mode) if share >= 0.01]
        if len(shares) < 2:
            return ""
        where = " `kf.diagnose(posterior)` says where they lie." if self.method == "nuts" else ""
        return (
            f"The posterior has {len(shares)} separate modes, with {listing(shares)} of the draws. A mean "
            f"over them describes none of them.{where}"
        )

    def _checks(self) -> list[str]:
        if self.convergence is None or self.participant_convergence is None:
            return [
                "This is a variational approximation, for a quick look: its intervals are often too narrow. "
                'For results to publish, use method="nuts", the default.'
            ]
        checks, r_hat = self.convergence, self.participant_convergence["r_hat"]
        fine = f"{checks} The sampler's own checks (divergences, tree depth and E-BFMI) found nothing wrong."
        lines = [self.hardware, *([fine] if checks.ok else [*checks.problems, WHAT_NEXT])]
        if self.pooling == "partial" and (high := int((r_hat > MAX_R_HAT).sum())):
            lines.append(
                f"R-hat is above {MAX_R_HAT} for {high:,} of the participants' {len(r_hat):,} values, and "
                f"reaches {r_hat.max():.3f}, so the chains disagree about those. summary(participants=True) "
                "shows which. Draw more before you report them."
            )
        return lines

    def _evidence(self) -> "Evidence":
        from kfjax.bayes.evidence import evidence

        return evidence(self)
