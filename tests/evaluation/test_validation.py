import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.evaluation.folds import NEVER, plan
from tests import plain, studies
from tests.evaluation.sticky import GUESS, STICKY, log_probabilities, stays


@pytest.fixture(scope="module")
def blocked(data):
    return kf.read(data.to_frame().eval("block = (trial - 1) // 25"), block="block")


def test_forward_folds_predict_each_stretch_from_all_before_it(data, fits):
    result, stayed = kf.cross_validate(fits["sticky"]), stays(data)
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
    result = kf.cross_validate(STICKY, blocked)
    stayed = np.diff(data.trials().choice.reshape(-1, 4, 25)) == 0
    expected = sum(
        np.log(0.5) + log_probabilities(stayed[:, n], np.delete(stayed, n, 1).mean(axis=(1, 2))).sum(axis=1)
        for n in range(4)
    )
    assert result.scheme == "blocks"
    assert_allclose(result.table["held_out"], expected, atol=1e-3)
    assert result.table["converged"].all()


def test_em_estimates_its_group_without_the_held_out_choices(data):
    result = kf.cross_validate(STICKY, data, method="em", folds=1)
    early = kf.fit(STICKY, data.scoring(data.to_frame()["trial"].to_numpy() <= 50), method="em")
    rate = 1 / (1 + np.exp(-early.params["perseveration"]))
    assert_allclose(result.log_probability[:, 50:], log_probabilities(stays(data)[:, 49:], rate), atol=1e-9)


def test_folds_hold_out_only_scored_choices_and_never_fit_the_future():
    data = studies.read(studies.table())
    folds, scored = plan(data, None, 2), data.trials().scored
    assert_array_equal(np.sum(folds.fold != NEVER, axis=1), scored.sum(axis=1) // 2)
    assert not np.any(~scored & (folds.fold != NEVER))
    for number in folds.numbers:
        begun = np.cumsum(folds.fold == number, axis=1) > 0
        assert not np.any(begun & folds.fitted(number))


def test_blocks_are_dealt_out_in_turn(blocked):
    assert_array_equal(plan(blocked, "blocks", 3).fold[0], np.repeat([0, 1, 2, 0], 25))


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
        kf.cross_validate(STICKY.vary(perseveration="block"), blocked)


@pytest.mark.slow
def test_held_out_trials_still_teach_a_kalman_learner():
    known = {name: value for name, value in studies.SOFTMAX.items() if name != "inverse_temperature"}
    model, frame = kf.preset("kf-softmax").fix(**known), studies.table()
    data = studies.read(frame)
    result, rows = kf.cross_validate(model, data, method="map", folds=1), data.positions()
    early = kf.fit(model, data.scoring(result.fold[rows] == NEVER), method="map").table["inverse_temperature"]
    params = known | {"inverse_temperature": lambda row: early[row["participant"]]}
    steps = plain.everyone(frame, 3, plain.Kalman, plain.softmax, params)
    scores = np.array([step.score for person in steps for step in person])
    assert_allclose(result.log_probability[rows], np.where(result.fold[rows] == 0, scores, 0), atol=1e-9)
