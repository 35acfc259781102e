"""Between-person effects: from a formula to a design matrix X with a row for each participant.

The population's mean for participant n is then mu + Xₙ·β. `models/formula.py` parses the formula,
`covariates.py` reads its columns, Formulaic computes X, and `exchangeable.py` gives the default prior of β.
"""

import dataclasses
import itertools
import re
import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import DataError
from kfjax.models.formula import FUNCTIONS, INTERCEPT, Factor, Formula, parse_formula
from kfjax.models.formula_columns import find_collinear
from kfjax.population import covariates, exchangeable
from kfjax.storage.result import Record
from kfjax.utils.text import listing


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Effects(Record):
    """One formula, evaluated once, so that a saved posterior never has to run it again.

    Attributes:
        matrix: Participants × terms. Its columns are centred, so the group mean is that of the whole sample.
        settings: For each column of the data and each of its values, the mean row of `matrix` if everyone
            had that value.
        covariance: Of the effects under the default prior, if a difference between groups has the SD 1.
        stated_covariance: The same under a user's Normal(0, 1), which takes covariates in their own units.
            None where a user's prior serves each term independently.
        meanings: Of each term's coefficient, such as "slope" or "effect where age is 0".
        slopes: For each column that is a quantity, the rows of `matrix` at its mean and one SD above.
        pairs: For two columns that interact, the mean rows for each value of the first and of the second,
            which are those of their `settings` or `slopes`.
    """

    saved_as: ClassVar[str] = "effects"

    formula: str
    terms: list[str]
    matrix: np.ndarray
    settings: dict[str, dict[str, np.ndarray]]
    covariance: np.ndarray
    stated_covariance: np.ndarray | None
    meanings: list[str]
    slopes: dict[str, np.ndarray]
    pairs: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)


def evaluate_formula(formula: str, data: Data) -> Effects:
    """The design that `formula` gives these participants. An intercept alone gives one with no terms."""
    parsed = parse_formula(formula)
    people = covariates.participant_table(data, parsed)
    matrix = _model_matrix(parsed, parsed.code, people)
    terms = [name for name in matrix.columns if name != INTERCEPT]
    values = matrix[terms].to_numpy(float)
    if not (finite := np.isfinite(values)).all():
        term, labels = (
            terms[finite.all(axis=0).argmin()],
            itertools.compress(data.participants, ~finite.all(axis=1)),
        )
        raise DataError(
            f"In {formula!r}, {_spell_term(parsed, term)} is not finite for participant "
            f"{listing(map(repr, labels))}."
        )
    if not terms:
        return Effects(formula, [], values, {}, np.eye(0), None, [], {})
    if len(terms) >= len(values) - 1:
        raise DataError(
            f"The formula {formula!r} gives each of the {len(values)} participants a mean of their own, so "
            "its effects are confounded with the spread between people. Use fewer terms."
        )
    coded = {factor.label: _Factor.of(parsed, factor, people) for factor in parsed.factors}
    grouping = {column for each in parsed.factors if coded[each.label].categorical for column in each.columns}
    _check_no_empty_cell(parsed, coded, people)
    settings, slopes, pairs = _reference_rows(parsed, matrix, people, grouping)
    design, products = values - values.mean(axis=0), _factors_of_terms(parsed, matrix)

    def prior_covariance(*, scaled: bool) -> np.ndarray:
        symmetric = {name: factor.symmetric_design(scaled=scaled) for name, factor in coded.items()}
        return exchangeable.effects_covariance(design, products, symmetric)

    stated = prior_covariance(scaled=False)
    independent = "contr." in parsed.code or not grouping or np.allclose(stated, np.eye(len(terms)))
    return Effects(
        formula=formula,
        terms=[_spell_term(parsed, term) for term in terms],
        matrix=design,
        settings=settings,
        covariance=prior_covariance(scaled=True),
        stated_covariance=None if independent else stated,
        meanings=[_describe_coefficient(product, products, coded) for product in products],
        slopes=slopes,
        pairs=pairs,
    )


def _spell_term(formula: Formula, term: str) -> str:
    """Formulaic's name for a column of the matrix, with the columns' own names, and group 2 for 2.0."""
    bare = re.sub(r"(^|:)(_column\d+_)(?=$|[:\[])", lambda found: found[1] + formula.column(found[2]), term)
    return re.sub(r"(\[(?:[A-Z]\.)?-?\d+)\.0\]", r"\1]", formula.spell(bare))


def _reference_rows(
    formula: Formula, matrix: Any, people: pd.DataFrame, grouping: set[str]
) -> tuple[Any, ...]:
    """The `settings`, `slopes` and `pairs` of `Effects`: the rows of the design that contrasts compare."""

    def mean_row(values: dict[str, Any]) -> np.ndarray:
        return _mean_row(matrix, people, {formula.placeholders[name]: values[name] for name in values})

    settings, slopes, points = {}, {}, {}
    for placeholder, values in people.items():
        column = formula.column(placeholder)
        if column in grouping or values.nunique() == 2 or isinstance(values.dtype, pd.CategoricalDtype):
            groups = _groups(values)
            points[column] = list(groups.values())
            settings[column] = {label: mean_row({column: groups[label]}) for label in groups}
        else:
            points[column] = [values.mean(), values.mean() + values.std()]
            slopes[column] = np.array([mean_row({column: point}) for point in points[column]])
    pairs: dict[str, dict[str, np.ndarray]] = {}
    for first, second in itertools.combinations(points, 2):
        if any({first, second} <= {name for each in term for name in each.columns} for term in formula.terms):
            rows = [[mean_row({first: a, second: b}) for b in points[second]] for a in points[first]]
            pairs.setdefault(first, {})[second] = np.array(rows)
    return settings, slopes, pairs


def _model_matrix(formula: Formula, code: str, people: pd.DataFrame) -> Any:
    """Formulaic's matrix for the `code` of the formula or of a part, which holds no text from the data."""
    import formulaic

    try:
        with np.errstate(all="ignore"):
            return formulaic.Formula(code).get_model_matrix(people, na_action="ignore", context=FUNCTIONS)
    except formulaic.errors.FormulaicError as error:
        raise formula.refuse(error) from error


def _check_no_empty_cell(formula: Formula, coded: dict[str, "_Factor"], people: pd.DataFrame) -> None:
    for term in formula.terms:
        columns = [
            each.columns[0] for each in term if coded[each.label].categorical and len(each.columns) == 1
        ]
        named = all(each.is_column or re.match(r"C\(_column\d+_[,)]", each.code) for each in term)
        if len(columns) > 1 and named:
            values = [people[formula.placeholders[column]] for column in columns]
            seen = set(zip(*values, strict=True))
            for cell in itertools.product(*(_groups(each).values() for each in values)):
                if cell not in seen:
                    where = listing(
                        f"{name} is {_label(level)}" for name, level in zip(columns, cell, strict=True)
                    )
                    raise DataError(
                        f"In {formula.text!r}, the cell where {where} is empty, so "
                        f"{':'.join(each.label for each in term)} is confounded. Leave it out of the formula."
                    )


@dataclasses.dataclass(frozen=True)
class _Factor:
    """One factor of a formula by itself: its columns, and its value where they are all 0, if it has one."""

    columns: np.ndarray
    categorical: bool
    zero: str | None

    @classmethod
    def of(cls, formula: Formula, factor: Factor, people: pd.DataFrame) -> "_Factor":
        matrix = _model_matrix(formula, factor.code if factor.is_column else f"{{{factor.code}}}", people)
        columns = matrix.drop(columns=INTERCEPT).to_numpy(float)
        kind, state = matrix.model_spec.encoder_state.get(factor.code, (None, {}))
        if kind is None or kind.value != "categorical":
            return cls(columns, False, "0")
        if columns.any(axis=1).all():
            return cls(columns, True, None)
        labels = [_label(level) for level in state["categories"]]
        unnamed = [
            label
            for label, level in zip(labels, state["categories"], strict=True)
            if not any(column.endswith(f"[T.{level}]") for column in matrix.columns)
        ]
        return cls(columns, True, unnamed[0] if len(unnamed) == 1 else None)

    @property
    def is_quantity(self) -> bool:
        return not self.categorical and len(np.unique(self.columns, axis=0)) > 2

    def symmetric_design(self, *, scaled: bool) -> np.ndarray:
        """Its columns in a coding that favours no level and no origin: contrasts, or centred values."""
        levels, codes = np.unique(self.columns, axis=0, return_inverse=True)
        if self.categorical:
            return exchangeable.code_levels(codes.ravel())
        centred = self.columns - (self.columns if self.is_quantity else levels).mean(axis=0)
        return exchangeable.standardise(centred) if scaled else centred


def _factors_of_terms(formula: Formula, matrix: Any) -> list[list[str]]:
    """For each column of the matrix but the intercept, the labels of the factors whose product it is."""
    labels = {factor.code: factor.label for factor in formula.factors}
    return [
        [labels[each.expr] for each in term.factors]
        for term, places in matrix.model_spec.term_indices.items()
        for place in places
        if matrix.columns[place] != INTERCEPT
    ]


def _describe_coefficient(own: list[str], every: list[list[str]], factors: dict[str, _Factor]) -> str:
    """What the coefficient of the product of the factors `own` is, given the factors of `every` term.

    Beside an interaction it is a simple effect, which holds only at one value of the other factors.
    """
    kind = "slope" if any(factors[name].is_quantity for name in own) else "effect"
    others = dict.fromkeys(name for term in every if set(own) < set(term) for name in term if name not in own)
    conditions = [f"{name} is {factors[name].zero}" for name in others if factors[name].zero is not None]
    kind = "interaction" if len(own) > 1 and any(set(term) < set(own) for term in every) else kind
    return f"{kind} where {listing(conditions)}" if conditions else kind


def _mean_row(matrix: Any, people: pd.DataFrame, values: dict[str, Any]) -> np.ndarray:
    """The mean row of the centred design if everyone had these `values`."""
    columns = {
        name: pd.Series(value, people.index, dtype=people[name].dtype) for name, value in values.items()
    }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        changed = matrix.model_spec.get_model_matrix(people.assign(**columns), context=FUNCTIONS)
    return (changed.mean() - matrix.mean()).drop(INTERCEPT).to_numpy(float)


def _groups(column: pd.Series) -> dict[str, Any]:
    """The groups of a column, by name."""
    levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else np.unique(column)
    return {_label(level): level for level in levels}


def _label(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def check_unconfounded(parameter: str, matrix: np.ndarray, names: list[str]) -> None:
    """Raise a `DataError` that names the columns of `matrix` that are combinations of the others."""
    if (collinear := find_collinear(matrix.T @ matrix)).any():
        terms = dict.fromkeys(np.array(names)[collinear])
        raise DataError(
            f"The design for {parameter} is confounded: these participants cannot separate the effects of "
            f"{listing(terms)}. Leave a term out of the formula."
        )
