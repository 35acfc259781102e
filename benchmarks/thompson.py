"""Hierarchical Thompson sampling on 20 people against an older kfjax, with equal settings, by CPU time.

`python -m benchmarks.thompson FOLDER` takes the folder of the older commit, as from
`git worktree add FOLDER da9a557`. These runs are a fifth of the default length, so compilation is counted
apart. The older one's is kept in kfjax's cache folder.
Delete `thompson-*.npz` there to run it again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.chains import SEEDS, Run, comparison, kept
from benchmarks.common import Rows, path

OPTIONS = {"chains": 2, "warmup": 300, "draws": 700, "target_acceptance": 0.9}
TINY = OPTIONS | {"warmup": 20, "draws": 10}
HERE = Path(__file__).resolve().parent


def with_version(folder: Path, options: list[dict[str, Any]]) -> list[Run]:
    """Runs of the kfjax in `folder`, in one new process."""
    environment = os.environ | {"PYTHONPATH": str(folder), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as temporary:
        arguments = path("speekenbrink2015.csv"), temporary, json.dumps(options)
        subprocess.run([sys.executable, HERE / "peers/sample.py", *arguments], check=True, env=environment)
        return [Run(*np.load(f"{temporary}/{number}.npz").values()) for number in range(len(options))]


def after_compiling(folder: Path, seeds: tuple[int, ...]) -> tuple[float, list[Run]]:
    """How much longer a tiny run takes the first time than the second, and then a run with each seed."""
    first, second, *runs = with_version(folder, [TINY, TINY, *(OPTIONS | {"seed": seed} for seed in seeds)])
    return float(first.cpu_seconds - second.cpu_seconds), runs


def with_older(folder: Path) -> Run:
    source = "".join(file.read_text() for file in sorted((folder / "kfjax").rglob("*.py")))
    if not source:
        sys.exit(f"There is no package kfjax in {folder}.")
    return kept("thompson", source, OPTIONS, lambda: with_version(folder, [OPTIONS | {"seed": 0}])[0])


def run(folder: Path) -> Rows:
    whole, (their_compilation, _) = with_older(folder), after_compiling(folder, ())
    theirs = whole._replace(cpu_seconds=whole.cpu_seconds - their_compilation)
    yield f"The older commit, less {their_compilation:.0f} CPU-s of compilation", str(theirs)
    compilation, ours = after_compiling(HERE.parent, SEEDS)
    for seed, each in zip(SEEDS, ours, strict=True):
        yield f"This one, seed {seed}, less {compilation:.0f} CPU-s of compilation", str(each)
    yield from comparison(ours, theirs, "the older commit")
    speed = np.median([each._replace(cpu_seconds=each.cpu_seconds + compilation).speed for each in ours])
    yield "The median seed, with both compilations", f"{speed / whole.speed:.1f}×"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the older commit's kfjax/")
    print("| thompson | |\n|---|---|")
    for label, figure in run(parser.parse_args().folder.resolve()):
        print(f"| {label} | {figure} |", flush=True)
