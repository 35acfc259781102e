"""The sampler's cost and divergences for hierarchical UCB, over three seeds.

The first run of each study includes its compilation.
"""

import time
import warnings

import kfjax as kf
from benchmarks import common
from benchmarks.common import UCB, Rows

CHAINS, DRAWS, SEEDS = 2, 1000, (0, 1, 2)


def measure(data: kf.Data, seed: int) -> str:
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=kf.ConvergenceWarning):
        posterior = kf.sample(UCB, data, chains=CHAINS, draws=DRAWS, seed=seed, progress=False)
    seconds, statistics = time.process_time() - began, posterior.statistics
    ess = posterior.summary()["ess_bulk"].min()
    # A sampler that never subdivides a step takes one gradient for each.
    gradients = statistics.get("n_gradients", statistics["n_steps"]).sum()
    return (
        f"{seconds:.0f} CPU-s; smallest bulk ESS {ess:,.0f}, or {ess / seconds:.2f} a CPU-second and "
        f"{1000 * ess / gradients:.1f} per 1,000 gradients; {statistics['diverging'].mean():.2%} divergences"
    )


def run() -> Rows:
    real = common.speekenbrink()
    studies = {
        "real": real.select(real.participants[1:41]),
        "simulated": common.simulated(min(12, common.most_people or 12), trials=100),
    }
    for kind, data in studies.items():
        for seed in SEEDS:
            yield f"{len(data.participants)} {kind} people, seed {seed}", measure(data, seed)
