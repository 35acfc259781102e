"""`kf.sample`: check the request, draw, and check the draws."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from kfjax.bayes.mcmc.executor import ChainExecutor, is_vectorized, mesh_for
from kfjax.bayes.mcmc.kernels import MAX_TREE_DEPTH
from kfjax.bayes.mcmc.sampler import REVISION, Draws, Sampler
from kfjax.bayes.model.assembly import build_model
from kfjax.bayes.numpyro_model import Hierarchy, Pooling, numpyro_model
from kfjax.bayes.posterior import WHAT_NEXT, Posterior
from kfjax.bayes.quantities import add_derived, describe_group, group_draws, participant_name
from kfjax.data.data import Data
from kfjax.errors import ConvergenceWarning, unknown
from kfjax.identifiability.structural import check_model
from kfjax.inference.diagnosis.convergence import COVERED_R_HAT, Convergence, check_convergence
from kfjax.inference.prepare import checkpoint_identity, warn_of_symmetry
from kfjax.models.model import Model
from kfjax.models.site_names import site_name
from kfjax.storage.checkpoint import Checkpoint
from kfjax.utils import distributed
from kfjax.utils.progress import bar
from kfjax.utils.text import listing
from kfjax.utils.validation import check_int

METHODS = ("nuts", "variational")
MAX_NUMBERS = 4 * 10**9  # chains × draws × participants × parameters, all of which are kept in memory


def sample(
    model: Model,
    data: Data,
    *,
    pooling: Pooling = "partial",
    effects: Mapping[str, str] | None = None,
    correlated: bool = False,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 2000,
    seed: int = 0,
    progress: bool | None = None,
    method: Literal["nuts", "variational"] = "nuts",
    target_acceptance: float = 0.9,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Posterior:
    """Draw from the posterior with NUTS, on all cores or devices, and check the chains.

    Args:
        model: The learner and the rule, with any priors of your own.
        data: From `kf.read` or `kf.simulate`.
        pooling: `"partial"` draws people from a group that is estimated too, `"none"` treats each alone, and
            `"complete"` gives everyone the same values.
        effects: Between-person terms for any parameter, as `{"exploration_bonus": "~ group + age"}`.
        correlated: Give the group a full covariance, under an LKJ prior. The posterior has `correlations`.
        chains: How many independent chains to run.
        warmup, draws: Iterations of each chain.
        seed: The same seed gives the same draws on the same hardware.
        progress: Show a bar. By default it shows in a terminal or a notebook.
        method: `"variational"` stops at the approximate fit that starts the chains, for a quick look.
        target_acceptance: A higher rate takes smaller steps, which is slower and diverges less.
        checkpoint: A file that keeps the finished iterations, so that the same call resumes after a kill.

    Returns:
        A `kf.Posterior`, with the draws and their checks.

    Warns:
        IdentifiabilityWarning: Before sampling, if the model has a symmetry.
        ConvergenceWarning: If R-hat, ESS, divergences, tree depth or E-BFMI show a problem, or if the
            posterior has modes that could not be sampled in their right proportions.

    Example:
        >>> posterior = kf.sample(model, data, method="variational", draws=100)
        >>> posterior.tree.posterior["exploration_bonus"].shape
        (1, 100, 8)
    """
    chains, draws = check_int("chains", chains), check_int("draws", draws)
    warmup, seed = check_int("warmup", warmup, 0), check_int("seed", seed, 0)
    hierarchy = numpyro_model(model, data, pooling=pooling, effects=effects, correlated=correlated)
    model, correlated = hierarchy.model, hierarchy.correlated
    _check_request(hierarchy, method, target_acceptance, chains * draws)
    structure = check_model(model, data)
    warn_of_symmetry(structure, "Otherwise the estimates of these parameters will come from their priors.")

    def identity() -> dict[str, Any]:
        options = [pooling, chains, warmup, draws, seed, method, target_acceptance, is_vectorized(chains)]
        return checkpoint_identity(model, data) | {
            "options": [*options, "correlated"] if correlated else options,
            "effects": hierarchy.effects,
            "sampler": REVISION,
        }

    saved = Checkpoint(checkpoint, identity, writes=jax.process_index() == 0)
    distributed.require_same(
        [checkpoint is None, len(saved.steps)], "Put the checkpoint where all can read it."
    )
    distributed.require_same(
        [seed, chains, warmup, draws, int(correlated), *_checksum(hierarchy)],
        "Give each of them the same call, whole data set and seed.",
    )
    total = chains * (warmup + draws) if method == "nuts" else None
    with (
        jax.enable_x64(True),
        bar("Sampling", total, progress, "iteration") as shown,
        ChainExecutor(
            build_model(model, data, pooling, hierarchy.effects, mesh_for(chains), correlated=correlated),
            chains,
        ) as executor,
    ):
        sampler = Sampler(executor, seed, saved, shown.update)
        run = sampler.nuts(warmup, draws, target_acceptance) if total else sampler.approximate(draws)
    values = add_derived(hierarchy.joint, model.table, run.values)
    group = describe_group(hierarchy.joint, model.table, hierarchy.effects)
    convergence = participant_convergence = None
    if method == "nuts":
        convergence, participant_convergence = _check_draws(hierarchy, run._replace(values=values), group)
    return Posterior(
        model=model,
        data=data,
        pooling=pooling,
        effects=hierarchy.effects,
        identifiability=structure,
        method=method,
        warmup=warmup,
        seed=seed,
        values=values,
        group=group,
        statistics=run.statistics,
        convergence=convergence,
        participant_convergence=participant_convergence,
        hardware=str(executor),
        correlated=correlated,
    )


def _checksum(hierarchy: Hierarchy) -> np.ndarray:
    """What all processes must agree on: the fixed values, the defaults, and every column that is read."""
    model, designs = hierarchy.model, {name: each.matrix for name, each in hierarchy.effects.items()}
    trials = hierarchy.data.flat_trials(model.table.columns, model.response_columns)
    return distributed.checksum((model.fixed, model.ranges, trials, designs))


def _check_request(hierarchy: Hierarchy, method: str, acceptance: float, draws: int) -> None:
    if method not in METHODS:
        raise ValueError(unknown("method", method, METHODS))
    if not 0 < acceptance < 1:
        raise ValueError(f"`target_acceptance` must lie between 0 and 1, not {acceptance!r}.")
    if not (rule := hierarchy.model.rule).smooth:
        raise ValueError(
            f"The rule {rule.name} moves in steps, so it has no gradient for NUTS to follow. Fit it with "
            "kf.fit, or sample a smooth rule such as kf.rules.ucb."
        )
    if (numbers := draws * len(hierarchy.data.participants) * len(hierarchy.model.parameters)) > MAX_NUMBERS:
        raise ValueError(
            f"These draws would be {numbers:,} numbers, and the limit is {MAX_NUMBERS:,}. Ask for fewer "
            'draws, or use kf.fit(method="em").'
        )


def _check_draws(hierarchy: Hierarchy, run: Draws, group: dict[str, Any]) -> tuple[Convergence, pd.DataFrame]:
    """The main checks, with a warning if they fail, and R-hat and ESS of each participant's parameters.

    The main checks cover the group's quantities, and the participants' too if those are not pooled.
    """
    labels, shared = hierarchy.data.participants, {site.name for site in hierarchy.joint.shared}
    local, checked_as = {}, {}
    for name in hierarchy.model.parameters:
        for index, label in enumerate(labels):
            row = participant_name(name, label)
            checked_as[row] = site_name("group", name) if name in shared else row
            if name not in shared:
                local[row] = run.values[name][..., index]
    main, unpooled = group_draws(run.values, group), hierarchy.pooling == "none"
    checks = check_convergence(
        main | local if unpooled else main, run.statistics, max_tree_depth=MAX_TREE_DEPTH
    )
    table, problems = checks.table, [*run.coverage.problems(labels), *checks.problems]
    if local and not unpooled:
        table = pd.concat([table, check_convergence(local).table])
        if unmixed := [row for row in local if table.at[row, "r_hat"] > COVERED_R_HAT]:
            problems.append(
                f"The chains disagree widely about {listing(unmixed, limit=5)} (R-hat above "
                f"{COVERED_R_HAT}), as when they stay in different modes. That can bias the group's "
                "estimates too. Draw for longer."
            )
    checks = dataclasses.replace(checks, problems=problems)
    if not checks.ok:
        warnings.warn(f"{checks}\n{WHAT_NEXT}", ConvergenceWarning, stacklevel=3)
    return checks, table.loc[list(checked_as.values())].set_axis(pd.Index(list(checked_as), name="parameter"))
