"""The chapter's table of three models, and the sampler that makes it."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

from kfjax.inference.diagnosis import sampling
from kfjax.inference.diagnosis.convergence import check_convergence
from kfjax.inference.diagnosis.sampling import run_nuts
from kfjax.utils.progress import bar

Y = np.random.default_rng(0).normal(size=100)


def locations(count, prior):
    total = sample("lambda", prior.expand([count])).sum()
    sample("y", dist.Normal(total, sample("sigma", dist.HalfNormal().mask(False))), obs=Y)


@pytest.mark.slow
def test_the_three_models_show_the_chapters_pattern():
    wide = dist.Normal(0, 10)
    fits = [(2, wide.mask(False)), (2, wide), (1, wide.mask(False))]
    flat, weak, single = runs = [run_nuts(locations, args, warmup=1000, draws=1000) for args in fits]
    assert np.mean(flat.statistics["n_steps"] == 1023) > 0.5
    assert 50 < weak.statistics["n_steps"].mean() < 400
    assert single.statistics["n_steps"].mean() < 10
    tables = [check_convergence(run.draws).table for run in runs]
    assert tables[0].loc["lambda[0]", "r_hat"] > 1.1
    assert max(table["r_hat"].max() for table in tables[1:]) <= 1.01
    error = 10 / np.sqrt(2) / np.sqrt(2 * tables[1].loc["lambda[0]", "ess_bulk"])
    assert weak.draws["lambda"][..., 0].std() == pytest.approx(10 / np.sqrt(2), abs=3 * error)
    for run in runs:
        # With flat priors the sum is Student's t, on n − 2 degrees of freedom.
        assert run.draws["lambda"].sum(axis=-1).std() == pytest.approx(Y.std() / np.sqrt(96), rel=0.06)


@pytest.mark.slow
def test_the_seed_alone_sets_the_draws():
    first, again, other = (
        run_nuts(locations, (1, dist.Normal()), seed=seed, warmup=30, draws=45).draws["sigma"]
        for seed in (0, 0, 1)
    )
    assert first.shape == (4, 45)
    np.testing.assert_array_equal(first, again)
    assert not np.isin(first, other).any()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("chains", [1, 2])
def test_the_bar_counts_every_iteration_in_scoped_float64_and_changes_no_draw(chains, monkeypatch):
    for name in "CI", "PYTEST_XDIST_WORKER":  # NumPyro runs differently when these are set
        monkeypatch.delenv(name, raising=False)
    meters = []
    monkeypatch.setattr(sampling, "bar", lambda *options: meters.append(bar(*options)) or meters[-1])
    shown, hidden = (
        run_nuts(locations, (1, dist.Normal()), chains=chains, warmup=30, draws=45, progress=progress)
        for progress in (True, False)
    )
    assert [meter.n for meter in meters] == [chains * 75, 0]
    assert (shown.draws["lambda"].shape, shown.draws["lambda"].dtype) == ((chains, 45, 1), np.float64)
    np.testing.assert_array_equal(shown.draws["sigma"], hidden.draws["sigma"])
    assert set(shown.statistics) == {"diverging", "energy", "n_steps"}
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_data_with_a_nan_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        run_nuts(
            lambda: sample("y", dist.Normal(sample("mu", dist.Normal()), validate_args=False), obs=np.nan)
        )
