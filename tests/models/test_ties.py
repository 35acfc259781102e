"""`model.tie` makes one parameter take another's value. The oracle is the plain loop."""

import numpy as np
import pytest

import kfjax as kf
from kfjax.cli.inputs import build_model
from kfjax.cli.parser import build_parser
from kfjax.models.influence import level_observed
from tests import plain, studies

pytestmark = pytest.mark.usefixtures("x64")

TIED = kf.preset("kf-ucb").tie(prior_variance="noise_variance")
PARAMS = {name: value for name, value in studies.UCB.items() if name != "prior_variance"}


def test_a_chain_of_ties_follows_a_parameter_that_varies():
    frame, noise = studies.table(), {"easy": 0.5, "hard": 2.0}
    model = TIED.tie(innovation_variance="prior_variance").vary(noise_variance="condition")
    params = {name: value for name, value in PARAMS.items() if "variance" not in name}
    found = kf.log_likelihood(
        model, params | {f"noise_variance[{k}]": v for k, v in noise.items()}, studies.read(frame)
    )
    variances = dict.fromkeys(set(studies.UCB) - set(params), lambda row: noise[row["condition"]])
    expected = plain.log_likelihood(frame, 3, plain.Kalman, plain.ucb, params | variances)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def test_fix_and_free_undo_a_tie_and_a_tie_undoes_them():
    assert TIED.parameters == [*PARAMS]
    assert "prior_variance       equal to noise_variance" in repr(TIED)
    assert TIED.free("prior_variance").parameters == [*studies.UCB]
    assert TIED.fix(prior_variance=3).table["prior_variance"].scope == "fixed"
    again = TIED.fix(prior_variance=3).tie(prior_variance="noise_variance")
    assert repr(again) == repr(TIED)


def test_a_weights_variance_can_equal_the_noise_but_a_distance_cannot():
    assert "prior_variance" not in kf.preset("linear-ucb").tie(prior_variance="noise_variance").parameters
    with pytest.raises(ValueError, match="different units"):
        kf.preset("gp-ucb", positions=[0, 1]).tie(length_scale="noise_variance")


def test_a_tie_is_saved():
    loaded = kf.Model.from_record(TIED.to_record(), [])
    assert repr(loaded) == repr(TIED)


def test_a_level_is_observed_through_a_parameter_that_is_tied_to_it():
    """The level is only that of each block's last trial, where the noise variance acts too late."""
    frame = studies.table().assign(forced=False, scored=True, choice=1, on_1=True)
    last = frame.groupby(["participant", "block"]).cumcount(ascending=False) == 0
    data = studies.read(frame.assign(condition=np.where(last, "last", "other")))
    alone = kf.preset("kf-ucb").vary(noise_variance="condition").resolve(data)
    assert not level_observed(alone, data, "noise_variance[last]").any()
    assert level_observed(alone.tie(innovation_variance="noise_variance"), data, "noise_variance[last]").all()


def test_the_command_line_ties():
    arguments = ["simulate", "--model", "kf-ucb", "--tie", "prior_variance=noise_variance"]
    assert repr(build_model(build_parser().parse_args(arguments))) == repr(TIED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.tie(noise_variance="prior_variance"), "tied to itself"),
        (lambda m: m.tie(prior_mean="prior_mean"), "tied to itself"),
        (lambda m: m.tie(prior_mean=3), "use `fix`"),
        (lambda m: m.tie(innovation_variance="noise"), "noise_variance"),
        (lambda m: m.tie(noise_variance="prior_mean"), "lies from 0 to inf"),
        (lambda m: m.tie(inverse_temperature="noise_variance"), "different units"),
        (lambda m: m.bound(prior_variance=(1, 2)), "settings of noise_variance"),
        (lambda m: m.share("prior_variance"), "settings of noise_variance"),
        (lambda m: m.vary(prior_variance="condition"), "settings of noise_variance"),
        (lambda m: m.table.check_given(studies.UCB), "tied to noise_variance in the model"),
        (lambda _: kf.preset("kf-ucb", bias=True).tie(prior_mean="bias"), "whole parameters"),
        (
            lambda _: (
                kf.preset("delta-softmax", lapse=True)
                .tie(lapse="learning_rate")
                .fix(learning_rate=kf.per_arm(0.1, 0.2))
            ),
            "lapse has one value for all arms",
        ),
    ],
)
def test_senseless_ties_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        change(TIED)
