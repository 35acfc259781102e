"""A study with planted effects, and everything that can be read from its posterior."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import kfjax as kf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning")]

PEOPLE = 32
LABELS = [f"${index:03}$" for index in range(PEOPLE)][::-1]
EFFECTS = {"exploration_bonus": "~ group", "inverse_temperature": "~ group + age"}
MODEL = kf.preset("kf-ucb").fix(noise_variance=16, prior_mean=50, prior_variance=100, innovation_variance=8)


def planted(seed, shift):
    """Patients' bonus is higher by 1, and everyone's rises in the second half by about `shift`."""
    rng, patient = np.random.default_rng(seed), np.arange(PEOPLE) % 2
    bonus, change = patient + rng.normal(0, 0.3, PEOPLE), rng.normal(shift, 0.6, PEOPLE)
    task = kf.tasks.restless(arms=3, trials=80)
    flat = kf.simulate(
        MODEL, {"inverse_temperature": 0.2, "exploration_bonus": 0}, task, participants=PEOPLE, seed=seed
    )
    frame = flat.to_frame()
    person, payoffs = (
        frame["participant"] - 1,
        {f"pay{arm}": flat.schedule[..., arm].ravel() for arm in range(3)},
    )
    frame = frame.assign(
        participant=np.array(LABELS)[person],
        group=np.where(patient[person], "patient", "control"),
        age=rng.normal(40, 10, PEOPLE)[person],
        half=np.where(frame["trial"] > 40, "second", "first"),
        **payoffs,
    )
    params = {
        "inverse_temperature": rng.lognormal(np.log(0.2), 0.2, PEOPLE),
        "exploration_bonus[first]": bonus - change / 2,
        "exploration_bonus[second]": bonus + change / 2,
    }
    model = MODEL.vary(exploration_bonus="half")
    data = kf.simulate(model, params, kf.read(frame, schedule=list(payoffs)), seed=seed)
    return kf.sample(model, data, effects=EFFECTS, chains=2, warmup=200, draws=300, seed=seed)


@pytest.fixture(scope="module")
def posterior():
    return planted(0, shift=0.8)


def covers(row, value):
    return row["lower"] < value < row["upper"]


@pytest.mark.ci
def test_planted_effects_are_found_and_null_ones_cover_zero(posterior):
    between = posterior.contrast("exploration_bonus[first]", "group").iloc[0]
    assert between.name == ("exploration_bonus[first]", "patient − control")
    assert between["lower"] > 0 and covers(between, 1)
    within = posterior.contrast("exploration_bonus", "half").iloc[0]
    assert within.name == ("exploration_bonus", "second − first")
    assert within["lower"] > 0 and covers(within, 0.8)
    assert "relative to the fixed" in within["meaning"]
    assert covers(posterior.summary().loc["sigma_exploration_bonus_shift"], 0.6)
    assert covers(posterior.contrast("inverse_temperature", "group").iloc[0], 0)
    assert covers(posterior.contrast("inverse_temperature", "age").iloc[0], 0)


def test_a_null_effect_that_varies_between_people_covers_zero():
    rows = [planted(seed, shift=0).contrast("exploration_bonus", "half").iloc[0] for seed in range(40)]
    assert sum(covers(row, 0) for row in rows) >= 35


@pytest.mark.ci
def test_a_contrast_is_a_difference_of_medians_in_natural_units(posterior):
    draws = posterior.tree.posterior
    effect = draws["effect_inverse_temperature"].sel(inverse_temperature_term="group[T.patient]")
    medians = [np.exp(draws["mu_inverse_temperature"] + side * effect / 2) for side in (1, -1)]
    row = posterior.contrast("inverse_temperature", "GROUP", level=0.8).iloc[0]
    assert row["mean"] == pytest.approx(float((medians[0] - medians[1]).mean()))
    assert row["upper"] == pytest.approx(np.quantile(medians[0] - medians[1], 0.9))
    with pytest.raises(ValueError, match=r"Name the column.*half or group"):
        posterior.contrast("exploration_bonus")
    with pytest.raises(ValueError, match="Nothing divides prior_mean"):
        posterior.contrast("prior_mean")


@pytest.mark.ci
def test_the_tree_has_the_participants_labels_and_suits_arviz(posterior):
    from arviz_stats import rhat

    draws = posterior.tree.posterior["inverse_temperature"]
    assert draws.dims == ("chain", "draw", "participant")
    assert draws["participant"].values.tolist() == posterior.data.participants
    r_hat = rhat(posterior.tree, var_names=["sigma_exploration_bonus"])["sigma_exploration_bonus"]
    assert posterior.summary().loc["sigma_exploration_bonus", "r_hat"] == pytest.approx(float(r_hat))
    assert posterior.tree.sample_stats["diverging"].shape == (2, 300)


@pytest.mark.ci
def test_the_summary_says_whether_a_group_value_is_a_mean_or_a_median(posterior):
    meaning = posterior.summary()["meaning"]
    assert meaning["group_inverse_temperature"] == "group median"
    assert meaning["group_exploration_bonus[first]"] == "group mean and median"
    assert (
        meaning["sigma_inverse_temperature"]
        == "SD between people of log(inverse_temperature), beyond the effects"
    )
    assert (
        "mu_exploration_bonus_shift" in str(posterior)
        and "mu_inverse_temperature" not in str(posterior).split("ran on")[0]
    )
    label = posterior.data.participants[3]
    row = posterior.summary(participants=True).loc["inverse_temperature", label]
    assert row["median"] == pytest.approx(posterior.params["inverse_temperature"][3])


@pytest.mark.ci
def test_pointwise_log_likelihoods_are_those_of_each_draw(posterior, x64):
    params = {name: posterior.values[name][1, 299] for name in posterior.model.parameters}
    expected = np.asarray(kf.filter(posterior.model, params, posterior.data).log_probability)
    trials = posterior.log_likelihood()
    np.testing.assert_allclose(trials[1, 299], expected.ravel(), atol=1e-10)
    assert trials["trial"].values[:3].tolist() == [1, 2, 3]
    np.testing.assert_allclose(posterior.log_likelihood("participant")[1, 299], expected.sum(axis=1))


@pytest.mark.ci
def test_it_is_saved_and_loaded_whole(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.kfjax")
    loaded = kf.load(tmp_path / "posterior.kfjax")
    assert loaded.tree.equals(posterior.tree)
    assert str(loaded) == str(posterior)
    assert loaded.contrast("exploration_bonus", "group").equals(
        posterior.contrast("exploration_bonus", "group")
    )
    assert str(loaded.numpyro_model) == str(posterior.numpyro_model)


@pytest.mark.parametrize(("kind", "panels"), [("forest", 3), ("trace", 11), ("pair", 15), ("prior", 11)])
@pytest.mark.ci
def test_plots_draw(posterior, kind, panels):
    figure = getattr(posterior, f"plot_{kind}")()
    figure.canvas.draw()
    assert sum(axes.get_visible() for axes in figure.axes) == panels
    plt.close(figure)


def test_a_healthy_posterior_has_no_findings(posterior):
    diagnosis = kf.diagnose(posterior)
    assert not diagnosis.findings
    assert set(diagnosis.table.index) <= set(posterior.summary().index)
    assert f"offset_inverse_temperature[{LABELS[0]}]" in diagnosis.convergence.table.index
