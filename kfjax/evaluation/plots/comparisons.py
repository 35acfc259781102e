"""The figures of a comparison and of a cross-validation."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from kfjax.evaluation.criteria import CRITERIA
from kfjax.evaluation.plots import parts
from kfjax.plotting import style

if TYPE_CHECKING:
    from kfjax.evaluation.comparison import Comparison
    from kfjax.evaluation.cross_validate import CrossValidation


def comparison(result: "Comparison") -> Figure:
    table = result.ranked
    rows = np.arange(len(table))
    by_person = not np.isnan(result.omnibus_risk)
    size = (3.1 if by_person else 4.4, 1.1 + 0.36 * len(table))
    figure, (total, *others) = style.panels(3 if by_person else 1, size=size, sharey=True)
    gap, finite = table["difference"].to_numpy(), np.isfinite(table["difference"].to_numpy())
    error = np.nan_to_num(table["difference_se"].to_numpy())
    total.errorbar(gap[finite], rows[finite], xerr=error[finite], fmt="o", color=style.BLUE, ms=5, lw=1.2)
    for row in rows[~finite]:
        note = "unknown" if result.best is None else "infinite"
        total.text(1, row, note, transform=total.get_yaxis_transform(), ha="right", va="center", fontsize=8)
    total.axvline(0, color=style.GREY, lw=0.8, zorder=0)
    total.set_yticks(rows, [parts.label(name, 24) for name in table.index], fontsize=9)
    total.set(
        ylim=(len(table) - 0.5, -0.5), xlabel=f"Behind the best in\n{CRITERIA[result.criterion].label} (± SE)"
    )
    total.locator_params("x", nbins=5)
    if not by_person:
        return figure

    share, common = others
    alpha = table["alpha"].to_numpy()
    share.barh(rows, table["frequency"], 0.6, color=style.SKY)
    share.hlines(rows, *stats.beta.interval(0.95, alpha, alpha.sum() - alpha), color="black", lw=1.2)
    share.axvline(1 / len(table), color=style.GREY, lw=0.8, ls=":")
    share.set(xlim=(0, 1), xlabel="Share of the population\n(95% interval)")

    bars = common.barh(rows, table["protected_exceedance"], 0.6, color=style.BLUE)
    common.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    common.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 6), xlabel="Protected exceedance\nprobability")
    return figure


def cross_validation(result: "CrossValidation") -> Figure:
    table = result.table
    figure, (axes,) = style.panels(size=(3.8, 3.5))
    chance = np.exp(table["chance"].sum() / table["n_trials"].sum())
    axes.axhline(chance, color=style.GREY, lw=0.8, ls=":", label="guessing")
    parts.against(axes, table["fitted_per_choice"], table["held_out_per_choice"])
    axes.set(xlabel="Probability of a fitted choice", ylabel="Probability of a held-out choice")
    parts.legend(axes, loc="upper left")
    return figure
