"""Recovery from a correlated fit, and the power for a reliability or an interaction, against closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kfjax as kf
from kfjax.evaluation import planted, power
from kfjax.evaluation.estimated_population import draw_from_result
from tests.evaluation.sessions import PEOPLE, frame_of, read, true_values
from tests.evaluation.sticky import STICKY, TASK
from tests.inference.test_fitted_population import fitted

PARAMS = {"perseveration": dist.Normal(0, 0.3)}


def table(true, estimate):
    return pd.DataFrame({"parameter": "perseveration", "trials": 100, "true": true, "estimate": estimate})


def test_recovery_draws_from_the_correlated_population_with_its_effects():
    fit = fitted()
    drawn = pd.DataFrame(draw_from_result(fit, 100 * PEOPLE, np.random.default_rng(0)).values)
    controls, patients = drawn[::2], drawn[1::2]
    assert_allclose(patients.mean() - controls.mean(), fit.coefficients["estimate"], atol=0.06)
    assert controls.corr().iloc[0, 1] == pytest.approx(fit.correlations["correlation"].item(), abs=0.03)
    assert_allclose(controls.std(), fit.group["sd"], rtol=0.08)


def test_the_power_for_a_reliability_is_that_of_the_attenuated_correlation():
    rng = np.random.default_rng(0)
    first = rng.normal(size=20_000)
    second = planted.draw_retest({"perseveration": first}, {"perseveration": 0.5}, rng)["perseveration"]
    assert_allclose(np.sort(first), np.sort(second))
    sessions = tuple(table(true, true + 0.5 * rng.normal(size=len(true))) for true in (first, second))
    row = power.estimate_reliability_power(STICKY, sessions, {"perseveration": 0.5}, [50], rng).iloc[0]
    expected = stats.norm.cdf(np.arctanh([0.4, 0.5]) * np.sqrt(47) - 1.96)
    assert_allclose(row[["power", "ceiling"]], expected, atol=0.04)
    limits = np.tanh(np.arctanh(0.4) + np.array([-1.96, 1.96]) / np.sqrt(47)) / 0.8
    assert_allclose(row[["lower", "upper", "naive", "estimable"]], [*limits, 0.4, 1], atol=0.03)


@pytest.mark.slow
def test_a_plan_for_a_reliability_has_independent_sessions_and_is_saved(tmp_path):
    plan = kf.recover_parameters(STICKY, TASK, params=PARAMS, participants=40, reliability=1, group_sizes=20)
    assert 0.4 < plan.power["naive"].item() < 0.85  # 0.09/(0.09 + 4/99) is 0.69
    plan.save(tmp_path / "plan.kf")
    loaded = kf.load(tmp_path / "plan.kf")
    assert "A test–retest study finds a reliability of 1 in perseveration" in " ".join(str(loaded).split())
    plt.close(loaded.plot())


@pytest.mark.slow
def test_the_power_for_an_interaction_is_that_of_a_t_test():
    frame = frame_of(true_values(0))
    design = read(frame.assign(drug=np.where(frame["trial"] % 2, "on", "off")))
    model = STICKY.vary(perseveration="~ drug * C(session)").resolve(design)
    params = dict.fromkeys(model.parameters, 0) | {model.parameters[-1]: dist.Normal(0, 0.5)}
    options = {"params": params, "interaction": {"perseveration": 0.5}, "group_sizes": 30}
    plans = [kf.recover_parameters(model, design, participants=PEOPLE, seed=n, **options) for n in range(10)]
    assert plans[0].power.index.unique("parameter").tolist() == model.parameters[-1:]
    # Each cell has 24.5 choices, each with an information of about 1/4.3.
    sds = np.sqrt(0.25 + np.array([4 * 4.3 / 24.5, 0]))
    expected = stats.nct.sf(stats.t.ppf(0.975, 29), 29, 0.5 * np.sqrt(30) / sds)
    assert_allclose(pd.concat(plan.power for plan in plans)[["power", "ceiling"]].mean(), expected, atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reliability": 1.2}, "correlation above 0 and up to 1"),
        ({"reliability": {"learning_rate": 0.5}}, "fixed in the model"),
        ({"reliability": 0.5, "method": "em"}, "separate fits"),
        ({"reliability": 0.5, "effect": {"perseveration": 1}}, "one to a call"),
        ({"interaction": {"perseveration": 1}}, "vary by a formula"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kf.recover_parameters(STICKY, TASK, params=PARAMS, participants=40, **options)
