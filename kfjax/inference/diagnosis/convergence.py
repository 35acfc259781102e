"""Whether Markov chains can be trusted.

    Statistic                        Fails when                     Source
    Rank-normalised split R-hat      above 1.01                     [1]
    Bulk and tail ESS                below 100 for each chain       [1]
    Divergent transitions            there is one                   [2]
    E-BFMI                           below 0.3 in a chain           [2], [3]
    Transitions at the tree's limit  over 1%

ArviZ computes R-hat and the effective sample sizes (ESS).

[1] Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), *Rank-normalization, folding, and localization*.
[2] Betancourt (2017), *A conceptual introduction to Hamiltonian Monte Carlo*.
[3] Betancourt (2016), *Diagnosing suboptimal cotangent disintegrations in Hamiltonian Monte Carlo*.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from kfjax.inference.diagnosis import wording
from kfjax.storage.result import Record

MAX_R_HAT = 1.01
# Above this, the limit of Gelman et al.'s *Bayesian Data Analysis*, chains have not covered the posterior.
COVERED_R_HAT = 1.1
_MIN_ESS_PER_CHAIN = 100
_MIN_BFMI = 0.3
# A tree that is cut short costs time but biases nothing, so a few are no problem.
_MAX_FRACTION_AT_DEPTH = 0.01
# Each half of a chain needs four draws.
_MIN_DRAWS = 8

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
        if not self.ok:
            return wording.describe_failed_checks(self.chains, self.draws, self.problems)
        r_hat, ess = self.table["r_hat"].max(), self.table[["ess_bulk", "ess_tail"]].min().min()
        return wording.describe_passed_checks(self.chains, self.draws, r_hat, ess)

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
    names, values = flatten_draws(draws)
    _, chains, length = values.shape
    reported = {name: np.asarray(value) for name, value in (statistics or {}).items()}
    diverging, steps, energy = (reported.get(name) for name in ("diverging", "n_steps", "energy"))
    divergences = None if diverging is None else int(diverging.sum())
    depth_hits = None if steps is None else int((steps >= 2**max_tree_depth - 1).sum())
    bfmi = None if energy is None or length < _MIN_DRAWS else _bfmi(energy)

    finite = np.isfinite(values).all(axis=(1, 2))
    moving = finite & (values != values[:, :1, :1]).any(axis=(1, 2))
    estimates = np.full((len(names), 3), np.nan)
    if moving.any() and length >= _MIN_DRAWS:
        estimates[moving] = _estimate_r_hat_and_ess(values[moving])
    table = pd.DataFrame(estimates, pd.Index(names, name="parameter"), ["r_hat", "ess_bulk", "ess_tail"])
    problems = [
        *_check_draws(table.index[~finite], moving.any(), length),
        *_check_mixing(table, chains),
        *_check_transitions(divergences, depth_hits, bfmi, chains * length),
    ]
    return Convergence(table, chains, length, divergences, depth_hits, bfmi, problems)


def element_names(
    name: str, shape: tuple[int, ...], labels: Iterable[Iterable[Any]] | None = None
) -> list[str]:
    """`mu` for a scalar, and `mu[0]`, `mu[1]`, ... for an array, unless its axes have `labels`."""
    indices = list(itertools.product(*(map(range, shape) if labels is None else labels)))
    if len(indices) != math.prod(shape):
        raise ValueError(f"The labels of {name} do not match its shape, {shape}.")
    return [f"{name}[{', '.join(map(str, index))}]" if shape else name for index in indices]


def flatten_draws(draws: Mapping[str, Any]) -> tuple[list[str], Chains]:
    """The name and the draws of every scalar."""
    arrays = {name: np.asarray(value, dtype=float) for name, value in draws.items()}
    leading_shapes = {array.shape[:2] for array in arrays.values()}
    if len(leading_shapes) != 1 or len(leading := leading_shapes.pop()) != 2 or 0 in leading:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(f"All draws must start with the same two axes, chain and draw, but have {shapes}.")
    names = [each for name, array in arrays.items() for each in element_names(name, array.shape[2:])]
    values = np.concatenate([array.reshape(*leading, -1) for array in arrays.values()], axis=-1)
    return names, np.moveaxis(values, -1, 0)


def load_arviz() -> Any:
    """ArviZ's estimators for arrays. It is imported late, since it is slow to load and fits do without it."""
    import numpyro  # noqa: F401  (if ArviZ 1.3 loads it first, lazily, `numpyro.factor` can break)
    from arviz_stats.base import array_stats

    return array_stats


def _estimate_r_hat_and_ess(values: Chains) -> Float[np.ndarray, "parameters 3"]:
    arviz = load_arviz()
    _, chains, _ = values.shape
    # Chains that each stand still have no variance within them, and R-hat is then rightly infinite.
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = arviz.rhat(values, method="rank") if chains > 1 else _single_chain_r_hat(values)
        bulk, tail = arviz.ess(values, method="bulk"), arviz.ess(values, method="tail", prob=(0.05, 0.95))
    return np.column_stack([r_hat, bulk, tail])


def _single_chain_r_hat(values: Chains) -> Float[np.ndarray, " parameters"]:
    """The same statistic for one chain, which ArviZ refuses to split. So it is split and ranked here."""
    from scipy import stats

    half = values.shape[-1] // 2
    halves = np.concatenate([values[..., :half], values[..., -half:]], axis=1)

    def r_hat(draws: Chains) -> np.ndarray:
        ranks = stats.rankdata(draws.reshape(len(draws), -1), axis=1).reshape(draws.shape)
        return load_arviz().rhat(stats.norm.ppf((ranks - 3 / 8) / (2 * half + 1 / 4)), method="identity")

    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.fmax(r_hat(halves), r_hat(folded))


def _bfmi(energy: Float[np.ndarray, "chains draws"]) -> Float[np.ndarray, " chains"]:
    """mean[(Eₙ − Eₙ₋₁)²] / var[E] in each chain."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1, ddof=1)


def _check_draws(nonfinite: pd.Index, any_moved: bool, length: int) -> Iterator[str]:
    if len(nonfinite):
        yield wording.describe_nonfinite_draws(nonfinite)
    if length < _MIN_DRAWS:
        yield wording.describe_short_chains(length)
    elif not any_moved and not len(nonfinite):
        yield wording.NEVER_MOVED


def _check_mixing(table: pd.DataFrame, chains: int) -> Iterator[str]:
    r_hat = table["r_hat"]
    if len(high := r_hat[r_hat > MAX_R_HAT].sort_values(ascending=False)):
        yield wording.describe_high_r_hat(high.index, high.max(), MAX_R_HAT, chains)
    ess, needed = table[["ess_bulk", "ess_tail"]].min(axis=1), _MIN_ESS_PER_CHAIN * chains
    if len(low := ess[ess < needed].sort_values()):
        yield wording.describe_low_ess(low.index, low.min(), needed)


def _check_transitions(
    divergences: int | None, depth_hits: int | None, bfmi: np.ndarray | None, total: int
) -> Iterator[str]:
    if divergences:
        yield wording.describe_divergences(divergences, total)
    if depth_hits and depth_hits > _MAX_FRACTION_AT_DEPTH * total:
        yield wording.describe_tree_depth_hits(depth_hits, total)
    if bfmi is not None and len(low := bfmi[bfmi < _MIN_BFMI]):
        yield wording.describe_low_bfmi(low, _MIN_BFMI)
