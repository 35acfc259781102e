"""The structural check against a fit, and all UCB profiles against Numba and SciPy."""

import warnings
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import kfjax as kf
from benchmarks.common import UCB, Rows, people, search_of, speekenbrink, timed
from benchmarks.peers import search, ucb
from kfjax.optimize.batched import BatchedMinimizer


def same_searches(fit: kf.Fit, pool: Any) -> tuple[float, np.ndarray]:
    """The peer's seconds for every search that the profiles make, and kfjax's lead at each point."""
    calls, minimize, everyone, problem = [], BatchedMinimizer.minimize, people(fit.data), search_of(fit)

    def recorded(
        self: BatchedMinimizer, row: Any, start: Any, lower: Any, upper: Any, *more: Any, **named: Any
    ) -> Any:
        found = minimize(self, row, start, lower, upper, *more, **named)
        calls.append((found.value, np.broadcast_arrays(np.asarray(row)[..., None], start, lower, upper)))
        return found

    with mock.patch.object(BatchedMinimizer, "minimize", recorded):
        kf.profile(fit)
    jobs = [
        (ucb.in_numba, problem, everyone[rows[index][0]], *(each[index] for each in rest))
        for values, (rows, *rest) in calls
        for index in np.ndindex(values.shape)
    ]
    pool.starmap(search.within, jobs[:400], chunksize=1)
    seconds, found = timed(lambda: iter(pool.starmap(search.within, jobs, chunksize=32)))
    leads = []
    for values, _ in calls:
        theirs = np.fromiter(found, float, values.size).reshape(values.shape)
        starts = tuple(range(1, values.ndim))
        leads.append(-values.min(axis=starts) - theirs.max(axis=starts))
    return seconds, np.concatenate(leads)


def one_pass(fit: kf.Fit, profile: Any, pool: Any) -> tuple[float, np.ndarray]:
    """Likewise for one search at each of kfjax's points, from the solution of the point before."""
    transform, problem, jobs, ours = fit.model.transform, search_of(fit), [], []
    estimates = pd.DataFrame(fit.estimates, fit.table.index, fit.model.parameters)
    everyone = dict(zip(fit.data.participants, people(fit.data), strict=True))
    for (label, name), curve in profile.curves.groupby(["participant", "parameter"]):
        index, optimum = (
            transform.names.index(name),
            transform.to_optimizer(transform.stacked(estimates.loc[label])),
        )
        points = transform.to_optimizer(np.outer(curve["value"], np.arange(len(transform)) == index))[
            :, index
        ]
        jobs.append((ucb.in_numba, problem, everyone[label], optimum, index, points))
        ours.append(-ucb.in_numba(optimum, *problem[:3], *everyone[label])[0] - curve["fall"])
    seconds, theirs = timed(lambda: pool.starmap(search.profile, jobs, chunksize=1))
    return seconds, np.concatenate(ours) - np.concatenate(theirs)


def run() -> Rows:
    data = speekenbrink()
    count = len(data.participants)
    for label, work in ("Structural check", kf.check_identifiability), ("Fit", kf.fit):
        jax.clear_caches()
        (first, _), (again, fit) = (timed(lambda work=work: work(UCB, data)) for _ in range(2))
        yield f"{label} of UCB on {count} people", f"{again:.2f} s ({first:.1f} s with compilation)"
    with warnings.catch_warnings(action="ignore"):
        with search.workers() as pool:
            peers = {"the same searches": same_searches(fit, pool)}  # which also compiles kfjax's profiles
            seconds, profile = timed(lambda: kf.profile(fit))
            peers["one pass"] = one_pass(fit, profile, pool)
        yield f"kfjax, {count} × 5 profiles", f"{seconds:.1f} s for {len(profile.curves):,} points"
    for label, (numba, lead) in peers.items():
        yield f"Numba and SciPy, {label}", f"{numba:.1f} s: kfjax is {numba / seconds:.1f}× as fast"
        higher, lower = np.mean(lead > 0.01), np.mean(lead < -0.01)
        yield "kfjax's points against those", f"higher by over 0.01 at {higher:.1%}, lower at {lower:.1%}"
