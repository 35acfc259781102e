"""Compare the Kalman filter with reinforcement learning on the data of Vrizzi et al. (2025).

Each of eight contexts is a pair of arms that pay 0 or 1, or −1 or 0. Half show the unchosen arm's reward too.
"""

import os
import sys
from pathlib import Path

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (file := SHARED / "data" / "vrizzi2025.csv").exists():
    print(f"Skipped: there is no {file}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

data = kf.read(file, context=["session", "context"], unchosen="outcome_unchosen")
data = data.select(data.participants[:30])  # of 169, to be quick
trace = {"perseveration": True, "choice_trace": True}
models = {
    "Kalman": kf.preset("kf-softmax").fix(prior_mean=0, noise_variance=1),
    "two rates": kf.preset("delta-softmax", signed=True).fix(prior_mean=0),
    "counterfactual, forgetting": (
        kf.preset("delta-softmax", counterfactual=True, forgetting=True).fix(prior_mean=0)
    ),
    "one rate, choice trace": kf.preset("delta-softmax", **trace).fix(prior_mean=0),
}
fits = {name: kf.fit(model, data) for name, model in models.items()}
print(kf.compare(fits, criterion="bic"))
