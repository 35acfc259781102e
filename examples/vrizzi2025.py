"""Test–retest reliability of a delta rule, in the two sessions of Vrizzi et al. (2025).

Each of eight contexts is a pair of arms of its own, and half of them also show the unchosen outcome.
"""

import os
import sys
from pathlib import Path

import kfjax as kf

SHARED = Path(os.environ.get("KFJAX_SHARED", Path(__file__).resolve().parents[2] / "shared"))
if not (SHARED / "data").is_dir():
    print(f"Skipped: there is no {SHARED / 'data'}. Set KFJAX_SHARED to the folder that holds data/.")
    sys.exit()

data = kf.read(
    SHARED / "data/vrizzi2025.csv", block="session", context="context", unchosen="outcome_unchosen"
)
model = kf.preset("delta-softmax").fix(prior_mean=0)
print(kf.reliability(model, data, session="session"))
