"""Whether Markov chains can be trusted, and what to do if not.

R-hat and the effective sample sizes (ESS) are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021), *Rank-normalization, folding, and localization*. E-BFMI is from Betancourt (2016), *Diagnosing
suboptimal cotangent disintegrations in Hamiltonian Monte Carlo*.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from kfjax.storage.result import Record
from kfjax.utils import text

MAX_R_HAT = 1.01
COVERED_R_HAT = 1.1  # above it, the chains have not even covered the posterior
MIN_ESS_PER_CHAIN = 100
MIN_BFMI = 0.3
# A tree cut short costs time but biases nothing, so a few are no problem.
MAX_SHARE_AT_DEPTH = 0.01
# Each half of a chain needs four draws.
MIN_DRAWS = 8
# Parameters handled at once: few enough to stay in the cache.
_BLOCK = 32

Chains = Float[np.ndarray, "parameters chains draws"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Convergence(Record):
    """The checks of one run of a sampler.

    Attributes:
        table: `r_hat`, `ess_bulk` and `ess_tail` of each scalar parameter. They are NaN for a parameter that
            is constant or not finite, and in a run that is too short.
        draws: The number kept in each chain.
        divergences, tree_depth_hits: Counts over all chains, or None if the sampler did not report them.
        bfmi: Each chain's energy Bayesian fraction of missing information, or None.
        problems: What is wrong and how to mend it, in plain words.
    """

    saved_as: ClassVar[str] = "convergence"

    table: pd.DataFrame
    chains: int
    draws: int
    divergences: int | None
    tree_depth_hits: int | None
    bfmi: Float[np.ndarray, " chains"] | None
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        run = f"{text.count(self.chains, 'chain')} of {text.count(self.draws, 'draw')}"
        if not self.ok:
            return text.summary(f"The {run} failed some checks of convergence", *self.problems)
        ess = self.table[["ess_bulk", "ess_tail"]].min().min()
        return (
            f"The {run} passed the checks of convergence "
            f"(R-hat at most {self.table['r_hat'].max():.3f}, ESS at least {ess:,.0f})."
        )

    __repr__ = __str__


def check_convergence(
    draws: Mapping[str, Any], statistics: Mapping[str, Any] | None = None, *, max_tree_depth: int = 10
) -> Convergence:
    """Check a sampler's output. One chain is judged by comparing its halves.

    Args:
        draws: Each parameter's draws, chain × draw × its own axes.
        statistics: Any of `diverging`, `energy` and `n_steps`, each chain × draw.
        max_tree_depth: NUTS's limit, which allows 2^depth − 1 leapfrog steps.
    """
    names, values = flatten(draws)
    _, chains, length = values.shape
    reported = {name: np.asarray(value) for name, value in (statistics or {}).items()}
    diverging, steps, energy = (reported.get(name) for name in ("diverging", "n_steps", "energy"))
    divergences = None if diverging is None else int(diverging.sum())
    hits = None if steps is None else int((steps >= 2**max_tree_depth - 1).sum())
    bfmi = None if energy is None or length < MIN_DRAWS else _bfmi(energy)

    finite = np.isfinite(values).all(axis=(1, 2))
    moving = finite & (values != values[:, :1, :1]).any(axis=(1, 2))
    table = pd.DataFrame(
        _measures(values, moving), pd.Index(names, name="parameter"), ["r_hat", "ess_bulk", "ess_tail"]
    )
    problems = [
        *_draw_problems(table.index[~finite], moving.any(), length),
        *_mixing_problems(table, chains),
        *_sampler_problems(divergences, hits, bfmi, chains * length),
    ]
    return Convergence(table, chains, length, divergences, hits, bfmi, problems)


def element_names(
    name: str, shape: tuple[int, ...], labels: Iterable[Iterable[Any]] | None = None
) -> list[str]:
    """`mu` for a scalar, and `mu[0]`, `mu[1]`, ... for an array, unless its axes have `labels`."""
    places = list(itertools.product(*(map(range, shape) if labels is None else labels)))
    if len(places) != math.prod(shape):
        raise ValueError(f"The labels of {name} do not match its shape, {shape}.")
    return [f"{name}[{', '.join(map(str, place))}]" if shape else name for place in places]


def flatten(draws: Mapping[str, Any]) -> tuple[list[str], Chains]:
    """The name and the draws of every scalar."""
    arrays = {name: np.asarray(value, dtype=float) for name, value in draws.items()}
    runs = {array.shape[:2] for array in arrays.values()}
    if len(runs) != 1 or len(run := runs.pop()) != 2 or 0 in run:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(f"All draws must start with the same two axes, chain and draw, but have {shapes}.")
    names = [each for name, array in arrays.items() for each in element_names(name, array.shape[2:])]
    values = np.concatenate([array.reshape(*run, -1) for array in arrays.values()], axis=-1)
    return names, np.moveaxis(values, -1, 0)


def _measures(values: Chains, moving: np.ndarray) -> Float[np.ndarray, "parameters 3"]:
    measures = np.full((len(values), 3), np.nan)
    rows = np.flatnonzero(moving & (values.shape[-1] >= MIN_DRAWS))
    # Chains that each stand still have no variance within them, and R-hat is then rightly infinite.
    with np.errstate(divide="ignore", invalid="ignore"):
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK]
            measures[block] = _block_measures(np.ascontiguousarray(values[block]))
    return measures


def _block_measures(values: Chains) -> Float[np.ndarray, "parameters 3"]:
    """ArviZ's estimators on draws that are split and ranked here, because its own ranking is slow."""
    import numpyro  # noqa: F401  (if ArviZ 1.3 loads it first, lazily, `numpyro.factor` can break)
    from arviz_stats.base import array_stats

    half = values.shape[-1] // 2
    halves = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    tails = [halves <= cut for cut in np.quantile(values, [0.05, 0.95], axis=(1, 2), keepdims=True)]
    r_hats = [array_stats.rhat(scores, method="identity") for scores in (bulk, folded)]
    sizes = [array_stats.ess(series, method="identity") for series in (bulk, *tails)]
    return np.column_stack([np.fmax(*r_hats), sizes[0], np.minimum(*sizes[1:])])


def _normal_scores(values: Chains) -> Chains:
    """Φ⁻¹((rank − 3/8)/(n + 1/4)) over all chains, where ties share their mean rank."""
    rows = values.reshape(len(values), -1)
    n = rows.shape[1]
    order = np.argsort(rows, axis=1)
    ordered = np.take_along_axis(rows, order, axis=1)
    starts_run = np.ones(rows.shape, dtype=bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(starts_run)
    lengths = np.diff(first, append=rows.size)
    # A mean rank is whole or a half, so 2n − 1 scores serve every parameter.
    scores = special.ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))
    result = np.empty(rows.shape)
    in_order = np.repeat(scores[2 * (first % n) + lengths - 1], lengths)
    np.put_along_axis(result, order, in_order.reshape(rows.shape), axis=1)
    return result.reshape(values.shape)


def _bfmi(energy: Float[np.ndarray, "chains draws"]) -> Float[np.ndarray, " chains"]:
    """The mean squared change of the energy between draws, over its variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1, ddof=1)


def _draw_problems(not_finite: pd.Index, moved: bool, length: int) -> list[str]:
    problems = []
    if len(not_finite):
        problems.append(
            f"Some draws of {text.listing(not_finite)} are infinite or NaN. Look for a flat prior, an "
            "overflow or a division by zero."
        )
    if length < MIN_DRAWS:
        problems.append(
            f"Chains of {text.count(length, 'draw')} are too short to check. Draw several hundred."
        )
    elif not moved and not len(not_finite):
        problems.append("No parameter ever moved. Check that the density and its gradient are finite.")
    return problems


def _mixing_problems(table: pd.DataFrame, chains: int) -> list[str]:
    problems = []
    r_hat = table["r_hat"][table["r_hat"] > MAX_R_HAT].sort_values(ascending=False)
    if len(r_hat):
        problems.append(
            f"The {'chains' if chains > 1 else 'halves of the chain'} disagree about "
            f"{text.listing(r_hat.index, limit=5)}: R-hat reaches {r_hat.iloc[0]:.3f}, and should be at most "
            f"{MAX_R_HAT}. Do not report these estimates yet. Warm up and draw for longer; if that does not "
            "help, suspect parameters that trade off against each other, or several modes."
        )
    needed = MIN_ESS_PER_CHAIN * chains
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if len(ess := ess[ess < needed].sort_values()):
        problems.append(
            f"The draws of {text.listing(ess.index, limit=5)} are worth as few as {int(ess.iloc[0]):,} "
            f"independent ones (the smaller of bulk and tail ESS), and reliable means and intervals need "
            f"{needed:,}. Draw more."
        )
    return problems


def _sampler_problems(divergences: int | None, hits: int | None, bfmi: Any, total: int) -> list[str]:
    problems = []
    if divergences:
        problems.append(
            f"{divergences:,} of {total:,} transitions ({divergences / total:.2%}) diverged: the sampler "
            "could not follow the posterior somewhere, so estimates may be biased. Raise "
            "`target_acceptance`, up to 0.99. If they persist, give the SDs narrower priors, or simplify the "
            "model."
        )
    if hits and hits > MAX_SHARE_AT_DEPTH * total:
        problems.append(
            f"{hits:,} of {total:,} transitions ({hits / total:.0%}) stopped at the largest tree depth. "
            "That is slow rather than wrong. It usually means that some parameters trade off against each "
            "other, so fix one of them."
        )
    if bfmi is not None and (low := bfmi < MIN_BFMI).any():
        problems.append(
            f"E-BFMI is below {MIN_BFMI} in {text.count(int(low.sum()), 'chain')} (as low as "
            f"{bfmi[low].min():.2f}): the sampler moves too slowly between the centre and the tails. "
            "Use priors with lighter tails or, in a model of your own, non-centred group effects."
        )
    return problems
