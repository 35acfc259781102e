"""`Profile`: likelihood-ratio intervals with a verdict each, and their figures."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from kfjax.identifiability.profile_intervals import VERDICTS
from kfjax.plotting import style
from kfjax.storage.result import Result
from kfjax.utils.text import count, listing, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = style.BLUE, style.ORANGE, "#222222", style.SKY
_WORDS = "Identifiable", "Open: too few data", "Structurally unidentifiable", "Closed by another's bound"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """What `kf.profile` found.

    Attributes:
        table: A row for each participant and parameter. `lower` or `upper` is NaN on an open side.
            `lower_held_by` and `upper_held_by` name other parameters whose bounds alone close that side.
        curves: The solved points: each `value`, and the `fall` in log-likelihood there.
        improved: Participants whose profile found a better optimum than the fit: the gain, and the optimum.
        shared: The parameters whose rows are the same for everyone.
    """

    saved_as: ClassVar[str] = "profile"

    name: str
    level: float
    table: pd.DataFrame
    curves: pd.DataFrame
    improved: pd.DataFrame
    note: str = ""
    shared: tuple[str, ...] = ()

    @property
    def threshold(self) -> float:
        """The fall in log-likelihood at the ends of an interval: χ²₁(level)/2."""
        return float(special.chdtri(1, 1 - self.level) / 2)

    def counts(self) -> pd.DataFrame:
        """For each parameter, how many participants have each verdict."""
        counts = pd.crosstab(self.table["parameter"], self.table["verdict"]).rename_axis(columns=None)
        return counts.reindex(index=self.table["parameter"].unique(), columns=VERDICTS, fill_value=0)

    def _of_shared(self) -> pd.DataFrame:
        rows = self.table[self.table["parameter"].isin(self.shared)].drop_duplicates("parameter")
        rows = rows.set_index("parameter").loc[:, "estimate":"verdict"]
        return rows if self.table["participant"].nunique() > 1 else rows[:0]

    def __str__(self) -> str:
        table, people = self.table, self.table["participant"].nunique()
        shared = self._of_shared()
        held = int(_held(table).sum())
        better = (
            "The profiles found a better optimum than the fit for "
            f"{count(len(self.improved), 'participant')} ({listing(self.improved.index)}), and are taken "
            "around it. `.improved` lists these estimates."
        )
        return summary(
            f"{self.level:.0%} profile intervals of {self.name}"
            + f" for {count(people, 'participant')}" * (people > 1),
            self.counts().drop(shared.index)
            if people > 1
            else table.set_index("parameter").loc[:, "estimate" : None if held else "verdict"],
            None if shared.empty else "Shared by everyone:",
            shared,
            "Practically unidentifiable: these data set no limit on one side of the interval, or on both."
            * bool((table["verdict"] == VERDICTS[1]).any()),
            f"{count(held, 'interval')} would be open but for another parameter's bound: see "
            "`lower_held_by` and `upper_held_by`." * bool(held),
            better * bool(len(self.improved)),
            self.note,
        )

    def plot(self, participant: Any = None) -> "Figure":
        """The profiles and their threshold: everyone's together, or one participant's."""
        curves, table = self.curves, self.table
        if participant is not None:
            curves, table = (
                each[each["participant"].map(str) == str(participant)] for each in (curves, table)
            )
            if table.empty:
                raise ValueError(f"There is no participant {participant!r} in this profile.")
        table = table[table["participant"].isin(table["participant"].unique()[:100])]
        figure, panels = style.panels(table["parameter"].nunique())
        for axes, (name, rows) in zip(panels, table.groupby("parameter", sort=False), strict=True):
            own = curves[curves["parameter"] == name]
            lines = dict(list(own.groupby(own["participant"].map(str))))
            self._draw(
                axes,
                [(lines.get(str(p)), v) for p, v in zip(rows["participant"], _kinds(rows), strict=True)],
            )
            axes.axhline(-self.threshold, color=style.GREY, ls="--", lw=1)
            axes.set(
                xlabel=style.plain(name), ylabel="Log-likelihood − maximum", ylim=(-3 * self.threshold, 0.3)
            )
        _legend(figure, table)
        return figure

    def _draw(self, axes: Any, lines: list[tuple[Any, int]]) -> None:
        near = [line["value"][line["fall"] < 3 * self.threshold] for line, _ in lines if line is not None]
        style.suit_scale(axes, "x", values := np.concatenate([[], *near]))
        scale = axes.xaxis.get_transform()
        for line, kind in lines:
            if line is None:
                continue
            # The root of the fall is interpolated, which is exact for a quadratic.
            place, fall = scale.transform(line["value"].to_numpy()), np.maximum(line["fall"].to_numpy(), 0)
            fine = np.interp(
                np.linspace(0, len(place) - 1, 12 * len(place) - 11), np.arange(len(place)), place
            )
            look = {
                "color": _COLOURS[kind],
                "alpha": max(len(lines) ** -0.3, 0.2),
                "lw": 1.1,
            }
            axes.plot(scale.inverted().transform(fine), -(np.interp(fine, place, np.sqrt(fall)) ** 2), **look)
        if values.size and np.ptp(values) > 0:
            low, high = scale.transform(np.array([values.min(), values.max()]))
            axes.set_xlim(
                scale.inverted().transform(np.array([1.08 * low - 0.08 * high, 1.08 * high - 0.08 * low]))
            )

    def plot_verdicts(self) -> "Figure":
        """A map of participants by parameters, coloured by verdict."""
        from matplotlib.colors import ListedColormap

        people, labels = pd.factorize(self.table["participant"].map(str))
        parameter, names = pd.factorize(self.table["parameter"])
        grid = np.zeros((len(names), len(labels)))
        grid[parameter, people] = _kinds(self.table)
        longest = max(map(len, labels))
        named = len(labels) <= 30 and longest <= 40
        figure, (axes,) = style.panels(size=(8, 1.5 + 0.35 * len(names) + 0.08 * longest * named))
        grid = grid if named else grid[:, np.lexsort(grid[np.argsort(-np.sum(grid > 0, axis=1))])]
        edges: dict[str, Any] = {"edgecolors": "white", "linewidth": 0.5} if len(labels) <= 150 else {}
        axes.pcolormesh(grid, cmap=ListedColormap(_COLOURS), vmin=0, vmax=3, **edges)
        axes.set_yticks(np.arange(len(names)) + 0.5, map(style.plain, names))
        axes.set(ylim=(len(names), 0), xlabel="Participant" if named else "Participants, sorted by verdict")
        if named:
            axes.set_xticks(np.arange(len(labels)) + 0.5, map(style.plain, labels), rotation=90)
        _legend(figure, self.table)
        return figure


def _held(table: pd.DataFrame) -> pd.Series:
    return (table["lower_held_by"] != "") | (table["upper_held_by"] != "")


def _kinds(table: pd.DataFrame) -> np.ndarray:
    """Each row's place in `_WORDS`. An interval that rests on a bound must not look like a sound one."""
    verdicts = table["verdict"].map(VERDICTS.index).to_numpy(int)
    return np.where((verdicts == 0) & _held(table), len(VERDICTS), verdicts)


def _legend(figure: "Figure", table: pd.DataFrame) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(color=_COLOURS[index], label=_WORDS[index]) for index in np.unique(_kinds(table))]
    figure.legend(
        handles=handles,
        loc="outside upper center",
        ncols=2 if figure.get_figwidth() < 7 else 4,
        frameon=False,
        fontsize=9,
    )
