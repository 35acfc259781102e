"""A lab's whole script: `python -m benchmarks.peers.script choices.csv search.npz fit.csv`."""

import functools
import sys

import numpy as np
import pandas as pd

from benchmarks.peers import search, ucb

if __name__ == "__main__":
    groups = pd.read_csv(sys.argv[1]).groupby("id2", sort=False)
    people = [(rows["deck"].to_numpy() - 1, rows["payoff"].to_numpy(float)) for _, rows in groups]
    with search.workers() as pool:
        fit = functools.partial(search.fit, ucb.in_numba, search.Search(**np.load(sys.argv[2])))
        pd.DataFrame({"log_likelihood": pool.map(fit, people, chunksize=1)}).to_csv(sys.argv[3])
