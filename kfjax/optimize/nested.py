"""Minimise a sum over rows in which some coordinates g are common to all, and the rest, l, are local.

Given g, the rows are independent problems for `Multistart`. That leaves an outer problem in g alone:

    F(g) = Σᵣ min_l f(g, l; r),    ∇F(g) = Σᵣ ∂f/∂g (g, lᵣ*; r).

The gradient needs no derivative of the minimisers lᵣ*, by the envelope theorem (Danskin 1966). SciPy
minimises F, by L-BFGS-B, or by Nelder–Mead if there is no gradient.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy  # its modules load on first use, which keeps a plain fit's start short

from kfjax.optimize.multistart import AGREEMENT, Multistart, Optima
from kfjax.optimize.solver import Status

_OUTER_STARTS = 8  # at which F is evaluated
_OUTER_SEARCHES = 3  # from the best of those
_MAX_RESTARTS = 5
_GRADIENT_TOLERANCE = 1e-2  # times √rows


@dataclasses.dataclass(frozen=True)
class NestedMinimizer:
    """A search in which the coordinates at `columns` are common. `extra` is the objective's last argument."""

    search: Multistart
    columns: np.ndarray
    extra: Any = None

    def solve(self, warm: np.ndarray | None = None, *, cold: bool = True) -> Optima:
        """Like `Multistart.solve`. With gradients, rows have converged only if the outer search has too."""
        search, columns = self.search, self.columns
        if not len(columns):
            return search.solve(self.extra, warm=warm, cold=cold)
        lower, upper = search.box
        box = lower[columns], upper[columns]
        if warm is not None and not cold:
            return self.descend(warm.reshape(-1, warm.shape[-1])[0, columns], warm, box)

        def descend_from(optima: Optima) -> Optima:
            return self.descend(self._common(optima), optima.x, box)

        # Letting each row have its own g gives a first guess of g, and warm starts for the rows.
        unpooled = search.solve(self.extra, warm=warm)
        guesses = [np.median(unpooled.x, axis=0), *search.starts[:_OUTER_STARTS]]
        ranked = sorted(
            (self.at(guess[columns], unpooled.local_optima) for guess in guesses), key=total_value
        )
        best = min(map(descend_from, ranked[:_OUTER_SEARCHES]), key=total_value)
        # As g moves, a row's best optimum can change to one that its warm start does not lead to.
        for _ in range(_MAX_RESTARTS):
            restarted = search.fix(columns, self._common(best)).solve(self.extra, warm=best.x)
            if total_value(restarted) > total_value(best) - AGREEMENT:
                return restarted._replace(status=np.maximum(restarted.status, best.status))
            best = descend_from(restarted)
        return best

    def at(self, g: np.ndarray, warm: np.ndarray) -> Optima:
        """The inner problem: every row's optimum given `g`, from its `warm` starts."""
        return self.search.fix(self.columns, g).solve(self.extra, warm=warm, cold=False)

    def descend(self, g: np.ndarray, warm: np.ndarray, box: tuple[np.ndarray, np.ndarray]) -> Optima:
        """The outer problem: a local search of F from `g`, within `box`."""
        (lower, upper), best = box, self.at(np.clip(g, *box), warm)
        if not np.any(lower < upper):
            return best

        def value_and_gradient(g: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            found = self.at(g, best.x)
            best = min(best, found, key=total_value)
            return total_value(found), self._gradient(found)

        def value(g: np.ndarray) -> float:
            total, _ = value_and_gradient(g)
            return total

        start, bounds = self._common(best), scipy.optimize.Bounds(lower, upper)
        if self.search.minimizer.solver.needs_gradient:
            options: dict[str, Any] = {"ftol": 1e-12, "gtol": _GRADIENT_TOLERANCE / 10, "maxfun": 200}
            scipy.optimize.minimize(
                value_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
        else:
            simplex = np.vstack([start, start + np.diag(np.where(start + 1 < upper, 1, -1))])
            options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.1, "maxfev": 30 * len(start)}
            scipy.optimize.minimize(value, start, method="Nelder-Mead", bounds=bounds, options=options)
        g = self._common(best)
        projected_gradient = np.clip(self._gradient(best), g - upper, g - lower)
        converged = np.abs(projected_gradient).max() <= _GRADIENT_TOLERANCE * np.sqrt(len(best.x))
        return best._replace(
            status=np.maximum(best.status, Status.CONVERGED if converged else Status.STALLED)
        )

    def _common(self, optima: Optima) -> np.ndarray:
        return optima.x[0, self.columns]

    def _gradient(self, optima: Optima) -> np.ndarray:
        return optima.gradient[:, self.columns].sum(axis=0)


def total_value(optima: Optima) -> float:
    """F, the sum over rows. A row that has no finite value anywhere must not hide the others."""
    return float(np.sum(np.minimum(optima.value, 1e9)))
