"""The structural check and the design, under full feedback and with a further response."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions

import kfjax as kf
from kfjax.identifiability.histories import resample_choices
from tests import fitted

LOCATION, MINIMUM = kf.parameter(), kf.parameter("positive", typical=(0.1, 10))


def slow(test):
    return pytest.mark.slow(pytest.mark.ci(test))


def with_full_feedback(data, *, hide_chosen=False):
    study = data.study
    chosen = np.arange(data.n_arms) == study.choice[:, None]
    reward = np.where(hide_chosen, np.nan, study.reward)
    return kf.Data(study.with_outcomes(study.choice, reward, np.where(chosen, np.nan, study.payoffs)))


@pytest.mark.parametrize("hide_chosen", [False, True])
def test_resampled_histories_show_as_many_arms_and_only_rewards_that_those_arms_showed(hide_chosen):
    data = with_full_feedback(fitted.study(), hide_chosen=hide_chosen)
    trials, _ = resample_choices(fitted.MODEL.resolve(data), data, np.random.default_rng(0))
    assert (trials.n_shown == 4 - hide_chosen).all()
    assert not np.take_along_axis(trials.unchosen_feedback, trials.choice[..., None], axis=2).any()
    assert set(zip(*trials.shown_rewards(), strict=True)) <= set(
        zip(*data.trials().shown_rewards(), strict=True)
    )


@slow
def test_under_full_feedback_all_arms_are_equally_uncertain_so_a_bonus_has_no_effect():
    data = with_full_feedback(fitted.study())
    (symmetry,) = kf.check_identifiability(fitted.MODEL, data).symmetries
    assert (symmetry.kind, symmetry.pivot) == ("no_effect", "exploration_bonus")
    errors = kf.design(fitted.MODEL, fitted.TRUTH, data).table["se"]
    assert np.isinf(errors).tolist() == [False, False, True]


def forecast(belief, chosen):
    mean, variance = jnp.sum(chosen * belief.mean), jnp.sum(chosen * belief.variance)
    return {"forecast": distributions.Normal(mean, jnp.sqrt(variance))}


@slow
def test_a_response_sets_the_scale_of_the_variances_only_if_it_is_recorded():
    model = kf.Model(kf.learners.KalmanFilter(), kf.rules.softmax, response=forecast)
    assert kf.check_identifiability(model).identifiable
    frame = fitted.study().to_frame()[["participant", "trial", "choice", "reward"]]
    assert kf.check_identifiability(model, kf.read(frame.assign(forecast=np.nan))).rank == 4
    one_person = frame.assign(forecast=frame["reward"].where(frame["participant"] == 2))
    assert kf.check_identifiability(model, kf.read(one_person)).identifiable


def shifted_time(belief, chosen, *, minimum=MINIMUM, log_time=LOCATION, offset=LOCATION):
    after_minimum = distributions.transforms.AffineTransform(minimum, 0.01)
    time = distributions.LogNormal(log_time + offset, 0.3)
    return {"rt": distributions.TransformedDistribution(time, after_minimum)}


@slow
@pytest.mark.parametrize("seed", range(3))
def test_a_response_whose_range_depends_on_a_parameter_has_its_rank_at_every_point(seed):
    model = kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=shifted_time).fix(prior_mean=0)
    check = kf.check_identifiability(model, seed=seed)
    assert [each.shifts for each in check.symmetries] == [{"log_time": -1, "offset": 1}]
    assert (check.singular_values > 1e-10).sum() == check.rank == 4


def timed(belief, chosen, *, log_time=LOCATION):
    return {"rt": distributions.LogNormal(log_time, 0.3)}


@slow
def test_a_design_has_the_information_of_a_further_response():
    model = kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=timed).fix(prior_mean=50)
    params = {"learning_rate": 0.5, "inverse_temperature": 0.1, "log_time": -0.5}
    errors = kf.design(model, params, kf.tasks.restless(trials=100)).table["se"]
    assert errors["log_time"] == pytest.approx(0.3 / 100**0.5, rel=0.01)
