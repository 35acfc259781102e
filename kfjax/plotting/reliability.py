"""The figure of test–retest and split-half reliability."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_reliability(
    table: pd.DataFrame, first: pd.DataFrame, last: pd.DataFrame, labels: Sequence[str]
) -> "Figure":
    """A panel of all the correlations, and one for each parameter's separate estimates in two sessions."""
    figure, (overview, *panels) = style.panels(
        1 + len(table), columns=2 if len(table) == 3 else 3, size=(3.6, 3.2)
    )
    _draw_correlations(overview, table)
    for axes, name in zip(panels, table.index, strict=True):
        both = np.concatenate([first[name], last[name]])
        axes.scatter(first[name], last[name], color=style.ORANGE, **style.dots(len(first)))
        if np.isfinite(both).any():
            ends = np.nanmin(both), np.nanmax(both)
            axes.plot(ends, ends, color=style.GREY, lw=0.8, zorder=0)
        for axis in "xy":
            style.suit_scale(axes, axis, both)
        axes.set(xlabel=style.plain(labels[0]), ylabel=style.plain(labels[1]))
        axes.set_title(style.wrapped(name), fontsize=9)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


def _draw_correlations(axes: "Axes", table: pd.DataFrame) -> None:
    rows = np.arange(len(table))
    axes.axvline(0, color=style.GREY, lw=0.8, zorder=0)
    axes.hlines(rows, table["lower"], table["upper"], color=style.BLUE, lw=1.5)
    axes.plot(
        table["correlation"], rows, "o", color=style.BLUE, ms=5, label="inside the model (95% interval)"
    )
    axes.plot(table["naive"], rows + 0.18, "D", color=style.ORANGE, ms=4, label="separate estimates")
    for row, (name, correlation) in enumerate(table["correlation"].items()):
        text = style.plain(name) + (": cannot be estimated" if np.isnan(correlation) else "")
        axes.text(-1, row - 0.1, text, fontsize=8, va="bottom", bbox={"fc": "white", "lw": 0, "pad": 1})
    axes.set(xlim=(-1.05, 1.05), ylim=(len(table) - 0.5, -0.6), yticks=[], xlabel="Correlation")
    axes.set_xticks(np.linspace(-1, 1, 5))
    axes.spines["left"].set_visible(False)
