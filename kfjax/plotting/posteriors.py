"""Figures of posterior draws: forest, trace, pair, and prior against posterior.

Draws are arrays of chain × draw, by the name to label them with.
"""

import itertools
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Draws = Mapping[str, np.ndarray]

_MAX_LABELS = 25
_FOREST_QUANTILES = [0.025, 0.25, 0.5, 0.75, 0.975]


class ForestPanel(NamedTuple):
    """One parameter in a forest plot.

    Attributes:
        draws: As chain × draw × participant.
        shown: For each participant, whether to draw them.
        group: The draws of the group's value, if there is one.
        axis: Panels with the same `axis` share their horizontal scale.
    """

    name: str
    draws: np.ndarray
    shown: np.ndarray
    group: np.ndarray | None
    identifiable: bool
    axis: str


def plot_forest(parameters: Sequence[ForestPanel], participants: Sequence[Any]) -> "Figure":
    """Each participant's median with 50% and 95% intervals, in order, over the group's 95% interval."""
    figure, panels = style.panels(len(parameters), size=(3.4, 3.4))
    quantiles = np.array([np.quantile(each.draws, _FOREST_QUANTILES, axis=(0, 1)) for each in parameters])
    for index, (axes, parameter) in enumerate(zip(panels, parameters, strict=True)):
        _draw_forest(axes, parameter, quantiles[index], participants)
        alike = [other for other, each in enumerate(parameters) if each.axis == parameter.axis]
        if index != alike[0]:
            axes.sharex(panels[alike[0]])
        style.suit_scale(axes, "x", quantiles[alike])
    handles, labels = max(
        (axes.get_legend_handles_labels() for axes in panels), key=lambda each: len(each[0])
    )
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(panels), 2), frameon=False)
    return figure


def _draw_forest(axes: "Axes", parameter: ForestPanel, quantiles: np.ndarray, labels: Sequence[Any]) -> None:
    width, (lowest, low, median, high, highest) = float(np.clip(60 / len(labels), 0.3, 1.2)), quantiles
    order = np.argsort(median, kind="stable")
    order = order[parameter.shown[order]]
    ranks, name = np.arange(len(order)), parameter.name
    axes.hlines(ranks, lowest[order], highest[order], style.SKY, lw=width, label="95% interval")
    axes.hlines(ranks, low[order], high[order], style.BLUE, lw=2 * width, label="50% interval")
    axes.plot(median[order], ranks, ".", color="black", ms=3 * width, label="median")
    if parameter.group is not None:
        band, label = np.quantile(parameter.group, [0.025, 0.975]), "95% interval of the group's value"
        axes.axvspan(*band, color=style.ORANGE, alpha=0.35, lw=0, zorder=0, label=label)
    if len(labels) <= _MAX_LABELS:
        axes.set_yticks(ranks, [style.plain(labels[index]) for index in order])
    axes.set_xlabel(style.wrapped(name) if " " in name else style.plain(name))
    axes.set_ylabel("Participant, by rank" if len(labels) > _MAX_LABELS else "Participant")
    if not parameter.identifiable:
        axes.set_title("Not identifiable: set by the priors", fontsize=9)


def plot_trace(draws: Draws, diverging: np.ndarray) -> "Figure":
    """Each chain's path, with a cross wherever it was `diverging`."""
    figure, panels = style.panels(len(draws), columns=2, size=(5.0, 1.6))
    _, iterations = np.nonzero(diverging)
    for axes, (name, values) in zip(panels, draws.items(), strict=True):
        axes.plot(values.T, lw=0.5, alpha=0.75, label=[f"chain {chain}" for chain in range(len(values))])
        if diverging.any():
            axes.plot(iterations, values[diverging], "x", color="black", ms=4, label="divergent")
        axes.set_title(style.plain(name), fontsize=9)
        axes.set(xlabel="Draw", ylabel="Value")
        style.suit_scale(axes, "y", values)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def plot_pairs(draws: Draws, diverging: np.ndarray) -> "Figure":
    """A scatter plot for each pair, in a lower triangle, with a cross wherever a chain was `diverging`."""
    if (side := len(draws) - 1) < 1:
        raise ValueError("A pair plot needs two or more quantities.")
    labels, arrays = list(draws), list(draws.values())
    figure, panels = style.panels(side**2, columns=side, size=(2.3, 2.1) if side > 1 else (4.0, 3.6))
    for axes, (row, column) in zip(panels, itertools.product(range(side), repeat=2), strict=True):
        axes.set_visible(column <= row)
        x, y = arrays[column], arrays[row + 1]
        axes.scatter(x, y, color=style.BLUE, rasterized=True, **style.dots(x.size))
        axes.scatter(x[diverging], y[diverging], 14, style.RED, marker="x", label="divergent")
        if row == side - 1:
            axes.set_xlabel(style.wrapped(labels[column]), fontsize=8)
        if column == 0:
            axes.set_ylabel(style.wrapped(labels[row + 1]), fontsize=8)
        axes.locator_params(nbins=4)
        style.suit_scale(axes, "x", x)
        style.suit_scale(axes, "y", y)
    if diverging.any():
        figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", frameon=False)
    return figure


def plot_prior_and_posterior(prior: Draws, posterior: Draws, *, linear: Container[str] = ()) -> "Figure":
    """Histograms of both. A wide positive range gets a log axis, unless it is named in `linear`."""
    figure, panels = style.panels(len(posterior), size=(3.2, 2.2))
    for axes, name in zip(panels, posterior, strict=True):
        layers = {"prior": (prior[name], style.GREY), "posterior": (posterior[name], style.BLUE)}
        ends = np.array([np.nanquantile(values, [0.005, 0.995]) for values, _ in layers.values()])
        logarithmic = ends.min() > 0 and ends.max() > 30 * ends.min() and name not in linear
        for (label, (values, colour)), (low, high) in zip(layers.items(), ends, strict=True):
            counts, edges = np.histogram(
                values, (np.geomspace if logarithmic else np.linspace)(low, high, 31)
            )
            axes.stairs(
                counts / max(counts.max(), 1), edges, fill=True, color=colour, alpha=0.55, label=label
            )
        axes.set(xlabel=style.wrapped(name), ylabel="Density / its peak", yticks=[])
        axes.set_xscale("log" if logarithmic else "linear")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
