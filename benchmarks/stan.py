"""Hierarchical UCB against CmdStan, with equal priors, iterations and target acceptance, by CPU time.

It needs CmdStan, as from `conda install -c conda-forge cmdstan`. Stan's run takes most of an hour, so it is
kept in kfjax's cache folder. Delete `stan-*.npz` there to run it again.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cmdstanpy
import numpy as np
import platformdirs
from arviz_stats.base import array_stats

import kfjax as kf
from benchmarks.common import UCB, Rows, speekenbrink
from kfjax.inference.diagnosis.convergence import check_convergence

WARMUP, DRAWS, CHAINS, ACCEPTANCE, SEEDS = 500, 1000, 2, 0.9, (0, 1, 2)
GROUP = [f"{role}_{name}" for role in ("mu", "sigma") for name in UCB.parameters]
SOURCE = Path(__file__).parent / "peers/ucb.stan"


class Run(NamedTuple):
    draws: np.ndarray  # of the group's parameters, as GROUP × chains × draws
    diverging: np.ndarray
    gradients: np.ndarray
    cpu_seconds: float

    @property
    def convergence(self) -> Any:
        return check_convergence(dict(zip(GROUP, self.draws, strict=True))).table

    @property
    def speed(self) -> float:
        return self.convergence["ess_bulk"].min() / self.cpu_seconds

    def __str__(self) -> str:
        table = self.convergence
        return (
            f"{self.cpu_seconds:,.0f} CPU-s; smallest bulk ESS {table['ess_bulk'].min():,.0f}, or "
            f"{self.speed:.3g} a second; R-hat at most {table['r_hat'].max():.3f}; "
            f"{self.diverging.mean():.2%} divergences; {self.gradients.mean():.0f} gradients a draw"
        )


def compiled(source: Path) -> cmdstanpy.CmdStanModel:
    logging.getLogger("cmdstanpy").disabled = True
    copy = shutil.copy2(source, platformdirs.user_cache_path("kfjax", ensure_exists=True))
    options = {"STAN_NO_RANGE_CHECKS": True, "STAN_CPP_OPTIMS": True}
    return cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True}, cpp_options=options)


def inputs(data: kf.Data) -> dict[str, Any]:
    trials, terms = data.trials(), kf.numpyro_model(UCB, data).joint.random_effects
    sizes = dict(zip(("people", "trials", "arms"), (*trials.choice.shape, 4), strict=True))
    priors = {
        "center": [float(t.mu.prior.loc) for t in terms],
        "spread": [float(t.mu.prior.scale) for t in terms],
    }
    assert priors["spread"] == [float(term.sigma.prior.scale) for term in terms]
    return sizes | priors | {"choice": (trials.choice + 1).tolist(), "reward": trials.reward.tolist()}


def with_kfjax(data: kf.Data, seed: int) -> Run:
    options = {"chains": CHAINS, "warmup": WARMUP, "draws": DRAWS, "target_acceptance": ACCEPTANCE}
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        posterior = kf.sample(UCB, data, seed=seed, progress=False, **options)
    seconds, statistics = time.process_time() - began, posterior.statistics
    draws = np.stack([posterior.values[name] for name in GROUP])
    return Run(draws, statistics["diverging"], statistics["n_gradients"], seconds)


def with_stan(data: kf.Data, seed: int = 2) -> Run:
    options = {"chains": CHAINS, "iter_warmup": WARMUP, "iter_sampling": DRAWS, "adapt_delta": ACCEPTANCE}
    options |= {"data": inputs(data), "seed": seed, "inits": 0.5, "show_progress": False}
    key = hashlib.sha256((SOURCE.read_text() + json.dumps(options)).encode()).hexdigest()[:12]
    kept = platformdirs.user_cache_path("kfjax") / f"stan-{key}.npz"
    if not kept.exists():
        model = compiled(SOURCE)
        with tempfile.TemporaryDirectory() as folder:
            began = os.times()
            fit = model.sample(output_dir=folder, **options)
            seconds = sum(os.times()[2:4]) - sum(began[2:4])  # of the child processes
            draws = np.hstack([fit.stan_variable("mu"), fit.stan_variable("sigma")]).T
            statistics = fit.method_variables()
        diverging, gradients = statistics["divergent__"].T, statistics["n_leapfrog__"].T
        np.savez(kept, *Run(draws.reshape(len(GROUP), CHAINS, DRAWS), diverging, gradients, seconds))
    return Run(*np.load(kept).values())


def agreement(ours: np.ndarray, theirs: np.ndarray) -> Rows:
    for label, statistic, method in ("means", np.mean, "mean"), ("SDs", np.std, "sd"):
        errors = [
            abs(statistic(both[0]) - statistic(both[1]))
            / np.hypot(*(array_stats.mcse(each, method=method) for each in both))
            for both in zip(ours, theirs, strict=True)
        ]
        yield f"The group parameters' {label}", f"differ by at most {max(errors):.1f} Monte Carlo errors"


def forty_people() -> kf.Data:
    data = speekenbrink()
    return data.select(data.participants[1:41])


def run() -> Rows:
    data, ours = forty_people(), []
    yield "Stan, without compilation", str(theirs := with_stan(data))
    for seed in SEEDS:
        ours.append(with_kfjax(data, seed))
        yield f"kfjax, seed {seed}{'' if seed else ', with compilation'}", str(ours[-1])
    yield "The median seed", f"{np.median([each.speed for each in ours]) / theirs.speed:.0f}× Stan"
    yield from agreement(np.concatenate([each.draws for each in ours], axis=1), theirs.draws)
