"""Hierarchical UCB's posterior against CmdStan's, with equal priors and iterations, and a chain a core.

It needs CmdStan, as from `conda install -c conda-forge cmdstan`, and takes over an hour.
"""

import logging
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cmdstanpy
import numpy as np
import platformdirs
from arviz_stats.base import array_stats

import kfjax as kf
from benchmarks.common import UCB, Rows, simulated, speekenbrink, timed
from benchmarks.peers.search import cores
from kfjax.inference.diagnosis.convergence import check_convergence

WARMUP, DRAWS, CHAINS = 500, 2000, min(cores(), 4)
GROUP = {f"{role}_{name}": (role, i) for role in ("mu", "sigma") for i, name in enumerate(UCB.parameters)}


class Run(NamedTuple):
    draws: dict[str, np.ndarray]  # of the group's parameters, by chain and draw
    diverging: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray  # of each chain

    def __str__(self) -> str:
        table = check_convergence(self.draws).table
        return (
            f"{self.seconds.max():,.0f} s; smallest bulk ESS {table['ess_bulk'].min():,.0f}; R-hat at most "
            f"{table['r_hat'].max():.3f}; {self.diverging.sum():.0f} divergences; "
            f"{self.steps.mean():.0f} steps a draw"
        )


def compiled() -> cmdstanpy.CmdStanModel:
    folder = platformdirs.user_cache_path("kfjax", ensure_exists=True)
    source = shutil.copy2(Path(__file__).parent / "peers/ucb.stan", folder)
    options = {"STAN_NO_RANGE_CHECKS": True, "STAN_CPP_OPTIMS": True}
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True}, cpp_options=options)


def inputs(data: kf.Data) -> dict[str, Any]:
    trials, terms = data.trials(), kf.numpyro_model(UCB, data).joint.random_effects
    sizes = dict(zip(("people", "trials", "arms"), (*trials.choice.shape, 4), strict=True))
    priors = {
        "center": [float(t.mu.prior.loc) for t in terms],
        "spread": [float(t.mu.prior.scale) for t in terms],
    }
    assert priors["spread"] == [float(term.sigma.prior.scale) for term in terms]
    return sizes | priors | {"choice": trials.choice + 1, "reward": trials.reward}


def with_kfjax(data: kf.Data) -> Run:
    with warnings.catch_warnings(action="ignore"):
        seconds, posterior = timed(lambda: kf.sample(UCB, data, chains=CHAINS, warmup=WARMUP, draws=DRAWS))
    draws, statistics = {name: posterior.values[name] for name in GROUP}, posterior.statistics
    return Run(draws, statistics["diverging"], statistics["n_steps"], np.full(CHAINS, seconds))


def with_stan(data: kf.Data, **options: Any) -> Run:
    logging.getLogger("cmdstanpy").disabled = True
    options |= {"iter_warmup": WARMUP, "iter_sampling": DRAWS, "inits": 0.5, "show_progress": False}
    with tempfile.TemporaryDirectory() as folder:
        fit = compiled().sample(
            inputs(data), chains=CHAINS, parallel_chains=CHAINS, seed=2, output_dir=folder, **options
        )
        draws = {name: fit.stan_variable(role)[:, i].reshape(CHAINS, -1) for name, (role, i) in GROUP.items()}
        statistics = fit.method_variables()
        files = sorted(Path(folder).glob("*.csv"))
        seconds = [float(re.findall(r"(\S+) seconds \(Total\)", file.read_text())[0]) for file in files]
    return Run(draws, statistics["divergent__"].T, statistics["n_leapfrog__"].T, np.array(seconds))


def agreement(ours: Run, theirs: Run) -> Rows:
    for label, statistic, method in ("means", np.mean, "mean"), ("SDs", np.std, "sd"):
        errors = []
        for name in GROUP:
            both = ours.draws[name], theirs.draws[name]
            error = np.hypot(*(array_stats.mcse(each, method=method) for each in both))
            errors.append(abs(statistic(both[0]) - statistic(both[1])) / error)
        yield f"The ten group parameters' {label}", f"differ by at most {max(errors):.1f} Monte Carlo errors"


def real_people() -> Rows:
    data = speekenbrink()
    data = data.select(data.participants[1::2])
    yield "40 real people: kfjax, with compilation", str(ours := with_kfjax(data))
    yield "Stan, without compilation", str(theirs := with_stan(data))
    yield from agreement(ours, theirs)


def accuracy() -> Rows:
    """A study small enough for Stan to take short steps, so that its draws can serve as the truth."""
    data = simulated(12, trials=100)
    yield "12 simulated people: kfjax", str(ours := with_kfjax(data))
    yield "Stan, with a target acceptance of 0.95", str(theirs := with_stan(data, adapt_delta=0.95))
    yield from agreement(ours, theirs)


def run() -> Rows:
    yield from real_people()  # first, since it counts kfjax's compilation
    yield from accuracy()
