"""A gain and a loss on one trial survive reading, saving, simulation and replay."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf

MODEL = kf.preset("banditNarm_4par")
PARAMS = {
    "learning_rate_reward": 0.3,
    "learning_rate_punishment": 0.6,
    "reward_sensitivity": 6.0,
    "punishment_sensitivity": 2.0,
}
WINS, LOSSES = [0.8, 0.5, 0.4], [0.6, 0.2, 0.4]
PARTS = {"reward": ["gain", "loss"], "reward_as": "sum"}


def task(**options):
    return kf.tasks.gain_loss(kf.tasks.bernoulli(WINS, **options), kf.tasks.bernoulli(LOSSES))


@pytest.fixture(scope="module")
def simulated():
    return kf.simulate(MODEL, PARAMS, task(), participants=30)


@pytest.fixture(scope="module")
def real(simulated):
    """As a lab would have them: with no schedule."""
    return kf.read(simulated.to_frame().drop(columns="reward"), **PARTS)


def every_arms_parts(data):
    study = data.study
    return np.maximum(study.payoffs, 0) + study.cancelled, np.maximum(-study.payoffs, 0) + study.cancelled


def test_the_task_pays_independent_gains_and_losses(simulated):
    gains, losses = every_arms_parts(simulated)
    assert_allclose([gains.mean(axis=0), losses.mean(axis=0)], [WINS, LOSSES], atol=0.03)
    assert_allclose((gains * losses).mean(axis=0), np.multiply(WINS, LOSSES), atol=0.03)
    frame, chosen = simulated.to_frame(), (np.arange(len(gains)), simulated.study.choice)
    assert_array_equal(frame[["gain", "loss"]], np.column_stack([gains[chosen], -losses[chosen]]))


def test_simulated_people_learned_from_the_parts_that_their_table_has(simulated, real):
    """With huge sensitivities they always take the arm that is best by the recorded history."""
    greedy = PARAMS | {"reward_sensitivity": 6e9, "punishment_sensitivity": 2e9}
    frame = kf.simulate(MODEL, greedy, task(), participants=30).to_frame()
    for _, rows in frame.groupby("participant"):
        values = np.zeros((3, 2))
        for row in rows.itertuples():
            assert values[row.choice - 1].sum() >= values.sum(axis=1).max() - 1e-6
            values *= [0.7, 0.4]
            values[row.choice - 1] += [0.3 * 6 * row.gain, 0.6 * 2 * row.loss]


@pytest.mark.parametrize("feedback", ["partial", "full"])
def test_a_simulated_table_is_read_back_with_both_parts(feedback):
    drawn = task(feedback=feedback).draw(3, 0)
    again, shown = kf.read(drawn.to_frame()), ~np.isnan(drawn.study.shown)
    assert drawn.study.cancelled[shown].any()
    assert_array_equal(again.study.cancelled, np.where(shown, drawn.study.cancelled, np.nan))


def test_the_parts_are_saved(real):
    assert_array_equal(kf.Data.from_record(real.to_record()).trials().cancelled, real.trials().cancelled)
    assert f"together on {(real.to_frame().eval('gain * loss') < 0).sum():,} trials" in repr(real)


def test_parts_are_read_for_the_unchosen_arm_and_from_a_schedule():
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2], "gain": [5, 1], "loss": [2, 4]})
    other = frame.assign(other_gain=[3, 0], other_loss=[3, 1])
    data = kf.read(other, **PARTS, unchosen=["other_gain", "other_loss"])
    assert data.study.cancelled.tolist() == [[2, 3], [0, 1]]
    schedule = {"loss_2": [3, 4], "gain_1": [5, 0], "loss_1": [2, 1], "gain_2": [3, 1]}
    data = kf.read(frame.assign(**schedule), **PARTS, schedule=[*schedule])
    assert data.study.cancelled.tolist() == [[2, 3], [0, 1]]
    assert data.schedule.tolist() == [[[3, 0], [-1, -3]]]


def test_hbayesdm_files_have_losses_of_either_sign():
    frame = pd.DataFrame({"subjID": 1, "choice": [1, 2, 1], "gain": [1, 0, 3], "loss": [-1, 1, 1]})
    assert kf.read(frame).trials().reward.tolist() == [[0, -1, 2]]


def test_a_replay_pays_the_same_parts(simulated, real):
    for design in simulated, kf.tasks.replay(real, payoffs=task()):
        again = kf.simulate(MODEL, PARAMS, design)
        assert_array_equal(every_arms_parts(again), every_arms_parts(simulated))


def test_a_schedule_of_net_payoffs_serves_only_a_model_of_the_net(simulated):
    columns = {f"net_{arm + 1}": simulated.study.payoffs[:, arm] for arm in range(3)}
    data = kf.read(simulated.to_frame().assign(**columns), schedule=[*columns])
    for design in data, kf.tasks.replay(simulated, noise_variance=1):
        with pytest.raises(kf.DataError, match="the schedule does not say when"):
            kf.simulate(MODEL, PARAMS, design)
    assert not {"gain", "loss"} & set(kf.simulate(kf.preset("random"), {}, data).to_frame())


def test_stand_in_payoffs_keep_both_parts(simulated, real):
    drawn = kf.tasks.matched(real).draw(30, 0)
    (gains, losses), shown = every_arms_parts(drawn), ~np.isnan(real.study.shown)
    assert_array_equal([gains[shown], -losses[shown]], real.to_frame()[["gain", "loss"]].T)
    assert set(np.unique([gains, losses])) == {0, 1}
    assert_allclose([gains.mean(axis=0), losses.mean(axis=0)], [WINS, LOSSES], atol=0.07)


@pytest.mark.slow
def test_two_parts_go_through_a_fit_its_file_its_check_and_its_recovery(real, tmp_path):
    kf.fit(MODEL, real).save(tmp_path / "fit.kf")
    fit = kf.load(tmp_path / "fit.kf")
    assert_allclose([np.median(fit.params[name]) for name in PARAMS], [*PARAMS.values()], rtol=0.35)
    assert_allclose(
        kf.log_likelihood(fit.model, fit.params, fit.data), fit.table["log_likelihood"], rtol=1e-4
    )
    assert not kf.predictive_check(fit).table["rejected"].any()
    spread = {name: value * np.linspace(0.3, 1.5, 30) for name, value in PARAMS.items()}
    recovery = kf.recover_parameters(MODEL, real, params=spread, participants=30)
    assert recovery.table.loc["reward_sensitivity", "correlation"] > 0.6
