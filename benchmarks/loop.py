"""The same fit against a plain NumPy loop, with SciPy's finite differences."""

import kfjax as kf
from benchmarks.common import UCB, Rows, bahrami, people, timed
from benchmarks.fitting import peer_fit
from benchmarks.peers import ucb


def run() -> Rows:
    data = bahrami()
    kf.fit(UCB, data)
    seconds, fit = timed(lambda: kf.fit(UCB, data))
    everyone = people(data)
    sample = everyone[::60]
    numpy = peer_fit(ucb.in_numpy, fit, sample, gradient=False)[0] * len(everyone) / len(sample)
    yield f"NumPy and SciPy, scaled from {len(sample)} people", f"{numpy:,.0f} s: {numpy / seconds:,.0f}×"
