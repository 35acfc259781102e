"""Posteriors without pooling, in which some parameters are shared and some people miss a condition."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpyro import distributions as dist

import kfjax as kf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning")]

BASE = kf.preset("delta-softmax").fix(prior_mean=50)
MODEL = BASE.vary(inverse_temperature="half").share("learning_rate")
LEVELS = "inverse_temperature[first]", "inverse_temperature[second]"


@pytest.fixture(scope="module")
def data():
    """Participants 1 and 2 leave before the second half."""
    truth = {"learning_rate": 0.4, "inverse_temperature": 0.05}
    frame = kf.simulate(BASE, truth, kf.tasks.restless(trials=60), participants=4).to_frame()
    frame = frame.assign(half=np.where(frame["trial"] > 30, "second", "first"), left=frame["participant"] < 3)
    return kf.read(frame[~frame["left"] | (frame["half"] == "first")])


@pytest.fixture(scope="module")
def posterior(data):
    return kf.sample(MODEL, data, pooling="none", chains=2, warmup=100, draws=100)


def test_a_contrast_counts_only_those_who_met_both_conditions(posterior):
    first, second = (posterior.values[name][..., 2:] for name in LEVELS)
    assert posterior.contrast("inverse_temperature")["mean"].item() == pytest.approx(np.mean(second - first))


@pytest.mark.parametrize("pooling", ["none", "partial"])
def test_a_contrast_includes_a_fixed_level(data, pooling):
    posterior = kf.sample(MODEL.fix(**{LEVELS[0]: 0.04}), data, pooling=pooling, method="variational")
    values, row = posterior.values, posterior.contrast("inverse_temperature").iloc[0]
    second = values[LEVELS[1]][..., 2:] if pooling == "none" else values[f"group_{LEVELS[1]}"]
    assert row.name == ("inverse_temperature", "second − first")
    assert row["mean"] == pytest.approx(second.mean() - 0.04)


def test_groups_have_no_difference_within_people(data):
    posterior = kf.sample(BASE.vary(inverse_temperature="left"), data, pooling="none", method="variational")
    with pytest.raises(ValueError, match="Nobody met two"):
        posterior.contrast("inverse_temperature")


def test_a_shared_parameter_is_checked_once(posterior):
    assert posterior.convergence.table.index.str.contains("learning_rate").sum() == 1
    rows = posterior.summary()["r_hat"]
    assert rows["learning_rate", 3] == rows["group_learning_rate", ""]


def test_default_plots_show_every_parameter(posterior):
    figure = posterior.plot_trace()
    assert [axes.get_title() for axes in figure.axes if axes.get_title()] == [
        "group_learning_rate",
        *(f"{name}[1]" for name in LEVELS),
    ]
    plt.close(figure)


def test_a_diagnosis_names_participants_by_their_labels(posterior):
    (finding,) = (each for each in kf.diagnose(posterior).findings if each.kind == "prior_only")
    assert finding.parameters == [f"{LEVELS[1]}[1]", f"{LEVELS[1]}[2]"]


def test_many_chains_can_have_a_short_warm_up(data):
    posterior = kf.sample(MODEL, data, pooling="none", chains=31, warmup=9, draws=2)
    assert posterior.values["learning_rate"].shape == (31, 2, 4)


def test_one_participant_is_printed_with_intervals(data):
    posterior = kf.sample(BASE, data.select([3]), pooling="none", method="variational")
    assert "upper" in str(posterior)


def test_a_checkpoint_tells_apart_priors_that_cannot_be_saved(data, tmp_path):
    def run(scale):
        model = BASE.prior(inverse_temperature=dist.FoldedDistribution(dist.StudentT(3, 0, scale)))
        return kf.sample(model, data, pooling="none", method="variational", checkpoint=tmp_path / "run")

    run(1.0)
    with pytest.raises(ValueError, match="differs in its priors"):
        run(2.0)
