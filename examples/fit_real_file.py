"""Fit UCB to the 80 participants of Speekenbrink & Konstantinidis (2015), and ask what the data determine."""

import os
import sys
from pathlib import Path

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (file := SHARED / "data" / "speekenbrink2015.csv").exists():
    print(f"Skipped: there is no {file}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

# `id` repeats across conditions, so `id2` is the person. `block` only bins trials, so it is left out.
data = kf.read(file, participant="id2", trial="trial", choice="deck", reward="payoff")
print(data)

# Under UCB only ratios of variances matter, so one is fixed: here at the task's true noise.
fit = kf.fit(kf.preset("kf-ucb").fix(noise_variance=16), data)
print(fit)
print(fit.table[["inverse_temperature", "exploration_bonus", "log_likelihood", "flags"]].head().to_string())

# Most fits end on a bound, where there is no standard error. Profiles still give intervals.
print(kf.profile(kf.fit(fit.model, data.select(4))))
