"""Between-person effects: from a formula to a design matrix X with a row for each participant.

The population's mean for participant n is then mu + Xₙ·β. Formulaic parses the formula, `covariates.py` reads
its columns, and `exchangeable.py` gives the default prior of β.
"""

import ast
import dataclasses
import re
import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.errors import DataError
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


def evaluate_formula(formula: str, data: Data) -> Effects:
    """The design that `formula` gives these participants. An intercept alone gives one with no terms."""
    people, factors, matrix = _model_matrix(formula, data)
    terms = [name for name in matrix.columns if name != "Intercept"]
    if "Intercept" not in matrix.columns:
        raise ValueError(f"The group's mean is always in the model. Leave the 0 or −1 out of {formula!r}.")
    values = matrix[terms].to_numpy(float)
    if not np.isfinite(values).all():
        raise DataError(f"The formula {formula!r} is not finite for every participant.")
    if not terms:
        return Effects(formula, [], values, {}, np.eye(0), None, [], {})
    if len(terms) >= len(values) - 1:
        raise DataError(
            f"The formula {formula!r} gives each of the {len(values)} participants a mean of their own, so "
            "its effects are confounded with the spread between people. Use fewer terms."
        )
    coded = {name: _Factor.of(name, people) for name in factors}
    grouping = {column for name, factor in coded.items() if factor.categorical for column in factors[name]}
    settings, slopes = _reference_rows(matrix, people, grouping)
    design, products = values - values.mean(axis=0), _factors_of_terms(matrix)

    def prior_covariance(*, scaled: bool) -> np.ndarray:
        symmetric = {name: factor.symmetric_design(scaled=scaled) for name, factor in coded.items()}
        return exchangeable.effects_covariance(design, products, symmetric)

    stated = prior_covariance(scaled=False)
    independent = "contr." in formula or not grouping or np.allclose(stated, np.eye(len(terms)))
    return Effects(
        formula=formula,
        terms=[re.sub(r"(\[(?:[A-Z]\.)?-?\d+)\.0\]", r"\1]", term) for term in terms],  # group 2, and not 2.0
        matrix=design,
        settings=settings,
        covariance=prior_covariance(scaled=True),
        stated_covariance=None if independent else stated,
        meanings=[_describe_coefficient(product, products, coded) for product in products],
        slopes=slopes,
    )


def _reference_rows(
    matrix: Any, people: pd.DataFrame, grouping: set[str]
) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """The `settings` and `slopes` of `Effects`, which are the rows of the design that contrasts compare."""
    settings, slopes = {}, {}
    for column, values in people.items():
        if column in grouping or values.nunique() == 2 or isinstance(values.dtype, pd.CategoricalDtype):
            groups = _groups(values)
            settings[column] = {label: _mean_row(matrix, people, column, groups[label]) for label in groups}
        else:
            points = values.mean(), values.mean() + values.std()
            slopes[column] = np.array([_mean_row(matrix, people, column, point) for point in points])
    return settings, slopes


def _model_matrix(formula: str, data: Data) -> tuple[pd.DataFrame, dict[str, set[str]], Any]:
    """The participants' columns, those that each factor reads, and formulaic's matrix."""
    import formulaic

    if not isinstance(formula, str) or formula.partition("~")[0].strip() not in ("", formula.strip()):
        raise ValueError(f'Write effects as a formula with no left side, such as "~ group", not {formula!r}.')
    try:
        parsed: Any = formulaic.Formula(formula)
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise ValueError(
                f"Join the terms of {formula!r} with +, : or *. Leave out terms such as (1 | participant): "
                "each person already has their own value."
            )
        factors = {each.expr: _columns(each) for term in parsed for each in term.factors}
        factors = {name: columns for name, columns in factors.items() if columns}
        people = covariates.participant_table(data, factors)
        return people, factors, parsed.get_model_matrix(people, na_action="raise", context={})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]  # the rest marks the place with terminal colours
        raise ValueError(f"Cannot use the formula {formula!r}. {reason}") from error


@dataclasses.dataclass(frozen=True)
class _Factor:
    """One factor of a formula by itself: its columns, and its value where they are all 0, if it has one."""

    columns: np.ndarray
    categorical: bool
    zero: str | None

    @classmethod
    def of(cls, name: str, people: pd.DataFrame) -> "_Factor":
        import formulaic

        alone: Any = formulaic.Formula(f"`{name}`" if name in people else f"{{{name}}}")
        matrix = alone.get_model_matrix(people, context={})
        columns = matrix.drop(columns="Intercept").to_numpy(float)
        kind, state = matrix.model_spec.encoder_state.get(name, (None, {}))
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
            return exchangeable.level_contrasts(len(levels)).T[codes.ravel()]
        centred = self.columns - (self.columns if self.is_quantity else levels).mean(axis=0)
        return exchangeable.standardise(centred) if scaled else centred


def _factors_of_terms(matrix: Any) -> list[list[str]]:
    """For each column of the matrix but the intercept, the factors whose product it is."""
    return [
        [each.expr for each in term.factors if _columns(each)]
        for term, places in matrix.model_spec.term_indices.items()
        for place in places
        if matrix.columns[place] != "Intercept"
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


def _mean_row(matrix: Any, people: pd.DataFrame, column: str, value: Any) -> np.ndarray:
    """The mean row of the centred design if everyone had this `value`."""
    everyone = people.assign(**{column: pd.Series(value, people.index, dtype=people[column].dtype)})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        changed = matrix.model_spec.get_model_matrix(everyone)
    return (changed.mean() - matrix.mean()).drop("Intercept").to_numpy(float)


def _columns(factor: Any) -> set[str]:
    """The columns that one factor of a formula reads. Formulaic's own list misses those in `center(age)`."""
    from formulaic import transforms

    if factor.eval_method.value != "python":
        return {factor.expr} if factor.eval_method.value == "lookup" else set()
    quoted = {name for _, name in re.findall(r"""(`|(?<=\bQ\()['"])(.+?)\1""", factor.expr)}
    nodes = list(ast.walk(ast.parse(re.sub("`.+?`", "0", factor.expr).strip())))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    return quoted | (read - set(transforms.TRANSFORMS))


def _groups(column: pd.Series) -> dict[str, Any]:
    """The groups of a column, by name."""
    levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else np.unique(column)
    return {_label(level): level for level in levels}


def _label(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def check_unconfounded(parameter: str, matrix: np.ndarray, names: list[str]) -> None:
    """Raise a `DataError` that names the columns of `matrix` that are combinations of the others."""
    lengths = np.linalg.norm(matrix, axis=0)
    scaled = matrix / np.where(lengths > 1e-12 * lengths.max(), lengths, np.inf)
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    if (collinear := np.linalg.norm(vectors[:, values < 1e-10], axis=1) > 1e-4).any():
        terms = dict.fromkeys(np.array(names)[collinear])
        raise DataError(
            f"The design for {parameter} is confounded: these participants cannot separate the effects of "
            f"{listing(terms)}. Leave a term out of the formula."
        )
