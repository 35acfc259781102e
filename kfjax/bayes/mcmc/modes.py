"""The modes of the group's posterior: where each lies, and which of them a point belongs to.

A chain carries the label m of a mode, and moves in that mode's coordinates. Its target is π(x) p(m | x), with
p(m | x) in proportion to a Student's t that is fitted to each mode. Summing over m leaves the posterior π,
however poor those fits are (Pompe, Holmes & Łatuszyński 2020, *A framework for adaptive MCMC targeting
multimodal distributions*).
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from kfjax.bayes.mcmc.reparameterization import Guide

_FREEDOM = 8.0
_MOST_OVERLAP = 0.2  # a mode that NUTS leaves more often than this needs no jumps


class Modes(NamedTuple):
    """A normal for the group's sites in each mode, with the SDs between people on the log scale.

    Attributes:
        root: Its covariance is `root @ root.T`. The columns correspond between modes.
        offset: The mean of the participants' own sites.
        turn: A signed permutation, whose columns say which of those sites correspond between modes.
        weights: How often a jump is proposed to each.
    """

    mean: Float[np.ndarray, "modes group"]
    root: Float[np.ndarray, "modes group group"]
    offset: Float[np.ndarray, "modes own"]
    turn: Float[np.ndarray, "modes own own"]
    weights: Float[np.ndarray, " modes"]

    @classmethod
    def of_normals(cls, mean: np.ndarray, root: np.ndarray) -> "Modes":
        """Enough to tell the modes apart, though not yet to jump between them."""
        count = len(mean)
        return cls(mean, root, np.zeros((count, 0)), np.zeros((count, 0, 0)), np.full(count, 1 / count))

    @classmethod
    def of_guides(cls, guides: list[Guide]) -> "Modes":
        """From variational fits, which have no knees."""
        return cls.of_normals(
            np.stack([each.mean for each in guides]), np.stack([each.root for each in guides])
        )

    def log_membership(self, group: Float[np.ndarray, "points group"]) -> Float[np.ndarray, "points modes"]:
        """log p(m | x)."""
        white = np.linalg.solve(self.root, (group - self.mean[:, None]).mT)
        log_t = student((white**2).sum(axis=1), group.shape[1]).T - np.linalg.slogdet(self.root)[1]
        return log_t - np.logaddexp.reduce(log_t, axis=1, keepdims=True)


def student(squared_distance: Any, dimensions: int) -> Any:
    """The log density of a multivariate t up to a constant, for NumPy or JAX arrays."""
    xp = squared_distance.__array_namespace__()
    return -(_FREEDOM + dimensions) / 2 * xp.log1p(squared_distance / _FREEDOM)


def separate(overlap: Float[np.ndarray, "modes modes"], order: Iterable[int]) -> list[int]:
    """The modes that remain when each, in this `order`, is dropped if it spills into the remaining others.

    `overlap[a, b]` is how much of what was drawn from a belongs to b.
    """
    kept = list(range(len(overlap)))
    for mode in order:
        others = [other for other in kept if other != mode]
        if overlap[mode, others].sum() > _MOST_OVERLAP:
            kept = others
    return kept
