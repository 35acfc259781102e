"""The Bayesian model's density, exactly, and its draws, by their distribution."""

import warnings
import zlib

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.util import log_density

import kfjax as kf
from tests.pinned.pins import RECORDING, slow, slow_case
from tests.pinned.studies import UCB, study

VARIED = UCB.vary(exploration_bonus="condition")
HIERARCHIES = {
    "partial": (
        VARIED,
        {"effects": {"exploration_bonus": "~ group + age", "inverse_temperature": "~ group"}},
    ),
    "none": (VARIED, {"pooling": "none"}),
    "complete": (VARIED, {"pooling": "complete"}),
    "own priors": (
        UCB.share("inverse_temperature")
        .prior(inverse_temperature=dist.Gamma(2.0, 10.0))
        .bound(exploration_bonus=(-3, 5))
        .group_prior(sigma_exploration_bonus=dist.Exponential(2.0)),
        {},
    ),
}


@pytest.mark.parametrize("case", [name if name == "partial" else slow_case(name) for name in HIERARCHIES])
def test_density(pin, case, x64):
    model, options = HIERARCHIES[case]
    hierarchy = kf.numpyro_model(model, study(), **options)

    def fixed(site):
        if site["type"] == "sample" and not site["is_observed"]:
            random = np.random.RandomState(zlib.crc32(site["name"].encode()))
            return random.uniform(0.1, 0.5, site["fn"].shape())
        return None

    density, trace = log_density(numpyro.handlers.substitute(hierarchy, substitute_fn=fixed), (), {}, {})
    sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
    pin("density", density)
    pin("sites", {name: site["fn"].log_prob(site["value"]).sum() for name, site in sites.items()})
    pin("derived", {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"})
    pin("printed", str(hierarchy))


def moments(draws):
    """The mean and variance of chains × draws, each with its Monte Carlo error."""
    squares = (draws - draws.mean()) ** 2
    return [[each.mean(), each.std() / np.sqrt(effective_sample_size(each))] for each in (draws, squares)]


def pin_draws(pin, posterior):
    """Each mean and variance is within five Monte Carlo errors of a run ten times as long."""
    tree = posterior.tree.posterior
    pin("sites", {name: list(tree[name].dims) for name in tree.data_vars})
    for name in tree.data_vars:
        draws = np.asarray(tree[name], float)
        draws = draws.reshape(*draws.shape[:2], -1)
        new = np.array([moments(draws[..., place]) for place in range(draws.shape[-1])])
        old = np.array(pin.recorded(name, new.tolist()))
        # The error expected of the short run, so that a sampler that mixes badly cannot excuse itself.
        error = np.hypot(np.clip(new[..., 1], old[..., 1] * 10**0.5, old[..., 1] * 40**0.5), old[..., 1])
        assert (abs(new[..., 0] - old[..., 0]) < 5 * error).all(), f"{name} was\n{old}\nand is\n{new}"


@slow
@pytest.mark.parametrize(
    ("pooling", "effects"), [("partial", {"exploration_bonus": "~ group"}), ("none", None)]
)
def test_sample(pin, pooling, effects):
    draws = 8000 if RECORDING else 800
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kf.ConvergenceWarning)  # a short run may have a divergence
        posterior = kf.sample(
            UCB, study(), pooling=pooling, effects=effects, chains=2, warmup=300, draws=draws
        )
    pin_draws(pin, posterior)
    summary = posterior.summary(participants=True)
    pin("summary", summary[["meaning"]])
    assert set(pin.recorded("summary's columns", list(summary))) <= set(summary)
    if effects:
        contrast = posterior.contrast("exploration_bonus", "group")
        pin("contrast", contrast.drop(columns=contrast.filter(regex="ess|hat|mcse").columns), (0.15, 0.2))
        pin("findings", [each.kind for each in kf.diagnose(posterior).findings])


@slow
def test_diagnose_a_ridge(pin):
    def model(y):
        total = numpyro.sample("a", dist.Normal(0, 10)) + numpyro.sample("b", dist.Normal(0, 10))
        numpyro.sample("idle", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(total, 1), obs=y)

    diagnosis = kf.diagnose(model, np.random.RandomState(0).normal(size=100))
    pin("findings", [[each.kind, each.parameters, each.direction] for each in diagnosis.findings])
    pin("contraction", diagnosis.table[["contraction"]], (0, 0.25))
