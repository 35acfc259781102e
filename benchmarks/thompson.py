"""Hierarchical Thompson sampling on 20 people against an older kfjax, with equal settings, by CPU time.

`python -m benchmarks.thompson FOLDER` takes the folder of the older commit, as from
`git worktree add FOLDER da9a557`. Each run is a new process, and includes its compilation. The older one's
is kept in kfjax's cache folder. Delete `thompson-*.npz` there to run it again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.chains import SEEDS, Run, comparison, kept
from benchmarks.common import Rows, path

OPTIONS = {"chains": 2, "warmup": 300, "draws": 700, "target_acceptance": 0.9}
HERE = Path(__file__).resolve().parent


def with_version(folder: Path, seed: int) -> Run:
    """A run of the kfjax in `folder`."""
    environment = os.environ | {"PYTHONPATH": str(folder), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as temporary:
        file, options = Path(temporary, "run.npz"), json.dumps(OPTIONS | {"seed": seed})
        command = [sys.executable, HERE / "peers/sample.py", path("speekenbrink2015.csv"), file, options]
        subprocess.run(command, check=True, env=environment)
        return Run(*np.load(file).values())


def with_older(folder: Path) -> Run:
    source = "".join(file.read_text() for file in sorted((folder / "kfjax").rglob("*.py")))
    if not source:
        sys.exit(f"There is no package kfjax in {folder}.")
    return kept("thompson", source, OPTIONS, lambda: with_version(folder, seed=0))


def run(folder: Path) -> Rows:
    yield "The older commit", str(theirs := with_older(folder))
    ours = []
    for seed in SEEDS:
        ours.append(with_version(HERE.parent, seed))
        yield f"This one, seed {seed}", str(ours[-1])
    yield from comparison(ours, theirs, "the older commit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the older commit's kfjax/")
    print("| thompson | |\n|---|---|")
    for label, figure in run(parser.parse_args().folder.resolve()):
        print(f"| {label} | {figure} |", flush=True)
