"""The prior p(φ) of empirical Bayes: on each coordinate that `hyperparameters.py` lists.

| | `method="em"` | `"map"` | `"ml"` |
|---|---|---|---|
| Mean | The default of `population/priors.py`, or the user's | The default | Five times as wide |
| SD | The default, or the user's | The default | The default |
| Effect | The default, or the user's | | |
| Correlations | ∝ √det Ω | | |
| Shared parameter | The default, or the user's | The default, or the user's | Flat |

The density is that of log σ, so its mode is never at σ = 0 (Chung et al. 2013). With the correlations'
that makes a factor √det Σ, which keeps them off ±1 too (Chung et al. 2015). Under maximum likelihood the
priors are vague so that none of them closes an interval that the data leave open.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from kfjax.inference.hyperparameters import Layout
from kfjax.models import checks, names
from kfjax.models.model import Model
from kfjax.models.site_names import parse_site, site_name
from kfjax.models.transforms import ParameterTransform
from kfjax.population.effects import Effects
from kfjax.population.priors import EFFECT_SCALE, MEAN_SCALE, mean_log_prior, sd_log_prior

LogDensity = Callable[[np.ndarray], np.ndarray]

_VAGUE_MEAN_SCALE = 5 * MEAN_SCALE
_LOG_SD_LIMITS = np.log([1e-3, 20])
_FISHER_LIMITS = np.array([-4.0, 4.0])  # a partial correlation of 0.9993
_DIFFERENCE_STEP = 1e-4


class _Factor(NamedTuple):
    """The prior of one coordinate of φ, and the lower and upper ends of its support."""

    log_density: LogDensity
    limits: np.ndarray


@dataclasses.dataclass(frozen=True)
class Hyperprior:
    """Independent priors on the coordinates of φ, which lies from `lower` to `upper`."""

    log_densities: tuple[LogDensity, ...]
    lower: np.ndarray
    upper: np.ndarray

    def __call__(self, phi: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density, its gradient, and the diagonal of its negative Hessian, by central differences."""
        step = np.minimum(_DIFFERENCE_STEP, (self.upper - self.lower) / 2)
        middle = np.clip(phi, self.lower + step, self.upper - step)
        stencils = middle[:, None] + step[:, None] * [-1, 0, 1]
        below, at, above = np.transpose([f(x) for f, x in zip(self.log_densities, stencils, strict=True)])
        return float(at.sum()), (above - below) / (2 * step), (2 * at - below - above) / step**2


def build_hyperprior(
    model: Model, layout: Layout, box: tuple[np.ndarray, np.ndarray], method: str
) -> Hyperprior:
    """The prior for `method`. `box` holds the parameters' bounds in optimiser coordinates."""
    transform, (center, unit), bounds = model.transform, model.transform.prior_moments, np.stack(box)
    stated = model.group_priors if method == "em" else {}
    # With the mean beyond a bound everyone is on it, and the likelihood is flat.
    standard_bounds = transform.to_standard(transform.from_optimizer(bounds))
    mean_scale = _VAGUE_MEAN_SCALE if method == "ml" else MEAN_SCALE
    means, sds = [], []
    for index, row in enumerate(model.table.free):
        if row.scope == "shared":
            log_density = np.zeros_like if method == "ml" else _shared_prior(transform, index, row.prior)
            means.append(_Factor(log_density, bounds[:, index]))
        else:
            mu, sigma = stated.get(site_name("mu", row.name)), stated.get(site_name("sigma", row.name))
            means.append(_mean_prior(mu, center[index], unit[index], standard_bounds[:, index], mean_scale))
            sds.append(_log_sd_prior(sigma, unit[index]))
    for column, _, _, scales in layout.regressions:
        effect = stated.get(site_name("effect", transform.names[column]))
        means += [
            _mean_prior(effect, 0, unit[column] / scale, np.array([-np.inf, np.inf]), EFFECT_SCALE * scale)
            for scale in scales
        ]
    # det Ω is the product of 1 − p² = 1/cosh² z over the partial correlations.
    partial = [_Factor(lambda z: -np.log(np.cosh(z)), _FISHER_LIMITS)] * (layout.size - len(means) - len(sds))
    log_densities, limits = zip(*means, *sds, *partial, strict=True)
    return Hyperprior(log_densities, *np.transpose(limits))


def check_priors_suit_em(model: Model, effects: Mapping[str, Effects]) -> None:
    """Refuse a prior that EM would otherwise ignore."""
    local = [row for row in model.table.free if row.scope != "shared"]
    for row in local:
        if row.prior is not None:
            raise ValueError(
                f'model.prior gives {row.name} a prior, but method="em" estimates that prior from the group. '
                'To use yours for each person, fit with method="map". To describe the group\'s mean instead, '
                f"use model.group_prior({site_name('mu', row.base)}=...)."
            )
    # For the others, the sampler's sites are not EM's: they have shifts, or a link that ends at the bounds.
    plain = [row.name for row in local if row.name == row.base and row.bounds is None]
    for site, prior in model.group_priors.items():
        kind, family, shift = parse_site(site, model.declared)
        design = names.lookup(effects, family)
        if (kind != "effect" or design) and (shift or family not in plain):
            raise ValueError(
                f'method="em" cannot use the group prior {site}. It takes group priors only for a '
                "free parameter that is not shared, varied or bounded by you. Leave it out, or use kf.sample."
            )
        if kind == "effect" and design and not (type(prior).__name__ == "Normal" and prior.loc == 0):
            raise ValueError(
                f'method="em" takes only a Normal(0, sd) for {site}. For another, use kf.sample.'
            )


def _mean_prior(stated: Any, center: float, unit: float, limits: np.ndarray, default_scale: float) -> _Factor:
    """Of a mean μ in standard coordinates. A user's prior is of the linked mean, center + unit·μ."""
    if stated is None:
        return _Factor(lambda mean: mean_log_prior(mean, default_scale), limits)
    support = (_interior(stated) - center) / unit
    return _Factor(lambda mean: _log_prob(stated, center + unit * mean), np.clip(limits, *support))


def _log_sd_prior(stated: Any, unit: float) -> _Factor:
    """Of log σ in standard coordinates, with its Jacobian. A user's prior is of the linked SD, unit·σ."""
    if stated is None:
        return _Factor(lambda log_sd: log_sd + sd_log_prior(np.exp(log_sd)), _LOG_SD_LIMITS)
    limits = np.clip(_LOG_SD_LIMITS, *np.log(np.maximum(_interior(stated) / unit, 1e-300)))
    return _Factor(lambda log_sd: log_sd + _log_prob(stated, unit * np.exp(log_sd)), limits)


def _shared_prior(transform: ParameterTransform, index: int, stated: Any) -> LogDensity:
    """As for MAP: the default prior is a density in standard coordinates, and a user's in natural units."""

    def log_density(x: np.ndarray) -> np.ndarray:
        points = np.where(np.arange(len(transform)) == index, x[:, None], transform.starts(1, 0))
        values = transform.from_optimizer(points)
        if stated is None:
            return mean_log_prior(transform.to_standard(values)[:, index])
        return _log_prob(stated, values[:, index])

    return log_density


def _log_prob(prior: Any, values: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(prior.log_prob(values))


def _interior(prior: Any) -> np.ndarray:
    """Two points just inside the ends of a prior's support."""
    low, high = checks.prior_limits(prior)
    margin = 1e-9 * min(high - low, 1)
    return np.array([low + margin, high - margin])
