"""The example's model selection, against the authors' own."""

import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import kfjax as kf

EXAMPLE = Path(__file__).parents[2] / "examples" / "gershman2018_selection.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "alpha", "protected", "log_likelihood"),
    [
        (
            1,
            [20.1646, 2.9006, 24.1353, 1.7996],
            [0.273, 0, 0.727, 0],
            [-3500.70, -4953.29, -3499.13, -5028.65],
        ),
        (2, [7.9466, 2.7898, 31.6566, 5.6071], [0, 0, 1, 0], [-3012.70, -3194.94, -2851.08, -3467.89]),
    ],
)
def test_the_selection_is_reproduced_from_the_raw_files(shared, experiment, alpha, protected, log_likelihood):
    fits = runpy.run_path(str(EXAMPLE))["fits"](
        shared / "data" / f"gershman2018_exp{experiment}.csv", experiment
    )
    table = kf.compare(fits).table
    assert_allclose(table["log_likelihood"], log_likelihood, atol=0.01)
    assert_allclose(table["alpha"], alpha, atol=0.005)
    assert_allclose(table["protected_exceedance"], protected, atol=0.001)
