"""The figures of parameter recovery, power and model recovery."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kfjax.evaluation.parameter_recovery import ENOUGH_POWER, ParameterRecovery
from kfjax.evaluation.plots import parts
from kfjax.plotting import style

if TYPE_CHECKING:
    from kfjax.evaluation.recover_models import ModelRecovery


def parameters(result: ParameterRecovery) -> Figure:
    table, swept = result.table, len(result.trials) > 1
    swept = swept and bool(table.loc[table["verdict"] != "symmetry", "rank_correlation"].notna().any())
    planted = [] if result.power is None else list(result.planted().dropna().groupby("parameter"))
    count = len(table) + swept + len(planted)
    figure, panels = style.panels(count, columns=2 if count == 4 else 3, size=(3.2, 3.0))
    longest = result.estimates[result.estimates["trials"] == result.trials[-1]]
    for axes, (name, measures) in zip(panels, table.iterrows(), strict=False):
        rows = longest[longest["parameter"] == name]
        parts.against(axes, rows["true"], rows["estimate"], held=rows["at_bound"], suit=True)
        axes.set_title(f"{parts.label(name, 40)}\n{_note(measures)}", fontsize=9)
        axes.set(xlabel="True", ylabel="Recovered")
    if longest["at_bound"].any():  # inside a panel, the key would look like one more point
        key = Line2D([], [], color=style.RED, marker="s", ms=4, ls="", label="recovered on a bound")
        figure.legend(handles=[key], loc="outside upper center", frameon=False, fontsize=9, handletextpad=0)
    if swept:
        _sweep(panels[len(table)], result)
    for axes, (name, rows) in zip(panels[len(table) + swept :], planted, strict=True):
        _power(axes, name, rows.droplevel("parameter"))
    return figure


def _note(measures: pd.Series) -> str:
    verdict = measures["verdict"]
    if verdict == "symmetry":
        return "lost to a symmetry"
    if verdict == "one true value":
        return f"bias {measures['bias']:.2g}"
    if verdict == "spread unknown":
        return f"median error {measures['median_error']:.2g}; real spread unknown"
    interval = ""
    if "rank_lower" in measures:
        interval = f" ({measures['rank_lower']:.2f} to {measures['rank_upper']:.2f})"
    return f"rank r = {measures['rank_correlation']:.2f}{interval}: {verdict}"


def _sweep(axes: Axes, result: ParameterRecovery) -> None:
    table = result.table
    correlations = result.sweep["rank_correlation"].unstack()[table.index[table["verdict"] != "symmetry"]]
    for name, values in correlations.dropna(axis=1, how="all").items():
        axes.plot(values, "o-", ms=3.5, lw=1.2, label=parts.label(name))
    axes.set(xlabel="Trials", ylabel="Rank correlation", ylim=(min(0, correlations.min().min() - 0.05), 1.02))
    parts.legend(axes)


def _power(axes: Axes, name: str, rows: pd.DataFrame) -> None:
    lengths = list(rows.groupby("trials"))
    for (trials, each), shade in zip(lengths, np.linspace(0.95, 0.45, len(lengths))[::-1], strict=True):
        sizes, colour = each.index.get_level_values("group_size"), colormaps["Blues"](shade)
        axes.errorbar(
            sizes,
            each["power"],
            each["power_se"],
            fmt="o-",
            ms=3.5,
            lw=1.2,
            color=colour,
            label=f"{trials:,} trials",
        )
    axes.plot(rows["ceiling"].groupby("group_size").mean(), "--", color=style.GREY, lw=1, label="true values")
    axes.axhline(ENOUGH_POWER, color=style.GREY, lw=0.8, ls=":")
    axes.set_title(f"{parts.label(name, 40)}\ndifference of {rows['effect'].iloc[0]:.3g}", fontsize=9)
    axes.set(xlabel="Participants in each group", ylabel="Power", ylim=(0, 1.02))
    parts.legend(axes)


def trade_offs(result: ParameterRecovery) -> Figure:
    side = 1.8 + 0.55 * len(result.trade_offs)
    figure, (axes,) = style.panels(size=(side + 0.4, side))
    _matrix(axes, result.trade_offs, cmap="RdBu_r", vmin=-1)
    axes.set_title("Rank correlation of errors", fontsize=10)
    return figure


def confusion(result: "ModelRecovery") -> Figure:
    side = 1.9 + 0.5 * len(result.table)
    figure, (forward, inverse) = style.panels(2, size=(side + 0.2, side))
    _matrix(forward, result.table, cmap="Blues", vmin=0)
    _matrix(inverse, result.inverse, cmap="Blues", vmin=0)
    forward.set(xlabel="Best model", ylabel="Simulated model")
    inverse.set(xlabel="Simulated model", ylabel="Best model")
    forward.set_title("P(best | simulated)", fontsize=10)
    inverse.set_title("P(simulated | best)", fontsize=10)
    return figure


def _matrix(axes: Axes, table: pd.DataFrame, **colours: Any) -> None:
    values, places = table.to_numpy(), np.arange(len(table))
    axes.imshow(values, vmax=1, aspect="auto", **colours)
    for (row, column), value in np.ndenumerate(values):
        text, ink = "–" if np.isnan(value) else f"{value:.2f}", "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=9)
    labels = [parts.label(name, 20) for name in table.index]
    axes.set_xticks(places, labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, labels)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
