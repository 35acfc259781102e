"""The whole `kfjax fit` process against a whole Numba script, and against importing JAX and pandas alone."""

import compileall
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


def whole(folder: Path, *arguments: object, checkout: Path = Path(__file__).parents[1]) -> float:
    """The seconds of `python arguments` in `checkout`, with its compilation caches in `folder`."""
    caches = dict.fromkeys(
        ["KFJAX_CACHE", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR"], str(folder / "cache")
    )
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | caches | {"PYTHONPATH": str(checkout)}
    return timed(
        lambda: subprocess.run(command, check=True, capture_output=True, env=environment, cwd=checkout)
    )[0]


def run() -> Rows:
    fit, trials = kf.fit(UCB, speekenbrink()), pd.read_csv(path("speekenbrink2015.csv"))
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), Path(name, "choices.csv")
        trials[trials["id2"].isin(fit.data.participants)].to_csv(file, index=False)
        np.savez(folder / "search.npz", **search_of(fit)._asdict())
        options = *COLUMNS, "--model", "kf-ucb", "--fix", "noise_variance=16", "--out", folder / "ours.csv"
        commands = {
            "kfjax": ["-m", "kfjax", "fit", file, *options],
            "Numba": ["-m", "benchmarks.peers.script", file, folder / "search.npz", folder / "theirs.csv"],
            "imports": ["-c", "import jax, pandas"],
        }
        compileall.compile_dir(Path(kf.__file__).parent, quiet=1)  # as an installation does
        runs = pd.DataFrame(
            {name: whole(folder, *words) for name, words in commands.items()} for _ in range(4)
        )
        for label, seconds in (
            ("Empty caches", runs.iloc[0]),
            ("Median of three more runs", runs[1:].median()),
        ):
            ours, numba, imports = seconds
            yield (
                f"{label}, {len(fit.table)} people × {fit.starts} starts",
                f"kfjax {ours:.2f} s; Numba {numba:.1f} s, so kfjax is {numba / ours:.1f}× as fast; "
                f"importing JAX and pandas {imports:.2f} s, so kfjax takes {ours / imports:.2f}× that",
            )
        found = (pd.read_csv(folder / f"{name}.csv")["log_likelihood"] for name in ("ours", "theirs"))
        yield "kfjax's fits against those", quality(*found)
