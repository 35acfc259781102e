"""The figures of the structural check, of profile likelihoods, and of a design."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CLOSED_BY_BOUND = "closed_by_bound"
_COLOURS = {
    "identifiable": style.BLUE,
    "practically_unidentifiable": style.ORANGE,
    "structurally_unidentifiable": "#222222",
    CLOSED_BY_BOUND: style.SKY,
}
_LABELS = {
    "identifiable": "Identifiable",
    "practically_unidentifiable": "Open: too few data",
    "structurally_unidentifiable": "Structurally unidentifiable",
    CLOSED_BY_BOUND: "Closed by another's bound",
}
_MAX_CURVES = 100
_DEPTH = 3  # of the profiles' panels, in thresholds


def plot_symmetries(
    parameters: list[str],
    symmetries: Sequence[tuple[str, Mapping[str, float]]],
    singular_values: np.ndarray | None,
) -> "Figure":
    """Bars for each symmetry, given as its label and its direction, and any singular values."""
    figure, (axes, *others) = style.panels(1 if singular_values is None else 2, size=(4.6, 3.0))
    for index, (label, direction) in enumerate(symmetries):
        height, rows = 0.8 / len(symmetries), np.array([parameters.index(name) for name in direction])
        axes.barh(rows - 0.4 + height * (index + 0.5), list(direction.values()), height, label=label)
        axes.legend(frameon=False, fontsize=8)
    axes.axvline(0, color=style.GREY, lw=0.8)
    axes.set_yticks(range(len(parameters)), map(style.plain, parameters))
    title = "Symmetries" if symmetries else "No symmetry"
    axes.set(xlabel="Power or coefficient", ylim=(max(len(parameters), 1) - 0.5, -0.5), title=title)
    if singular_values is not None:
        (axes,), rank = others, len(parameters) - len(symmetries)
        places = np.arange(1, len(singular_values) + 1)
        colours = np.where(places <= rank, style.BLUE, style.RED)
        axes.scatter(places, np.maximum(singular_values, 1e-17), c=colours)
        axes.set(xticks=places, xlabel="Direction", ylabel="Singular value / largest", yscale="log")
        axes.set(ylim=(2e-18, 5), title=f"Rank {rank} of {len(singular_values)}")
    return figure


def plot_expected_errors(parameters: list[str], errors: np.ndarray) -> "Figure":
    """Relative standard errors, given as trials × parameters. The first 5% are huge, and are left out."""
    figure, (axes,) = style.panels(size=(6.4, 3.6))
    trials, shown = np.arange(1, len(errors) + 1), slice(len(errors) // 20, None)
    for name, error in zip(parameters, errors.T, strict=True):
        axes.plot(trials[shown], error[shown], label=style.plain(name))
    axes.set(xlabel="Trials", ylabel="Expected relative standard error")
    if np.isfinite(errors).any():
        axes.set_yscale("log")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def plot_profiles(curves: pd.DataFrame, verdicts: pd.DataFrame, threshold: float) -> "Figure":
    """A panel for each parameter in `verdicts`, with a curve for each of its participants.

    Both frames have `participant` and `parameter`. `curves` adds `value` and `fall`, and the other `verdict`.
    """
    verdicts = verdicts[verdicts["participant"].isin(verdicts["participant"].unique()[:_MAX_CURVES])]
    figure, panels = style.panels(verdicts["parameter"].nunique())
    for axes, (name, rows) in zip(panels, verdicts.groupby("parameter", sort=False), strict=True):
        points = curves[curves["parameter"] == name]
        by_participant = dict(list(points.groupby(points["participant"].map(str))))
        lines = [
            (by_participant[label], _COLOURS[verdict])
            for label, verdict in zip(rows["participant"].map(str), rows["verdict"], strict=True)
            if label in by_participant
        ]
        _draw_profiles(axes, lines, _DEPTH * threshold, alpha=max(len(rows) ** -0.3, 0.2))
        axes.axhline(-threshold, color=style.GREY, ls="--", lw=1)
        axes.set(xlabel=style.plain(name), ylabel="Log-likelihood − maximum", ylim=(-_DEPTH * threshold, 0.3))
    _add_legend(figure, verdicts["verdict"])
    return figure


def _draw_profiles(axes: "Axes", lines: list[tuple[pd.DataFrame, str]], depth: float, alpha: float) -> None:
    visible = np.concatenate([[], *(line["value"][line["fall"] < depth] for line, _ in lines)])
    style.suit_scale(axes, "x", visible)
    scale = axes.xaxis.get_transform()
    for line, colour in lines:
        # The root of the fall is interpolated, which is exact for a quadratic.
        x, root = scale.transform(line["value"].to_numpy()), np.sqrt(np.maximum(line["fall"].to_numpy(), 0))
        fine = np.interp(np.linspace(0, len(x) - 1, 12 * len(x) - 11), np.arange(len(x)), x)
        fall = np.interp(fine, x, root) ** 2
        axes.plot(scale.inverted().transform(fine), -fall, color=colour, alpha=alpha, lw=1.1)
    if visible.size and np.ptp(visible) > 0:
        low, high = scale.transform(np.array([visible.min(), visible.max()]))
        margin = 0.08 * (high - low)
        axes.set_xlim(*scale.inverted().transform(np.array([low - margin, high + margin])))


def plot_verdicts(verdicts: pd.DataFrame) -> "Figure":
    """A map of participants by parameters, from the columns `participant`, `parameter` and `verdict`."""
    from matplotlib.colors import ListedColormap

    participant, labels = pd.factorize(verdicts["participant"].map(str))
    parameter, names = pd.factorize(verdicts["parameter"])
    grid = np.zeros((len(names), len(labels)))
    grid[parameter, participant] = verdicts["verdict"].map(list(_COLOURS).index)
    longest = max(map(len, labels))
    labelled = len(labels) <= 30 and longest <= 40
    figure, (axes,) = style.panels(size=(8, 1.5 + 0.35 * len(names) + (0.08 * longest if labelled else 0)))
    if not labelled:
        grid = grid[:, np.lexsort(grid[np.argsort(-np.sum(grid > 0, axis=1))])]
    edges: dict[str, Any] = {"edgecolors": "white", "linewidth": 0.5} if len(labels) <= 150 else {}
    axes.pcolormesh(grid, cmap=ListedColormap([*_COLOURS.values()]), vmin=0, vmax=len(_COLOURS) - 1, **edges)
    axes.set_yticks(np.arange(len(names)) + 0.5, map(style.plain, names))
    axes.set(ylim=(len(names), 0), xlabel="Participant" if labelled else "Participants, sorted by verdict")
    if labelled:
        axes.set_xticks(np.arange(len(labels)) + 0.5, map(style.plain, labels), rotation=90)
    _add_legend(figure, verdicts["verdict"])
    return figure


def _add_legend(figure: "Figure", verdicts: pd.Series) -> None:
    from matplotlib.patches import Patch

    present = set(verdicts)
    handles = [Patch(color=_COLOURS[each], label=_LABELS[each]) for each in _COLOURS if each in present]
    columns = 2 if figure.get_figwidth() < 7 else 4
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False, fontsize=9)
