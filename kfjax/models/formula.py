"""Parse a formula, within or between people, into terms, factors and the columns that they read.

The notation is Wilkinson and Rogers's (1973), and Formulaic expands its operators. Before it sees the text,
every column's name is replaced by a placeholder. So a column can have any name, and no name is ever code.
What is left of a factor must be arithmetic and calls of listed functions. Parsing evaluates nothing.
"""

import ast
import dataclasses
import functools
import re
from typing import Any

import numpy as np

INTERCEPT = "Intercept"
FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt}  # beside Formulaic's transforms

_PLACEHOLDER = re.compile(r"_column(\d+)_")
_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]+)`
    | \bQ\(\s*(?P<mark>['"])(?P<called>.+?)(?P=mark)\s*\)
    | '[^']*' | "[^"]*" | %in% | ,\s*(?:Treatment|Poly|Sum|Helmert|Diff)\b
    | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])
    | (?P<word>[^\s~+\-*/:|()\[\]{},=<>!&^%`'"]+)(?=(?P<next>\s*(?:\(|=(?!=)))?)""",
    re.VERBOSE,
)
_CONSTANTS = re.compile(r"True|False|None|np\.(pi|e)|contr\.\w+")
_SUMMARIES = {"mean", "median", "std", "min", "max", "quantile", "clip", "round", "isin"}
_ATTRIBUTES = {
    "np": {*_SUMMARIES, "where", "digitize", "pi", "e"}
    | {name for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    "contr": {"treatment", "SAS", "sum", "helmert", "diff", "poly", "custom"},
}
_METHODS = {*_SUMMARIES, "abs", "rank"}
_PLAIN_SYNTAX = (
    ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call | ast.List | ast.Tuple | ast.Dict | ast.keyword,
    ast.operator | ast.unaryop | ast.cmpop | ast.Load,
)


@dataclasses.dataclass(frozen=True)
class Factor:
    """One of the expressions that a term is the product of.

    Attributes:
        label: As messages and results spell it.
        code: With placeholders for the `columns`.
    """

    label: str
    code: str
    columns: tuple[str, ...]

    @property
    def is_column(self) -> bool:
        """Whether it is a column's bare name."""
        return bool(_PLACEHOLDER.fullmatch(self.code))

    @property
    def tree(self) -> ast.expr:
        return ast.parse(self.code.strip(), mode="eval").body


@dataclasses.dataclass(frozen=True)
class Formula:
    """A parsed formula. It always has an intercept, which is not among its `terms`.

    Attributes:
        code: The `text`, with placeholders for the `columns`.
    """

    text: str
    code: str
    columns: tuple[str, ...]
    terms: tuple[tuple[Factor, ...], ...] = ()

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def placeholders(self) -> dict[str, str]:
        """By column."""
        return {column: _placeholder(index) for index, column in enumerate(self.columns)}

    def column(self, placeholder: str) -> str:
        return self.columns[int(_PLACEHOLDER.findall(placeholder)[0])]

    def spell(self, code: str, *, quoted: bool = True) -> str:
        """`code` with the columns' names, in backticks where they need them if `quoted`."""
        return _PLACEHOLDER.sub(lambda found: (quote if quoted else str)(self.column(found[0])), code)

    def refuse(self, reason: object) -> ValueError:
        """The error for a formula that cannot be used."""
        first_line = str(reason).partition("\n")[0]  # Formulaic's others mark the place with terminal colours
        hint = " Put a name that has spaces or signs in backticks." * first_line.startswith(
            "Missing operator"
        )
        return ValueError(
            f"Cannot use the formula {self.text!r}. {self.spell(first_line, quoted=False)}{hint}"
        )


def is_formula(text: str) -> bool:
    """Whether `text` is a formula, where it could also be the name of a column."""
    return text.lstrip().startswith("~")


def quote(column: str) -> str:
    """A column's name as a formula must spell it."""
    if re.fullmatch(r"[^\W\d][\w.]*", column) and not _CONSTANTS.fullmatch(column):
        return column
    return f"Q('{column}')" if "`" in column else f"`{column}`"


def parse_formula(text: Any) -> Formula:
    """The formula that `text` spells, or a `ValueError` that says what is wrong with it."""
    if not isinstance(text, str):
        raise ValueError(f'Write a formula as text with no left side, such as "~ group", not {text!r}.')
    return _parse(text)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    import formulaic

    formula = _replace_columns(text)
    if formula.code.partition("~")[0].strip() not in ("", formula.code.strip()):
        raise ValueError(f'Write a formula with no left side, such as "~ group", not {text!r}.')
    try:
        parsed: Any = formulaic.Formula(formula.code)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise formula.refuse(error) from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(
            f"Join the terms of {text!r} with +, : or *. Leave out terms such as (1 | participant): each "
            "person already has their own value."
        )
    terms = [tuple(_factor(formula, each.expr) for each in term.factors) for term in parsed if term != "1"]
    if len(terms) == len(parsed):
        raise ValueError(f"The mean is always in the model. Leave the 0 or −1 out of {text!r}.")
    return dataclasses.replace(formula, terms=tuple(terms))


def _placeholder(index: int) -> str:
    return f"_column{index}_"


def _replace_columns(text: str) -> Formula:
    """Every word is a column, unless it is called, is a keyword argument, or is a constant."""
    columns: dict[str, str] = {}

    def replace(token: re.Match[str]) -> str:
        column, word, method = token["quoted"] or token["called"], token["word"], ""
        if word and token["next"] and not word.startswith(("np.", "contr.")):
            column, dot, name = word.rpartition(".")  # as in age.mean()
            method = dot + name
        elif word and not token["next"] and not _CONSTANTS.fullmatch(word):
            column = word
        return columns.setdefault(column, _placeholder(len(columns))) + method if column else token[0]

    code = _TOKEN.sub(replace, text)
    return Formula(text, code, tuple(columns))


def _factor(formula: Formula, code: str) -> Factor:
    columns = tuple(dict.fromkeys(formula.column(found[0]) for found in _PLACEHOLDER.finditer(code)))
    factor = Factor(formula.spell(code), code, columns)
    try:
        forbidden = [node for node in ast.walk(factor.tree) if not _is_allowed(node, formula)]
    except SyntaxError:
        raise formula.refuse(f"{factor.label} is not an expression.") from None
    if forbidden:
        raise formula.refuse(
            f"It can hold columns, numbers, arithmetic, and functions such as scale, C and np.log, but not "
            f"{ast.unparse(forbidden[0])}. If that is in a column's name, put the name in backticks."
        )
    if not columns:
        raise formula.refuse(f"{factor.label} reads no column.")
    return dataclasses.replace(factor, label=columns[0]) if factor.is_column else factor


def _is_allowed(node: ast.AST, formula: Formula) -> bool:
    from formulaic import transforms

    if isinstance(node, ast.Name):
        return node.id in {*transforms.TRANSFORMS, *FUNCTIONS, *formula.placeholders.values()} - {"Q"}
    if isinstance(node, ast.Attribute):
        return node.attr in _ATTRIBUTES.get(ast.unparse(node.value), _METHODS)
    if isinstance(node, ast.Constant):  # Formulaic pastes a call's text between double quotes, and runs that
        return not set(repr(node.value)) & set('"\\')
    return isinstance(node, _PLAIN_SYNTAX)
