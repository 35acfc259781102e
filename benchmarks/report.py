"""The whole `kfjax report` process on 80 people with the paper's three models, with an empty cache.

To compare with another commit, set KFJAX_OTHER to the folder of its checkout.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.common import Rows, path
from benchmarks.process import COLUMNS, whole

MODELS = [word for name in ("kf-softmax", "kf-ucb", "kf-thompson") for word in ("--model", name)]


def measure(checkout: Path) -> tuple[float, float]:
    """The seconds on the clock, and of all cores."""
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), os.times()
        arguments = "report", path("speekenbrink2015.csv"), *COLUMNS, *MODELS, "--out", folder / "report.html"
        seconds = whole(folder, "-m", "kfjax", *arguments, checkout=checkout)
    return seconds, sum(os.times()[2:4]) - sum(began[2:4])


def run() -> Rows:
    seconds, cpu = measure(Path(__file__).parents[1])
    yield "This commit", f"{seconds:.0f} s, and {cpu:.0f} CPU-s"
    if other := os.environ.get("KFJAX_OTHER"):
        theirs, their_cpu = measure(Path(other))
        ratios = f"{theirs / seconds:.1f}× as long, and {their_cpu / cpu:.1f}× the CPU time"
        yield "The other", f"{theirs:.0f} s, and {their_cpu:.0f} CPU-s: {ratios}"
