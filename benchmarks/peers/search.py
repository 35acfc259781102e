"""SciPy's L-BFGS-B from several starts, with a process on each core."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy import optimize

# Of the coordinates, their origin, unit and kind, and one participant's data. Gives a value and a gradient.
Loss = Callable[..., Any]


class Search(NamedTuple):
    """A value is origin + unit · expm1(x) if it is positive, and origin + unit · sinh(x) if not."""

    origin: np.ndarray
    unit: np.ndarray
    positive: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    starts: np.ndarray


def natural(x: np.ndarray, origin: np.ndarray, unit: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return origin + unit * np.where(positive, np.expm1(x), np.sinh(x))


def fit(loss: Loss, search: Search, person: tuple[np.ndarray, ...], *, gradient: bool = True) -> float:
    """The best log-likelihood of all starts. Without a `gradient`, SciPy takes finite differences."""
    bounds, arguments = optimize.Bounds(search.lower, search.upper), (*search[:3], *person)
    return -min(
        optimize.minimize(loss, x, arguments, "L-BFGS-B", jac=gradient, bounds=bounds).fun
        for x in search.starts
    )


def within(
    loss: Loss, search: Search, person: tuple[np.ndarray, ...], start: np.ndarray, *box: np.ndarray
) -> float:
    """The log-likelihood that one search reaches. A coordinate with equal bounds is left out of it."""
    x, free = np.clip(start, *box), box[0] < box[1]

    def held(rest: np.ndarray) -> tuple[float, np.ndarray]:
        x[free] = rest
        value, gradient = loss(x, *search[:3], *person)
        return value, gradient[free]

    if not free.any():
        return -held(x[free])[0]
    bounds = optimize.Bounds(box[0][free], box[1][free])
    with np.errstate(all="ignore"):
        return -optimize.minimize(held, x[free], method="L-BFGS-B", jac=True, bounds=bounds).fun


def profile(
    loss: Loss,
    search: Search,
    person: tuple[np.ndarray, ...],
    optimum: np.ndarray,
    index: int,
    points: np.ndarray,
) -> np.ndarray:
    """The best log-likelihood with one coordinate at each of `points`, each search starting from the last."""
    free = np.arange(len(optimum)) != index
    bounds, found = optimize.Bounds(search.lower[free], search.upper[free]), np.empty(len(points))
    outward = np.argsort(np.abs(points - optimum[index]))

    def held(rest: np.ndarray, x: np.ndarray) -> tuple[float, np.ndarray]:
        x[free] = rest
        value, gradient = loss(x, *search[:3], *person)
        return value, gradient[free]

    for side in points < optimum[index], points >= optimum[index]:
        x, rest = optimum.copy(), optimum[free]
        for place in outward[side[outward]]:
            x[index] = points[place]
            result = optimize.minimize(held, rest, (x,), "L-BFGS-B", jac=True, bounds=bounds)
            rest, found[place] = result.x, -result.fun
    return found


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def workers() -> Iterator[Any]:
    """A pool of processes with one thread each, since SciPy's tiny matrices are far slower on several."""
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1"):
        pool = multiprocessing.get_context("spawn").Pool(cores())
    with pool:
        yield pool
