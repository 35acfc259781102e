"""What `kf.sample` refuses or warns of before it draws."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist

import kfjax as kf

MODEL = kf.preset("kf-ucb").fix(noise_variance=16)


@pytest.fixture(scope="module")
def data():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(6), 10)
    frame = {
        "participant": person,
        "choice": rng.integers(2, size=60),
        "reward": rng.normal(50, 10, 60),
        "group": np.where(person < 3, "a", "b"),
        "site": np.where(person < 3, "north", "south"),
        "age": np.where(person == 2, np.nan, 20 + person),
        "half": np.arange(60) % 2,
        "lab": "same",
        "day": pd.to_datetime(person, unit="D"),
        "test score": person**2,
        "C": person**2,
    }
    return kf.read(pd.DataFrame(frame))


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("~ group + site", kf.DataError, r"confounded.*group\[T.b\] and site\[T.south\]"),
        ("~ lab", kf.DataError, "confounded"),
        ("~ half", kf.DataError, "changes within participant 0.*model.vary"),
        ("~ age", kf.DataError, "Participant 2 has no value"),
        ("~ gruop", kf.DataError, "Did you mean 'group'"),
        ("y ~ group", ValueError, "no left side"),
        ("~ 0 + group", ValueError, "always in the model"),
        ("~ C(participant)", kf.DataError, "confounded with the spread"),
        ("~ center(gruop)", kf.DataError, "Did you mean 'group'"),
        ("~ (1 | group)", ValueError, r"incorrectly used\.$"),
        ("~ group | site", ValueError, "Join the terms"),
        ("~ I(age +)", ValueError, "Cannot use the formula"),
        ("~ day", kf.DataError, "holds dates"),
    ],
)
def test_a_faulty_design_is_refused(data, formula, error, message):
    with pytest.raises(error, match=message):
        kf.sample(MODEL, data, effects={"exploration_bonus": formula})


@pytest.mark.parametrize("term", ["center(`test score`)", "Q('test score')", "center(I(`test score`))", "C"])
def test_a_formula_finds_its_columns_inside_transforms(data, term):
    effects = kf.numpyro_model(MODEL, data, effects={"prior_mean": f"~ {term}"}).effects["prior_mean"]
    np.testing.assert_allclose(effects.matrix[:, 0], np.arange(6) ** 2 - 55 / 6)


def test_numbered_groups_keep_their_numbers(data):
    numbered = kf.read(data.to_frame().assign(wing=lambda frame: frame["participant"] % 2 + 1))
    effects = kf.numpyro_model(MODEL, numbered, effects={"prior_mean": "~ C(wing)"}).effects
    assert effects["prior_mean"].terms == ["C(wing)[T.2]"]


def test_an_ordered_categorical_sets_the_order_of_a_conditions_levels(data):
    time = pd.Categorical.from_codes(np.arange(60) % 2, ["pre", "post", "never"], ordered=True)
    timed = kf.read(data.to_frame().assign(time=time))
    hierarchy = kf.numpyro_model(MODEL.vary(prior_mean="time"), timed)
    assert "prior_mean[post] − prior_mean[pre] ~" in str(hierarchy)


def test_priors_are_judged_and_printed_by_what_they_wrap(data):
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    half_t = dist.FoldedDistribution(dist.StudentT(3, 0, 2))
    model = MODEL.group_prior(sigma_prior_mean=flat, sigma_exploration_bonus=half_t)
    assert "FoldedDistribution(StudentT(3, 0, 2))" in str(kf.numpyro_model(model, data))


def test_a_condition_that_only_one_group_met_is_confounded_with_it(data):
    with pytest.raises(kf.DataError, match="confounded"):
        kf.sample(MODEL.vary(exploration_bonus="site"), data, effects={"exploration_bonus": "~ group"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "partail"}, "Did you mean 'partial'"),
        ({"effects": {"exploration_bonsu": "~ group"}}, "Did you mean 'exploration_bonus'"),
        ({"effects": {"noise_variance": "~ group"}}, "neither fixed nor shared"),
        ({"effects": {"prior_mean": "~ group"}, "pooling": "none"}, 'pooling="partial"'),
        ({"chains": 0}, "chains"),
        ({"target_acceptance": 95}, "between 0 and 1"),
        ({"method": "gibbs"}, "no method 'gibbs'"),
        ({"draws": 10**9}, "the limit"),
    ],
)
def test_faulty_options_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        kf.sample(MODEL, data, **options)


def test_a_rule_without_a_gradient_is_refused(data):
    with pytest.raises(ValueError, match="no gradient"):
        kf.sample(kf.preset("kf-ucb-greedy", lapse=True), data)


def test_a_symmetry_is_named_before_any_sampling(data):
    # Warnings are errors here, so the call ends at this one.
    with pytest.raises(kf.IdentifiabilityWarning, match=r"noise_variance.*come from their priors"):
        kf.sample(kf.preset("kf-softmax"), data)


NORMAL = dist.Normal(50.0, 5.0)


@pytest.mark.parametrize(
    ("model", "pooling", "message"),
    [
        (MODEL.prior(prior_mean=NORMAL), "partial", r'pooling="none".*group_prior\(mu_prior_mean='),
        (MODEL.vary(prior_mean="half").prior(**{"prior_mean[1]": NORMAL}), "partial", "group_prior"),
        (MODEL.group_prior(effect_prior_mean=NORMAL), "partial", "prior_mean has no effects"),
        (MODEL.group_prior(mu_prior_mean=NORMAL), "none", r'pooling="partial".*model.prior\(prior_mean='),
        (MODEL.group_prior(mu_prior_mean=NORMAL), "complete", "no group distribution"),
        (MODEL.share("prior_mean").group_prior(mu_prior_mean=NORMAL), "partial", "is shared"),
        (
            MODEL.vary(prior_mean="lab").group_prior(mu_prior_mean_shift=NORMAL),
            "partial",
            "no such quantity",
        ),
    ],
)
def test_a_prior_that_would_play_no_part_is_refused(data, model, pooling, message):
    with pytest.raises(ValueError, match=message):
        kf.sample(model, data, pooling=pooling)


def test_fixing_a_parameter_overrules_its_priors(data):
    model = MODEL.prior(prior_mean=NORMAL).group_prior(mu_prior_mean=NORMAL).fix(prior_mean=50)
    assert "prior_mean" not in str(kf.numpyro_model(model, data))


def test_an_improper_prior_cannot_be_drawn_from(data):
    model = MODEL.group_prior(mu_prior_mean=dist.ImproperUniform(dist.constraints.real, (), ()))
    with pytest.raises(ValueError, match="improper prior has no draws"):
        kf.numpyro_model(model, data).prior_draws(2)


def test_a_faulty_group_prior_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'mu_prior_mean'"):
        MODEL.group_prior(mu_prior_meen=dist.Normal(0.0, 1.0))
    with pytest.raises(ValueError, match="HalfNormal"):
        MODEL.group_prior(sigma_prior_mean=dist.Normal(0.0, 1.0))
