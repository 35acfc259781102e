"""Forest, trace, pair and prior-against-posterior plots."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kfjax.bayes import entangled, groups
from kfjax.errors import unknown
from kfjax.models.names import base
from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from kfjax.bayes.posterior import Posterior

Names = Sequence[str] | None
_MOST_LABELS, _MOST_PAIRED = 25, 6


def forest(posterior: "Posterior", parameters: Names) -> "Figure":
    values, labels = entangled.with_combinations(posterior), posterior.data.participants
    tangled = posterior.identifiability.entangled
    default = [name for name in values if name not in tangled] or tangled
    chosen = _known(default if parameters is None else parameters, list(values))
    figure, panels = style.panels(len(chosen), size=(3.4, 3.4))
    width, shares = float(np.clip(60 / len(labels), 0.3, 1.2)), [0.025, 0.25, 0.5, 0.75, 0.975]
    quantiles = {name: np.quantile(values[name], shares, axis=(0, 1)) for name in chosen}
    for axes, name in zip(panels, chosen, strict=True):
        order = np.argsort(quantiles[name][2], kind="stable")
        order = order[entangled.informed(posterior, name)[order]]
        cuts, places = quantiles[name][:, order], np.arange(len(order))
        axes.hlines(places, cuts[0], cuts[4], style.SKY, lw=width, label="95% interval")
        axes.hlines(places, cuts[1], cuts[3], style.BLUE, lw=2 * width, label="50% interval")
        axes.plot(cuts[2], places, ".", color="black", ms=3 * width, label="median")
        if (group := posterior.values.get(f"group_{name}")) is not None:
            band = np.quantile(group, [0.025, 0.975])
            axes.axvspan(
                *band,
                color=style.ORANGE,
                alpha=0.35,
                lw=0,
                zorder=0,
                label="95% interval of the group's value",
            )
        if len(labels) <= _MOST_LABELS:
            axes.set_yticks(places, [style.plain(labels[index]) for index in order])
        axes.set_xlabel(style.wrapped(name) if " " in name else style.plain(name))
        axes.set_ylabel("Participant, by rank" if len(labels) > _MOST_LABELS else "Participant")
        if name in tangled:
            axes.set_title("Not identifiable: set by the priors", fontsize=9)
        levels = [
            each
            for each in chosen
            if base(each) == base(name) and (each in posterior.values) == (name in posterior.values)
        ]
        if name != levels[0]:
            axes.sharex(panels[chosen.index(levels[0])])
        style.suit_scale(axes, "x", np.array([quantiles[each] for each in levels]))
    entries = max((axes.get_legend_handles_labels() for axes in panels), key=lambda each: len(each[0]))
    figure.legend(*entries, loc="outside upper center", ncols=2 if len(chosen) > 1 else 1, frameon=False)
    return figure


def trace(posterior: "Posterior", names: Names) -> "Figure":
    chosen = _chosen(posterior, posterior.values, names)
    figure, panels = style.panels(len(chosen), columns=2, size=(5.0, 1.6))
    for axes, (name, draws) in zip(panels, chosen.items(), strict=True):
        axes.plot(draws.T, lw=0.5, alpha=0.75, label=[f"chain {chain}" for chain in range(len(draws))])
        if (diverging := _diverging(posterior, draws)).any():
            axes.plot(np.nonzero(diverging)[1], draws[diverging], "x", color="black", ms=4, label="divergent")
        axes.set_title(style.plain(name), fontsize=9)
        axes.set(xlabel="Draw", ylabel="Value")
        style.suit_scale(axes, "y", draws)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


def pair(posterior: "Posterior", names: Names) -> "Figure":
    chosen = _chosen(posterior, posterior.values, names)
    if names is None:
        central = [name for name in chosen if not name.startswith("sigma_")]
        chosen = {name: chosen[name] for name in (central if len(central) > 1 else [*chosen])[:_MOST_PAIRED]}
    if (side := len(chosen) - 1) < 1:
        raise ValueError("A pair plot needs two or more quantities.")
    labels, arrays = list(chosen), list(chosen.values())
    figure, panels = style.panels(side**2, columns=side, size=(2.3, 2.1) if side > 1 else (4.0, 3.6))
    diverging = _diverging(posterior, arrays[0])
    for axes, (row, column) in zip(panels, itertools.product(range(side), repeat=2), strict=True):
        axes.set_visible(column <= row)
        x, y = arrays[column], arrays[row + 1]
        axes.scatter(x, y, color=style.BLUE, rasterized=True, **style.dots(x.size))
        axes.scatter(x[diverging], y[diverging], 14, style.RED, marker="x", label="divergent")
        axes.set_xlabel(style.wrapped(labels[column]) * (row == side - 1), fontsize=8)
        axes.set_ylabel(style.wrapped(labels[row + 1]) * (column == 0), fontsize=8)
        axes.locator_params(nbins=4)
        style.suit_scale(axes, "x", x)
        style.suit_scale(axes, "y", y)
    if diverging.any():
        figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", frameon=False)
    return figure


def against_prior(posterior: "Posterior", names: Names) -> "Figure":
    chosen = _chosen(posterior, posterior.values, names)
    priors = _chosen(posterior, posterior.numpyro_model.prior_draws(4000), list(chosen))
    figure, panels = style.panels(len(chosen), size=(3.2, 2.2))
    for axes, (name, draws) in zip(panels, chosen.items(), strict=True):
        ends = [np.nanquantile(each, [0.005, 0.995]) for each in (priors[name], draws)]
        logarithmic = np.min(ends) > 0 and np.max(ends) > 30 * np.min(ends) and not name.startswith("sigma_")
        for each, end, colour, label in zip(
            (priors[name], draws), ends, (style.GREY, style.BLUE), ("prior", "posterior"), strict=True
        ):
            edges = (np.geomspace if logarithmic else np.linspace)(end[0], end[1], 31)
            heights = np.histogram(each, edges)[0]
            axes.stairs(
                heights / max(heights.max(), 1), edges, fill=True, color=colour, alpha=0.55, label=label
            )
        axes.set(xlabel=style.wrapped(name), ylabel="Density / its peak", yticks=[])
        axes.set_xscale("log" if logarithmic else "linear")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _chosen(posterior: "Posterior", values: Mapping[str, np.ndarray], names: Names) -> dict[str, np.ndarray]:
    """The draws of the named quantities. By default the group's, or the first participant's if unpooled."""
    group = {name: draws for name, (_, draws) in groups.scalars(values, posterior.group).items()}
    own = {
        f"{name}[{label}]": values[name][..., index]
        for index, label in enumerate(posterior.data.participants)
        for name in posterior.model.parameters
    }
    if names is None:
        first = posterior.data.participants[0]
        names = [name for name in group if not groups.repeats_typical(name)]
        names += [f"{name}[{first}]" for name in posterior.model.parameters if f"group_{name}" not in group]
    everything = group | own
    wanted = [f"group_{name}" if f"group_{name}" in group else name for name in _listed(names)]
    return {name: everything[name] for name in _known(wanted, [*everything])}


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _known(names: Any, known: list[str]) -> list[str]:
    for name in _listed(names):
        if name not in known:
            raise ValueError(unknown("parameter", name, known[:60]))
    return _listed(names)


def _diverging(posterior: "Posterior", draws: np.ndarray) -> np.ndarray:
    return posterior.statistics.get("diverging", np.zeros(draws.shape, bool))
