"""The data, models and clock that the benchmarks share."""

import concurrent.futures
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kfjax as kf
from benchmarks.peers.search import Search
from kfjax.inference.fit import FitOptions, build_search

Rows = Iterator[tuple[str, str]]

UCB = kf.preset("kf-ucb").fix(noise_variance=16)
SPEEKENBRINK = {"participant": "id2", "choice": "deck", "reward": "payoff"}
most_people: int | None = None  # of each real data set, for a quick trial of a benchmark


def path(name: str) -> Path:
    file = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"), "data", name)
    if not file.exists():
        sys.exit(f"There is no {file}. Set KFJAX_SHARED to the folder that holds data/.")
    return file


def speekenbrink() -> kf.Data:
    return _first(kf.read(path("speekenbrink2015.csv"), **SPEEKENBRINK))


def bahrami() -> kf.Data:
    return _first(kf.read(path("bahrami2020.csv"), participant="id"))


def _first(data: kf.Data) -> kf.Data:
    return data.select(data.participants[:most_people])


def simulated(participants: int, trials: int = 200) -> kf.Data:
    rng = np.random.default_rng(0)
    params = {
        "prior_mean": rng.normal(50, 10, participants),
        "prior_variance": rng.lognormal(4, 0.5, participants),
        "innovation_variance": rng.lognormal(2, 0.5, participants),
        "inverse_temperature": rng.lognormal(-1.8, 0.4, participants),
        "exploration_bonus": rng.normal(0.5, 0.7, participants),
    }
    return kf.simulate(UCB, params, kf.tasks.restless(arms=4, trials=trials))


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of `repeats` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), result


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """`work(*arguments)` in a process of its own."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def memory(field: str) -> float:
    """MiB of this process, on Linux: `VmRSS` now, or `VmHWM` at its peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 2**10


def search_of(fit: kf.Fit) -> Search:
    """The coordinates, bounds, starts and hops of a fit, for a peer to use too."""
    transform = fit.model.transform
    origin, positive = (
        transform.from_optimizer(np.zeros(len(transform))),
        np.array(transform.supports) == "positive",
    )
    search = build_search(fit.model, fit.data, FitOptions(starts=fit.starts, seed=fit.seed))
    return Search(
        origin, transform.optimizer_jacobian(origin), positive, *search.box, search.starts, search.hop
    )


def people(data: kf.Data) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each participant's choices, from 0 and with −1 for a miss, and rewards."""
    return list(zip(data.trials().choice.astype(np.int64), data.trials().reward, strict=True))


def quality(ours: Any, theirs: Any) -> str:
    """Compare two sets of log-likelihoods."""
    gap = np.asarray(ours) - np.asarray(theirs)
    better, worse = np.sum(gap > 0.01), np.sum(gap < -0.01)
    return f"better by over 0.01 for {better} of {len(gap)}, worse for {worse}; summed {gap.sum():+.1f}"
