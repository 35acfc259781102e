"""Hierarchical UCB on 40 people against CmdStan, with equal priors and iterations, and a chain a core.

It needs CmdStan, as from `conda install -c conda-forge cmdstan`, and takes up to an hour.
"""

import logging
import shutil
import warnings
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
import platformdirs

import kfjax as kf
from benchmarks.common import UCB, Rows, speekenbrink, timed
from benchmarks.peers.search import cores
from kfjax.inference.convergence import Convergence, check_convergence

WARMUP, DRAWS = 500, 2000


def compiled() -> cmdstanpy.CmdStanModel:
    folder = platformdirs.user_cache_path("kfjax", ensure_exists=True)
    source = shutil.copy2(Path(__file__).parent / "peers/ucb.stan", folder)
    options = {"STAN_NO_RANGE_CHECKS": True, "STAN_CPP_OPTIMS": True}
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True}, cpp_options=options)


def inputs(hierarchy: Any) -> dict[str, Any]:
    trials, terms = hierarchy.data.trials(), hierarchy.joint.terms
    sizes = dict(zip(("people", "trials", "arms"), (*trials.choice.shape, 4), strict=True))
    priors = {
        "center": [float(t.mu.prior.loc) for t in terms],
        "spread": [float(t.mu.prior.scale) for t in terms],
    }
    assert priors["spread"] == [float(term.sigma.prior.scale) for term in terms]
    return sizes | priors | {"choice": trials.choice + 1, "reward": trials.reward}


def describe(seconds: float, checks: Convergence, steps: np.ndarray) -> str:
    return (
        f"{seconds:,.0f} s; smallest bulk ESS {checks.table['ess_bulk'].min():,.0f}; R-hat at most "
        f"{checks.table['r_hat'].max():.3f}; {checks.divergences} divergences; "
        f"{steps.mean():.0f} steps a draw"
    )


def best_chain(draws: dict[str, np.ndarray]) -> float:
    """The smallest bulk ESS if every chain had done as well as the best, since one can get stuck."""
    chains = len(next(iter(draws.values())))
    alone = ({name: each[[chain]] for name, each in draws.items()} for chain in range(chains))
    return chains * max(check_convergence(each).table["ess_bulk"].min() for each in alone)


def run() -> Rows:
    logging.getLogger("cmdstanpy").disabled = True
    data, chains = speekenbrink(), min(cores(), 4)
    data = data.select(data.participants[1::2])
    with warnings.catch_warnings(action="ignore"):
        seconds, posterior = timed(lambda: kf.sample(UCB, data, chains=chains, warmup=WARMUP, draws=DRAWS))
    names = {
        f"{role}_{name}": (role, index)
        for role in ("mu", "sigma")
        for index, name in enumerate(UCB.parameters)
    }
    ours = {name: posterior.values[name] for name in names}
    our_checks = check_convergence(ours, posterior.statistics)
    yield "kfjax, with compilation", describe(seconds, our_checks, posterior.statistics["n_steps"])

    model, given = compiled(), inputs(posterior.numpyro_model)
    options = {"iter_warmup": WARMUP, "iter_sampling": DRAWS, "inits": 0.5, "seed": 1, "show_progress": False}
    stan_seconds, fit = timed(lambda: model.sample(given, chains=chains, parallel_chains=chains, **options))
    theirs = {name: fit.stan_variable(role)[:, i].reshape(chains, DRAWS) for name, (role, i) in names.items()}
    statistics = fit.method_variables()
    their_checks = check_convergence(theirs, {"diverging": statistics["divergent__"].T})
    yield "Stan, without compilation", describe(stan_seconds, their_checks, statistics["n_leapfrog__"])

    ess, stan_ess = our_checks.table["ess_bulk"], their_checks.table["ess_bulk"]
    for label, least in (
        ("Stan's", stan_ess.min()),
        ("that of Stan's best chain on every core", best_chain(theirs)),
    ):
        yield "Smallest bulk ESS a second", f"{ess.min() / seconds / (least / stan_seconds):.0f}× {label}"
    errors = [
        abs(ours[n].mean() - theirs[n].mean())
        / np.sqrt(ours[n].var() / ess[n] + theirs[n].var() / stan_ess[n])
        for n in names
    ]
    yield "The ten group means", f"differ by at most {max(errors):.1f} Monte Carlo errors"
