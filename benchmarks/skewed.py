"""Memory and time where one person is far longer than the rest, against as many rows of equal people."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import kfjax as kf
from benchmarks.common import UCB, Rows, apart, memory, simulated

SCHEDULE = [f"payoff_{arm}" for arm in range(1, 5)]
STUDIES = {
    "2,000 people × 100 trials and one × 100,000": [(2000, 100), (1, 100_000)],
    "3,000 people × 100 trials": [(3000, 100)],
}


def write(file: Path, sizes: list[tuple[int, int]]) -> None:
    tables, n_people = [], 0
    for participants, trials in sizes:
        data = simulated(participants, trials)
        table = data.to_frame().assign(**dict(zip(SCHEDULE, data.schedule[data.positions()].T, strict=True)))
        tables.append(table.assign(participant=table["participant"] + n_people))
        n_people += participants
    pd.concat(tables).to_csv(file, index=False)


def measure(file: Path, every_verb: bool) -> list[tuple[str, str]]:
    """Each step's CPU time, compiling included, and the peak of the whole process so far."""
    rows = []

    def step(name: str, work: Callable[[], Any]) -> Any:
        began, result = time.process_time(), work()
        rows.append((name, f"{time.process_time() - began:.1f} CPU-s, {memory('VmHWM') / 2**10:.2f} GiB"))
        return result

    data = step("read", lambda: kf.read(file, schedule=SCHEDULE))
    fit = step("fit", lambda: kf.fit(UCB, data))
    step("latents", lambda: kf.latents(fit))
    if every_verb:
        step("log-likelihood", lambda: kf.log_likelihood(fit.model, fit.params, data))
        step("simulate", lambda: kf.simulate(fit.model, fit.params, data))
        step("one step ahead", lambda: kf.one_step_ahead(fit))
        step(
            "save, load and print", lambda: (fit.save(saved := file.with_suffix(".kf")), str(kf.load(saved)))
        )
    return rows


def run() -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        for name, sizes in STUDIES.items():
            apart(write, file := Path(folder, "study.csv"), sizes)
            for step, figure in apart(measure, file, len(sizes) > 1):
                yield f"{name}: {step}", figure
