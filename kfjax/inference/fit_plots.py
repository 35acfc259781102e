"""The figures of a fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure

from kfjax.errors import unknown
from kfjax.inference.objective import build_minimizer
from kfjax.plotting import style
from kfjax.utils.validation import check_int

if TYPE_CHECKING:
    from kfjax.inference.fit_result import Fit

Fall = Callable[[list[int], np.ndarray], np.ndarray]

_DROPS = (0, 0.1, 0.5, 1, 2, 3, 5, 10, 20, 50)
_LADDER = np.geomspace(1e-3, 3, 30)  # distances from the optimum, in search coordinates
_SHOWN = 4.0  # a fall in log-likelihood


def estimates(fit: "Fit") -> Figure:
    structure = fit.identifiability
    shown = [
        name for name in [*fit.model.parameters, *structure.combinations] if name not in structure.entangled
    ]
    figure, panels = style.panels(len(shown) + 1)
    per_choice = np.exp(fit.table["log_likelihood"] / fit.table["n_trials"].replace(0, np.nan))
    for axes, name in zip(panels, [*shown, None], strict=True):
        rows = fit.table.assign(_value=per_choice if name is None else fit.table[name])
        rows["_held"] = fit.on_bound.get(name, False)
        rows = rows.dropna(subset="_value").sort_values("_value")
        values, rank = rows["_value"].to_numpy(), np.arange(1, len(rows) + 1)
        held = rows["_held"].to_numpy(bool)
        look = style.dots(len(rows))
        axes.scatter(rank[~held], values[~held], color=style.BLUE, zorder=3, **look)
        if held.any():
            axes.scatter(rank[held], values[held], color=style.RED, marker="s", label="on a bound", **look)
            axes.legend(frameon=False, fontsize=8, markerscale=1.5)
        if name is not None:
            style.suit_scale(axes, "y", values)
            axes.autoscale_view()
            axes.set_ylim(axes.get_ylim())  # a huge standard error must not flatten the estimates
            errors = rows[f"{name}_se"].to_numpy()
            ends = values - errors, values + errors
            if axes.get_yscale() == "log":  # the same error on that scale, which never reaches 0
                factor = np.exp(np.minimum(errors / values, 50))
                ends = values / factor, values * factor
            axes.vlines(rank, *ends, color=style.SKY, lw=0.8, alpha=look["alpha"] / 1.5)
        axes.set_xlabel("Participant, by rank")
        axes.set_ylabel("Likelihood per choice" if name is None else style.plain(name), fontsize=9)
        axes.locator_params("x", integer=True)
    return figure


def surface(fit: "Fit", x: str, y: str, participant: Any, points: int) -> Figure:
    transform = fit.model.transform
    for name in x, y:
        if name not in transform.names:
            raise ValueError(unknown("free parameter", name, transform.names))
    if x == y:
        raise ValueError("A surface needs two different parameters.")
    label = fit.data.participants[0] if participant is None else fit.data.select(participant).participants[0]
    person, pair = fit.data.participants.index(label), [transform.names.index(x), transform.names.index(y)]
    best, fall = transform.to_optimizer(fit.peaks[person, 0]), _fall(fit, person)
    sides = np.tile(best, (check_int("points", points, 2), 1))
    for column in pair:
        low, high = _extent(fall, best, column, transform.box)
        sides[:, column] = np.linspace(low, high, points)
    drop = fall(pair, np.stack(np.meshgrid(*sides[:, pair].T), axis=-1))
    drop -= min(drop.min(), 0)

    figure, (axes,) = style.panels(size=(5.2, 4))
    across, up = transform.values(sides)[:, pair].T
    norm = BoundaryNorm(_DROPS, 256, extend="max")
    filled = axes.contourf(across, up, drop, _DROPS, cmap="viridis_r", norm=norm, extend="max")
    figure.colorbar(filled, label="Fall in log-likelihood", format="%g", ticks=_DROPS)
    axes.plot(*fit.peaks[person, 0, pair], "o", color="black", mec="white", clip_on=False)
    axes.set(xlabel=style.plain(x), ylabel=style.plain(y), title=f"Participant {style.plain(label)}")
    style.suit_scale(axes, "x", across)
    style.suit_scale(axes, "y", up)
    return figure


def _fall(fit: "Fit", person: int) -> Fall:
    """How far one person's log-likelihood falls when some coordinates are held at each of many places."""
    minimizer, transform = build_minimizer(fit.model, fit.data), fit.model.transform
    starts = np.vstack([transform.to_optimizer(fit.peaks[person, :2]), transform.starts(2, 0)])
    box = [np.where(fit.model.table.is_shared, starts[0], side) for side in transform.box]

    def fall(columns: list[int], places: np.ndarray) -> np.ndarray:
        lower, upper = (np.tile(side, (*places.shape[:-1], 1, 1)) for side in box)
        lower[..., columns] = upper[..., columns] = places[..., None, :]
        return (
            minimizer.minimize(person, starts, lower, upper).best().value
            + fit.table["log_likelihood"].iloc[person]
        )

    return fall


def _extent(fall: Fall, best: np.ndarray, column: int, box: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The ends of an axis: just beyond where its profile is worth showing."""
    places = np.clip(best[column] + np.outer([-1, 1], _LADDER), box[0][column], box[1][column])
    shown = fall([column], places[..., None]) <= _SHOWN
    beyond = np.max(shown * np.arange(1, len(_LADDER) + 1), axis=1)
    return places[[0, 1], np.minimum(beyond, len(_LADDER) - 1)]
