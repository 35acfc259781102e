"""SciPy's L-BFGS-B from several starts, with a process on each core."""

import contextlib
import functools
import multiprocessing
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy import optimize

# Of the coordinates, their origin, unit and kind, and one participant's data. Gives a value and a gradient.
Loss = Callable[..., Any]

_HOPS, _STEPS_WHILE_HELD, _GAIN = 3, 20, 0.01  # as in kfjax


class Search(NamedTuple):
    """A value is origin + unit · expm1(x) if it is positive, and origin + unit · sinh(x) if not."""

    origin: np.ndarray
    unit: np.ndarray
    positive: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    starts: np.ndarray
    hop: np.ndarray  # how far to move each coordinate from an optimum, to look for a better one


def natural(x: np.ndarray, origin: np.ndarray, unit: np.ndarray, positive: np.ndarray) -> np.ndarray:
    return origin + unit * np.where(positive, np.expm1(x), np.sinh(x))


def fit(loss: Loss, search: Search, person: tuple[np.ndarray, ...], *, gradient: bool = True) -> float:
    """The best log-likelihood of all starts, and of basin hopping from there as kfjax does it.

    Without a `gradient`, SciPy takes finite differences.
    """
    run = functools.partial(_minimize, loss, (*search[:3], *person), gradient)
    box, value_of = (search.lower, search.upper), operator.itemgetter(0)
    best = min((run(x, *box) for x in search.starts), key=value_of)
    for _ in range(_HOPS):
        before = best
        for move in *np.diag(search.hop), *np.diag(-search.hop):
            start = np.clip(before[1] + move, *box)
            held = (np.where(move != 0, start, side) for side in box)
            best = min(best, run(run(start, *held, maxiter=_STEPS_WHILE_HELD)[1], *box), key=value_of)
        if best[0] >= before[0] - _GAIN:
            break
    return -best[0]


def within(
    loss: Loss, search: Search, person: tuple[np.ndarray, ...], start: np.ndarray, *box: np.ndarray
) -> float:
    """The log-likelihood that one search reaches."""
    with np.errstate(all="ignore"):
        return -_minimize(loss, (*search[:3], *person), True, start, *box)[0]


def _minimize(
    loss: Loss,
    arguments: tuple[np.ndarray, ...],
    gradient: bool,
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    **options: int,
) -> tuple[float, np.ndarray]:
    """The lowest loss, and where it is. A coordinate with equal bounds is left out of the search."""
    x, free = np.clip(start, lower, upper), lower < upper

    def held(rest: np.ndarray) -> Any:
        x[free] = rest
        found = loss(x, *arguments)
        return (found[0], found[1][free]) if gradient else found

    if not free.any():
        return held(x[free])[0] if gradient else held(x[free]), x
    function, extra = (loss, arguments) if free.all() else (held, ())
    bounds = optimize.Bounds(lower[free], upper[free])
    result = optimize.minimize(function, x[free], extra, "L-BFGS-B", gradient, bounds=bounds, options=options)
    x[free] = result.x
    return result.fun, x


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


def gradient_error(peer: Any, search: Search, person: tuple[np.ndarray, ...]) -> float:
    """The largest relative gap, over all starts, between `in_numba` and central differences of `in_numpy`."""
    in_numba, in_numpy, step = peer.in_numba, peer.in_numpy, peer.STEP
    arguments, gaps = (*search[:3], *person), []
    for x in search.starts:
        value, gradient = in_numba(x, *arguments)
        rises = [in_numpy(x + h, *arguments) - in_numpy(x - h, *arguments) for h in step * np.eye(len(x))]
        gaps.append(abs(value / in_numpy(x, *arguments) - 1))
        gaps.append(np.linalg.norm(gradient - np.array(rises) / (2 * step)) / np.linalg.norm(gradient))
    return float(np.max(gaps))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def workers() -> Iterator[Any]:
    """A pool of processes with one thread each, since SciPy's tiny matrices are far slower on several."""
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1"):
        pool = multiprocessing.get_context("spawn").Pool(cores())
    with pool:
        yield pool
