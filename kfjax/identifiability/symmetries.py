"""Symmetries, which are changes of the parameters that change no probability, and their invariants.

    scaling   θᵢ → α^aᵢ · θᵢ  for any α > 0     invariants: θᵢ / θₚ^aᵢ
    shift     θᵢ → θᵢ + δ · bᵢ  for any δ       invariants: θᵢ − bᵢ · θₚ

θₚ is the *pivot*, whose own exponent or coefficient is 1. Fixing it removes the symmetry. The invariants are
the identifiable *combinations* (Catchpole, Morgan and Freeman 1998).
"""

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
        kind: `"no_effect"` is one parameter that nothing depends on, and `"entangled"` a curved ridge.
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

    @property
    def has_formula(self) -> bool:
        """Whether it is a scaling or a shift, which `apply` can follow."""
        return self.kind in ("scaling", "shift")

    @property
    def direction(self) -> dict[str, float]:
        """The exponents or the shifts, or else 1 for each of its parameters."""
        return self.exponents or self.shifts or dict.fromkeys(self.parameters, 1.0)

    def apply(self, params: Mapping[str, Any], name: str, target: Any) -> dict[str, Any]:
        """Follow a scaling or a shift to the equivalent parameters in which `name` has the value `target`."""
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
        return printable(self.describe())

    def describe(self) -> str:
        """The symmetry in one sentence."""
        if self.kind == "no_effect":
            return f"{self.pivot} has no effect on any probability."
        if self.kind == "entangled":
            return f"{listing(self.parameters)} can change together without changing any probability."
        terms = self.direction
        groups = [
            (listing(n for n in terms if terms[n] == each), each) for each in dict.fromkeys(terms.values())
        ]
        if self.kind == "shift":
            changes = [f"{_format_multiple(b, 'δ', signed=b < 0)} to {names}" for names, b in groups]
            return f"Adding {', and '.join(changes)} changes no probability."
        changes = [
            f"{names} by α" if power == 1 else f"{names} by α^({_format_fraction(power)})"
            for names, power in groups
        ]
        return f"Multiplying {', and '.join(changes)} changes no probability."


def combination_formulas(symmetries: Iterable[Symmetry]) -> dict[str, str]:
    """For each parameter that a shift or scaling moves, the formula of its invariant."""
    formulas: dict[str, str] = {}
    lost = set()
    for symmetry in symmetries:
        lost |= set(symmetry.parameters) if symmetry.kind == "entangled" else {symmetry.pivot}
        pivot = _parenthesize(formulas.get(symmetry.pivot, symmetry.pivot))
        for name, size in symmetry.shifts.items():
            term = _format_multiple(-size, pivot, signed=True, gap=" ")
            formulas[name] = f"{formulas.get(name, name)} {term}"
        for name, power in symmetry.exponents.items():
            factor = f"{'/' if power > 0 else '*'} {_format_power(pivot, abs(power))}"
            formulas[name] = f"{_parenthesize(formulas.get(name, name))} {factor}"
    return {name: formula for name, formula in formulas.items() if name not in lost}


def evaluate_combinations(symmetries: Iterable[Symmetry], params: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each of the `combinations`, under its formula."""
    symmetries = list(symmetries)
    for symmetry in symmetries:
        if symmetry.has_formula:
            params = symmetry.apply(params, symmetry.pivot, 1.0 if symmetry.kind == "scaling" else 0.0)
    return {formula: params[name] for name, formula in combination_formulas(symmetries).items()}


def round_to_fraction(value: float) -> float:
    """The simple fraction that `value` is, up to numerical error, or else `value` itself."""
    fraction = float(Fraction(value).limit_denominator(12))
    return fraction if fraction and abs(fraction - value) < 1e-5 * abs(value) else value


def _format_fraction(value: float) -> str:
    fraction = Fraction(value).limit_denominator(12)
    return str(fraction) if float(fraction) == value else f"{value:.6g}"


def _format_multiple(size: float, name: str, *, signed: bool, gap: str = "") -> str:
    sign = ("-" if size < 0 else "+") + gap if signed else ""
    return sign + (name if abs(size) == 1 else f"{_format_fraction(abs(size))} * {name}")


def _format_power(name: str, power: float) -> str:
    exponent = _format_fraction(power) if power % 1 == 0 else f"({_format_fraction(power)})"
    return name if power == 1 else f"sqrt({name})" if power == 0.5 else f"{name}^{exponent}"


def _parenthesize(formula: str) -> str:
    return f"({formula})" if " + " in formula or " - " in formula else formula
