"""The whole `kfjax fit` process against a whole Numba script, with empty caches and then with full ones."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import kfjax as kf
from benchmarks.common import SPEEKENBRINK, UCB, Rows, path, quality, search_of, speekenbrink, timed

COLUMNS = [word for name, column in SPEEKENBRINK.items() for word in (f"--{name}", column)]


def whole(folder: Path, *arguments: object) -> float:
    """The seconds of `python -m arguments`, with its compilation caches in `folder`."""
    caches = dict.fromkeys(
        ["KFJAX_CACHE", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR"], str(folder / "cache")
    )
    command = [sys.executable, "-m", *map(str, arguments)]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | caches))[0]


def run() -> Rows:
    fit, trials = kf.fit(UCB, speekenbrink()), pd.read_csv(path("speekenbrink2015.csv"))
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), Path(name, "choices.csv")
        trials[trials["id2"].isin(fit.data.participants)].to_csv(file, index=False)
        np.savez(folder / "search.npz", **search_of(fit)._asdict())
        options = *COLUMNS, "--model", "kf-ucb", "--fix", "noise_variance=16", "--out", folder / "ours.csv"
        for label in "First run", "Second run":
            ours = whole(folder, "kfjax", "fit", file, *options)
            theirs = whole(
                folder, "benchmarks.peers.script", file, folder / "search.npz", folder / "theirs.csv"
            )
            yield (
                f"{label}, {len(fit.table)} people × {fit.starts} starts",
                f"kfjax {ours:.1f} s, Numba {theirs:.1f} s: {theirs / ours:.1f}×",
            )
        found = (pd.read_csv(folder / f"{name}.csv")["log_likelihood"] for name in ("ours", "theirs"))
        yield "kfjax's fits against those", quality(*found)
