"""Timed runs of `kf.sample`, by whichever version of kfjax is on the path, so it imports nothing else.

`python sample.py speekenbrink2015.csv FOLDER '[{"chains": 2}]'` samples Thompson sampling for the 20 people
of the condition `nts`, once for each set of options.
"""

import json
import sys
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

import kfjax as kf


def timed_sample(model: kf.Model, data: kf.Data, **options: Any) -> tuple[Any, ...]:
    """The fields of `chains.Run`."""
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        posterior = kf.sample(model, data, progress=False, **options)
    seconds, statistics = time.process_time() - began, posterior.statistics
    draws = [posterior.values[f"{role}_{name}"] for role in ("mu", "sigma") for name in model.parameters]
    # A sampler that never subdivides a step takes one gradient for each.
    gradients = statistics.get("n_gradients", statistics["n_steps"])
    return np.stack(draws), statistics["diverging"], gradients, seconds


if __name__ == "__main__":
    source, destination, options = sys.argv[1:]
    trials = pd.read_csv(source).query("cond == 'nts'")
    data = kf.read(trials, participant="id2", choice="deck", reward="payoff")
    for number, each in enumerate(json.loads(options)):
        np.savez(f"{destination}/{number}.npz", *timed_sample(kf.preset("kf-thompson"), data, **each))
