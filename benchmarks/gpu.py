"""Gradients, fits and NUTS on JAX's default device, beside the same host's CPU and the Numba peer.

It needs no data files. Without an accelerator it measures the CPU alone.
"""

import concurrent.futures
import multiprocessing
import warnings

import jax

import kfjax as kf
from benchmarks.common import UCB, Rows, people, simulated, timed
from benchmarks.fitting import peer_fit
from benchmarks.likelihood import of_preset
from benchmarks.peers import search, ucb
from kfjax.utils import devices

STARTS = 8


def measure() -> list[tuple[str, str]]:
    large = devices.on_accelerator()
    data, rows = simulated(100_000 if large else 500 * search.cores()), []
    for name, count in ("kf-ucb", 65_536 if large else 128), ("kf-thompson", 4096 if large else 16):
        seconds, _ = of_preset(name, data.select(data.participants[:count]))
        rows.append((f"{name} value and gradient, {count:,} people", f"{seconds * 1e9:,.2f} ns a trial"))
    for precision in "float64", "float32":
        first, again = (
            timed(lambda p=precision: kf.fit(UCB, data, starts=STARTS, precision=p))[0] for _ in range(2)
        )
        label = f"{precision} fit, {len(data.participants):,} people × 200 trials × {STARTS} starts"
        each = again / len(data.participants) * 1e3
        rows.append((label, f"{again:.1f} s, or {each:.3f} ms a person ({first:.1f} s with compilation)"))
    with warnings.catch_warnings(action="ignore"):
        group = data.select(data.participants[:100])
        seconds, posterior = timed(lambda: kf.sample(UCB, group, warmup=150, draws=150))
    rate = posterior.convergence.table["ess_bulk"].min() / seconds
    label = "NUTS, 100 people, 4 chains of 150 + 150"
    rows.append((label, f"{seconds:.0f} s with compilation; smallest ESS {rate:.1f} a second"))
    return [(f"{devices.describe()}: {label}", figure) for label, figure in rows]


def on_cpu() -> list[tuple[str, str]]:
    jax.config.update("jax_platforms", "cpu")
    return measure()


def run() -> Rows:
    if devices.on_accelerator():
        yield from measure()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        yield from apart.submit(on_cpu).result()
    data = simulated(50 * search.cores())
    seconds, _ = peer_fit(ucb.in_numba, kf.fit(UCB, data, starts=STARTS), people(data))
    yield (
        f"Numba and SciPy on {search.cores()} cores",
        f"{seconds / len(data.participants) * 1e3:.1f} ms a person",
    )
