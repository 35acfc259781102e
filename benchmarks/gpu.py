"""Gradients, fits and NUTS on a GPU, beside the same host's CPU and the Numba peer, within five minutes.

It needs no data files. Without an accelerator it measures the CPU alone.
"""

import contextlib
import functools
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax

import kfjax as kf
from benchmarks import common
from benchmarks.common import UCB, Rows, people, quality, simulated, timed
from benchmarks.fitting import peer_fit
from benchmarks.likelihood import of_preset
from benchmarks.peers import search, ucb
from kfjax.utils import devices

STARTS = 8
SECONDS = 280  # after which what has not finished is reported as such


class Figure(NamedTuple):
    """One measurement. Its `cost`, such as the seconds for one person, compares with others of its `kind`."""

    kind: str
    setting: str
    text: str
    cost: float


def size(participants: int) -> int:
    return min(participants, common.most_people or participants)


def fits() -> Iterator[Figure]:
    """A small study, and then a large one in both precisions."""
    small = simulated(size(80))
    first, again = (timed(lambda: kf.fit(UCB, small))[0] for _ in range(2))
    setting = f"{len(small.participants)} people, default starts"
    yield Figure("Small fit", setting, f"{again:.2f} s ({first:.1f} s with compilation)", again)

    n = size(100_000 if devices.on_accelerator() else 250 * search.cores())
    data, tenth = simulated(n), simulated(-(-n // 10))
    for precision in "float64", "float32":
        fit = functools.partial(kf.fit, UCB, starts=STARTS, precision=precision)
        fit(tenth)  # enough people to compile the widest batch
        seconds, _ = timed(functools.partial(fit, data))
        text = f"{seconds:.1f} s, or {seconds / n * 1e3:.3f} ms a person"
        yield Figure(f"Fit in {precision}", f"{n:,} people × 200 trials × {STARTS} starts", text, seconds / n)


def gradients() -> Iterator[Figure]:
    """At the widest batch that a fit uses. On a CPU that is one core's."""
    gpu = devices.on_accelerator()
    for name, n in ("kf-ucb", size(65_536 if gpu else 128)), ("kf-thompson", size(4096 if gpu else 16)):
        seconds, _ = of_preset(name, simulated(n))
        setting = f"{n:,} people" if gpu else f"{n:,} people on one core"
        yield Figure(f"Value and gradient of {name}", setting, f"{seconds * 1e9:,.2f} ns a trial", seconds)


def fits_and_gradients() -> Iterator[Figure]:
    yield from fits()
    yield from gradients()


def numba_fit() -> Iterator[Figure]:
    data = simulated(size(50 * search.cores()))
    ours, n = kf.fit(UCB, data, starts=STARTS), len(data.participants)
    seconds, theirs = peer_fit(ucb.in_numba, ours, people(data))
    gap = quality(ours.table["log_likelihood"], theirs)
    text = f"{seconds / n * 1e3:.2f} ms a person (kfjax's fits are {gap})"
    yield Figure("Fit in float64", f"{n:,} people × 200 trials × {STARTS} starts", text, seconds / n)


def nuts() -> Iterator[Figure]:
    data = simulated(size(100))
    with warnings.catch_warnings(action="ignore", category=kf.ConvergenceWarning):
        seconds, posterior = timed(lambda: kf.sample(UCB, data, warmup=100, draws=100, progress=False))
    ess = posterior.convergence.table["ess_bulk"].min()
    setting = f"{len(data.participants)} people, 4 chains of 100 + 100"
    yield Figure(
        "NUTS", setting, f"{seconds:.0f} s with compilation, for a smallest ESS of {ess:.0f}", seconds
    )


def send(measure: Callable[[], Iterator[Figure]], cpu: bool, most_people: int | None, pipe: Any) -> None:
    common.most_people = most_people
    if cpu:
        jax.config.update("jax_platforms", "cpu")
    for figure in measure():
        pipe.send(figure)


@contextlib.contextmanager
def in_process(measure: Callable[[], Iterator[Figure]], deadline: float, *, cpu: bool) -> Iterator[Any]:
    """Start `measure` in a process of its own, and give its figures as they come, until the `deadline`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send, args=(measure, cpu, common.most_people, sender))
    with sender, mock.patch.dict(os.environ, XLA_PYTHON_CLIENT_PREALLOCATE="false"):
        process.start()

    def receive() -> Iterator[Figure]:
        try:
            while receiver.poll(max(deadline - time.monotonic(), 0)):
                yield receiver.recv()
        except EOFError:
            process.join()
            if process.exitcode:
                raise RuntimeError(f"The benchmark {measure.__name__} failed.") from None
        else:
            seconds = time.monotonic() - began
            yield Figure(measure.__name__, "the rest", f"stopped unfinished after {seconds:.0f} s", 0)

    try:
        began = time.monotonic()
        yield receive()
    finally:
        process.kill()


def run() -> Rows:
    deadline, gpu, cores = time.monotonic() + SECONDS, devices.describe(), f"{search.cores()} CPU cores"
    on_gpu: dict[str, float] = {}

    def rows(hardware: str, figures: Iterator[Figure]) -> Rows:
        for kind, setting, text, cost in figures:
            if devices.on_accelerator() and hardware == gpu:
                on_gpu[kind] = cost
            elif cost and on_gpu.get(kind):
                text += f". The GPU is {cost / on_gpu[kind]:,.2f}× as fast"
            yield f"{hardware}: {kind}, {setting}", text

    if devices.on_accelerator():
        yield from rows(gpu, fits_and_gradients())
    with in_process(fits_and_gradients, deadline, cpu=True) as figures:
        yield from rows(cores, figures)
    yield from rows(f"Numba and SciPy on {cores}", numba_fit())
    # The CPU's four chains take four cores and the GPU's take one, so both can run at once.
    with in_process(nuts, deadline, cpu=True) as on_cpu:
        if devices.on_accelerator():
            with in_process(nuts, deadline, cpu=False) as figures:
                yield from rows(gpu, figures)
        yield from rows(cores, on_cpu)
