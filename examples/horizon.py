"""Directed exploration in the horizon task: people seek information when they have time to use it.

The effect is in each game's first free choice. Later choices confound information with reward, and hide it.
"""

import os
import sys
from pathlib import Path

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (SHARED / "data").is_dir():
    print(f"Skipped: there is no {SHARED / 'data'}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

data = kf.read(SHARED / "data/horizon.csv", participant="Subject", block="Block", forced=4)
model = kf.preset("kf-ucb").fix(prior_mean=50, prior_variance=400, innovation_variance=0, noise_variance=64)
model = model.vary(exploration_bonus="Horizon", inverse_temperature="Horizon")

first_free = data.scoring(data.to_frame()["trial"] == 5)
for scored, each in {"the first free choice": first_free, "every free choice": data}.items():
    table = kf.fit(model, each).table
    short, long = table["exploration_bonus[5]"], table["exploration_bonus[10]"]
    print(
        f"Scoring {scored}: the bonus is higher in the long games for {(long > short).sum()} of {len(table)} "
        f"people (medians {short.median():.2f} and {long.median():.2f})."
    )
