"""The pieces that several figures share."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kfjax.plotting import style


def label(text: object, width: int = 30) -> str:
    """A user's name for something, broken into lines."""
    return style.plain(textwrap.fill(str(text), width, break_long_words=False))


def against(axes: Axes, x: Any, y: Any, *, held: Any = None, suit: bool = False) -> None:
    """A dot for each person, with the line of equality. `held` marks estimates on a bound.

    The axes are equal, unless they should `suit` estimates that may stray far beyond the true values.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    held, look = np.zeros(len(x), bool) if held is None else np.asarray(held), style.dots(len(x))
    axes.scatter(x[~held], y[~held], color=style.BLUE, zorder=3, **look)
    if held.any():
        axes.scatter(x[held], y[held], color=style.RED, marker="s", zorder=3, **look)
    for axis in "xy" * suit:
        style.suit_scale(axes, axis, np.append(x, y))
    axes.autoscale_view()
    ends = np.array([axes.get_xlim(), axes.get_ylim()])
    limits = ends[:, 0].min(), ends[:, 1].max()
    axes.plot(limits, limits, color=style.GREY, lw=0.8)
    axes.set(xlim=ends[0] if suit and np.ptp(x) > 0 else limits, ylim=limits)


def legend(axes: Axes, **options: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=8, title_fontsize=8, **options)
