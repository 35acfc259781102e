"""Between-person terms: from a formula to a design matrix with a row for each participant."""

import ast
import dataclasses
import re
import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.dataset import Data
from kfjax.errors import DataError
from kfjax.storage.result import Record
from kfjax.storage.text import listing

_FEW_VALUES = 8  # a column of numbers with no more than this is contrasted at each of them


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Effects(Record):
    """One formula, evaluated once, so that a saved posterior never has to run it again.

    Attributes:
        matrix: Participants × terms. Its columns are centred, so the group mean is that of the whole sample.
        settings: For each column of the data and each of its values, the mean row of `matrix` if everyone
            had that value.
        covariance: Of the default prior of the terms' effects, for a parameter whose typical SD is 1.
    """

    saved_as: ClassVar[str] = "effects"

    formula: str
    terms: list[str]
    matrix: np.ndarray
    settings: dict[str, dict[str, np.ndarray]]
    covariance: np.ndarray


def _steps(matrix: np.ndarray) -> np.ndarray:
    """A large step in each term: from one group to the other, or two SDs of a covariate."""
    binary = np.array([len(np.unique(column)) == 2 for column in matrix.T])
    return np.minimum(np.ptp(matrix, axis=0), np.where(binary, np.inf, 2 * matrix.std(0)))


def evaluate(formula: str, data: Data) -> Effects:
    import formulaic

    if not isinstance(formula, str) or formula.partition("~")[0].strip() not in ("", formula.strip()):
        raise ValueError(f'Write effects as a formula with no left side, such as "~ group", not {formula!r}.')
    try:
        parsed: Any = formulaic.Formula(formula)
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise ValueError(
                f"Join the terms of {formula!r} with +, : or *. People's own effects are always in."
            )
        factors = {each.expr: _columns(each) for term in parsed for each in term.factors}
        people = _people(data, sorted(set().union(*factors.values())))
        matrix = parsed.get_model_matrix(people, na_action="raise", context={})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]  # the rest marks the place with terminal colours
        raise ValueError(f"Cannot use the formula {formula!r}. {reason}") from error
    terms = [name for name in matrix.columns if name != "Intercept"]
    if "Intercept" not in matrix.columns:
        raise ValueError(f"The group's mean is always in the model. Leave the 0 or −1 out of {formula!r}.")
    values = matrix[terms].to_numpy(float)
    if not np.isfinite(values).all():
        raise DataError(f"The formula {formula!r} is not finite for every participant.")
    if len(terms) >= len(values) - 1 and terms:
        raise DataError(
            f"The formula {formula!r} gives each of the {len(values)} participants a mean of their own, so "
            "its effects are confounded with the spread between people. Use fewer terms."
        )

    def mean_row(column: str, value: Any) -> np.ndarray:
        everyone = people.assign(**{column: pd.Series(value, people.index, dtype=people[column].dtype)})
        return matrix.model_spec.get_model_matrix(everyone)[terms].to_numpy(float).mean(0) - values.mean(0)

    grouping = {
        column
        for factor, (kind, _) in matrix.model_spec.encoder_state.items()
        if kind.value == "categorical"
        for column in factors[factor]
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        settings = {
            column: {
                label: mean_row(column, value)
                for label, value in _values(people[column], column in grouping).items()
            }
            for column in people
        }
    named = [re.sub(r"(\[(?:[A-Z]\.)?-?\d+)\.0\]", r"\1]", term) for term in terms]  # group 2, and not 2.0
    return Effects(formula, named, values - values.mean(axis=0), settings, np.diag(_steps(values) ** -2.0))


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


def _people(data: Data, columns: list[str]) -> pd.DataFrame:
    """Each participant's value in each column."""
    people, study = {}, data.study
    for column in columns:
        grouped = study.table[data.find(column)].groupby(study.participant)
        distinct = grouped.nunique().to_numpy()
        if (distinct > 1).any():
            raise DataError(
                f"Column {column!r} changes within participant {data.participants[distinct.argmax()]!r}, and "
                "`effects` compares people. For a condition within people, use model.vary(...)."
            )
        if (distinct == 0).any():
            raise DataError(
                f"Participant {data.participants[distinct.argmin()]!r} has no value in column {column!r}. "
                "Fill it in, or leave them out with data.select(...)."
            )
        values = grouped.first().reset_index(drop=True)
        if values.nunique() == 1:
            raise DataError(f"Everyone has the same {column!r}, so its effect is confounded with the mean.")
        if values.dtype.kind in "mM":
            raise DataError(
                f"Column {column!r} holds dates or durations. Turn them into numbers or text first."
            )
        if values.dtype.kind in "iuf":
            people[column] = values.astype(float)
        else:
            levels = data.levels(column) if not isinstance(values.dtype, pd.CategoricalDtype) else None
            people[column] = _categories(values, levels)
    return pd.DataFrame(people, index=pd.RangeIndex(len(data.participants)))


def _categories(values: pd.Series, levels: tuple[str, ...] | None) -> pd.Series:
    if levels is None:
        return values.cat.remove_unused_categories()
    return pd.Series(pd.Categorical([str(cells.plain(value)) for value in values], levels))


def _values(column: pd.Series, grouping: bool) -> dict[str, Any]:
    """The values at which a column can be contrasted, by name."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {str(level): level for level in column.cat.categories}
    if grouping or column.nunique() <= _FEW_VALUES:
        return {f"{value:.15g}": value for value in np.unique(column)}
    return {"mean": column.mean(), "mean + 1 SD": column.mean() + column.std()}


def refuse_confounded(parameter: str, matrix: np.ndarray, names: list[str]) -> None:
    """Raise a `DataError` that names the columns of `matrix` that are combinations of the others."""
    lengths = np.linalg.norm(matrix, axis=0)
    scaled = matrix / np.where(lengths > 1e-12 * lengths.max(), lengths, np.inf)
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    if (tangled := np.linalg.norm(vectors[:, values < 1e-10], axis=1) > 1e-4).any():
        terms = dict.fromkeys(np.array(names)[tangled])
        raise DataError(
            f"The design for {parameter} is confounded: these participants cannot separate the effects of "
            f"{listing(terms)}. Leave a term out of the formula."
        )
