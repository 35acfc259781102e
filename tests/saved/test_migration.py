"""A result of format 1 means what it did.

The release that wrote format 1 saved earlier/three_levels.kf, and gave the log priors of its first draws in
earlier/log_priors.json.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import kfjax as kf
from kfjax.bayes.model import assembly

FOLDER = Path(__file__).parent
LOG_PRIORS = json.loads((FOLDER / "earlier/log_priors.json").read_text())


def log_priors(posterior):
    def first(name):
        return posterior.values.get(f"group_{name}", posterior.values[name])[0, 0]

    sites = posterior.numpyro_model.joint.group_sites
    return {site.name: float(site.distribution.log_prob(first(site.name)).sum()) for site in sites}


@pytest.mark.parametrize("name", LOG_PRIORS)
def test_a_posterior_keeps_its_priors_whatever_the_defaults_become(name, tmp_path, monkeypatch, x64):
    monkeypatch.setattr(assembly, "_moments", lambda model, name: (3.0, 7.0))
    posterior = kf.load(FOLDER / name)
    assert log_priors(posterior) == pytest.approx(LOG_PRIORS[name], rel=1e-12)
    posterior.save(tmp_path / "again.kf")
    assert log_priors(kf.load(tmp_path / "again.kf")) == pytest.approx(LOG_PRIORS[name], rel=1e-12)


def test_numbered_groups_that_were_fitted_as_a_slope_are_shown_as_one():
    posterior = kf.load(FOLDER / "earlier/three_levels.kf")
    mu, slope = posterior.values["mu_lapse"], posterior.values["effect_lapse"][..., 0]
    sd = np.std(np.repeat([1, 2, 3], 3), ddof=1)
    expected = 0.5 * (special.expit(mu + sd * slope) - special.expit(mu))
    ((name, row),) = posterior.contrast("lapse").iterrows()
    assert name == ("lapse", "slope per SD") and row["mean"] == pytest.approx(expected.mean())
    assert len(posterior.contrast("inverse_temperature")) == 3


@pytest.mark.parametrize("name", ["fit", "fit_em"])
def test_a_fit_has_its_peaks_in_natural_units_and_knows_its_bounds(name):
    fit = kf.load(FOLDER / f"v1/{name}.kf")
    estimates = fit.table[fit.model.parameters]
    np.testing.assert_array_equal(fit.estimates, estimates)
    known = estimates.notna().to_numpy()
    np.testing.assert_allclose(fit.peaks[:, 0][known], estimates.to_numpy()[known], rtol=1e-9)
    assert fit.on_bound.any(axis=1).tolist() == fit.table["at_bound"].tolist()
    for parameter in fit.model.parameters:
        exactly = estimates[parameter].isin(np.array(fit.model.ranges[parameter][2:4]))
        assert fit.on_bound[parameter][exactly].all()
