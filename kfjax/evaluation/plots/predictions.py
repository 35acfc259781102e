"""The figures of a predictive check and of one-step-ahead prediction."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from kfjax.evaluation.plots import parts
from kfjax.plotting import style

if TYPE_CHECKING:
    from kfjax.evaluation.falsification import PredictiveCheck
    from kfjax.evaluation.one_step_ahead import OneStepAhead

_LABELS = {
    "switch_rate": ("Switch rate", "Simulations"),
    "exploration_rate": ("Share of exploratory choices", "Simulations"),
    "mean_reward": ("Mean reward", "Simulations"),
    "learning_curve": ("Trial", "Mean reward"),
    "run_lengths": ("Length of run", "Share of choices"),
}


def predictive_check(result: "PredictiveCheck") -> Figure:
    figure, panels = style.panels(len(result.table) + 1)
    for axes, (name, row) in zip(panels, result.table.iterrows(), strict=False):
        if name in result.curves:
            _curve(axes, result.curves[name])
            own = parts.label(result.curves[name].index.name or ""), parts.label(name)
        else:
            axes.hist(result.simulations[name].dropna(), bins=15, color=style.SKY)
            axes.axvline(row["observed"], color="black", lw=1.5)
            axes.locator_params("x", nbins=5)
            axes.locator_params("y", integer=True)
            own = parts.label(name), "Simulations"
        across, up = _LABELS.get(name, own)
        axes.set(xlabel=across, ylabel=up)
        title = f"adjusted p = {row['adjusted_p_value']:.2g}" + ", rejected" * row["rejected"]
        axes.set_title(title, fontsize=9, color=style.RED if row["rejected"] else "black")
    rates = result.by_participant["switch_rate"]
    parts.against(panels[-1], rates["observed"], rates["simulated"])
    panels[-1].set(xlabel="Observed switch rate", ylabel="Simulated switch rate")
    panels[-1].set_title("each participant", fontsize=9)
    handles = [Line2D([], [], color="black"), Patch(color=style.SKY)]
    labels = ["observed", "simulated (bands hold 95%)"]
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


def _curve(axes: Axes, curve: pd.DataFrame) -> None:
    if pd.api.types.is_numeric_dtype(curve.index) and not pd.api.types.is_bool_dtype(curve.index):
        curve = curve.sort_index()
        places = curve.index.to_numpy(float)
        axes.fill_between(places, curve["lower"], curve["upper"], color=style.SKY, alpha=0.6, lw=0)
        axes.plot(places, curve["simulated"], color=style.BLUE, lw=1)
        axes.plot(places, curve["observed"], "o-", color="black", ms=3.5, lw=1)
        return
    places = np.arange(len(curve), dtype=float)
    axes.bar(places, curve["upper"] - curve["lower"], 0.6, curve["lower"], color=style.SKY, alpha=0.6)
    axes.hlines(curve["simulated"], places - 0.3, places + 0.3, color=style.BLUE, lw=1)
    axes.plot(places, curve["observed"], "o", color="black", ms=3.5)
    axes.use_sticky_edges = False
    labels = [parts.label(each, 12) for each in curve.index]
    axes.set_xticks(places, labels, rotation=90 * (sum(map(len, labels)) > 36))


def one_step_ahead(result: "OneStepAhead") -> Figure:
    figure, (calibration, switching, people) = style.panels(3, size=(3.2, 3.0))
    calibration.plot([0, 1], [0, 1], color=style.GREY, lw=0.8)
    calibration.plot(result.calibration["predicted"], result.calibration["observed"], "o-", ms=3.5, lw=1.2)
    calibration.set(xlabel="Predicted probability of an arm", ylabel="Share of times chosen")
    switching.plot(result.switching["observed"], "o-", color="black", ms=3.5, lw=1, label="observed")
    switching.plot(result.switching["predicted"], color=style.BLUE, lw=1.5, label="predicted")
    switching.set(xlabel="Trial", ylabel="Switch rate", ylim=(0, None))
    parts.legend(switching)
    parts.against(people, result.table["switch_rate"], result.table["predicted_switch_rate"])
    people.set(xlabel="Observed switch rate", ylabel="Predicted switch rate")
    return figure
