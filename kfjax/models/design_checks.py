"""Whether the scored trials can separate the terms of a within-person formula, in all and for each person."""

import itertools
from typing import NamedTuple

import numpy as np

from kfjax.data.data import Data
from kfjax.data.padding import Grid
from kfjax.data.trials import level_code
from kfjax.errors import DataError
from kfjax.models.design import Design, evaluate
from kfjax.models.formula_columns import find_collinear
from kfjax.models.influence import trials_reached
from kfjax.models.model import Model
from kfjax.utils.text import listing


class _Matrix(NamedTuple):
    """One parameter's design on some data.

    Attributes:
        values: Each factor's, as a flat array of `grid`.
        reached: The trials on which the parameter bears on a scored response.
        gram: Each participant's XᵀX over those trials.
        free, local: The coefficients that are estimated, and those of which each participant has their own.
    """

    design: Design
    grid: Grid
    values: list[np.ndarray]
    reached: np.ndarray
    gram: np.ndarray
    free: np.ndarray
    local: np.ndarray

    @classmethod
    def of(cls, model: Model, data: Data, base: str) -> "_Matrix":
        table, reached = model.table, trials_reached(model, data, base)
        design, rows = table.designs[base], [row for row in table.free if row.base == base]
        columns, moments = data.flat_trials(design.formula.columns).columns, table.moments[base]
        values = [evaluate(design.formula, each.factor.tree, columns, moments, np) for each in design.codings]
        steps = [design.step(label, moments) for label in design.coefficients]
        x = np.stack(np.broadcast_arrays(*design.columns(columns, moments, np)), axis=-1) / steps
        grid = data.study.grid
        gram = np.array([own.T @ own for own in np.split(np.where(reached[:, None], x, 0), grid.starts[1:])])
        free = np.isin(list(design.coefficients), [str(row.level) for row in rows])
        local = np.isin(list(design.coefficients), [str(row.level) for row in rows if row.scope != "shared"])
        return cls(design, grid, values, reached, gram, free, local)

    def collinear(self, gram: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Which coefficients are confounded, if only those `among` are unknown."""
        found = np.zeros(gram.shape[:-1], bool)
        if among.any():
            found[..., among] = find_collinear(gram[..., among, :][..., among])
        return found

    @property
    def confounded(self) -> np.ndarray:
        """Participants × coefficients. Someone without any trial has no estimates, and is left out."""
        return self.collinear(self.gram, self.local) & self.grid.any(self.reached)[:, None]

    def terms(self, coefficients: np.ndarray) -> list[tuple[int, ...]]:
        return list(dict.fromkeys(itertools.compress(self.design.coefficients.values(), coefficients)))

    def explain(self, coefficients: np.ndarray, reached: np.ndarray) -> str:
        """Why these coefficients are confounded on the `reached` trials: an empty cell, if there is one."""
        design, terms = self.design, self.terms(coefficients)
        for term in terms:
            factors = [index for index in term if design.levels[index]]
            for cell in itertools.product(*(design.levels[index] for index in factors)):
                pairs = list(zip(factors, cell, strict=True))
                inside = [self.values[index] == level_code(level) for index, level in pairs]
                if not np.all([reached, *inside], axis=0).any():
                    where = listing(f"{design.codings[index].name} is {level}" for index, level in pairs)
                    return f"the cell where {where} is empty, so {design.term_name(term)} cannot be estimated"
        names = [design.term_name(term) for term in terms]
        return f"{listing(names)} are confounded" if len(names) > 1 else f"{names[0]} cannot be estimated"


def check_designs(model: Model, data: Data) -> str:
    """Refuse terms that the study cannot separate. Describes those that only some people's trials cannot."""
    sentences = []
    for base, design in model.table.designs.items():
        matrix = _Matrix.of(model, data, base)
        subject = f"In {design.formula.text!r} for {base}"
        if (confounded := matrix.collinear(matrix.gram.sum(axis=0), matrix.free)).any():
            raise DataError(
                f"{subject}, {matrix.explain(confounded, matrix.reached)} on the scored trials. Leave a term "
                "out of the formula."
            )
        if len(incomplete := np.flatnonzero(np.any(matrix.confounded, axis=1))):
            _check_varies_within(base, matrix)
            labels, first = data.participants, incomplete[0]
            people = [repr(labels[index]) for index in incomplete]
            own = matrix.reached & (matrix.grid.positions()[0] == first)
            reason = matrix.explain(matrix.confounded[first], own)
            sentences.append(
                f"{subject}, the scored trials of participants {listing(people)} cannot separate the "
                f"terms: for participant {people[0]}, {reason}."
                if len(people) > 1
                else f"{subject}, {reason} on the scored trials of participant {people[0]}."
            )
    return " ".join(sentences)


def is_complete(model: Model, data: Data, base: str) -> np.ndarray:
    """For each participant, whether their own trials separate all terms of the parameter `base`."""
    matrix = _Matrix.of(model, data, base)
    return matrix.grid.any(matrix.reached) & ~matrix.confounded.any(axis=1)


def _check_varies_within(base: str, matrix: _Matrix) -> None:
    same_person = np.diff(matrix.grid.positions()[0][matrix.reached]) == 0
    for index in sorted({index for term in matrix.terms(matrix.local) for index in term}):
        factor = matrix.design.codings[index].factor
        if not np.diff(matrix.values[index][matrix.reached])[same_person].any():
            raise DataError(
                f"{factor.label} does not change within any participant, so it is confounded with each one's "
                f"own {base}. To compare people, leave it out of `vary`, and pass "
                f'effects={{"{base}": "~ ..."}} to kf.sample, or to kf.fit with method="em".'
            )
