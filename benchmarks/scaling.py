"""Time and peak memory of a one-start UCB fit as a study grows, each in a process of its own."""

import concurrent.futures
import multiprocessing
import tempfile
from pathlib import Path

import kfjax as kf
from benchmarks.common import UCB, Rows, simulated, timed


def write(file: Path, participants: int, trials: int) -> None:
    simulated(participants, trials).to_frame().to_parquet(file)


def measure(file: Path, warm: bool) -> tuple[float, float]:
    """Seconds of the fit, and GiB at the peak of the whole process, which includes reading the file."""
    data = kf.read(file)
    if warm:
        kf.fit(UCB, data, starts=1)
    seconds, _ = timed(lambda: kf.fit(UCB, data, starts=1), repeats=3 if warm else 1)
    return seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def run() -> Rows:
    found, spawn = [], multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as apart,
    ):
        for size in (1000, 200), (10_000, 200), (1000, 2000), (100_000, 200):
            apart.submit(write, file := Path(folder, "study.parquet"), *size).result()
            found.append(apart.submit(measure, file, size[0] < 100_000).result())
            (seconds, memory), (least_seconds, least_memory) = found[-1], found[0]
            yield (
                f"{size[0]:,} people × {size[1]:,} trials",
                f"{seconds:.1f} s ({seconds / least_seconds:.1f}×), "
                f"{memory:.2f} GiB ({memory / least_memory:.1f}×)",
            )
