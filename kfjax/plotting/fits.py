"""The figures of a fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CONTOURS = (0, 0.1, 0.5, 1, 2, 3, 5, 10, 20, 50)


def plot_estimates(
    estimates: pd.DataFrame, errors: pd.DataFrame, on_bound: pd.DataFrame, likelihood_per_choice: pd.Series
) -> "Figure":
    """Each column of `estimates` in rank order with one standard error, and then how well choices are fitted.

    The three frames have the same rows and columns.
    """
    figure, (*panels, last) = style.panels(estimates.shape[1] + 1)
    for axes, name in zip(panels, estimates, strict=True):
        rows = pd.DataFrame({"value": estimates[name], "error": errors[name], "on_bound": on_bound[name]})
        rows = rows.dropna(subset="value").sort_values("value")
        values = rows["value"].to_numpy()
        _draw_ranked(axes, values, rows["on_bound"].to_numpy(bool), style.plain(name))
        _draw_error_bars(axes, values, rows["error"].to_numpy())
    values = np.sort(likelihood_per_choice.dropna())
    _draw_ranked(last, values, np.zeros(len(values), bool), "Likelihood per choice")
    return figure


def _draw_ranked(axes: "Axes", values: np.ndarray, on_bound: np.ndarray, label: str) -> None:
    rank, look = np.arange(1, len(values) + 1), style.dots(len(values))
    axes.scatter(rank[~on_bound], values[~on_bound], color=style.BLUE, zorder=3, **look)
    if on_bound.any():
        axes.scatter(
            rank[on_bound], values[on_bound], color=style.RED, marker="s", label="on a bound", **look
        )
        axes.legend(frameon=False, fontsize=8, markerscale=1.5)
    axes.set_xlabel("Participant, by rank")
    axes.set_ylabel(label, fontsize=9)
    axes.locator_params("x", integer=True)


def _draw_error_bars(axes: "Axes", values: np.ndarray, errors: np.ndarray) -> None:
    style.suit_scale(axes, "y", values)
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())  # a huge standard error must not flatten the estimates
    low, high = values - errors, values + errors
    if axes.get_yscale() == "log":  # the same error on that scale, which never reaches 0
        factor = np.exp(np.minimum(errors / values, 50))
        low, high = values / factor, values * factor
    alpha = style.dots(len(values))["alpha"] / 1.5
    axes.vlines(np.arange(1, len(values) + 1), low, high, color=style.SKY, lw=0.8, alpha=alpha)


def plot_surface(fall: pd.DataFrame, optimum: np.ndarray, participant: Any) -> "Figure":
    """Contours of the `fall` in log-likelihood, whose columns and index are two parameters' named values."""
    from matplotlib.colors import BoundaryNorm

    x, y = fall.columns, fall.index
    figure, (axes,) = style.panels(size=(5.2, 4))
    norm = BoundaryNorm(_CONTOURS, 256, extend="max")
    filled = axes.contourf(x, y, fall.to_numpy(), _CONTOURS, cmap="viridis_r", norm=norm, extend="max")
    figure.colorbar(filled, label="Fall in log-likelihood", format="%g", ticks=_CONTOURS)
    axes.plot(*optimum, "o", color="black", mec="white", clip_on=False)
    title = f"Participant {style.plain(participant)}"
    axes.set(xlabel=style.plain(x.name), ylabel=style.plain(y.name), title=title)
    style.suit_scale(axes, "x", x)
    style.suit_scale(axes, "y", y)
    return figure
