"""A model in a few lines of text."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from kfjax.models import fixed_values, names

if TYPE_CHECKING:
    from kfjax.models.model import Model


def describe(model: "Model") -> str:
    options = [f'belief="{model.belief}"'] * (model.belief != "predictive")
    options += ["drift_first=False"] * (not model.drift_first)
    title = ", ".join([f"Model: {model.name}", *options])
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(model)):
        return f"{title} (traced)"
    rows = {name: _status(model, name) for name in names.expanded(model)}
    width = max(map(len, rows), default=0)
    lines = [f"  {name:<{width}}  {status}" for name, status in rows.items()]
    lines += [f"  {site} ~ {describe_distribution(prior)}" for site, prior in model.group_priors.items()]
    if model.scales is not None and model.parameters:
        center, scale = model.scales.center, model.scales.reward
        lines.append(f"  Defaults are for rewards with a mean of {center:.4g} and an SD of {scale:.4g}.")
    return "\n".join([title, *lines])


def _status(model: "Model", name: str) -> str:
    if (value := names.setting(model.fixed, name)) is not None:
        return f"fixed at {fixed_values.describe(value)}"
    words = ["shared" if names.is_shared(model, name) else "free"]
    if name in dict(model.varied):
        words.append(f"by {dict(model.varied)[name]}")
    if name in model.ranges:
        lower, upper, low, high = model.ranges[name][2:]
        words.append(f"from {lower:.4g} to {upper:.4g} (typically {low:.3g} to {high:.3g})")
    elif (bounds := names.setting(model.bounds, name)) is not None:
        words.append("from " + " to ".join("the default" if np.isnan(b) else f"{b:.4g}" for b in bounds))
    if (prior := names.setting(model.priors, name)) is not None:
        words.append(f"prior {describe_distribution(prior)}")
    return ", ".join(words)


def describe_distribution(distribution: object) -> str:
    arguments = [getattr(distribution, name, None) for name in getattr(distribution, "arg_constraints", ())]
    if hasattr(distribution, "base_dist") and "Truncated" in type(distribution).__name__:
        limits = ", ".join(f"{float(value):.4g}" for value in arguments if value is not None)
        return f"{describe_distribution(distribution.base_dist)} truncated at {limits}"
    parts = [f"{float(value):.4g}" for value in arguments if value is not None and np.ndim(value) == 0]
    if not parts and hasattr(distribution, "base_dist"):
        parts = [describe_distribution(distribution.base_dist)]
    return f"{type(distribution).__name__}({', '.join(parts)})"
