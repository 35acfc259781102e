"""Compare the three Kalman models and two baselines on Speekenbrink and Konstantinidis's (2015) data.

UCB has the best total by both criteria, but BIC cannot separate it from the delta rule.
"""

import os
import sys
from pathlib import Path

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (file := SHARED / "data" / "speekenbrink2015.csv").exists():
    print(f"Skipped: there is no {file}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

data = kf.read(file, participant="id2", choice="deck", reward="payoff")
models = {
    "Kalman softmax": kf.preset("kf-softmax").fix(noise_variance=16),
    "Kalman UCB": kf.preset("kf-ucb").fix(noise_variance=16),
    "Kalman Thompson": kf.preset("kf-thompson"),  # which has no symmetry, so nothing needs fixing
    "delta rule": kf.preset("delta-softmax"),
    "random": kf.preset("random"),
}
fits = {name: kf.fit(model, data) for name, model in models.items()}
print(kf.compare(fits, criterion="bic"), kf.compare(fits, criterion="aic"), sep="\n\n")
