"""`kf.diagnose`: find the faults of the Stan manual's chapter *Model Identifiability* in a NumPyro model."""

from typing import Any

import jax
import numpy as np

from kfjax.inference.diagnosis import (
    divergences,
    marginals,
    modes,
    prior_sensitivity,
    ridges,
    unbounded_density,
    uninformed,
)
from kfjax.inference.diagnosis.context import Survey
from kfjax.inference.diagnosis.convergence import check_convergence
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.inference.diagnosis.findings import Diagnosis, Finding
from kfjax.inference.diagnosis.sampling import run_nuts


def diagnose(
    target: Any,
    *args: Any,
    seed: int = 0,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    target_acceptance: float = 0.8,
    progress: bool | None = None,
    **model_kwargs: Any,
) -> Diagnosis:
    """Look for ridges, several modes, unbounded densities, and parameters that the data say nothing about.

    Args:
        target: A posterior from `kf.sample`, or a NumPyro model, which is then sampled with NUTS in float64.
            For draws of your own, pass an `Evidence`.
        *args, **model_kwargs: The NumPyro model's arguments.
        seed: For the sampler and the searches.
        chains, warmup, draws, target_acceptance: For the sampler, as in `kf.sample`.
        progress: Whether to show a bar while sampling. By default, only in a terminal or a notebook.

    Returns:
        A `Diagnosis`, whose `findings` are empty for a healthy posterior.
    """
    if isinstance(target, Evidence) or hasattr(target, "_evidence"):
        if args or model_kwargs:
            raise TypeError(
                "A posterior has its data already, so `diagnose` takes no model arguments with it."
            )
        return examine(target if isinstance(target, Evidence) else target._evidence(), seed=seed)
    if not callable(target):
        raise TypeError(f"`diagnose` takes a posterior or a NumPyro model, not a {type(target).__name__}.")
    run: dict[str, Any] = {"chains": chains, "warmup": warmup, "draws": draws, "progress": progress}
    evidence = run_nuts(target, args, model_kwargs, seed=seed, target_acceptance=target_acceptance, **run)
    return examine(evidence, seed=seed)


def examine(evidence: Evidence, *, seed: int = 0) -> Diagnosis:
    """Diagnose draws that exist."""
    # The searches go where densities overflow, and check what comes back.
    with jax.enable_x64(True), np.errstate(all="ignore"):
        survey = Survey(evidence, seed)
        latent = dict(zip(survey.density.names, np.moveaxis(survey.values, -1, 0), strict=True))
        convergence = check_convergence(latent, evidence.statistics, max_tree_depth=evidence.max_tree_depth)
        r_hat = convergence.table["r_hat"]
        visited = marginals.find(survey)
        several, stuck = modes.find(survey)
        long, hills = ridges.find(survey, r_hat, evidence.ridge_length)
        if visited:
            # Parameters that change mode together are correlated as if along a ridge.
            long = [ridge for ridge in long if not {*ridge.parameters} <= {*visited[0].parameters}]
            unvisited = [each for each in several if not {*each.parameters} <= {*visited[0].parameters}]
            several = unvisited or visited
        findings, notes = (
            [*long, *several, *unbounded_density.find(survey)],
            stuck if evidence.known else stuck + hills,
        )
        findings += uninformed.find(
            survey, {name for finding in findings for name in finding.parameters}, r_hat
        )
        notes += divergences.locate(survey, evidence.statistics.get("diverging"))
        findings = _with_known(findings, evidence)
        table = prior_sensitivity.table(survey, r_hat)
    # Along an improper ridge these numbers would only tell how far the chains drifted.
    table[
        table.index.isin([n for each in findings if each.kind == "improper_ridge" for n in each.parameters])
    ] = np.nan
    return Diagnosis(
        findings, table, convergence, survey.values[..., survey.parameters(survey.reported)], notes
    )


def _with_known(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    sites = tuple(f"{site}[" for _, explained in evidence.known for site in explained)

    def repeats(finding: Finding) -> bool:
        explained = all(f"{name}[".startswith(sites) for name in finding.parameters)
        return explained and finding.kind in ("weak_ridge", "prior_only")

    return [finding for finding, _ in evidence.known] + [each for each in findings if not repeats(each)]
