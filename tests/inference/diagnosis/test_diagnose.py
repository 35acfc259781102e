"""The numbers in a diagnosis, against closed forms. Exact draws stand in for the sampler where they can."""

import dataclasses
import gc
import types

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import factor, sample
from numpyro.infer.util import log_density

import kfjax as kf
from kfjax.inference.diagnosis.density import Density
from kfjax.inference.diagnosis.diagnose import diagnose
from kfjax.inference.diagnosis.evidence import Evidence
from kfjax.inference.diagnosis.findings import Finding
from kfjax.inference.diagnosis.priors import classify_priors
from kfjax.inference.diagnosis.random_effects import find_random_effects

RUN = 2, 2000


def weighted_sum():
    a, b, c = (sample(name, dist.Normal(0, sd)) for name, sd in zip("abc", (10, 10, 1), strict=True))
    factor("sum", dist.Normal(a + 2 * b, 0.1).log_prob(0))
    sample("y", dist.Normal(c, 1), obs=2.0)


@pytest.fixture(scope="module")
def evidence():
    precision = np.diag([0.01, 0.01, 2]) + 100 * np.outer([1, 2, 0], [1, 2, 0])
    draws = np.random.default_rng(0).multivariate_normal([0, 0, 1], np.linalg.inv(precision), RUN)
    return Evidence(weighted_sum, dict(zip("abc", np.moveaxis(draws, -1, 0), strict=True)))


@pytest.fixture(scope="module")
def diagnosis(evidence):
    return diagnose(types.SimpleNamespace(_evidence=lambda: evidence))


def test_a_ridge_runs_along_the_null_space(diagnosis):
    (finding,) = diagnosis.findings
    assert (finding.kind, finding.direction) == ("weak_ridge", "a − 0.5·b")
    np.testing.assert_allclose(finding.points, [[1, -0.5]], rtol=1e-6)
    assert "supply 0%" in finding.evidence
    assert not jax.config.jax_enable_x64


def linear(weights, prior_sd):
    """Exact draws of b, given that each row of `weights` times b was measured as 0 ± 1."""
    weights = np.array(weights, float)
    covariance = np.linalg.inv(weights.T @ weights + np.eye(3) / prior_sd**2)
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, (2, 400))

    def model():
        factor("y", -((weights @ sample("b", dist.Normal(0, prior_sd).expand([3]))) ** 2).sum() / 2)

    return Evidence(model, {"b": draws})


@pytest.mark.parametrize(
    ("weights", "prior_sd"), [([[20, 20, 800], [0, 0, 80]], 20), ([[100, 100, 0], [0, 0, 100]], 1)]
)
def test_a_ridge_names_just_its_own_parameters_under_any_prior(weights, prior_sd):
    (finding,) = diagnose(linear(weights, prior_sd)).findings
    assert (finding.kind, finding.direction) == ("weak_ridge", "b[0] − b[1]")


def test_a_ridge_is_measured_even_if_the_chains_stood_still_on_it():
    evidence, rng = linear([[10, 10, 0], [0, 0, 10]], 5), np.random.default_rng(0)
    stuck = rng.normal(0, [0.07, 0.07, 0.1], (2, 400, 3)) + np.multiply.outer([[1], [-1]], [1, -1, 0])
    (finding,) = diagnose(dataclasses.replace(evidence, draws={"b": stuck})).findings
    assert (finding.kind, finding.direction) == ("weak_ridge", "b[0] − b[1]")
    assert "for 35 times its width" in finding.evidence  # an SD of 5/√2, and of 0.1 with the other fixed


def test_a_short_ridge_is_a_note_and_no_finding():
    diagnosis = diagnose(linear([[10, 10, 0], [0, 0, 10]], 1))
    assert not diagnosis.findings
    assert "level along b[0] − b[1]" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("mean", "effects"),
    [
        (lambda z, w, tau: tau.sum() + z + w, set()),
        (lambda z, w, tau: tau[0] ** 0.5 * z + w, {"z"}),
        (lambda z, w, tau: tau[0] * (z + w[::-1]), {"z", "w"}),
        (lambda z, w, tau: (z[:, None] * tau[None]).sum(axis=1) ** 3 + jax.numpy.sin(w), {"z"}),
    ],
)
def test_standard_normal_sites_are_random_effects_only_if_scaled(mean, effects):
    def model():
        z, w = (sample(name, dist.Normal().expand([4])) for name in "zw")
        tau = sample("tau", dist.HalfCauchy().expand([2]))
        sample("y", dist.Normal(mean(z, w, tau), sample("sigma", dist.HalfNormal())), obs=np.arange(4.0))

    with jax.enable_x64(True), np.errstate(all="ignore"):
        density = Density(model, (), {})
        position = np.linspace(0.1, 0.5, density.size)
        priors = classify_priors(density, position)
        assert find_random_effects(density, priors, position, test_scaling=True) == effects


def test_a_product_keeps_its_direction_when_chains_drift_to_extremes():
    def model():
        flat = dist.HalfNormal().mask(False)
        sample("y", dist.Normal(sample("a", flat) * sample("b", flat), 0.1), obs=2.0)

    rng = np.random.default_rng(0)
    a = np.exp(rng.uniform(-450, -350, (2, 100)))
    (finding,) = diagnose(Evidence(model, {"a": a, "b": rng.normal(2, 0.1, a.shape) / a})).findings
    assert (finding.kind, finding.direction) == ("improper_ridge", "log a − log b")


def test_contraction_is_one_minus_the_ratio_of_variances(diagnosis):
    # On the line a + 2b = 0, a keeps 4/5 of its prior variance and b 1/5.
    np.testing.assert_allclose(diagnosis.table["contraction"], [0.2, 0.8, 0.5], atol=0.07)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # Inside ArviZ.
def test_sensitivity_matches_arviz(evidence, diagnosis):
    import xarray as xr
    from arviz_stats import psense

    a, b, c = evidence.draws.values()
    groups = {
        "posterior": evidence.draws,
        "log_prior": {"all": -(a**2 + b**2) / 200 - c**2 / 2},
        "log_likelihood": {"all": -50 * (a + 2 * b) ** 2 - (c - 2) ** 2 / 2},
    }
    axes = "chain", "draw"
    tree = xr.DataTree.from_dict(
        {
            key: xr.Dataset({name: (axes, each) for name, each in group.items()})
            for key, group in groups.items()
        }
    )
    for group in ("prior", "likelihood"):
        theirs = psense(tree, group=group, alphas=(1 / 1.01, 1.01))
        # ArviZ smooths the weights' tails as well.
        np.testing.assert_allclose(
            diagnosis.table[f"{group}_sensitivity"], [theirs[name] for name in "abc"], atol=0.005
        )


def test_a_saved_diagnosis_prints_and_plots_as_before(diagnosis, tmp_path):
    diagnosis.save(tmp_path / "diagnosis")
    loaded = kf.load(tmp_path / "diagnosis")
    assert str(loaded) == str(diagnosis)
    figure = loaded.plot()
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_offsets(), diagnosis.draws[0, :, :2])
    plt.close(figure)


def test_a_mode_that_no_chain_visited_is_found():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(0, 10)) ** 2, 0.1), obs=9.0)

    (finding,) = diagnose(
        Evidence(model, {"x": np.random.default_rng(0).normal(3, 1 / 60, (2, 100))})
    ).findings
    np.testing.assert_allclose(sorted(finding.points["x"]), [-3, 3], atol=1e-3)
    assert "sign alone" in finding.evidence


def test_modes_that_the_chains_visit_are_named_with_their_probabilities():
    centres, weights = np.array([-3.0, 0.0, 0.5]), np.array([0.2, 0.5, 0.3])

    def model():
        x = sample("x", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, 0.02)))
        sample("z", dist.Normal(sample("twin", dist.Normal(x, 0.02)), 1).expand([3]))

    rng = np.random.default_rng(0)
    x = rng.normal(rng.permutation(np.repeat(centres, (weights * 1000).astype(int))), 0.02).reshape(2, -1)
    twin = rng.normal(x, 0.02)
    draws = {"x": x, "twin": twin, "z": rng.normal(twin[..., None], 1, (2, 500, 3))}
    (finding,) = diagnose(Evidence(model, draws, sites=["x", "twin"])).findings
    assert (finding.kind, finding.parameters) == ("multimodal", ["x", "twin"])
    np.testing.assert_allclose(finding.points["x"], [0, 0.5, -3], atol=0.01)
    assert all(f"({weight:.0%})" in finding.evidence for weight in weights)


@pytest.mark.parametrize("as_arguments", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_arrays_that_float32_code_has_traced_are_read_in_float64(as_arguments):
    y, columns = np.linspace(0.1, 1, 6), {"group": np.arange(6) % 2, "x": np.linspace(1, 2.3, 6)}

    def model(y=y, columns=columns):
        slope = sample("slope", dist.Normal().expand([2]))
        sample("y", dist.Normal(slope[columns["group"]] * columns["x"]), obs=y)

    single = jax.jit(lambda slope: log_density(model, (), {}, {"slope": slope})[0])
    single(np.ones(2))
    with jax.enable_x64(True):
        density = Density(model, (y,), {"columns": columns}) if as_arguments else Density(model, (), {})
        gradient = density.gradient(np.zeros(2))
    np.testing.assert_allclose(gradient, np.bincount(columns["group"], y * columns["x"]), rtol=1e-13)
    del density
    gc.collect()
    np.testing.assert_allclose(jax.grad(single)(np.zeros(2)), gradient, rtol=1e-5)


def test_a_chain_stuck_without_mass_is_a_note_and_no_finding():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(3, 1)) ** 2, 0.1), obs=9.0)

    diagnosis = diagnose(
        Evidence(model, {"x": np.random.default_rng(0).normal([[3], [-3]], 1 / 60, (2, 100))})
    )
    assert (diagnosis.findings, len(diagnosis.notes), diagnosis.convergence.ok) == ([], 1, False)
    assert str(diagnosis).startswith("Diagnosis: inconclusive")


def test_density_is_judged_in_natural_units():
    def model():
        sample("idle", dist.Uniform())
        sample("y", dist.Binomial(10, sample("theta", dist.Uniform())), obs=10)
        factor("extra", -0.5 * jax.numpy.log1p(-sample("singular", dist.Uniform())))

    rng = np.random.default_rng(0)
    shapes = {"idle": (1, 1), "theta": (11, 1), "singular": (1, 0.5)}
    draws = {name: rng.beta(*shape, (2, 200)) for name, shape in shapes.items()}
    singularity, idle = diagnose(Evidence(model, draws)).findings
    assert (singularity.kind, singularity.parameters) == ("unbounded_density", ["singular"])
    assert "nears 1 (like 1/distance^0.5)" in singularity.evidence
    assert (idle.kind, idle.parameters) == ("prior_only", ["idle"])


def test_divergences_are_placed_only_if_they_gather_in_a_tail(evidence):
    low = evidence.draws["c"] < np.quantile(evidence.draws["c"], 0.02)
    gathered, scattered = (
        diagnose(dataclasses.replace(evidence, statistics={"diverging": each})) for each in (low, low[::-1])
    )
    assert "gather where c is low" in gathered.notes[0]
    assert not scattered.notes


def test_a_stuck_chain_counts_as_one_divergence(evidence):
    draws = {name: np.array(each) for name, each in evidence.draws.items()}
    diverging = draws["c"] < np.quantile(draws["c"], 0.02)
    stuck = 0, slice(2 * diverging.sum())
    draws["c"][stuck], diverging[stuck] = draws["c"].max(), True
    diagnosis = diagnose(dataclasses.replace(evidence, draws=draws, statistics={"diverging": diverging}))
    assert any("gather where c is low" in note for note in diagnosis.notes)


def test_a_known_fault_replaces_the_findings_on_its_sites():
    evidence, known = linear([[10, 10, 0], [0, 0, 10]], 20), Finding("weak_ridge", ["b"], "Proven.", "")
    assert diagnose(dataclasses.replace(evidence, known=[(known, ["b"])])).findings == [known]


def test_only_the_sites_asked_for_are_reported(evidence):
    diagnosis = diagnose(dataclasses.replace(evidence, sites=["a", "c"]))
    assert (diagnosis.findings, list(diagnosis.table.index)) == ([], ["a", "c"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sites": ["cc"]}, "Did you mean 'c'"),
        ({"draws": {"a": np.zeros(RUN)}}, "need the latent site 'b'"),
        ({"draws": dict.fromkeys("abc", np.zeros((2, 5)))}, "50 draws"),
        ({"model": lambda: sample("k", dist.Poisson(1.0))}, "'k' is discrete"),
        ({"model": lambda: None}, "no latent"),
    ],
)
def test_unusable_evidence_is_refused(evidence, change, words):
    with pytest.raises(ValueError, match=words):
        diagnose(dataclasses.replace(evidence, **change))


def test_bad_calls_are_refused(evidence):
    with pytest.raises(TypeError, match="not a dict"):
        diagnose({})
    with pytest.raises(TypeError, match="no model arguments"):
        diagnose(evidence, 1.0)
    with pytest.raises(ValueError, match="must be positive"):
        diagnose(weighted_sum, chains=0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        diagnose(weighted_sum, target_acceptance=95)
