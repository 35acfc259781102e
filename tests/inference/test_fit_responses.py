"""Fits, profiles, checkpoints and saved results of a model with a response time beside the choice."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions

import kfjax as kf

pytestmark = [pytest.mark.slow, pytest.mark.ci]
TRIALS, SD = 80, 0.3
LOG_TIME, SLOWEST = kf.parameter(typical=(-4, 4)), kf.parameter("positive", bounds=(0.1, 2), typical=(0.5, 2))
CHOICES = kf.Model(kf.learners.DeltaRule(), kf.rules.softmax).fix(prior_mean=50)
TASK = kf.tasks.restless(trials=TRIALS)
UNTIMED, GUESSER, SLOW = 1, 2, 3


def with_response(response):
    return kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=response).fix(prior_mean=50)


def timed_model(sd):
    def timed(belief, chosen, *, log_time=LOG_TIME):
        return {"rt": distributions.LogNormal(log_time, sd)}

    return with_response(timed)


MODEL = timed_model(SD)


@functools.cache
def frame():
    """The guesser's times have densities far above 1, and the slow learner's far below."""
    truth = {"learning_rate": 0.6, "inverse_temperature": [0.2, 1e-4, 0.2, 0.2], "log_time": [0, -3, 3, 0]}
    table = kf.simulate(MODEL, truth, TASK).to_frame()[["participant", "trial", "choice", "reward", "rt"]]
    return table.assign(rt=table["rt"].mask(table["participant"] == UNTIMED))


@functools.cache
def fit():
    return kf.fit(MODEL, kf.read(frame()))


def test_only_the_choices_are_compared_with_chance():
    table, alone = fit().table, kf.fit(CHOICES, kf.read(frame())).table
    chance = -TRIALS * np.log(4)
    assert table.loc[GUESSER, "log_likelihood"] > chance > table.loc[SLOW, "log_likelihood"]
    assert table.index[table["flags"].str.contains("no better than chance")].tolist() == [GUESSER]
    assert_allclose(table["choice_log_likelihood"], alone["log_likelihood"], atol=1e-3)
    assert "choice_log_likelihood" not in alone
    text = " ".join(str(fit()).split())
    assert "on 320 choices and their rt" in text
    assert f"{table['choice_log_likelihood'].sum():.2f}, against {4 * chance:.2f} for random choice" in text
    drawn = fit().plot().axes[3].collections[0].get_offsets()[:, 1]
    assert_allclose(drawn, np.sort(np.exp(alone["log_likelihood"] / TRIALS)), atol=1e-4)


def test_someone_without_times_has_no_parameter_for_them():
    row = fit().table.loc[UNTIMED]
    assert "no data: log_time" in row["flags"]
    assert np.isnan(row["log_time"])
    assert fit().table["n_parameters"].tolist() == [2, 3, 3, 3]


def test_the_profile_of_a_mean_log_time_is_the_normal_interval():
    table = kf.profile(fit(), parameters="log_time").table.set_index("participant")
    mean = np.log(frame()["rt"]).groupby(frame()["participant"]).mean()
    assert_allclose(table["lower"], mean - 1.96 * SD / TRIALS**0.5, atol=1e-3)
    assert_allclose(table["upper"], mean + 1.96 * SD / TRIALS**0.5, atol=1e-3)


def test_an_impossible_time_is_not_blamed_on_the_rule():
    def uniform(belief, chosen, *, slowest=SLOWEST):
        return {"rt": distributions.Uniform(jnp.zeros(()), slowest, validate_args=True)}

    times = frame().assign(rt=1.5)
    times.loc[170, "rt"] = 3
    message = (
        "1 participant: wherever the search looked, the response cannot give .* participant 3 on row 170"
    )
    with pytest.warns(UserWarning, match=message):
        failed = kf.fit(with_response(uniform), kf.read(times).select([GUESSER, SLOW]))
    assert failed.table.loc[SLOW, "flags"] == "likelihood is zero"
    assert failed.table["choice_log_likelihood"].isna().tolist() == [False, True]
    assert f"against {-TRIALS * np.log(4):.2f} for random" in " ".join(str(failed).split())
    with pytest.raises(ValueError, match=message) as raised:
        kf.predictive_check(failed, task=TASK)
    assert "lapse" not in str(raised.value)


def test_a_parameter_counts_only_where_a_column_that_reads_it_is_recorded():
    def two(belief, chosen, *, log_time=LOG_TIME, usual_rating=LOG_TIME):
        return {"rt": distributions.LogNormal(log_time, SD), "rating": distributions.Normal(usual_rating)}

    table = frame().assign(rating=0.5, asked=frame()["trial"] % 2)
    table.loc[(table["participant"] == GUESSER) & (table["asked"] == 0), "rating"] = np.nan
    model = with_response(two).fix(learning_rate=0.6, inverse_temperature=0.1).vary(usual_rating="asked")
    found = kf.fit(model, kf.read(table), starts=2).table
    assert found["n_parameters"].tolist() == [2, 2, 3, 3]
    assert "no data: log_time" in found.loc[UNTIMED, "flags"]
    assert "no data: usual_rating[0]" in found.loc[GUESSER, "flags"]


def test_a_checkpoint_knows_the_times_and_the_function_that_describes_them(tmp_path):
    path, later = tmp_path / "run.kf", frame().copy()
    kf.fit(MODEL, kf.read(frame()), checkpoint=path)
    later.loc[len(later) - 1, "rt"] += 1e-6
    with pytest.raises(ValueError, match="differs in its data"):
        kf.fit(MODEL, kf.read(later), checkpoint=path)
    with pytest.raises(ValueError, match="differs in its model"):  # though the first person has no times
        kf.fit(timed_model(0.4), kf.read(frame()), checkpoint=path)


@pytest.mark.parametrize("has_data", [True, False], ids=["fit", "recovery"])
def test_loading_notices_a_changed_response_function(tmp_path, has_data):
    path = tmp_path / "result.kf"
    result = fit() if has_data else kf.recover_parameters(MODEL, task=TASK, participants=6)
    result.save(path)
    assert str(kf.load(path)) == str(kf.load(path, model=MODEL)) == str(result)
    with pytest.raises(ValueError, match="not the one that"):
        kf.load(path, model=timed_model(0.4))
