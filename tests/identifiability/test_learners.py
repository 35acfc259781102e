"""What is identifiable in each learner: the HGF's symmetries, and the manual's table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kfjax as kf

HGF = kf.preset("hgf-softmax", binary=True)
THIRD_LEVEL = {"coupling": 1, "prior_phasic_mean": -1, "prior_phasic_variance": -2, "meta_volatility": -2}

MANUAL = (Path(__file__).parents[2] / "docs/identifiability.md").read_text("utf-8")
ROWS = re.findall(
    r"^\| `(\S+)`(?: with `(.*?)`)? \| (\d+) of (\d+) \| [^|]* \|([^|]*)\|$", MANUAL, re.MULTILINE
)


def keywords(text):
    return eval(f"dict({text})")


def test_the_hgf_has_a_scaling_and_a_curved_ridge():
    check = kf.check_identifiability(HGF)
    scaling, ridge = check.symmetries
    assert scaling.exponents == THIRD_LEVEL
    assert (ridge.kind, ridge.parameters) == ("entangled", ("tonic_volatility", "prior_phasic_mean"))
    assert check.remedy == {"coupling": 1, "prior_phasic_mean": 0}


@pytest.mark.slow
def test_the_hgfs_ridge_is_straight_once_the_coupling_is_known():
    (shift,) = kf.check_identifiability(HGF.fix(coupling=0.5)).symmetries
    assert shift.shifts == {"prior_phasic_mean": 1, "tonic_volatility": -0.5}
    (ridge,) = kf.check_identifiability(HGF.fix(prior_phasic_mean=1)).symmetries
    assert (ridge.kind, ridge.pivot, ridge.value) == ("entangled", "coupling", 1)
    assert kf.check_identifiability(HGF.identified()).identifiable


@pytest.mark.slow
def test_a_fit_on_the_ridge_keeps_the_latents_that_the_data_determine():
    model = HGF.fix(prior_mean=0, prior_variance=1, inverse_temperature=2)
    truth = dict.fromkeys(model.parameters, 0.2) | {"tonic_volatility": -2, "coupling": 1}
    data = kf.simulate(model, truth, kf.tasks.reversal(), participants=3)
    with pytest.warns(kf.IdentifiabilityWarning):
        fit = kf.fit(model, data, method="map", starts=2)
    found, everything = kf.latents(fit), kf.latents(fit.model, fit.params, data)
    kept = ["mean_1", "variance_2", "chosen_volatility", "prediction_error"]
    pd.testing.assert_frame_equal(found[kept], everything[kept])
    assert np.isnan(found[["phasic_mean_1", "phasic_variance_1"]]).all(axis=None)


def test_the_manuals_table_has_every_learner():
    options = {"gp-ucb": {"positions": [0, 1]}}
    listed = {type(kf.preset(row[0], **options.get(row[0], {})).learner).__name__ for row in ROWS}
    assert listed == set(kf.learners.__all__) - {"AbstractLearner", "NoLearning"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options", "rank", "size", "remedy"), ROWS)
def test_the_manuals_table_is_right(name, options, rank, size, remedy):
    positions = {"positions": [0, 1, 2.5, 3]} if name.startswith("gp") else {}
    check = kf.check_identifiability(kf.preset(name, **keywords(options), **positions))
    assert (check.rank, len(check.parameters)) == (int(rank), int(size))
    assert check.remedy == keywords(", ".join(re.findall("`(.*?)`", remedy)))
