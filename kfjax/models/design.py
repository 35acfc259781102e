"""The design of a parameter that varies within people by a formula. On trial t its value θₜ has

    link(θₜ) = link(θ) + ∑ₖ βₖ·xₖ(t)

The link is that of its support: the identity, the logarithm or the logit. The intercept θ is in natural
units, and the coefficients β are on the link's scale. Each x is a product of the factors' columns:

| A factor that is | Has the columns |
|---|---|
| Categorical, with K levels | K − 1 `level_contrasts`, which are ∓½ for two levels |
| `C(column, contr.treatment(reference))` | An indicator of each other level |
| A covariate | Its value less its mean, or as it is if centring would change the model |

So θ is the average of the cells at the covariates' means, and a factor's β is its main effect. A term brings
its lower-order terms in any categorical factor, which gives the same model as in R. x is computed from the
trial's columns, so it also works under `jit`.
"""

import ast
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy  # its modules load on first use, which keeps a plain fit's start short

from kfjax.data.trials import level_code
from kfjax.models.formula import INTERCEPT, Factor, Formula
from kfjax.models.parameters import LIMITS, Parameter, Support
from kfjax.models.transforms import Link

_MAX_CHANGE = 30.0  # of a logarithm or a logit, beyond which float32 would overflow
_MAX_COEFFICIENT = 20.0
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tanh")
_STANDARDISING = ("center", "scale")


class Moments(NamedTuple):
    """Of a column or an expression, over the trials that a model was resolved on."""

    mean: Any
    sd: Any
    lowest: Any
    highest: Any


class Coding(NamedTuple):
    """How one factor enters the design.

    Attributes:
        levels: Empty for a covariate.
        reference: The level that the others are measured from, if the user named one.
        centred: Whether a covariate is measured from its mean.
    """

    factor: Factor
    levels: tuple[str, ...]
    reference: str | None
    centred: bool

    @property
    def name(self) -> str:
        """As the rows' names spell it. Backticks keep a column apart from the intercept and other terms."""
        if not (self.factor.is_column or is_stated_categorical(self.factor)):
            return self.factor.label
        column = self.factor.columns[0]
        return f"`{column}`" if column == INTERCEPT or set(column) & set(":()[]") else column

    @property
    def labels(self) -> list[str]:
        """Of its columns in the design."""
        first = self.reference or next(iter(self.levels), None)
        return [f"{self.name}[{level}]" for level in self.levels if level != first] or [self.name]

    @property
    def contrasts(self) -> np.ndarray:
        """A categorical factor's columns × levels."""
        if self.reference is None:
            return level_contrasts(len(self.levels))
        return np.delete(np.eye(len(self.levels)), self.levels.index(self.reference), axis=0)


@dataclasses.dataclass(frozen=True)
class Design:
    """A formula, with the levels of its categorical factors once data have given them.

    Attributes:
        levels: For each of the formula's factors, with none for a covariate. Empty until there are data.
    """

    formula: Formula
    levels: tuple[tuple[str, ...], ...] = ()

    @functools.cached_property
    def terms(self) -> list[tuple[int, ...]]:
        """Each term's factors by index, starting with the intercept, which has none."""
        factors, found = self.formula.factors, {frozenset[int](): None}
        for term in self.formula.terms:
            own = [factors.index(factor) for factor in term]
            categorical = [index for index in own if self.levels[index]]
            for size in range(len(categorical), -1, -1):
                for left_out in reversed(list(itertools.combinations(categorical, size))):
                    found[frozenset(own) - set(left_out)] = None
        return sorted((tuple(sorted(term)) for term in found), key=len)

    @functools.cached_property
    def codings(self) -> list[Coding]:
        def has_lower_terms(index: int) -> bool:
            return all(tuple(each for each in term if each != index) in self.terms for term in self.terms)

        return [
            Coding(factor, levels, stated_reference(factor), has_lower_terms(index))
            for index, (factor, levels) in enumerate(zip(self.formula.factors, self.levels, strict=True))
        ]

    @functools.cached_property
    def coefficients(self) -> dict[str, tuple[int, ...]]:
        """The term of each column of the design, by its label. The first is the intercept."""
        return {
            ":".join(labels) or INTERCEPT: term
            for term in self.terms
            for labels in itertools.product(*(self.codings[index].labels for index in term))
        }

    def term_name(self, term: tuple[int, ...]) -> str:
        return ":".join(self.codings[index].name for index in term) or "the intercept"

    def columns(self, data: Mapping[str, Any], moments: Mapping[str, Moments], xp: Any = jnp) -> list[Any]:
        """x for each coefficient, from the data's columns. It is NaN at a level that the design lacks."""
        values = [evaluate(self.formula, each.factor.tree, data, moments, xp) for each in self.codings]
        return self.products([self.code(index, value, moments, xp) for index, value in enumerate(values)])

    def code(self, index: int, value: Any, moments: Mapping[str, Moments], xp: Any = np) -> list[Any]:
        """One factor's columns, where it has this value."""
        coding = self.codings[index]
        if not coding.levels:
            return [value - self.moments_of(index, moments).mean if coding.centred else value]
        columns = [np.nan] * len(coding.labels)
        for level, weights in zip(coding.levels, coding.contrasts.T.tolist(), strict=True):
            here = value == level_code(level)
            columns = [xp.where(here, weight, other) for weight, other in zip(weights, columns, strict=True)]
        return columns

    def products(self, by_factor: Sequence[Sequence[Any]]) -> list[Any]:
        """x for each coefficient, from each factor's columns."""
        return [
            math.prod(parts, start=1.0)
            for term in self.terms
            for parts in itertools.product(*(by_factor[index] for index in term))
        ]

    def moments_of(self, index: int, moments: Mapping[str, Moments]) -> Moments:
        """A covariate's."""
        return moments[expression_key(self.formula, self.codings[index].factor.tree)]

    def step(self, label: str, moments: Mapping[str, Moments]) -> float:
        """A large change of one coefficient's x: 1 for factors, times two SDs for each covariate.

        Default bounds and priors are per step, so that no covariate's unit matters (Gelman 2008).
        """
        covariates = [index for index in self.coefficients[label] if not self.levels[index]]
        return math.prod(2 * float(self.moments_of(index, moments).sd) for index in covariates)


def level_contrasts(n_levels: int) -> np.ndarray:
    """Helmert contrasts × levels. With N(0, 1) on each, the difference of any two levels is N(0, 1)."""
    return -scipy.linalg.helmert(n_levels) / np.sqrt(2)


def add_on_link(support: Support, value: Any, change: Any, xp: Any = jnp) -> Any:
    """link⁻¹(link(value) + change), in a form that is also smooth where the value is 0 or 1."""
    if support == "real":
        return value + change
    scaled = value * xp.exp(xp.clip(change, -_MAX_CHANGE, _MAX_CHANGE))
    return scaled if support == "positive" else scaled / (scaled + (1 - value))


@functools.cache
def declare_coefficient(declared: Parameter) -> Parameter:
    """A coefficient of this parameter. Its prior is around 0, and as wide as that of the linked value."""
    link = Link(*LIMITS[declared.support])
    with np.errstate(divide="ignore"):
        widest, typical = (
            np.ptp(link.to_linked(np.array(each))) for each in (declared.bounds, declared.typical)
        )
    limit = float(widest if declared.support == "real" else min(widest, _MAX_COEFFICIENT))
    units = (declared.reward, declared.variance, declared.distance) if declared.support == "real" else ()
    return Parameter("real", (-limit, limit), (-float(typical) / 2, float(typical) / 2), *units)


def evaluate(
    formula: Formula, node: ast.expr, data: Mapping[str, Any], moments: Mapping[str, Moments], xp: Any
) -> Any:
    """The value of an expression that has passed `check_computable`. Python itself never runs it."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name():
                return data[formula.column(node.id)]
            case ast.BinOp():
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](value(node.operand))
            case ast.Compare():
                return 1.0 * _OPERATORS[type(node.ops[0])](value(node.left), value(node.comparators[0]))
            case ast.Call(args=[argument, *_]) if (name := _function(node)) in _STANDARDISING:
                own = moments[expression_key(formula, argument)]
                return (value(argument) - own.mean) / (own.sd if name == "scale" else 1)
            case ast.Call(args=[argument, *_]):
                name = _function(node)
                return getattr(xp, name)(value(argument)) if name in _ELEMENTWISE else value(argument)
        return float(ast.literal_eval(node))

    return value(node)


def expression_key(formula: Formula, node: ast.expr) -> str:
    """Under which name a model keeps the `Moments` of an expression."""
    return formula.spell(ast.unparse(node))


def measured_expressions(factor: Factor) -> list[ast.expr]:
    """The parts of a factor whose `Moments` are needed, each after those that it depends on."""
    nodes = reversed(list(ast.walk(factor.tree)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _function(node) in _STANDARDISING]
    return [*(call.args[0] for call in calls), factor.tree]


def is_stated_categorical(factor: Factor) -> bool:
    """Whether it is `C(column)`."""
    return _function(factor.tree) == "C"


def is_comparison(factor: Factor) -> bool:
    """Whether it is true or false, as `I(trial > 50)` is."""
    node = factor.tree
    return isinstance(
        node.args[0] if isinstance(node, ast.Call) and _function(node) == "I" else node, ast.Compare
    )


def stated_reference(factor: Factor) -> str | None:
    """The level in `C(column, contr.treatment(level))`."""
    match factor.tree:
        case ast.Call(args=[_, ast.Call() as call]) if _function(call) in ("contr.treatment", "Treatment"):
            match [*call.args, *(keyword.value for keyword in call.keywords)]:
                case [ast.Constant(value=level)]:
                    return f"{level:.15g}" if isinstance(level, float) else str(level)
    return None


def check_computable(formula: Formula) -> None:
    """Refuse a factor that cannot be computed from one trial's columns."""
    for factor in formula.factors:
        match factor.tree:
            case ast.Call(args=[ast.Name(), *options], keywords=[]) if is_stated_categorical(factor):
                computable = not options or stated_reference(factor) is not None
            case node:
                computable = _is_computable(node)
        if not computable:
            raise formula.refuse(
                f"Within people, {factor.label} is not available. A factor can be a column, C(column), "
                "C(column, contr.treatment('level')), or arithmetic on numbers with I, scale, center, "
                f"{', '.join(_ELEMENTWISE)}. For anything else, add a column to the data."
            )


def _is_computable(node: ast.expr) -> bool:
    match node:
        case ast.Name():
            return node.id.startswith("_")
        case ast.Constant():
            return isinstance(node.value, int | float)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return type(op) in _OPERATORS and _is_computable(left) and _is_computable(right)
        case ast.UnaryOp():
            return type(node.op) in _OPERATORS and _is_computable(node.operand)
        case ast.Call(args=[argument], keywords=[]):
            return _function(node) in ("I", *_STANDARDISING, *_ELEMENTWISE) and _is_computable(argument)
    return False


def _function(node: ast.expr) -> str:
    """The name of the function that `node` calls, or "" if it is no call."""
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""
