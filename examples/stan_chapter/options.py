"""What these scripts share: the command line, the sampler's settings and the layout of figures."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS


@dataclasses.dataclass(frozen=True)
class Options:
    out: Path
    quick: bool

    @property
    def run(self) -> dict[str, Any]:
        """The sampler's settings: the chapter's, or a short run."""
        chains, length = (2, 200) if self.quick else (4, 1000)
        return {"chains": chains, "warmup": length, "draws": length}

    def sample(self, model: Callable[..., None], *args: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """NumPyro's NUTS in float64. Gives the draws and the sampler's statistics, as chains × draws."""
        mcmc = MCMC(
            NUTS(model),
            num_chains=self.run["chains"],
            num_warmup=self.run["warmup"],
            num_samples=self.run["draws"],
            chain_method="vectorized",
            progress_bar=False,
        )
        with jax.enable_x64(True):
            mcmc.run(jax.random.key(0), *args, extra_fields=("num_steps",))
            return jax.device_get(
                (mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True))
            )

    def save(self, figure: Figure, name: str) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.out / f"{name}.png", dpi=130)
        print(f"Wrote {self.out / name}.png")


def make_panels(
    columns: int, rows: int = 1, *, size: tuple[float, float], **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of panels, each `size` inches."""
    width, height = size
    inches = columns * width, rows * height
    return plt.subplots(rows, columns, figsize=inches, layout="constrained", **options)


def parse(description: str | None) -> Options:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for figures")
    parser.add_argument("--quick", action="store_true", help="short chains, to check that the script runs")
    return Options(**vars(parser.parse_args()))
