"""Warm-up adaptation: the step size in every iteration, and the transport map and metric after a window.

The map and the metric are fitted to the pooled draws of all chains. A dense metric for the group is folded
into the map's `scale_matrix`, so NUTS itself needs only a diagonal one.
"""

from typing import NamedTuple

import numpy as np

from kfjax.bayes.mcmc.kernels import Evaluation, Evaluator
from kfjax.bayes.mcmc.reparameterization import (
    FAR_KNEE,
    ConditionalMap,
    GaussianSurrogate,
    SoftplusTransform,
    TransportMap,
)
from kfjax.bayes.mcmc.surrogate import SurrogateStats, update_surrogate
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

_GAMMA, _T0, _KAPPA = 0.15, 10, 0.75  # of dual averaging
_PRIOR_DRAWS = 5  # a variance is shrunk towards 1, the old map's value, as if by this many draws
_GRADIENT_WEIGHT = 0.75  # w in `adapt_metric`. ½ would trust draws and gradients alike.
_KNEE_CANDIDATES = np.array([FAR_KNEE, 2, 1, 0.5, 0, -0.5, -1])  # above the median of log σ


class DualAveragingState(NamedTuple):
    """Each chain's step size, by dual averaging (Hoffman & Gelman 2014, section 3.2).

        avg_error ← avg_error + (target − acceptance − avg_error) / (t + t₀)
        log_step ← mu − avg_error √t / γ
        avg_log_step ← avg_log_step + (log_step − avg_log_step) / t^κ

    It moves more gently than Stan's: γ is 0.15 and not 0.05, and mu is the log of the window's first step
    size, and not of ten times that. A larger γ keeps log_step nearer to mu, so the step sizes that are tried
    vary less around the one that is kept.
    """

    log_step: np.ndarray
    avg_log_step: np.ndarray
    mu: np.ndarray
    avg_error: np.ndarray
    t: np.ndarray

    @classmethod
    def init(cls, log_step: np.ndarray) -> "DualAveragingState":
        return cls(log_step, log_step, log_step, np.zeros_like(log_step), np.zeros_like(log_step))

    def update(self, error: np.ndarray) -> "DualAveragingState":
        """`error` is the target acceptance rate less the last transition's."""
        t = self.t + 1
        avg_error = self.avg_error + (error - self.avg_error) / (t + _T0)
        log_step = self.mu - np.sqrt(t) / _GAMMA * avg_error
        avg_log_step = self.avg_log_step + (log_step - self.avg_log_step) / t**_KAPPA
        return DualAveragingState(log_step, avg_log_step, self.mu, avg_error, t)


def adapt_transport(
    joint: HierarchicalModel, transport: TransportMap, draws: np.ndarray, evaluate: Evaluator
) -> tuple[TransportMap, np.ndarray, np.ndarray]:
    """A transport map and a diagonal inverse mass that suit `draws`, and those draws as the new map's z."""
    evaluations = evaluate(transport, draws)
    if joint.local_sites:
        with np.errstate(all="ignore"):
            surrogate, local = _adapt_surrogate(joint, evaluations)
            new_transport, group = _adapt_softplus(
                transport, joint.sigma_indices, draws[:, : transport.n_group]
            )
        new_transport, new_draws = (
            new_transport._replace(surrogate=surrogate),
            np.column_stack([group, local]),
        )
        # A chain that is still far out can lie where the new map overflows. The old one is then kept.
        if np.isfinite((new_evaluations := evaluate(new_transport, new_draws)).gradient).all():
            transport, draws, evaluations = new_transport, new_draws, new_evaluations
    return adapt_metric(transport, draws, evaluations.gradient)


def adapt_metric(
    transport: TransportMap, draws: np.ndarray, gradients: np.ndarray
) -> tuple[TransportMap, np.ndarray, np.ndarray]:
    """The map with a new affine step, the inverse mass, and `draws` under the new map.

    For a Gaussian, Var(z) and 1 / Var(∇U) are equal. Otherwise the second reflects the steep regions, which
    limit the step size. So the variance that is used is the geometric mean Var(z)^(1 − w) / Var(∇U)^w.
    With w above ½, a coordinate that is steep in places takes shorter steps everywhere.
    """
    n_group, n_draws, w = transport.n_group, len(draws), _GRADIENT_WEIGHT
    group, local = draws[:, :n_group], draws[:, n_group:]

    # The group: whiten the draws, so that Var(z) = I, and then rescale along the gradients' principal axes.
    mean, cholesky = group.mean(axis=0), np.linalg.cholesky(shrunk_covariance(group))
    gradient_variances, axes = np.linalg.eigh(shrunk_covariance(gradients[:, :n_group] @ cholesky))
    scale = cholesky @ axes / gradient_variances ** (w / 2)
    transport = transport._replace(
        loc=transport.loc + transport.scale_matrix @ mean, scale_matrix=transport.scale_matrix @ scale
    )
    draws = np.column_stack([(group - mean) @ np.linalg.inv(scale).T, local])

    # The participants: √(E[g⁴] / 3) is Var(g) for a Gaussian, and gives more weight to rare steep places.
    variance = _shrink(draws[:, n_group:].var(axis=0), n_draws)
    gradient_variance = _shrink(np.sqrt(np.mean(gradients[:, n_group:] ** 4, axis=0) / 3), n_draws)
    return transport, np.concatenate([np.ones(n_group), variance ** (1 - w) / gradient_variance**w]), draws


def fit_softplus(log_sds: np.ndarray) -> SoftplusTransform:
    """For each column of draws of log σ, the knee under which v is most nearly Gaussian.

    As for a Box–Cox power, it maximises a Gaussian's profile likelihood with the Jacobian, and so minimises
    log SD(v) + mean log (d log σ / dv).
    """
    knees = np.median(log_sds, axis=0) + _KNEE_CANDIDATES[:, None]  # candidates × sigmas
    candidates = SoftplusTransform(knees[:, None])
    v = candidates.inverse(log_sds)
    _, log_derivatives = candidates.forward(v)
    loss = v.std(axis=1) * np.exp(log_derivatives.mean(axis=1))
    return SoftplusTransform(knees[loss.argmin(axis=0), np.arange(knees.shape[1])])


def shrunk_covariance(rows: np.ndarray) -> np.ndarray:
    """The covariance, with variances shrunk towards 1 and correlations towards 0, the more for few rows."""
    n_rows, size = rows.shape
    centered = rows - rows.mean(axis=0)
    sample, weight = centered.T @ centered / n_rows, n_rows / (n_rows + 2 * size)
    variance = np.diag(sample)
    return weight * sample + np.diag(_shrink(variance, n_rows) - weight * variance)


def _shrink(variance: np.ndarray, n_draws: int) -> np.ndarray:
    return (n_draws * variance + _PRIOR_DRAWS) / (n_draws + _PRIOR_DRAWS)


def _adapt_surrogate(
    joint: HierarchicalModel, evaluations: Evaluation
) -> tuple[GaussianSurrogate, np.ndarray]:
    """Surrogates that are fitted to these draws alone, and the participants' part of z under them."""
    _, surrogate = update_surrogate(
        SurrogateStats.zeros(joint), joint.product_reparam, evaluations, 1.0, from_posterior=True
    )
    local = []
    for loc, scale, noncentered in zip(
        evaluations.loc, evaluations.scale, evaluations.noncentered, strict=True
    ):
        z, _ = ConditionalMap(joint, surrogate, loc, scale).inverse(noncentered)
        local.append(z.ravel())
    return surrogate, np.array(local)


def _adapt_softplus(
    transport: TransportMap, sigmas: np.ndarray, draws: np.ndarray
) -> tuple[TransportMap, np.ndarray]:
    """The map with the knees that suit `draws` of z₀, and those draws under it."""
    v = transport.loc + draws @ transport.scale_matrix.T
    old_v = v[:, sigmas]
    log_sds, old_log_derivatives = transport.softplus.forward(old_v)
    softplus = fit_softplus(log_sds)
    v[:, sigmas] = new_v = softplus.inverse(log_sds)
    _, new_log_derivatives = softplus.forward(new_v)

    # The affine step follows the typical d new_v / d old_v, so that z keeps about its location and scale.
    derivative = np.exp((old_log_derivatives - new_log_derivatives).mean(axis=0))
    loc, scale_matrix = transport.loc.copy(), transport.scale_matrix.copy()
    loc[sigmas] = new_v.mean(axis=0) + derivative * (loc[sigmas] - old_v.mean(axis=0))
    scale_matrix[sigmas] *= derivative[:, None]
    transport = transport._replace(loc=loc, scale_matrix=scale_matrix, softplus=softplus)
    return transport, np.linalg.solve(scale_matrix, (v - loc).T).T
