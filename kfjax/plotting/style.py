"""The look that all plots share. Matplotlib loads on first use, and none of its settings is changed."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#F0E442",
    "#777777",
)


def panels(
    count: int = 1, *, columns: int = 3, size: tuple[float, float] = (3.2, 2.6), **options: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure with `count` panels, each `size` inches, in rows of at most `columns`."""
    import matplotlib.pyplot as plt

    from kfjax.plotting.fonts import AnyScriptFigure

    columns = min(columns, max(count, 1))
    rows = -(-max(count, 1) // columns)
    inches = columns * size[0], rows * size[1]
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=inches,
        layout="constrained",
        squeeze=False,
        FigureClass=AnyScriptFigure,
        **options,
    )
    for index, axes in enumerate(grid.flat):
        axes.set_visible(index < count)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=COLOURS)
        axes.tick_params(which="both", labelsize=8)
    return figure, list(grid.flat[:count])


def plain(text: object) -> str:
    """A user's text as a label, in which `$` does not start mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(name: str) -> str:
    """A parameter's name as a label, on several lines if it is long."""
    lines = textwrap.wrap(name.replace("[", " [", 1), 30, break_long_words=False)
    return plain("\n".join(lines) if len(lines) > 1 else name)


def dots(count: int) -> dict[str, Any]:
    """The look of a scatter plot's markers, which shrink and fade as they grow many."""
    return {
        "s": min(max(900 / max(count, 1), 4), 24),
        "alpha": min(max(100 / max(count, 1), 0.25), 0.85),
        "lw": 0,
    }


def suit_scale(axes: "Axes", axis: str, values: Any) -> None:
    """Make an axis logarithmic, or so away from 0, if a few large `values` would crowd the rest together."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    set_scale = axes.set_xscale if axis == "x" else axes.set_yscale
    if not values.any():
        return
    usual = np.median(np.abs(values[values != 0]))
    if values.min() > 0 and values.max() > 30 * values.min():
        set_scale("log", subs=[3])  # in a narrow view, more minor ticks get labels that collide
    elif np.abs(values).max() > 20 * usual:
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(usual)))
