"""Tune the sampler to the warm-up draws of all chains together."""

from typing import NamedTuple

import numpy as np

from kfjax.inference.sampling.conditional import Conditional
from kfjax.inference.sampling.joint import Joint
from kfjax.inference.sampling.kernels import Probes
from kfjax.inference.sampling.standins import Averages, refitted
from kfjax.inference.sampling.whitening import Guide

_PRIOR_DRAWS = 5  # the weight of the old scales against the new draws


class StepSize(NamedTuple):
    """Each chain's log step size, by dual averaging (Hoffman & Gelman 2014, section 3.2)."""

    current: np.ndarray
    average: np.ndarray
    anchor: np.ndarray
    shortfall: np.ndarray  # of the acceptance rate, on average
    count: np.ndarray

    @classmethod
    def around(cls, log_step: float, chains: int) -> "StepSize":
        start = np.full(chains, log_step)
        return cls(start, start, start, np.zeros(chains), np.zeros(chains))

    def updated(self, shortfall: np.ndarray) -> "StepSize":
        count = self.count + 1
        shortfall = self.shortfall + (shortfall - self.shortfall) / (count + 10)
        current = self.anchor - np.sqrt(count) / 0.15 * shortfall
        return StepSize(
            current, self.average + (current - self.average) / count**0.75, self.anchor, shortfall, count
        )


def retuned(
    joint: Joint, guide: Guide, draws: np.ndarray, probes: Probes
) -> tuple[Guide, np.ndarray, np.ndarray]:
    """A guide and an inverse mass that suit `draws`, and those draws in the new guide's coordinates.

    Each scale is the geometric mean of the draws' spread and the gradients' inverse spread. That is exact for a
    normal however few the draws, and elsewhere it weighs the bulk against the steepest places.
    """
    split, found = len(guide.mean), probes(guide, draws)
    if joint.own_sites:
        flat = Averages.flat(joint.likelihood.count, len(joint.names))
        guide = guide._replace(stand_in=refitted(flat, joint.scaling, found, 1.0)[1])
        own = [
            Conditional(joint, guide.stand_in, center, stretch).white(standard)[0].ravel()
            for center, stretch, standard in zip(found.center, found.stretch, found.standard, strict=True)
        ]
        draws = np.column_stack([draws[:, :split], np.array(own)])
        found = probes(guide, draws)
    middle = draws[:, :split].mean(axis=0)
    root = _power(_geometric(_covariance(draws[:, :split]), _covariance(found.gradient[:, :split])), 0.5)
    guide = guide._replace(mean=guide.mean + guide.root @ middle, root=guide.root @ root)
    draws = np.column_stack([(draws[:, :split] - middle) @ np.linalg.inv(root), draws[:, split:]])
    variances = [len(draws) * each[:, split:].var(axis=0) + _PRIOR_DRAWS for each in (draws, found.gradient)]
    return guide, np.concatenate([np.ones(split), np.sqrt(variances[0] / variances[1])]), draws


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred, size = rows - rows.mean(axis=0), rows.shape[1]
    return (centred.T @ centred + (_PRIOR_DRAWS + size) * np.eye(size)) / len(rows)


def _geometric(covariance: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The matrix M for which M · precision · M = covariance."""
    root, inverse = _power(precision, 0.5), _power(precision, -0.5)
    return inverse @ _power(root @ covariance @ root, 0.5) @ inverse


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-300) ** exponent) @ vectors.T
