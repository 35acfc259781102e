"""The priors of what people have in common: the population's means and SDs, and the shared parameters."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kfjax.models import checks, names
from kfjax.models.model import Model
from kfjax.models.transforms import ParameterTransform

LogDensity = Callable[[np.ndarray], np.ndarray]

_VAGUE = 5.0  # SDs of the default prior
_LOG_SD_LIMITS = np.log([1e-3, 20])
_STEP = 1e-4


@dataclasses.dataclass(frozen=True)
class Hyperprior:
    """Independent priors on φ: a mean for each parameter, and then a log SD for each that is not shared.

    Means and SDs are in standard coordinates, but a shared parameter is in search coordinates.
    """

    densities: tuple[LogDensity, ...]
    lower: np.ndarray
    upper: np.ndarray

    def __call__(self, phi: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density, its gradient, and the diagonal of its negative Hessian."""
        step = np.minimum(_STEP, (self.upper - self.lower) / 2)
        middle = np.clip(phi, self.lower + step, self.upper - step)
        places = middle[:, None] + step[:, None] * [-1, 0, 1]
        below, at, above = np.transpose([f(u) for f, u in zip(self.densities, places, strict=True)])
        return float(at.sum()), (above - below) / (2 * step), (2 * at - below - above) / step**2


def hyperprior(
    model: Model, shared: np.ndarray, box: tuple[np.ndarray, np.ndarray], method: str
) -> Hyperprior:
    """Under EM, those of `kf.sample`: N(0, 1) for a mean, HalfNormal(1) for an SD, or the user's.

    The mode is taken in log SD, where it is never at 0 (Chung et al. 2013). Under maximum likelihood the
    shared parameters have no prior and the means a vague one, so that no prior closes an interval.
    """
    transform, (center, spread) = model.transform, model.transform.prior_moments
    stated = model.group_priors if method == "em" else {}
    # Beyond a bound everyone is on it, and the likelihood is flat.
    edges = transform.to_standard(transform.from_optimizer(np.stack(box)))
    means: list[tuple[LogDensity, Any]] = []
    sds: list[tuple[LogDensity, Any]] = []
    for index, name in enumerate(transform.names):
        if shared[index]:
            prior = model.table[name].prior
            density = _flat if method == "ml" else functools.partial(_of_shared, transform, index, prior)
            means.append((density, (box[0][index], box[1][index])))
            continue
        if (prior := stated.get(f"mu_{name}")) is None:
            means.append((functools.partial(_normal, _VAGUE if method == "ml" else 1.0), edges[:, index]))
        else:
            limits = (_inside(prior) - center[index]) / spread[index]
            density = functools.partial(_of_mean, prior, center[index], spread[index])
            means.append((density, np.clip(edges[:, index], *limits)))
        if (prior := stated.get(f"sigma_{name}")) is None:
            sds.append((_half_normal, _LOG_SD_LIMITS))
        else:
            limits = np.log(np.maximum(_inside(prior) / spread[index], 1e-300))
            sds.append((functools.partial(_of_sd, prior, spread[index]), np.clip(_LOG_SD_LIMITS, *limits)))
    densities, limits = zip(*means, *sds, strict=True)
    return Hyperprior(densities, *np.transpose(limits))


def check_priors_suit_em(model: Model, shared: np.ndarray) -> None:
    """Refuse a prior that EM would otherwise pass over."""
    own = [name for name, common in zip(model.parameters, shared, strict=True) if not common]
    for name in own:
        if model.table[name].prior is not None:
            raise ValueError(
                f'model.prior gives {name} a prior, but method="em" estimates that prior from the group. To '
                f'use yours for each person, fit with method="map". To describe the group\'s mean instead, '
                f"use model.group_prior(mu_{names.base(name)}=...)."
            )
    plain = [name for name in own if name == names.base(name) and name not in model.bounds]
    for site in model.group_priors:
        role, _, name = site.partition("_")
        if role != "effect" and name not in plain:
            raise ValueError(
                f'method="em" cannot use the group prior {site}. It takes mu_ and sigma_ priors only for a '
                "free parameter that is not shared, varied or bounded by you. Leave it out, or use kf.sample."
            )


def _flat(u: np.ndarray) -> np.ndarray:
    return np.zeros_like(u)


def _normal(sd: float, u: np.ndarray) -> np.ndarray:
    return -((u / sd) ** 2) / 2


def _half_normal(log_sd: np.ndarray) -> np.ndarray:
    return log_sd - np.exp(2 * log_sd) / 2


def _of_shared(transform: ParameterTransform, index: int, prior: Any, x: np.ndarray) -> np.ndarray:
    """As for MAP: the default prior is a density in standard coordinates, and a user's in natural units."""
    values = transform.from_optimizer(
        np.where(np.arange(len(transform)) == index, x[:, None], transform.starts(1, 0))
    )
    if prior is None:
        return _normal(1.0, transform.to_standard(values)[:, index])
    return _log_prob(prior, values[:, index])


def _of_mean(prior: Any, center: float, spread: float, mean: np.ndarray) -> np.ndarray:
    return _log_prob(prior, center + spread * mean)


def _of_sd(prior: Any, spread: float, log_sd: np.ndarray) -> np.ndarray:
    return log_sd + _log_prob(prior, spread * np.exp(log_sd))


def _log_prob(prior: Any, values: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(prior.log_prob(values))


def _inside(prior: Any) -> np.ndarray:
    """The ends of a prior's support, drawn in a little."""
    low, high = checks.prior_limits(prior)
    margin = 1e-9 * min(high - low, 1)
    return np.array([low + margin, high - margin])
