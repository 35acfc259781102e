"""Small, awkward studies for the tests. They all have one shape, so each model compiles once."""

import numpy as np
import pandas as pd

import kfjax as kf

LENGTHS = (14, 9, 5)
KINDS = ("free", "free", "free", "free", "missed", "forced", "no feedback", "unscored")
KALMAN = {"prior_mean": 0.5, "prior_variance": 4.0, "innovation_variance": 0.6, "noise_variance": 1.5}
SOFTMAX = KALMAN | {"inverse_temperature": 0.8}
UCB = SOFTMAX | {"exploration_bonus": 0.7}


def row(kind, choice, reward, offered):
    """One trial's cells. `choice` counts from 0, and is always on offer."""
    return {
        "choice": np.nan if kind == "missed" else choice + 1,
        "reward": np.nan if kind in ("missed", "no feedback") else reward,
        "forced": kind == "forced",
        "scored": kind != "unscored",
        **{f"on_{arm + 1}": bool(on or arm == choice) for arm, on in enumerate(offered)},
    }


def table(seed=0, arms=3):
    """Unequal lengths, blocks, every kind of trial, arms not on offer, a condition, and known noise."""
    rng, rows = np.random.default_rng(seed), []
    for person, length in zip("abc", LENGTHS, strict=True):
        for trial, kind in enumerate(np.resize(rng.permutation(KINDS), length)):
            cells = row(kind, rng.integers(arms), rng.normal(1, 2), rng.random(arms) < 0.8)
            cells |= {"condition": rng.choice(["easy", "hard"])}
            cells |= {f"noise_{arm + 1}": rng.choice([0, 0.5, 2]) for arm in range(arms)}
            rows.append({"participant": person, "block": 1 + trial // 8, "trial": 1 + trial, **cells})
    return pd.DataFrame(rows)


def read(frame, **options):
    available = [name for name in frame if name.startswith("on_")]
    arms = list(range(1, len(available) + 1))
    return kf.read(
        frame, block="block", forced="forced", scored="scored", available=available, arms=arms, **options
    )
