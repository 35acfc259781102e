"""The trial-wise fMRI regressors of Tomov, Truong, Hundia & Gershman (2020), beside the authors' own."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (SHARED / "data").is_dir():
    print(f"Skipped: there is no {SHARED / 'data'}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

frame = pd.read_csv(SHARED / "data/tomov2020.csv", skipinitialspace=True)
# Conditions 1 to 4 are risky/safe, safe/risky, both risky and both safe.
frame["noise_1"] = np.where(frame["cond"].isin([1, 3]), 16, 1e-5)
frame["noise_2"] = np.where(frame["cond"].isin([2, 3]), 16, 1e-5)
data = kf.read(frame, participant="subject", block=["run", "block"])

model = kf.preset("kf-hybrid").fix(
    prior_mean=0, prior_variance=100, innovation_variance=0, noise_variance=kf.columns("noise_1", "noise_2")
)
fit = kf.fit(model, data)
print(fit, end="\n\n")

latents = kf.latents(fit).dropna(subset="choice").reset_index()
regressors = pd.DataFrame({"V": latents["value_difference"], "RU": latents["relative_uncertainty"]})
regressors["VTU"] = regressors["V"] / latents["total_uncertainty"]
authors = pd.read_csv(SHARED / "reference/tomov2020_regressors.csv")[regressors.columns]
print(f"Over {len(regressors):,} answered trials:")
for name in regressors:
    size, difference = authors[name].abs().max(), (regressors[name] - authors[name]).abs().max()
    print(f"  {name:<3} reaches {size:,.0f}, and differs from the authors' by at most {difference:.1e}")
