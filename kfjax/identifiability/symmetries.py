"""A way of changing parameters that changes no probability, and the algebra of undoing it."""

import dataclasses
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, ClassVar, Literal

import numpy as np

from kfjax.storage.result import Record
from kfjax.utils.console import printable
from kfjax.utils.text import listing

Kind = Literal["no_effect", "shift", "scaling", "entangled"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Symmetry(Record):
    """One direction in which the probabilities do not change.

    Attributes:
        exponents: For a scaling: each parameter is multiplied by α to its power.
        shifts: For a shift: each parameter gains δ times its coefficient.
        pivot, value: The parameter that is best to fix, and a value for it.
        fixable: The parameters of which any one can be fixed to remove it.
    """

    saved_as: ClassVar[str] = "symmetry"

    kind: Kind
    parameters: tuple[str, ...]
    pivot: str
    value: float
    fixable: tuple[str, ...]
    exponents: dict[str, float] = dataclasses.field(default_factory=dict)
    shifts: dict[str, float] = dataclasses.field(default_factory=dict)

    def moved(self, params: Mapping[str, Any], name: str, target: Any) -> dict[str, Any]:
        """The equivalent parameters in which `name` has the value `target`."""
        if self.kind == "shift":
            delta = (target - params[name]) / self.shifts[name]
            return {**params, **{n: params[n] + b * delta for n, b in self.shifts.items()}}
        with np.errstate(all="ignore"):
            ratio = target / params[name]
            return {
                **params,
                **{n: params[n] * ratio ** (a / self.exponents[name]) for n, a in self.exponents.items()},
            }

    def __repr__(self) -> str:
        return printable(self.sentence())

    def sentence(self) -> str:
        if self.kind == "no_effect":
            return f"{self.pivot} has no effect on any probability."
        if self.kind == "entangled":
            return f"{listing(self.parameters)} can change together without changing any probability."
        terms = self.exponents or self.shifts
        groups = [
            (listing(n for n in terms if terms[n] == each), each) for each in dict.fromkeys(terms.values())
        ]
        if self.kind == "shift":
            changes = [f"{_multiple(size, 'δ', signed=size < 0)} to {names}" for names, size in groups]
            return f"Adding {', and '.join(changes)} changes no probability."
        changes = [f"{names} by {'α' if power == 1 else f'α^({_ratio(power)})'}" for names, power in groups]
        return f"Multiplying {', and '.join(changes)} changes no probability."


def combinations(symmetries: Iterable[Symmetry]) -> dict[str, str]:
    """For each parameter that a shift or scaling moves, its formula once the pivots are fixed."""
    formulas: dict[str, str] = {}
    lost = set()
    for symmetry in symmetries:
        lost |= set(symmetry.parameters) if symmetry.kind == "entangled" else {symmetry.pivot}
        pivot = _bracketed(formulas.get(symmetry.pivot, symmetry.pivot))
        for name, size in symmetry.shifts.items():
            formulas[name] = f"{formulas.get(name, name)} {_multiple(-size, pivot, signed=True, gap=' ')}"
        for name, power in symmetry.exponents.items():
            factor = f"{'/' if power > 0 else '*'} {_power(pivot, abs(power))}"
            formulas[name] = f"{_bracketed(formulas.get(name, name))} {factor}"
    return {name: formula for name, formula in formulas.items() if name not in lost}


def combined(symmetries: Iterable[Symmetry], params: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each of the `combinations`, under its formula."""
    symmetries = list(symmetries)
    for symmetry in symmetries:
        if symmetry.kind in ("shift", "scaling"):
            params = symmetry.moved(params, symmetry.pivot, float(symmetry.kind == "scaling"))
    return {formula: params[name] for name, formula in combinations(symmetries).items()}


def rational(value: float) -> float:
    """The simple fraction that `value` is, up to numerical error, or else `value` itself."""
    fraction = float(Fraction(value).limit_denominator(12))
    return fraction if fraction and abs(fraction - value) < 1e-5 * abs(value) else value


def _ratio(value: float) -> str:
    fraction = Fraction(value).limit_denominator(12)
    return str(fraction) if float(fraction) == value else f"{value:.6g}"


def _multiple(size: float, name: str, *, signed: bool, gap: str = "") -> str:
    sign = ("-" if size < 0 else "+") + gap
    return sign * signed + (name if abs(size) == 1 else f"{_ratio(abs(size))} * {name}")


def _power(name: str, power: float) -> str:
    exponent = _ratio(power) if power % 1 == 0 else f"({_ratio(power)})"
    return name if power == 1 else f"sqrt({name})" if power == 0.5 else f"{name}^{exponent}"


def _bracketed(formula: str) -> str:
    return f"({formula})" if " + " in formula or " - " in formula else formula
