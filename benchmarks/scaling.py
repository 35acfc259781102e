"""Time and peak memory of a one-start UCB fit as a study grows, each in a process of its own."""

import tempfile
from pathlib import Path

import kfjax as kf
from benchmarks.common import UCB, Rows, apart, memory, simulated, timed


def write(file: Path, participants: int, trials: int) -> None:
    simulated(participants, trials).to_frame().to_parquet(file)


def measure(file: Path, warm: bool) -> tuple[float, float]:
    """Seconds of the fit, and GiB at the peak of the whole process, which includes reading the file."""
    data = kf.read(file)
    if warm:
        kf.fit(UCB, data, starts=1)
    seconds, _ = timed(lambda: kf.fit(UCB, data, starts=1), repeats=3 if warm else 1)
    return seconds, memory("VmHWM") / 2**10


def run() -> Rows:
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (1000, 200), (10_000, 200), (1000, 2000), (100_000, 200):
            apart(write, file := Path(folder, "study.parquet"), *size)
            found.append(apart(measure, file, size[0] < 100_000))
            (seconds, peak), (least_seconds, least_peak) = found[-1], found[0]
            yield (
                f"{size[0]:,} people × {size[1]:,} trials",
                f"{seconds:.1f} s ({seconds / least_seconds:.1f}×), "
                f"{peak:.2f} GiB ({peak / least_peak:.1f}×)",
            )
