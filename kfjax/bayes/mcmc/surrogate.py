"""Fit each participant's quadratic stand-in to the gradients of their log-likelihood at some points."""

from typing import NamedTuple

import numpy as np

from kfjax.bayes.mcmc.conditional import StandIn
from kfjax.bayes.mcmc.kernels import Probe
from kfjax.bayes.model.product_reparam import ProductReparam

_LONGEST_STEP, _REACH = 1.5, 2.0  # in SDs of the points


class Averages(NamedTuple):
    """Running averages in scaled values, with participants on the first axis and vectors as rows.

    The curvature is kept as measured, since noise that was clipped at every step would add up to a bias.
    """

    curvature: np.ndarray
    middle: np.ndarray
    slope: np.ndarray  # at `middle`

    @classmethod
    def flat(cls, count: int, size: int) -> "Averages":
        return cls(np.zeros((count, size, size)), np.zeros((count, 1, size)), np.zeros((count, 1, size)))


def refitted(
    old: Averages, scaling: ProductReparam, found: Probe, share: float, settled: bool = False
) -> tuple[Averages, StandIn]:
    """Move `share` of the way to a regression of the slopes that were `found` on the linked values.

    Unless the points are `settled` draws of the posterior, they come from the last stand-in, whose errors can
    feed on themselves. So the anchor then stays put, and curvature of the wrong sign restrains a step too.
    """
    linked, slopes = found.linked.transpose(2, 0, 1), found.slopes.transpose(2, 0, 1)
    affine = found.center.mean(axis=0), found.stretch.mean(axis=0)
    with np.errstate(all="ignore"):
        usable = np.isfinite(slopes + linked + np.log(_factors(scaling, linked))).all(axis=-1, keepdims=True)
    linked, slopes = np.where(usable, linked, 0), np.where(usable, slopes, 0)
    points = linked * _factors(scaling, linked)
    slopes = np.linalg.solve(_jacobian(scaling, linked).mT, slopes[..., None])[..., 0]
    middle, whiten = _spread(points, usable)
    away = (points - middle) * usable @ whiten
    total = np.maximum(usable.sum(axis=1, keepdims=True), 1)
    measured = -whiten @ away.mT @ slopes / total
    curvature = (1 - share) * old.curvature + share * (measured + measured.mT) / 2
    slope = (1 - share) * (old.slope - (middle - old.middle) @ old.curvature)
    slope += share * slopes.sum(axis=1, keepdims=True) / total

    precision = _concave(curvature, whiten, settled)
    anchor = middle / _factors(scaling, middle)
    jacobian = _jacobian(scaling, anchor)[:, 0]
    linear = jacobian.mT @ precision @ jacobian
    excess = _excess(linear, slope @ jacobian, anchor, *affine, jacobian.mT @ whiten)
    slope -= excess @ np.linalg.inv(jacobian)
    sd = np.sqrt(np.sum(((points - middle) * usable) ** 2, axis=1) / total[:, 0])
    reach = _REACH * settled * sd * ~scaling.scaled
    rows = precision, (slope + middle @ precision)[:, 0], middle[:, 0], reach
    return Averages(curvature, middle, slope), StandIn(*(np.moveaxis(each, 0, -1) for each in rows))


def _factors(scaling: ProductReparam, linked: np.ndarray) -> np.ndarray:
    return scaling.factors(linked.T).T


def _jacobian(scaling: ProductReparam, linked: np.ndarray) -> np.ndarray:
    """Of the scaled values by the linked ones."""
    return scaling.tangent(linked.T, np.eye(linked.shape[-1])[..., None, None]).T


def _spread(points: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' mean, and the matrix that makes their covariance the identity."""
    total = np.maximum(usable.sum(axis=1, keepdims=True), 1)
    middle = np.sum(points * usable, axis=1, keepdims=True) / total
    away = (points - middle) * usable
    sd = np.maximum(np.sqrt(np.sum(away**2, axis=1, keepdims=True) / total), 1e-8 * (np.abs(middle) + 1e-8))
    variances, axes = np.linalg.eigh((away / sd).mT @ (away / sd) / total)
    return middle, axes / sd.mT / np.sqrt(np.maximum(variances, 1e-6))[:, None]


def _concave(curvature: np.ndarray, whiten: np.ndarray, settled: bool) -> np.ndarray:
    values, vectors = np.linalg.eigh(whiten.mT @ curvature @ whiten)
    back = np.linalg.inv(whiten).mT @ vectors
    return (back * np.maximum(values, 0 if settled else -values)[:, None]) @ back.mT


def _excess(
    precision: np.ndarray,
    slope: np.ndarray,
    anchor: np.ndarray,
    center: np.ndarray,
    stretch: np.ndarray,
    whiten: np.ndarray,
) -> np.ndarray:
    """The part of `slope` that would move the mean far beyond the points, where the regression is blind."""
    posterior = np.eye(len(stretch)) + stretch @ precision @ stretch.T
    inverse = np.linalg.pinv(stretch, 1e-100)
    pull = slope @ stretch.T - (anchor - center.T[:, None]) @ inverse
    length = np.linalg.norm(np.linalg.solve(posterior, pull.mT).mT @ stretch @ whiten, axis=-1, keepdims=True)
    return pull * (1 - _LONGEST_STEP / np.maximum(length, _LONGEST_STEP)) @ inverse.T
