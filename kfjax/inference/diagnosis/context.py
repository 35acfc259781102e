"""The draws and the density together, with the scales that every search measures by."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from scipy import optimize

from kfjax.errors import unknown
from kfjax.inference.diagnosis import priors
from kfjax.inference.diagnosis.convergence import flatten
from kfjax.inference.diagnosis.density import POSTERIOR, Density, Position
from kfjax.inference.diagnosis.evidence import Evidence

MIN_DRAWS = 50
# Searches that take Hessians or many optimisations are kept for models with no more coordinates than this.
SMALL = 150
_PRIOR_DRAWS = 4000
_GRADIENTS = 64


def spread(draws: np.ndarray, axis: int = 0) -> np.ndarray:
    """Half the central 68% interval: the SD of a normal, but finite for heavy tails too."""
    low, high = np.quantile(draws, [0.1587, 0.8413], axis=axis)
    return (high - low) / 2


class Survey:
    """What the searches share.

    Attributes:
        positions, values: The draws, chain × draw × coordinate, and chain × draw × parameter.
        sd, value_sd: Their spread within a chain, which does not grow when chains find different modes.
        terms, log_priors: Each draw's three terms of the log density, and the log prior of each site.
        effects: The sites that are random effects.
        reported: The sites that findings may name.
    """

    def __init__(self, evidence: Evidence, seed: int) -> None:
        self.density = density = Density(evidence.model, evidence.args, evidence.kwargs, evidence.labels)
        self.rng = np.random.default_rng(seed)
        self.values = _values(density, evidence)
        run = self.values.shape[:2]
        # A draw that was rounded onto its bound has an infinite position.
        flat = density.unconstrain(self.values.reshape(-1, len(density.names)))
        self.pooled = np.nan_to_num(flat, nan=np.nan, posinf=700, neginf=-700)
        self.positions = self.pooled.reshape(*run, -1)
        visits = [density.visit(position) for position in self.pooled]
        self.terms = np.reshape([visit.terms for visit in visits], (*run, -1))
        self.log_priors = np.reshape([visit.priors for visit in visits], (*run, -1))
        if np.isfinite(self.terms).all(axis=-1).mean() < 0.5:
            raise ValueError(
                "The model's density is not finite at most of the draws. Are they in natural units?"
            )
        self.sd, self.value_sd = (_within_chains(each) for each in (self.positions, self.values))
        self.traits = priors.describe(density, self.typical)
        self.reported = list(evidence.sites or density.sites)
        self.effects = set(density.sites) - set(self.reported)
        if evidence.sites is None:
            self.effects = priors.random_effects(density, self.traits, self.typical, SMALL)
        self.prior_positions, self.prior_values, self.without_sampler = priors.draw(
            density, self.traits, self.sample(_PRIOR_DRAWS), seed
        )

    @property
    def simple(self) -> bool:
        """Whether the joint density's peaks and curvature describe the posterior, and are cheap to find.

        With random effects they do not: its peak may lie in the neck of a funnel that holds no mass.
        """
        return not self.effects and self.density.size <= SMALL

    @functools.cached_property
    def typical(self) -> Position:
        """The draw nearest the middle of the chain that found the highest density."""
        chain = self.positions[np.argmax(np.nanmedian(self.terms.sum(axis=-1), axis=1))]
        return chain[np.nanargmin(np.square((chain - np.median(chain, axis=0)) / self.sd).sum(axis=1))]

    @functools.cached_property
    def width(self) -> Position:
        """Each coordinate's SD with the others held fixed, from E[gradient²] = E[−Hessian]."""
        return 1 / np.maximum(np.sqrt(np.nanmean(self.gradients(POSTERIOR) ** 2, axis=0)), 1 / self.sd)

    def sample(self, count: int) -> np.ndarray:
        """Draws spaced evenly through all chains."""
        return self.pooled[((np.arange(count) + 0.5) * len(self.pooled) / count).astype(int)]

    def gradients(self, weights: np.ndarray) -> np.ndarray:
        return np.array([self.density.slope(position, weights)[1] for position in self.sample(_GRADIENTS)])

    def coordinates(self, sites: Iterable[str]) -> np.ndarray:
        chosen = np.zeros(self.density.size, dtype=bool)
        for name in sites:
            chosen[self.density.sites[name].coordinates] = True
        return chosen

    def parameters(self, sites: Iterable[str]) -> np.ndarray:
        chosen = np.zeros(len(self.density.names), dtype=bool)
        for name in sites:
            chosen[self.density.sites[name].values] = True
        return chosen

    def having(self, trait: str) -> list[str]:
        return [name for name, traits in self.traits.items() if getattr(traits, trait)]

    def names(self, parameters: np.ndarray) -> list[str]:
        """The names of those among the flagged parameters that are reported on."""
        return [
            self.density.names[index] for index in np.flatnonzero(parameters & self.parameters(self.reported))
        ]

    def tangent(self, position: Position, direction: Position) -> np.ndarray:
        """How fast the values change along a direction, which should be about one SD long."""
        ahead, behind = (self.density.visit(position + step * direction).values for step in (1e-4, -1e-4))
        return (np.asarray(ahead) - np.asarray(behind)) / 2e-4

    def climb(
        self, slope: Callable[[Position], tuple[float, Position]], start: Position, *, steps: int = 300
    ) -> tuple[float, Position]:
        """The height and place of the peak above `start`, by L-BFGS in units of the posterior's widths."""

        def objective(move: Position) -> tuple[float, Position]:
            height, gradient = slope(start + move * self.width)
            if not (np.isfinite(height) and np.isfinite(gradient).all()):
                # SciPy's line search gives up at an infinite value, but backs away from a large one.
                return 1e30, np.zeros_like(move)
            return -height, -gradient * self.width

        options = {"maxiter": steps, "maxfun": 2 * steps, "maxls": 50, "ftol": 1e-14, "gtol": 1e-7}
        found = optimize.minimize(
            objective, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options
        )
        return -float(found.fun), start + found.x * self.width


def _values(density: Density, evidence: Evidence) -> np.ndarray:
    for name in evidence.sites or ():
        if name not in density.sites:
            raise ValueError(unknown("latent site", name, density.sites))
    for name, site in density.sites.items():
        if name not in evidence.draws or np.shape(evidence.draws[name])[2:] != site.shape:
            raise ValueError(f"The draws need the latent site {name!r}, as chain × draw × {site.shape}.")
    values = np.moveaxis(flatten({name: evidence.draws[name] for name in density.sites})[1], 0, -1)
    if values.shape[1] < MIN_DRAWS:
        raise ValueError(f"A diagnosis needs {MIN_DRAWS} draws a chain or more, but has {values.shape[1]}.")
    return values


def _within_chains(draws: np.ndarray) -> np.ndarray:
    # The floor keeps a parameter that never moves from dividing by zero.
    return np.fmax(np.median(spread(draws, axis=1), axis=0), 1e-100)
