"""Minimise the sum over all rows when some coordinates are common to them.

Given the common coordinates, the rows are separate problems for the pool. The gradient of their summed minima
is the sum of their gradients at those minima (the envelope theorem), which drives an outer search.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import optimize

from kfjax.optimize.multistart import AGREEMENT, Multistart, Optima
from kfjax.optimize.solver import CONVERGED, STALLED

_OUTER_STARTS, _OUTER_SEARCHES, _ROUNDS = 8, 3, 5
_SLOPE = 1e-2


@dataclasses.dataclass(frozen=True)
class NestedMinimizer:
    """A search in which the coordinates at `columns` have one value for all rows."""

    search: Multistart
    columns: np.ndarray
    extra: Any = None

    def solve(self, warm: np.ndarray | None = None, *, cold: bool = True) -> Optima:
        """Like `Multistart.solve`. Rows have converged only if the outer search has too."""
        if not len(self.columns):
            return self.search.solve(self.extra, warm=warm, cold=cold)
        box = self.search.box[0][self.columns], self.search.box[1][self.columns]
        if warm is not None and not cold:
            return self.descend(warm.reshape(-1, warm.shape[-1])[0, self.columns], warm, box)
        separate = self.search.solve(self.extra, warm=warm)
        common = [np.median(separate.x, axis=0), *self.search.starts[:_OUTER_STARTS]]
        tried = sorted((self.at(each[self.columns], separate.peaks) for each in common), key=total_value)
        best = min(
            (self.descend(each.x[0, self.columns], each.x, box) for each in tried[:_OUTER_SEARCHES]),
            key=total_value,
        )
        for _ in range(_ROUNDS):
            again = self.search.pinned(self.columns, best.x[0, self.columns]).solve(self.extra, warm=best.x)
            if total_value(again) > total_value(best) - AGREEMENT:
                return again._replace(status=np.maximum(again.status, best.status))
            best = self.descend(again.x[0, self.columns], again.x, box)
        return best

    def at(self, common: np.ndarray, warm: np.ndarray) -> Optima:
        return self.search.pinned(self.columns, common).solve(self.extra, warm=warm, cold=False)

    def descend(self, common: np.ndarray, warm: np.ndarray, box: tuple[np.ndarray, np.ndarray]) -> Optima:
        """A local search of the common coordinates within `box`."""
        best = self.at(np.clip(common, *box), warm)
        smooth, moving = self.search.minimizer.method.needs_gradient, box[0] < box[1]
        if not moving.any():
            return best

        def outer(common: np.ndarray) -> Any:
            nonlocal best
            found = self.at(common, best.x)
            best = min(best, found, key=total_value)
            return (
                (total_value(found), found.gradient[:, self.columns].sum(axis=0))
                if smooth
                else total_value(found)
            )

        start, bounds = best.x[0, self.columns], optimize.Bounds(*box)
        if smooth:
            options = {"ftol": 1e-12, "gtol": _SLOPE / 10, "maxfun": 200}
            optimize.minimize(outer, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        else:
            simplex = start + np.vstack([0 * start, np.diag(np.where(start + 1 < box[1], 1, -1))])
            options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.1, "maxfev": 30 * len(start)}
            optimize.minimize(outer, start, method="Nelder-Mead", bounds=bounds, options=options)
        common = best.x[0, self.columns]
        slope = np.clip(best.gradient[:, self.columns].sum(axis=0), common - box[1], common - box[0])
        settled = np.abs(slope).max() <= _SLOPE * np.sqrt(len(best.x))
        return best._replace(status=np.maximum(best.status, CONVERGED if settled else STALLED))


def total_value(optima: Optima) -> float:
    """The sum over rows. One that has no finite value anywhere must not hide the others."""
    return float(np.sum(np.minimum(optima.value, 1e9)))
