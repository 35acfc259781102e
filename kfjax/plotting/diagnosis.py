"""The figure of a diagnosis: the draws behind each finding, and each parameter's contraction."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_BARS = 15
_MIN_CONTRACTION = -0.25


class FindingPanel(NamedTuple):
    """What to draw for one finding: a scatter plot of two parameters, a histogram of one, or only a title.

    Attributes:
        draws: Chains × draws × `names`.
        modes: Modes × `names`, if there are any to mark.
    """

    title: str
    names: list[str]
    draws: np.ndarray
    modes: np.ndarray | None = None


def plot_diagnosis(findings: Sequence[FindingPanel], contraction: pd.Series) -> "Figure":
    """A panel for each finding, coloured by chain, and one for the parameters that contracted least."""
    if max(len(name) for name in contraction.index) < 20:
        size = 3.8, 3.1
    else:
        size = 5.2, max(3.1, 1 + 0.3 * min(len(contraction), _MAX_BARS))
    figure, (*panels, last) = style.panels(len(findings) + 1, size=size)
    for axes, finding in zip(panels, findings, strict=True):
        _draw_finding(axes, finding)
    _draw_contraction(last, contraction)
    return figure


def _draw_finding(axes: "Axes", finding: FindingPanel) -> None:
    title, names, draws, modes = finding
    axes.set_title(title, fontsize=10)
    if not names:
        axes.set_axis_off()
        return
    axes.set_xlabel(style.wrapped(names[0]))
    if len(names) == 2:
        for chain in draws:
            axes.scatter(*chain.T, **style.dots(draws[..., 0].size))
        axes.set_ylabel(style.wrapped(names[1]))
    else:
        # Draws on an improper ridge can span more orders of magnitude than an axis can show.
        axes.hist(list(np.clip(draws[..., 0], -1e100, 1e100)), bins=40, stacked=True)
        axes.set_ylabel("Draws")
    if modes is not None:
        y = modes[:, 1] if len(names) == 2 else np.zeros(len(modes))
        axes.plot(modes[:, 0], y, "k+", markersize=10, clip_on=False, label="Modes")
        axes.legend(fontsize=8)


def _draw_contraction(axes: "Axes", contraction: pd.Series) -> None:
    least = contraction.sort_values().head(_MAX_BARS)
    axes.barh(range(len(least)), least.fillna(0).clip(lower=_MIN_CONTRACTION), height=0.6, color=style.GREY)
    for row in np.flatnonzero(least.isna()):
        axes.text(0.02, float(row), "not known", va="center", fontsize=8)
    axes.set_yticks(range(len(least)), [style.wrapped(name) for name in least.index], fontsize=8)
    axes.set(xlim=(_MIN_CONTRACTION, 1), ylim=(len(least) - 0.5, -0.5), xlabel="Contraction from the prior")
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_title("What the data taught", fontsize=10)
