"""Move on a cheap approximation of the likelihood, and accept the move by the exact one.

Nearly all of the sampler's time goes into the likelihood along trajectories, which need not be exact. So the
kernels compute ℓ̃, which is `Likelihood.approximation`, and have the posterior π̃ that it gives as their
target. If a move from x to x′ is reversible for π̃, then accepting it with the probability

    min(1, w(x′) / w(x)),    where w = π / π̃ = exp ∑ᵢ (ℓᵢ − ℓ̃ᵢ),

makes it reversible for π. This is the surrogate transition method (Liu 2001), or delayed acceptance (Christen
& Fox 2005). It takes one exact value for each move, and no exact gradient.

NUTS and the participants' jumps are each reversible. One after the other they are too, if a coin decides
their order, since the way back has the other order. So one exact value serves both. The jumps compute ℓ̃
without its gradient, which can round differently, so the ratio takes the change in their own ℓ̃.

When the approximation is poor
------------------------------
Its error then lowers the acceptance rate, and never changes the target. But NUTS sees that error as one of
energy, which no step size removes, and a place where only ℓ̃ overflows is a wall to it. So the sampler turns
to the exact likelihood for good if `is_adequate` fails, after the first variational fit or after any window
of the warm-up. That happens with very many trials, or with rewards whose spread is tiny beside their size.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from kfjax.bayes.mcmc import kernels
from kfjax.bayes.mcmc.executor import ChainExecutor, RunKernel
from kfjax.bayes.mcmc.kernels import Evaluation
from kfjax.bayes.mcmc.reparameterization import TransportMap, position_size
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

# How often the approximation may cause each, as fractions of 1 − `target_acceptance`.
_MAX_REJECTIONS, _MAX_DIVERGENCES = 0.5, 0.1
_TRIAL_DRAWS = 24
_LOG_ZERO = -1e300


class LabeledPositions(NamedTuple):
    """Each chain's mode, its z under that mode's transport map, π̃ there, and log w."""

    mode: np.ndarray
    position: np.ndarray
    evaluation: Evaluation
    log_weight: np.ndarray

    @classmethod
    def at(
        cls,
        joint: HierarchicalModel,
        run: RunKernel,
        mode: np.ndarray,
        position: np.ndarray,
        evaluation: Evaluation | None = None,
    ) -> "LabeledPositions":
        """`evaluation` is that of `position`, if it is known."""
        evaluation = evaluation or run(kernels.evaluate, position, mode)
        if not joint.likelihood.is_approximate:
            return cls(mode, position, evaluation, np.zeros(len(mode)))
        with np.errstate(invalid="ignore"):
            log_weight = run(kernels.exact_log_likelihood, evaluation.linked) - evaluation.log_likelihood
        return cls(mode, position, evaluation, np.where(np.isfinite(log_weight), log_weight, _LOG_ZERO))


def where(condition: np.ndarray, new: Any, old: Any) -> Any:
    """For each chain, its rows of one pytree or of the other."""
    return jax.tree.map(lambda a, b: np.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)


def is_adequate(acceptance: float, divergences: float, target_acceptance: float) -> bool:
    """Whether to keep an approximation whose moves are accepted, and diverge, at these rates."""
    allowed = 1 - target_acceptance
    return bool(1 - acceptance <= _MAX_REJECTIONS * allowed and divergences <= _MAX_DIVERGENCES * allowed)


def predict_acceptance(executor: ChainExecutor, transport: TransportMap, rng: np.random.Generator) -> float:
    """The acceptance rate of moves between draws from a variational fit, without its less probable half."""

    def job(run: RunKernel, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = LabeledPositions.at(executor.joint, run, np.zeros(len(positions), int), positions)
        return points.evaluation.potential, points.log_weight

    z = rng.standard_normal((_TRIAL_DRAWS, position_size(executor.joint)))
    potential, log_weight = executor.map([transport], job, z)
    log_weight = log_weight[np.argsort(potential)[: _TRIAL_DRAWS // 2]]
    log_ratios = (log_weight - log_weight[:, None])[~np.eye(len(log_weight), dtype=bool)]
    return float(np.exp(np.minimum(log_ratios, 0)).mean()) if log_weight.max() > _LOG_ZERO else 0.0
