"""The figure of a diagnosis."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kfjax.plotting import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from kfjax.inference.diagnosis.findings import Diagnosis, Finding

_MOST_FINDINGS, _MOST_BARS = 8, 15


def overview(diagnosis: "Diagnosis") -> "Figure":
    findings = diagnosis.findings[:_MOST_FINDINGS]
    longest = max(len(name) for name in diagnosis.table.index)
    size = (3.8, 3.1) if longest < 20 else (5.2, max(3.1, 1 + 0.3 * min(len(diagnosis.table), _MOST_BARS)))
    figure, panels = style.panels(len(findings) + 1, size=size)
    for axes, finding in zip(panels, findings, strict=False):
        _finding(axes, finding, diagnosis)
    _contraction(panels[-1], diagnosis.table)
    return figure


def _finding(axes: "Axes", finding: "Finding", diagnosis: "Diagnosis") -> None:
    joint = finding.points is not None or finding.parameters[0] not in diagnosis.table.index
    names = _rows(finding.parameters, diagnosis.table.index)
    names = (
        _most_correlated(names, diagnosis) if joint and finding.kind != "multimodal" else names[: 1 + joint]
    )
    axes.set_title(finding.title.partition(":")[0], fontsize=10)
    if not names:
        axes.set_axis_off()
        return
    draws = diagnosis.draws[..., diagnosis.table.index.get_indexer(names)]
    if len(names) == 2:
        for chain in draws:
            axes.scatter(*chain.T, **style.dots(draws[..., 0].size))
        axes.set_ylabel(style.wrapped(names[1]))
    else:
        # Draws on an improper ridge can span more orders of magnitude than an axis can show.
        axes.hist(list(np.clip(draws[..., 0], -1e100, 1e100)), bins=40, stacked=True)
        axes.set_ylabel("Draws")
    if finding.kind == "multimodal" and finding.points is not None:
        modes = finding.points[names].to_numpy()
        heights = modes[:, 1] if len(names) == 2 else np.zeros(len(modes))
        axes.plot(modes[:, 0], heights, "k+", markersize=10, clip_on=False, label="Modes")
        axes.legend(fontsize=8)
    axes.set_xlabel(style.wrapped(names[0]))


def _rows(parameters: list[str], rows: pd.Index) -> list[str]:
    """A row for each parameter. One that everyone has is shown by its group's mean, or its first person's."""
    found = []
    for name in parameters:
        means = f"mu_{name}", f"mu_{name.partition('[')[0]}"
        found += [row for row in (name, *means, *rows[rows.str.startswith(f"{name}[")]) if row in rows][:1]
    return list(dict.fromkeys(found))


def _most_correlated(names: list[str], diagnosis: "Diagnosis") -> list[str]:
    if len(names) < 3:
        return names
    draws = diagnosis.draws[..., diagnosis.table.index.get_indexer(names)].reshape(-1, len(names))
    strength = np.triu(pd.DataFrame(draws).corr("spearman").abs().fillna(0) + 1, 1)
    return [names[index] for index in np.unravel_index(strength.argmax(), strength.shape)]


def _contraction(axes: "Axes", table: pd.DataFrame) -> None:
    least = table["contraction"].sort_values().head(_MOST_BARS)
    axes.barh(range(len(least)), least.fillna(0).clip(lower=-0.25), height=0.6, color=style.GREY)
    for row in np.flatnonzero(least.isna()):
        axes.text(0.02, float(row), "not known", va="center", fontsize=8)
    axes.set_yticks(range(len(least)), [style.wrapped(name) for name in least.index], fontsize=8)
    axes.set(xlim=(-0.25, 1), ylim=(len(least) - 0.5, -0.5), xlabel="Contraction from the prior")
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_title("What the data taught", fontsize=10)
