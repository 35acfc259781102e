"""The structural check against a fit, and all UCB profiles against the same points by Numba and SciPy."""

import warnings

import jax
import numpy as np

import kfjax as kf
from benchmarks.common import UCB, Rows, people, search_of, speekenbrink, timed
from benchmarks.peers import search, ucb


def run() -> Rows:
    data = speekenbrink()
    for label, work in ("Structural check", kf.check_identifiability), ("Fit", kf.fit):
        jax.clear_caches()
        (first, _), (again, fit) = (timed(lambda work=work: work(UCB, data)) for _ in range(2))
        yield f"{label} of UCB on 80 people", f"{again:.2f} s ({first:.1f} s with compilation)"
    with warnings.catch_warnings(action="ignore"):
        seconds, profile = timed(lambda: kf.profile(fit), repeats=3)
    yield "kfjax, 80 × 5 profiles", f"{seconds:.1f} s for {len(profile.curves):,} points"

    space, problem = fit.model.space, search_of(fit)
    estimates = profile.table.pivot(index="participant", columns="parameter", values="estimate")
    everyone, jobs, ours = dict(zip(data.participants, people(data), strict=True)), [], []
    for (label, name), curve in profile.curves.groupby(["participant", "parameter"]):
        index, optimum = space.names.index(name), space.to_search(space.stacked(estimates.loc[label]))
        points = space.to_search(np.outer(curve["value"], np.arange(len(space)) == index))[:, index]
        jobs.append((ucb.in_numba, problem, everyone[label], optimum, index, points))
        ours.append(-ucb.in_numba(optimum, *problem[:3], *everyone[label]) - curve["fall"])
    with search.workers() as pool:
        pool.starmap(search.profile, jobs[:8], chunksize=1)
        numba, theirs = timed(lambda: pool.starmap(search.profile, jobs, chunksize=1))
    yield "Numba and SciPy, the same points", f"{numba:.1f} s: kfjax is {numba / seconds:.1f}× as fast"
    gap = np.concatenate(ours) - np.concatenate(theirs)
    yield (
        "kfjax's points against those",
        f"higher by over 0.01 at {np.mean(gap > 0.01):.1%}, lower at {np.mean(gap < -0.01):.1%}",
    )
