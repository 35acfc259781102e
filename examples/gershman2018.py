"""Gershman's (2018) four rules of exploration, fitted to each person in both experiments.

gershman2018_selection.py goes on to choose among them.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (SHARED / "data").is_dir():
    print(f"Skipped: there is no {SHARED / 'data'}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

PRIOR_VARIANCES = {1: kf.per_arm(10, 0), 2: kf.per_arm(100, 100)}
RULES = {  # the weights that each leaves out, and its reference log-likelihood in each experiment
    "value + directed": (["random_weight"], {1: -3500.70, 2: -3012.70}),
    "random": (["value_weight", "directed_weight"], {1: -4953.29, 2: -3194.94}),
    "random + directed": (["value_weight"], {1: -3499.13, 2: -2851.08}),
    "value": (["directed_weight", "random_weight"], {1: -5028.65, 2: -3467.89}),
}

for experiment, prior_variance in PRIOR_VARIANCES.items():
    frame = pd.read_csv(SHARED / f"data/gershman2018_exp{experiment}.csv").query("RT < 20000")
    data = kf.read(frame, participant="subject", block="block", gaps="ignore")
    hybrid = kf.preset("kf-hybrid").fix(
        prior_mean=0, prior_variance=prior_variance, innovation_variance=0, noise_variance=10
    )
    print(f"Experiment {experiment}")
    for name, (absent, reference) in RULES.items():
        total = kf.fit(hybrid.fix(**dict.fromkeys(absent, 0)), data).table["log_likelihood"].sum()
        print(f"  {name:<17}  log-likelihood {total:.2f}, reference {reference[experiment]:.2f}")
