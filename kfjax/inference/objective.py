"""What a fit minimises: each participant's negative log-likelihood, with a prior if there is one."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kfjax.data.data import Data
from kfjax.data.trials import Trials
from kfjax.models import checks
from kfjax.models.likelihood import IMPOSSIBLE
from kfjax.models.model import Model
from kfjax.models.scan import Scan, trials_for
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer
from kfjax.optimize.bfgs import BFGS
from kfjax.optimize.differential_evolution import DifferentialEvolution
from kfjax.optimize.solver import AbstractSolver

_GUIDING_LAPSE = 1e-9
_FARTHEST = 8.0  # prior SDs from a value of 0 or 1, which a normal prior on its logarithm never reaches


class Prior(NamedTuple):
    """Independent normals on the standard coordinates, except where the objective has a user's own prior.

    Attributes:
        weight: The share of its prior that each participant bears, which is 1/participants if it is shared.
        jacobian: 1 to take a user's prior as a density in standard coordinates, or 0 in natural units.
    """

    mean: np.ndarray
    sd: np.ndarray
    weight: np.ndarray
    jacobian: np.ndarray


class Objective(eqx.Module):
    scan: Scan
    transform: ParameterTransform
    priors: dict[str, Any] = eqx.field(default_factory=dict)

    def __call__(self, x: Float[Array, "lanes parameters"], trials: Trials, prior: Prior | None) -> Array:
        values = self.transform.from_optimizer(x)
        log_density = self.scan.log_likelihood(self.transform.named(values), trials)
        log_density = jnp.where(log_density < IMPOSSIBLE, -jnp.inf, log_density)
        return -log_density if prior is None else -log_density - self.log_prior(values, prior)

    def log_prior(self, values: Array, prior: Prior) -> Array:
        terms = jax.scipy.stats.norm.logpdf(self.transform.to_standard(values), prior.mean, prior.sd)
        stretch = prior.jacobian * jnp.log(self.transform.standard_jacobian(values))
        for name, distribution in self.priors.items():
            index = self.transform.names.index(name)
            terms = terms.at[:, index].set(distribution.log_prob(values[:, index]) + stretch[:, index])
        return jnp.sum(prior.weight * terms, axis=1)


def build_minimizer(
    model: Model,
    data: Data,
    method: AbstractSolver | None = None,
    *,
    priors: dict[str, Any] | None = None,
    x64: bool = True,
) -> BatchedMinimizer:
    """The pool that fits a resolved `model` to any of the participants in `data`."""
    # Without a lapse a step rule's likelihood is 0 almost everywhere. A tiny one counts the misses.
    guided = model if model.rule.smooth else model.with_least_lapse(_GUIDING_LAPSE)
    scan, trials = Scan.of(guided, data, specialise=True), trials_for(model, data)
    method = method or (
        BFGS(tolerance=1e-4 if x64 else 1e-3) if model.rule.smooth else DifferentialEvolution()
    )
    objective = Objective(scan, model.transform, priors or {})
    people, length = trials.choice.shape
    # An idle lane costs as much as a busy one, so a small study does not get all that a GPU could run.
    lanes = min(scan.batch_size(length), max(256, 32 * 2 ** (people - 1).bit_length()))
    return BatchedMinimizer(objective, trials, method, lanes, data.study.lengths, x64)


def default_prior(shared: np.ndarray, participants: int) -> Prior:
    size = len(shared)
    return Prior(np.zeros(size), np.ones(size), np.where(shared, 1 / participants, 1), np.zeros(1))


def prior_box(transform: ParameterTransform, priors: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The bounds in search coordinates, drawn in from wherever a prior has no density."""
    lower, upper = transform.ranges.lower.copy(), transform.ranges.upper.copy()
    far = transform.from_standard(np.outer([-_FARTHEST, _FARTHEST], np.ones(len(transform))))
    unit, signed = np.equal(transform.supports, "unit"), np.equal(transform.supports, "real")
    lower = np.where(~signed & (lower == 0), np.minimum(far[0], upper / 2), lower)
    upper = np.where(unit & (upper == 1), np.maximum(far[1], (1 + lower) / 2), upper)
    for name, prior in priors.items():
        index, (low, high) = transform.names.index(name), checks.prior_limits(prior)
        low, high = max(low, lower[index]), min(high, upper[index])
        if low >= high:
            raise ValueError(
                f"The prior of {name} lies outside its bounds. Widen them with model.bound(...)."
            )
        inside = 1e-9 * min(high - low, transform.ranges.unit[index])
        lower[index] = low + inside * (low > lower[index])
        upper[index] = high - inside * (high < upper[index])
    return transform.to_optimizer(lower), transform.to_optimizer(upper)
