"""A model in a few lines of text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kfjax.models import fixed_values
from kfjax.models.formula import quote
from kfjax.models.parameters import LIMITS
from kfjax.models.ranges import Scales
from kfjax.models.table import ParameterTable, Row
from kfjax.models.transforms import Link
from kfjax.utils.text import listing


def describe(
    title: str, table: ParameterTable, group_priors: Mapping[str, Any], scales: Scales | None
) -> str:
    """The title, then a line for each row of the table and for each of the user's group priors."""
    width = max((len(row.name) for row in table), default=0)
    lines = [f"  {row.name:<{width}}  {_status(table, row)}" for row in table]
    lines += [f"  {describe_formula(table, base)}" for base in table.designs]
    lines += [f"  {site} ~ {describe_distribution(prior)}" for site, prior in group_priors.items()]
    if scales is not None and table.free:
        lines.append(
            f"  Defaults are for rewards with a mean of {scales.center:.4g} and an SD of {scales.reward:.4g}."
        )
    return "\n".join([title, *lines])


def describe_formula(table: ParameterTable, base: str) -> str:
    """The formula that a parameter varies by, its link, and what its covariates are measured from."""
    design, moments = table.designs[base], table.moments[base]
    link = Link(*LIMITS[table.declared[base].support])
    covariates = [column for each in design.codings if not each.levels for column in each.factor.columns]
    keys = dict.fromkeys(map(quote, covariates))
    facts = [f"{key} has the mean {moments[key].mean:.4g} and the SD {moments[key].sd:.4g}" for key in keys]
    return f"{link.formula(base)} {design.formula.text.strip()}" + (
        f", where {listing(facts)}" if facts else ""
    )


def _status(table: ParameterTable, row: Row) -> str:
    if row.scope == "tied":
        return f"equal to {table.ties[row.base]}"
    if row.value is not None:
        return f"fixed at {fixed_values.describe(row.value)}"
    words = ["shared" if row.scope == "shared" else "free"]
    if row.column is not None and row.name == row.base:
        words.append(f"by {row.column}")
    if (limits := row.range) is not None:
        typical = f"typically {limits.typical_lower:.3g} to {limits.typical_upper:.3g}"
        words.append(f"from {limits.lower:.4g} to {limits.upper:.4g} ({typical})")
    elif row.bounds is not None:
        words.append("from " + " to ".join("the default" if np.isnan(b) else f"{b:.4g}" for b in row.bounds))
    if row.prior is not None:
        words.append(f"prior {describe_distribution(row.prior)}")
    return ", ".join(words)


def describe_distribution(distribution: object) -> str:
    arguments = [getattr(distribution, name, None) for name in getattr(distribution, "arg_constraints", ())]
    if hasattr(distribution, "dimension"):
        arguments.insert(0, distribution.dimension)
    if hasattr(distribution, "base_dist") and "Truncated" in type(distribution).__name__:
        limits = ", ".join(f"{float(value):.4g}" for value in arguments if value is not None)
        return f"{describe_distribution(distribution.base_dist)} truncated at {limits}"
    parts = [f"{float(value):.4g}" for value in arguments if value is not None and np.ndim(value) == 0]
    if not parts and hasattr(distribution, "base_dist"):
        parts = [describe_distribution(distribution.base_dist)]
    return f"{type(distribution).__name__}({', '.join(parts)})"
