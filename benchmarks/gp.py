"""GP-UCB on 129 people's 20 rounds of an 8 × 8 grid, against NumPy and SciPy from the same starts."""

import pandas as pd

import kfjax as kf
from benchmarks.common import Rows, path, people, quality, timed
from benchmarks.fitting import peer_fit
from benchmarks.peers import gp

STARTS = 4


def run() -> Rows:
    frame = pd.read_csv(path("wu2020.csv"))
    frame["reward"] = (frame["reward"] - 50) / 100
    data = kf.read(frame, participant="id", block=["context", "round"], choice="arm", forced=1)
    model = kf.preset("gp-ucb", positions=gp.GRID, belief="outcome").fix(prior_mean=0, prior_variance=1)
    first, _ = timed(lambda: kf.fit(model, data, starts=STARTS))
    seconds, fit = timed(lambda: kf.fit(model, data, starts=STARTS))
    everyone = [(choices.reshape(-1, 20), rewards.reshape(-1, 20)) for choices, rewards in people(data)]
    yield (
        f"kfjax, {len(everyone)} people × {STARTS} starts",
        f"{seconds:.1f} s ({first:.1f} s with compilation)",
    )
    for label, loss, step in (
        ("a loop over trials", gp.by_trial, 4),
        ("vectorised over rounds", gp.across_rounds, 1),
    ):
        theirs, found = peer_fit(loss, fit, everyone[::step], gradient=False)
        theirs *= len(everyone) / len(found)
        yield f"NumPy and SciPy, {label}", f"{theirs:,.0f} s: kfjax is {theirs / seconds:.1f}× as fast"
        yield "kfjax's fits against those", quality(fit.table["log_likelihood"][::step], found)
