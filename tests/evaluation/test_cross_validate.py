import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import kfjax as kf
from kfjax.evaluation.designs import score_first_trials
from kfjax.evaluation.folds import NO_FOLD, assign_folds
from tests import fitted, plain, studies
from tests.evaluation.sticky import GUESS, STICKY, log_probabilities, stays


@pytest.fixture(scope="module")
def blocked(data):
    return kf.read(data.to_frame().eval("block = (trial - 1) // 25"), block="block")


def test_forward_folds_predict_each_stretch_from_all_before_it(data, fits):
    result, stayed = kf.cross_validate(fits["sticky"], method="ml"), stays(data)
    # The first choice of each stretch is judged against an earlier one, which must still have been seen.
    expected = np.hstack(
        [log_probabilities(stayed[:, n : n + 10], stayed[:, :n].mean(axis=1)) for n in range(49, 99, 10)]
    )
    assert result.scheme == "forward"
    assert_allclose(result.log_probability, np.pad(expected, ((0, 0), (50, 0))), atol=1e-4)
    assert_allclose(result.table["held_out"], expected.sum(axis=1), atol=1e-3)
    assert_allclose(result.table["chance"], 50 * np.log(0.5))
    table = kf.compare({"sticky": result, "guess": kf.cross_validate(GUESS, data)}).table
    assert_allclose(table["held_out"], [expected.sum(), expected.size * np.log(0.5)], atol=1e-2)


def test_each_block_is_predicted_from_the_others(data, blocked):
    result = kf.cross_validate(STICKY, blocked, method="ml")
    stayed = np.diff(data.trials().choice.reshape(-1, 4, 25)) == 0
    expected = sum(
        np.log(0.5) + log_probabilities(stayed[:, n], np.delete(stayed, n, 1).mean(axis=(1, 2))).sum(axis=1)
        for n in range(4)
    )
    assert result.scheme == "blocks"
    assert_allclose(result.table["held_out"], expected, atol=1e-3)
    assert result.table["converged"].all()


def test_em_estimates_its_group_without_the_held_out_choices(data):
    result = kf.cross_validate(STICKY, data, method="em", folds=1, starts=8)
    early = kf.fit(STICKY, data.scoring(data.to_frame()["trial"].to_numpy() <= 50), method="em", starts=8)
    rate = 1 / (1 + np.exp(-early.params["perseveration"]))
    assert_allclose(result.log_probability[:, 50:], log_probabilities(stays(data)[:, 49:], rate), atol=1e-9)


def test_the_default_scores_the_posterior_mode_even_where_a_fold_is_predicted_perfectly(data, fits):
    frame = data.to_frame()
    frame.loc[(frame["participant"] == 1) & (frame["trial"] <= 60), "choice"] = 1
    loyal = kf.read(frame)
    stayed = stays(loyal)

    def mode(stays):
        return optimize.brentq(lambda x: stays - 49 * special.expit(x) - x * (1.96 / 1.5) ** 2, -9, 9)

    rate = special.expit([mode(each) for each in stayed[:, :49].sum(axis=1)])
    for result in (
        kf.cross_validate(STICKY, loyal, folds=1),
        kf.cross_validate(fits["sticky"], loyal, folds=1),
    ):
        assert_allclose(result.log_probability[:, 50:], log_probabilities(stayed[:, 49:], rate), atol=1e-3)

    flat = kf.cross_validate(STICKY, loyal, folds=1, method="ml")
    assert list(flat.table.index[flat.table["flat"]]) == list(flat.table.index[flat.table["held_out"].isna()])
    assert list(flat.table.index[flat.table["flat"]]) == [1]
    assert "no held-out score for participant 1" in str(flat) and "Held-out log" not in str(flat)
    assert flat.plot().axes[0].has_data()
    with pytest.raises(ValueError, match="no held-out score for participant 1"):
        kf.compare({"sticky": flat, "guess": kf.cross_validate(GUESS, loyal, folds=1)})


def test_held_out_rewards_do_not_set_the_priors_scale(data, blocked):
    # STICKY learns nothing, so rewards can reach its predictions only through the scale of its prior.
    model = kf.preset("delta-softmax", perseveration=True).fix(**STICKY.fixed)
    for study, folds, held, options in (
        (data, 1, "trial > 50", {}),
        (blocked, 2, "block % 2 == 0", {"block": "block"}),
    ):
        frame = study.to_frame().eval("reward = reward / 20")
        changed = frame.assign(reward=frame["reward"].mask(frame.eval(held), 3 * frame["reward"]))
        one, other = (kf.read(each, **options) for each in (frame, changed))
        expected = kf.cross_validate(model, one, folds=folds, method="map")
        for source in model, kf.fit(model, other):
            found = kf.cross_validate(source, other, folds=folds, method="map")
            assert_allclose(*(each.log_probability[each.fold == 0] for each in (found, expected)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("study", range(3))
def test_a_small_study_of_the_delta_rule_beats_chance_whatever_the_seed(study):
    model, task = kf.preset("delta-softmax"), kf.tasks.restless(arms=2, trials=60)
    truth = {"prior_mean": 50, "learning_rate": 0.4, "inverse_temperature": 0.2}
    data = kf.simulate(model, truth, task, participants=8, seed=study)
    totals = [kf.cross_validate(model, data, seed=seed).table["held_out"].sum() for seed in range(5)]
    assert np.ptp(totals) < 0.01 and min(totals) > 8 * 30 * np.log(0.5)
    by_ml = [kf.cross_validate(model, data, method="ml", seed=seed).table["held_out"] for seed in range(3)]
    assert not (np.ptp(by_ml, axis=0) > 1).any()  # each person's score is the same, or blank


@pytest.mark.slow
def test_a_rule_without_gradients_is_scored_at_its_posterior_mode_whatever_the_seed(x64):
    known = fitted.KNOWN | {"innovation_variance": 8, "lapse": 0.2}
    model = kf.preset("kf-ucb-greedy", lapse=True).fix(**known).resolve(center=50, scale=15)
    data = kf.simulate(model, {"exploration_bonus": 2}, kf.tasks.restless(arms=2, trials=60), participants=4)
    (mean,), (sd,) = model.transform.prior_moments
    grid = mean + sd * np.linspace(-4, 4, 8001)
    log_p = np.asarray(
        jax.vmap(lambda bonus: kf.filter(model, {"exploration_bonus": bonus}, data).log_probability)(grid)
    )
    modes = np.argmax(log_p[..., :30].sum(axis=2) - (grid[:, None] - mean) ** 2 / (2 * sd**2), axis=0)
    for seed in 0, 5:
        found = kf.cross_validate(model, data, folds=1, seed=seed).table["held_out"]
        assert_allclose(found, log_p[modes, np.arange(4), 30:].sum(axis=1), atol=1e-6)


def test_folds_hold_out_only_scored_choices_and_never_fit_the_future():
    data = studies.read(studies.table())
    folds, scored, grid = assign_folds(data, None, 2), data.flat_trials().scored, data.study.grid
    assert_array_equal(grid.sum(folds.fold != NO_FOLD), data.trials().scored.sum(axis=1) // 2)
    assert not np.any(~scored & (folds.fold != NO_FOLD))
    for number in folds.numbers:
        begun = grid.cumsum(folds.fold == number) > 0
        assert not np.any(begun & folds.training(number))


def test_folds_and_shorter_studies_follow_time_where_contexts_interleave(data):
    mixed = kf.read(data.to_frame().eval("pair = trial % 2"), context="pair")
    trial = mixed.to_frame()["trial"]
    assert_array_equal(mixed.study.grid.by_row(assign_folds(mixed, "forward", 1).fold) == 0, trial > 50)
    assert_array_equal(score_first_trials(mixed, 30).study.scored, trial <= 30)


def test_blocks_are_dealt_out_in_turn(blocked):
    assert_array_equal(assign_folds(blocked, "blocks", 3).fold[:100], np.repeat([0, 1, 2, 0], 25))


def test_folds_that_cannot_work_are_refused(data, blocked):
    with pytest.raises(kf.DataError, match="only one block"):
        kf.cross_validate(GUESS, data, scheme="blocks")
    with pytest.raises(ValueError, match="Did you mean 'forward'"):
        kf.cross_validate(GUESS, data, scheme="forwards")
    with pytest.raises(ValueError, match="at least 2"):
        kf.cross_validate(GUESS, blocked, folds=1)
    with pytest.raises(ValueError, match="different folds"):
        kf.compare({n: kf.cross_validate(GUESS, data, folds=n) for n in (2, 3)})


@pytest.mark.slow
def test_a_condition_that_only_the_held_out_block_has_is_refused(blocked):
    with pytest.raises(kf.DataError, match=r"no choice to estimate perseveration\[0\]"):
        kf.cross_validate(STICKY.vary(perseveration="block"), blocked, method="ml")


@pytest.mark.slow
def test_held_out_trials_still_teach_a_kalman_learner():
    known = {name: value for name, value in studies.SOFTMAX.items() if name != "inverse_temperature"}
    model, frame = kf.preset("kf-softmax").fix(**known), studies.table()
    data = studies.read(frame)
    result, rows = kf.cross_validate(model, data, method="map", folds=1), data.positions()
    begun = np.cumsum(result.fold == 0, axis=1)[rows] > 0
    scaled = model.resolve(studies.read(frame.assign(reward=frame["reward"].mask(begun))))
    early = kf.fit(scaled, data.scoring(~begun), method="map").table["inverse_temperature"]
    params = known | {"inverse_temperature": lambda row: early[row["participant"]]}
    steps = plain.everyone(frame, 3, plain.Kalman, plain.softmax, params)
    scores = np.array([step.score for person in steps for step in person])
    assert_allclose(result.log_probability[rows], np.where(result.fold[rows] == 0, scores, 0), atol=1e-9)
