"""What the detectors share: the density, the draws in both spaces, their scales, and a local optimiser."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize

from kfjax.errors import unknown
from kfjax.inference.diagnosis.convergence import flatten_draws
from kfjax.inference.diagnosis.density import POSTERIOR, Density, Position, Terms
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.inference.diagnosis.priors import classify_priors, sample_prior
from kfjax.inference.diagnosis.random_effects import find_random_effects

CoordinateMask = Bool[np.ndarray, " coordinates"]
ParameterMask = Bool[np.ndarray, " parameters"]

# Keeps a parameter that never moves from dividing by zero.
MIN_SD = 1e-100
_MIN_DRAWS = 50
# Hessians and many optimisations are affordable with up to this many coordinates.
_MAX_SMALL_SIZE = 150
_N_PRIOR_DRAWS = 4000
_N_GRADIENTS = 64
# Stands for an infinite coordinate: exp(700) is still finite in float64.
MAX_COORDINATE = 700


class Point(NamedTuple):
    """A position, and the log density there."""

    log_density: float
    position: Position


def robust_sd(draws: np.ndarray, axis: int = 0) -> np.ndarray:
    """Half the central 68% interval. It equals the SD of a normal, and is finite for heavy tails too."""
    low, high = np.quantile(draws, [0.1587, 0.8413], axis=axis)
    return (high - low) / 2


class DiagnosticContext:
    """A model evaluated at its posterior draws. `density.py` defines positions and values.

    Attributes:
        positions, values: The draws, as chains × draws × coordinates and chains × draws × parameters.
        pooled_positions, pooled_values: The same with the chains joined.
        sd, value_sd: Their `robust_sd` within a chain, which does not grow when chains find different modes.
        terms: The terms of the log density, each as chains × draws.
        site_log_priors: The log prior, as chains × draws × sites.
        is_small: Whether Hessians and many optimisations are affordable.
        reported_sites: The sites that findings may name.
        random_effects: The sites that are treated as integrated out.
        top_level_sites: The reported sites that are not random effects.
        improper_sites, constrained_sites: Those with an improper prior, and those with a restricted support.
    """

    def __init__(self, evidence: Evidence, seed: int) -> None:
        self.density = density = Density(evidence.model, evidence.args, evidence.kwargs, evidence.labels)
        self.is_small = density.size <= _MAX_SMALL_SIZE
        self.rng = np.random.default_rng(seed)

        self.values = _stack_draws(density, evidence)
        chains, draws, _ = self.values.shape
        self.pooled_values = self.values.reshape(chains * draws, -1)
        # A draw that was rounded onto its bound has an infinite position.
        self.pooled_positions = np.nan_to_num(
            density.unconstrain(self.pooled_values), nan=np.nan, posinf=MAX_COORDINATE, neginf=-MAX_COORDINATE
        )
        self.positions = self.pooled_positions.reshape(chains, draws, -1)
        self.sd, self.value_sd = _within_chain_sd(self.positions), _within_chain_sd(self.values)

        traces = [density.trace(position) for position in self.pooled_positions]
        self.terms = Terms(*np.transpose([trace.terms for trace in traces]).reshape(-1, chains, draws))
        self.site_log_priors = np.reshape([trace.site_log_priors for trace in traces], (chains, draws, -1))
        if np.isfinite(self.terms).all(axis=0).mean() < 0.5:
            raise ValueError(
                "The model's density is not finite at most of the draws. Are they in natural units?"
            )

        priors = classify_priors(density, self.central_draw)
        self.improper_sites = {name for name, prior in priors.items() if prior.improper}
        self.constrained_sites = {name for name, prior in priors.items() if prior.constrained}
        self.reported_sites = list(evidence.sites or density.sites)
        if evidence.sites is None:
            effects = find_random_effects(density, priors, self.central_draw, test_scaling=self.is_small)
        else:
            effects = set(density.sites) - set(self.reported_sites)
        self.random_effects = effects
        self.top_level_sites = set(self.reported_sites) - effects
        self.prior_draws = sample_prior(density, priors, self.thin(_N_PRIOR_DRAWS), seed)

    @property
    def use_laplace(self) -> bool:
        """Whether the joint density's modes and Hessians describe the posterior, and are cheap to find.

        With random effects they do not: the mode may lie in the neck of a funnel that holds no mass.
        """
        return self.is_small and not self.random_effects

    @functools.cached_property
    def central_draw(self) -> Position:
        """The draw nearest the median of the chain that has the highest median log density."""
        chain = self.positions[np.argmax(np.nanmedian(self.terms.total(POSTERIOR), axis=1))]
        return chain[np.nanargmin(np.square((chain - np.median(chain, axis=0)) / self.sd).sum(axis=1))]

    @functools.cached_property
    def conditional_sd(self) -> Position:
        """Each coordinate's SD given the others, from E[(∂ log p)²] = E[−∂² log p]. It is at most `sd`."""
        return 1 / np.maximum(np.sqrt(np.nanmean(self.gradients(POSTERIOR) ** 2, axis=0)), 1 / self.sd)

    def thin(self, n_draws: int) -> Float[np.ndarray, "draws coordinates"]:
        """Positions that are spaced evenly through all chains."""
        rows = (np.arange(n_draws) + 0.5) * len(self.pooled_positions) / n_draws
        return self.pooled_positions[rows.astype(int)]

    def gradients(self, weights: Terms) -> Float[np.ndarray, "draws coordinates"]:
        """The gradient at some of the draws."""
        return np.array([self.density.gradient(position, weights) for position in self.thin(_N_GRADIENTS)])

    def coordinate_mask(self, sites: Iterable[str]) -> CoordinateMask:
        mask = np.zeros(self.density.size, dtype=bool)
        for name in sites:
            mask[self.density.sites[name].coordinates] = True
        return mask

    def parameter_mask(self, sites: Iterable[str]) -> ParameterMask:
        mask = np.zeros(len(self.density.names), dtype=bool)
        for name in sites:
            mask[self.density.sites[name].parameters] = True
        return mask

    @functools.cached_property
    def is_reported(self) -> ParameterMask:
        return self.parameter_mask(self.reported_sites)

    def reported_names(self, mask: ParameterMask) -> list[str]:
        """The names of the parameters in `mask` that findings may name."""
        return [self.density.names[index] for index in np.flatnonzero(mask & self.is_reported)]

    def maximize(
        self,
        value_and_grad: Callable[[Position], tuple[float, Position]],
        start: Position,
        *,
        max_steps: int = 300,
    ) -> Point:
        """A local maximum by L-BFGS, with each coordinate scaled by its `conditional_sd`."""
        scale = self.conditional_sd

        def objective(offset: Position) -> tuple[float, Position]:
            value, gradient = value_and_grad(start + offset * scale)
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                # SciPy's line search gives up at an infinite value, but backtracks from a large one.
                return 1e30, np.zeros_like(offset)
            return -value, -gradient * scale

        options = {"maxiter": max_steps, "maxfun": 2 * max_steps, "maxls": 50, "ftol": 1e-14, "gtol": 1e-7}
        result = optimize.minimize(
            objective, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options
        )
        return Point(-float(result.fun), start + result.x * scale)


def _stack_draws(density: Density, evidence: Evidence) -> Float[np.ndarray, "chains draws parameters"]:
    """Check the evidence against the model, and join its latent sites in the model's order."""
    for name in evidence.sites or ():
        if name not in density.sites:
            raise ValueError(unknown("latent site", name, density.sites))
    for name, site in density.sites.items():
        if name not in evidence.draws or np.shape(evidence.draws[name])[2:] != site.shape:
            raise ValueError(f"The draws need the latent site {name!r}, as chain × draw × {site.shape}.")
    _, values = flatten_draws({name: evidence.draws[name] for name in density.sites})
    if (draws := values.shape[-1]) < _MIN_DRAWS:
        raise ValueError(f"A diagnosis needs {_MIN_DRAWS} draws a chain or more, but has {draws}.")
    return np.moveaxis(values, 0, -1)


def _within_chain_sd(draws: np.ndarray) -> np.ndarray:
    return np.fmax(np.median(robust_sd(draws, axis=1), axis=0), MIN_SD)
