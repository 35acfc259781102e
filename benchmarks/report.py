"""The whole `kfjax demo` and `kfjax report` processes, with an empty compilation cache."""

import tempfile
from pathlib import Path

from benchmarks.common import Rows, path
from benchmarks.process import COLUMNS, whole


def run() -> Rows:
    models = [word for name in ("kf-softmax", "kf-ucb", "kf-thompson") for word in ("--model", name)]
    for label, arguments in {
        "`kfjax demo`": ["demo"],
        "`kfjax report`, 80 people and the paper's three models": [
            "report",
            path("speekenbrink2015.csv"),
            *COLUMNS,
            *models,
        ],
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            yield (
                label,
                f"{whole(Path(folder), 'kfjax', *arguments, '--out', Path(folder, 'report.html')):.0f} s",
            )
