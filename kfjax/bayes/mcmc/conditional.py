"""Each participant's approximate normal given the group, as a map between N(0, I) and their own sites.

Participants are on the last axis of every array here, where they fill a CPU's vector registers. The arrays
can be NumPy's or JAX's.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from kfjax.bayes.model.hierarchical_model import HierarchicalModel

Own = Float[Array, "own participants"]
Each = Float[Array, " participants"]


class StandIn(NamedTuple):
    """What takes the place of each log-likelihood: information·x − ½ x·precision·x.

    Attributes:
        middle: Of the points that it was fitted to. Like x, it holds the linked values times their factors.
        reach: How far from there the factors may be linearised.
    """

    precision: Float[np.ndarray, "parameters parameters participants"]
    information: Float[np.ndarray, "parameters participants"]
    middle: Float[np.ndarray, "parameters participants"]
    reach: Float[np.ndarray, "parameters participants"]


class Conditional(NamedTuple):
    """First the coordinates that the factors depend on, from their margin, and then the others given them.

    `center` and `stretch` are the group's, as `Joint.affine` gives them.
    """

    joint: HierarchicalModel
    stand_in: StandIn
    center: Any
    stretch: Any

    def standard(self, white: Own) -> tuple[Own, Each]:
        """The own sites that N(0, I) coordinates stand for, and the log Jacobian of that map."""
        late = self.joint.late
        early, log_volume = _draw(self._early_rows(), white[late.sum() :])
        rest, log_rest = _draw(self._late_rows(early), white[: late.sum()])
        return _joined([rest, early])[np.argsort(self._order)], log_volume + log_rest

    def white(self, standard: Own) -> tuple[Own, Each]:
        """The inverse of `standard`, with the same log Jacobian."""
        late, early = standard[self.joint.late], standard[~self.joint.late]
        rest, log_rest = _undraw(self._late_rows(early), late)
        white, log_volume = _undraw(self._early_rows(), early)
        return _joined([rest, white]), log_volume + log_rest

    def linked(self, standard: Own) -> Float[Array, "parameters participants"]:
        return self.center + _times(self.stretch.T[..., None], standard)

    @property
    def _order(self) -> np.ndarray:
        return white_order(self.joint)

    def _early_rows(self) -> list[Any]:
        """The margin needs linear factors. One Gauss–Newton step lets their anchor follow the group."""
        late, middle, reach = self.joint.late, self.stand_in.middle, self.stand_in.reach
        rows = self._margin(middle)
        if not late.any():
            return rows
        xp = self.center.__array_namespace__()
        early = _draw(rows, xp.zeros((len(rows), middle.shape[1])))[0]
        away = self.center + _times(self.stretch[~late].T[..., None], early) - middle
        return self._margin(middle + away * reach / (reach**2 + away**2 + 1e-12) ** 0.5)

    def _margin(self, scaled: Any) -> list[Any]:
        """With the factors linearised at these `scaled` values."""
        scaling = self.joint.scaling
        anchor = scaled / scaling.factors(scaled)
        center = scaled + scaling.tangent(anchor, (self.center - anchor)[None])[0]
        stretch = scaling.tangent(anchor, self.stretch[self._order][..., None])
        return _eliminated(_posterior(self.stand_in, center, stretch))[self.joint.late.sum() :]

    def _late_rows(self, early: Own) -> list[Any]:
        if not (late := self.joint.late).any():
            return []
        center = self.center + _times(self.stretch[~late].T[..., None], early)
        factors = self.joint.scaling.factors(center)
        stretch = self.stretch[late][..., None] * factors[None]
        return _eliminated(_posterior(self.stand_in, center * factors, stretch))


def white_order(joint: HierarchicalModel) -> np.ndarray:
    """Which of a participant's own sites each of their N(0, I) coordinates stands for."""
    return np.argsort(~joint.late, kind="stable")


def _joined(arrays: list[Any], axis: int = 0) -> Any:
    return arrays[-1].__array_namespace__().concatenate(arrays, axis=axis)


def _times(matrix: Any, vector: Any) -> Any:
    return (matrix * vector[None]).sum(axis=1)


def _posterior(likelihood: StandIn, center: Any, stretch: Any) -> Any:
    """[precision | information] of N(0, I) coordinates, given a likelihood of `center + stretch.T @ them`."""
    pull = _times(stretch, likelihood.information - _times(likelihood.precision, center))
    bent = (stretch[:, None] * likelihood.precision[None]).sum(axis=2)
    precision = np.eye(len(stretch))[..., None] + (bent[:, None] * stretch[None]).sum(axis=2)
    return _joined([precision, pull[:, None]], axis=1)


def _eliminated(system: Any) -> list[Any]:
    """By Gaussian elimination, the row of each coordinate's normal given those after it."""
    rows = []
    for _ in range(len(system)):
        rows.append(row := system[0])
        system = system[1:, 1:] - system[1:, :1] * (row[1:] / row[:1])[None]
    return rows


def _draw(rows: list[Any], white: Own) -> tuple[Own, Each]:
    """`white` as draws from those normals, and the log Jacobian of that map."""
    draws = white[:0]
    for index, row in reversed(list(enumerate(rows))):
        mean = (row[-1] - (row[1:-1] * draws).sum(axis=0)) / row[0]
        draws = _joined([(mean + white[index] / row[0] ** 0.5)[None], draws])
    return draws, _log_volume(rows)


def _undraw(rows: list[Any], draws: Own) -> tuple[Own, Each]:
    white = [
        ((row[:-1] * draws[i:]).sum(axis=0) - row[-1])[None] / row[:1] ** 0.5 for i, row in enumerate(rows)
    ]
    return _joined([draws[:0], *white]), _log_volume(rows)


def _log_volume(rows: list[Any]) -> Any:
    return -sum(row.__array_namespace__().log(row[0]) for row in rows) / 2
