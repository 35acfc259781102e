"""The figure of hierarchical Bayesian inference."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELLED = 40  # participants


def plot_hbi(table: pd.DataFrame, responsibilities: pd.DataFrame) -> "Figure":
    """Each model's frequency with its 95% interval, and each participant's responsibilities, stacked."""
    size = 4.4, max(2.8, 1.1 + 0.36 * len(table))
    figure, (frequency, people) = style.panels(2, size=size, width_ratios=[1, 2])
    rows, alpha = np.arange(len(table)), table["alpha"]
    colours = [style.COLOURS[row % len(style.COLOURS)] for row in rows]
    frequency.barh(rows, table["frequency"], 0.6, color=colours)
    frequency.hlines(rows, *stats.beta.interval(0.95, alpha, alpha.sum() - alpha), color="black", lw=1.2)
    frequency.axvline(1 / len(table), color=style.GREY, lw=0.8, ls=":")
    frequency.set_yticks(rows, [style.wrapped(str(name)) for name in table.index], fontsize=9)
    frequency.set(xlim=(0, 1), ylim=(len(table) - 0.5, -0.5), xlabel="Frequency (95% interval)")

    values = responsibilities.to_numpy()
    order = np.lexsort([-values.max(axis=1), values.argmax(axis=1)])
    tops, edges = np.cumsum(values[order], axis=1), np.arange(len(order) + 1) - 0.5
    for top, height, colour in zip(tops.T, values[order].T, colours, strict=True):
        people.stairs(top, edges, baseline=top - height, fill=True, color=colour, lw=0)
    labels = responsibilities.index[order] if len(order) <= _MOST_LABELLED else []
    people.set_xticks(range(len(labels)), [style.plain(each) for each in labels], fontsize=6, rotation=90)
    people.set(
        xlim=edges[[0, -1]], ylim=(0, 1), xlabel="Participants, by likeliest model", ylabel="Responsibility"
    )
    return figure
