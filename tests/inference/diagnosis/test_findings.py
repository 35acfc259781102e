import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from kfjax.inference.diagnosis.findings import Diagnosis, Finding


def test_a_symmetry_is_drawn_from_its_own_parameters_group_means():
    rows = ["mu_a", "sigma_a", "b[x]", "b[y]", "other"]
    draws = np.random.default_rng(0).normal(size=(1, 20, len(rows)))
    findings = [Finding("weak_ridge", ["a", "b"], "", "")]
    figure = Diagnosis(findings, pd.DataFrame({"contraction": 0.5}, rows), None, draws).plot()
    axes = figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("mu_a", "b[x]")
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), draws[0][:, [0, 2]])
    plt.close(figure)
