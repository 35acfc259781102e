"""Gershman's (2018) random-effects selection among four rules of exploration, from the raw files."""

import os
import sys
from pathlib import Path

import pandas as pd

import kfjax as kf

FOLDER = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "data"
PRIOR_VARIANCES = {1: kf.per_arm(10, 0), 2: kf.per_arm(100, 100)}
ZERO_WEIGHTS = {
    "value + directed": ["random_weight"],
    "random": ["value_weight", "directed_weight"],
    "random + directed": ["value_weight"],
    "value": ["directed_weight", "random_weight"],
}


def fits(file: Path, experiment: int) -> dict[str, kf.Fit]:
    """Each rule's fit, without the trials that took 20 seconds or more."""
    data = kf.read(pd.read_csv(file).query("RT < 20000"), participant="subject", block="block", gaps="ignore")
    hybrid = kf.preset("kf-hybrid").fix(
        prior_mean=0, prior_variance=PRIOR_VARIANCES[experiment], innovation_variance=0, noise_variance=10
    )
    return {name: kf.fit(hybrid.fix(**dict.fromkeys(zero, 0)), data) for name, zero in ZERO_WEIGHTS.items()}


if __name__ == "__main__":
    for experiment in PRIOR_VARIANCES:
        if not (file := FOLDER / f"gershman2018_exp{experiment}.csv").exists():
            print(f"Skipped: there is no {file}. Set KFJAX_SHARED to the folder that holds data/.")
            sys.exit()
        comparison = kf.compare(fits(file, experiment), criterion="bic")
        print(f"Experiment {experiment}")
        print(comparison.table[["log_likelihood", "bic", "alpha", "protected_exceedance"]].round(3))
        print(comparison.conclusion(), end="\n\n")
