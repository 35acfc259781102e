"""The round-by-round likelihoods of Wu, Schulz, Garvert, Meder & Schuck (2020), at their estimates."""

import os
import sys
from pathlib import Path

import jax
import pandas as pd

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (SHARED / "data").is_dir():
    print(f"Skipped: there is no {SHARED / 'data'}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

MODELS = {
    "gp-ucb": kf.preset("gp-ucb", positions=["x", "y"], belief="outcome").fix(prior_mean=0, prior_variance=1),
    "kf-ucb": kf.preset("kf-ucb").fix(prior_mean=0, prior_variance=5, innovation_variance=0),
}
ROUND = ["id", "context", "round"]

frame = pd.read_csv(SHARED / "data/wu2020.csv")
frame["reward"] = (frame["reward"] - 50) / 100
for name, rounds in pd.read_csv(SHARED / "reference/wu2020_rounds.csv").groupby("model"):
    # Each round has its own estimates, so it is read as a participant. Its first choice only teaches.
    data = kf.read(rounds[ROUND].merge(frame), participant=ROUND, choice="arm", arms=range(64), forced=1)
    model = MODELS[name]
    with jax.enable_x64(True):
        found = jax.device_get(kf.log_likelihood(model, rounds[model.parameters], data))
    difference = (found - rounds["log_likelihood"]).abs().max()
    print(f"{name}: {len(rounds)} rounds sum to {found.sum():,.2f}; largest error {difference:.1e}")
