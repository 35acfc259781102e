"""The command line that these scripts share."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Options:
    out: Path
    quick: bool

    @property
    def run(self) -> dict[str, Any]:
        """The sampler's settings: the chapter's, or a short run."""
        chains, length = (2, 200) if self.quick else (4, 1000)
        return {"chains": chains, "warmup": length, "draws": length}

    def save(self, figure: Figure, name: str) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.out / f"{name}.png", dpi=130)
        print(f"Wrote {self.out / name}.png")


def parse(description: str | None) -> Options:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for figures")
    parser.add_argument("--quick", action="store_true", help="short chains, to check that the script runs")
    return Options(**vars(parser.parse_args()))
