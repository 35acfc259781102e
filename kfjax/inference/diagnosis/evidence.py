"""What a diagnosis examines: a model, and posterior draws from any sampler."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kfjax.inference.diagnosis.findings import Finding


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """A NumPyro model with draws from its posterior. `kf.diagnose` takes one in place of a model.

    Attributes:
        model: Called as `model(*args, **kwargs)`. Observed sites and factors make up its likelihood.
        draws: Every latent sample site in natural units, chain × draw × its own axes. Others are ignored.
        statistics: Any of the sampler's `diverging`, `energy` and `n_steps`, each chain × draw.
        max_tree_depth: The limit that NUTS ran with, against which `n_steps` is checked.
        sites: The latent sites to report on. The rest are taken for random effects, and integrated out. By
            default all are reported on, and random effects are recognised by their priors.
        ridge_length: How many times longer than wide a ridge must be to count, if only the prior limits it.
        known: Faults that are proven already, each with the sites whose ridges it accounts for.
        labels: For any site, the labels along each of its axes, to name its numbers by in place of 0, 1, ...

    Example:
        >>> from numpyro import distributions, sample
        >>> from kfjax.inference.diagnosis.evidence import Evidence
        >>> draws = {"x": np.random.default_rng(0).normal(size=(2, 200))}
        >>> evidence = Evidence(lambda: sample("x", distributions.Normal()), draws)
        >>> [finding.kind for finding in kf.diagnose(evidence).findings]
        ['prior_only']
    """

    model: Callable[..., Any]
    draws: Mapping[str, Any]
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    statistics: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    max_tree_depth: int = 10
    sites: Sequence[str] | None = None
    ridge_length: float = 20.0
    known: Sequence[tuple[Finding, Sequence[str]]] = ()
    labels: Mapping[str, Sequence[Sequence[Any]]] = dataclasses.field(default_factory=dict)
