"""Presets, the methods of `Model`, and the defaults that follow the rewards."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import studies
from tests.studies import KALMAN, SOFTMAX, UCB

MODEL = kf.preset("kf-ucb")
GP = ["prior_mean", "prior_variance", "noise_variance", "length_scale", "inverse_temperature"]
FREE = {
    "kf-softmax": [*SOFTMAX],
    "kf-ucb": [*UCB],
    "kf-thompson": [*KALMAN],
    "kf-ucb-greedy": [*KALMAN, "exploration_bonus"],
    "kf-hybrid": [*KALMAN, "value_weight", "directed_weight", "random_weight"],
    "daw2006": [
        "prior_mean",
        "prior_variance",
        "innovation_variance",
        "decay",
        "decay_center",
        "inverse_temperature",
    ],
    "chakroun2020": ["inverse_temperature", "exploration_bonus", "perseveration"],
    "gp-softmax": GP,
    "gp-ucb": [*GP, "exploration_bonus"],
    "delta-softmax": ["prior_mean", "learning_rate", "inverse_temperature"],
    "random": [],
}


def data(factor=1.0, shift=0.0):
    frame = studies.table()
    return studies.read(frame.assign(reward=factor * frame["reward"] + shift))


def limits(model):
    """Each parameter's bounds and typical range."""
    return {name: np.array(each[2:]) for name, each in model.ranges.items()}


@pytest.mark.parametrize("name", FREE)
def test_presets_have_their_parameters(name):
    options = {"positions": [0, 1]} if name.startswith("gp") else {}
    assert kf.preset(name, **options).parameters == FREE[name]


def test_published_presets_have_their_published_values():
    daw, chakroun = kf.preset("daw2006"), kf.preset("chakroun2020")
    assert daw.fixed == {"noise_variance": 16}
    assert not daw.drift_first
    assert not chakroun.drift_first
    means, variances = {"prior_mean": 50, "decay_center": 50}, {"prior_variance": 16, "noise_variance": 16}
    assert chakroun.fixed == means | variances | {"decay": 0.9836, "innovation_variance": 2.8**2}


@pytest.mark.parametrize("option", ["decay", "lapse", "perseveration"])
def test_an_option_is_absent_free_or_fixed(option):
    absent, free, fixed, zero = (kf.preset("kf-ucb", **{option: value}) for value in (False, True, 0.5, 0))
    assert option not in absent.declared
    assert option in free.parameters
    assert (fixed.fixed, zero.fixed) == ({option: 0.5}, {option: 0})


def test_methods_return_new_models():
    before = repr(MODEL)
    changed = MODEL.fix(noise_variance=16).bound(prior_mean=(0, None)).share("prior_variance")
    changed = changed.prior(prior_mean=dist.Normal(0, 2)).vary(exploration_bonus="condition")
    assert repr(MODEL) == before
    assert "noise_variance" not in changed.parameters
    assert changed.free("noise_variance").parameters == MODEL.parameters
    for words in "fixed at 16", "from 0 to the default", "shared", "prior Normal(0, 2)", "by condition":
        assert words in repr(changed)


def test_levels_are_named_once_resolved_and_take_their_own_settings():
    model = (
        kf.preset("kf-softmax", bias=True).fix(**KALMAN).vary(inverse_temperature="condition").resolve(data())
    )
    easy, hard = "inverse_temperature[easy]", "inverse_temperature[hard]"
    assert model.parameters == [easy, hard, "bias[2]", "bias[3]"]
    assert model.fix(**{easy: 1, "bias[3]": 0}).parameters == [hard, "bias[2]"]
    assert model.fix(**{easy: 1}).free("inverse_temperature").parameters == model.parameters
    assert model.fix(inverse_temperature=1, bias=0).parameters == []
    bounded = limits(model.bound(inverse_temperature=(1, 2), **{hard: (3, 4)}))
    assert_allclose([bounded[easy][:2], bounded[hard][:2]], [[1, 2], [3, 4]])


REFUSED = {
    "Did you mean 'kf-ucb'": lambda: kf.preset("kf-ubc"),
    "Did you mean 'lapse'": lambda: kf.preset("kf-ucb", laps=True),
    "no delta-softmax option 'decay'": lambda: kf.preset("delta-softmax", decay=True),
    "needs `positions`": lambda: kf.preset("gp-ucb"),
    "Did you mean 'matern32'": lambda: kf.preset("gp-ucb", positions=[0, 1], kernel="matern3"),
    "Did you mean 'posterior'": lambda: kf.preset("kf-ucb", belief="posteriour"),
    "True or False, not 'no'": lambda: kf.preset("kf-ucb", drift_first="no"),
    "Did you mean 'noise_variance'": lambda: MODEL.fix(noise_var=1),
    "Did you mean 'prior_mean'": lambda: MODEL.free("priormean"),
    "Give a number, kf.per_arm": lambda: MODEL.fix(prior_variance=[10, 0]),
    "Cannot fix prior_mean at '3'": lambda: MODEL.fix(prior_mean="3"),
    "at least 0, not -1": lambda: MODEL.fix(noise_variance=kf.per_arm(1, -1)),
    "finite number, not nan": lambda: MODEL.fix(prior_mean=np.nan),
    "from 0 to 1, not 2": lambda: kf.preset("kf-ucb", lapse=2),
    "lapse has one value for all arms": lambda: kf.preset("kf-ucb", lapse=kf.per_arm(0.1, 0.2)),
    "same bias on every arm": lambda: kf.preset("kf-ucb", bias=0.5),
    "Give one for each": lambda: kf.preset("kf-ucb", bias=True).fix(bias=kf.columns("noise_1")),
    "bias is fixed as a whole": lambda: kf.preset("kf-ucb", bias=kf.per_arm(0, 1)).free("bias[2]"),
    "with a pair": lambda: MODEL.bound(prior_mean=3),
    "must be below the upper": lambda: MODEL.bound(prior_mean=(2, 1)),
    "must be finite. Use a wide one": lambda: MODEL.bound(prior_mean=(0, np.inf)),
    "at least 0, not -2": lambda: MODEL.bound(noise_variance=(-2, 1)),
    "Give both bounds": lambda: MODEL.bound(prior_mean=(1e9, None)).resolve(data()),
    "its prior runs from -inf": lambda: MODEL.prior(noise_variance=dist.Normal()),
    "one continuous number": lambda: MODEL.prior(prior_mean=dist.Poisson(1)),
    "cannot be varied": lambda: MODEL.fix(prior_mean=0).vary(prior_mean="condition"),
    "cannot be shared": lambda: MODEL.fix(prior_mean=0).share("prior_mean"),
    "Name one column": lambda: MODEL.vary(prior_mean=["a", "b"]),
    "Did you mean 'condition'": lambda: MODEL.vary(prior_mean="conditon").resolve(data()),
    "no parameter 'prior_mean.soft.'": lambda: (
        MODEL.vary(prior_mean="condition").fix(**{"prior_mean[soft]": 0}).resolve(data())
    ),
    "is for 2 arms, but the data have 3": lambda: MODEL.fix(prior_mean=kf.per_arm(0, 1)).resolve(data()),
    "Column 'condition'": lambda: MODEL.fix(prior_mean=kf.columns("condition")).resolve(data()),
    "needs data, a task, or both": lambda: MODEL.resolve(center=0),
    "`scale` positive": lambda: MODEL.resolve(center=0, scale=0),
    "Call model.resolve": MODEL.init,
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes_are_refused_with_a_remedy(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize(("factor", "shift"), [(0.01, 0), (1000, 0), (1, -500)])
def test_defaults_follow_the_rewards(factor, shift):
    model = kf.preset("kf-ucb", decay=True, lapse=True, perseveration=True)
    before, after = limits(model.resolve(data())), limits(model.resolve(data(factor, shift)))
    powers = {"prior_mean": 1, "decay_center": 1, "perseveration": 1, "inverse_temperature": -1}
    powers |= {name: 2 for name in before if name.endswith("variance")}
    for name in model.parameters:
        moved = shift * (name in ("prior_mean", "decay_center"))
        assert_allclose(after[name], before[name] * factor ** powers.get(name, 0) + moved, rtol=1e-9)


@pytest.mark.parametrize(
    ("preset", "powers"),
    [
        ("kf-ucb", {"prior_variance": 1, "innovation_variance": 1, "exploration_bonus": -0.5}),
        ("kf-thompson", {}),
    ],
)
def test_defaults_follow_a_fixed_variance_only_under_a_scale_free_rule(preset, powers):
    small = limits(kf.preset(preset).fix(noise_variance=1).resolve(data()))
    large = limits(kf.preset(preset).resolve(data()).fix(noise_variance=1000))
    for name in small:
        assert_allclose(large[name], small[name] * 1000 ** powers.get(name, 0), rtol=1e-12)


def test_defaults_follow_a_variance_from_the_data_whenever_it_was_fixed():
    noise = kf.columns("noise_1", "noise_2", "noise_3")
    expected = limits(MODEL.fix(noise_variance=2).resolve(data()))
    for model in MODEL, MODEL.resolve(data()), MODEL.fix(noise_variance=kf.columns("trial")).resolve(data()):
        np.testing.assert_equal(limits(model.fix(noise_variance=noise).resolve(data())), expected)


def test_a_resolved_model_keeps_its_defaults_for_a_second_group():
    first = MODEL.resolve(data())
    np.testing.assert_equal(limits(first.resolve(data(3, 10))), limits(first))
    given = first.resolve(center=50, scale=10)
    assert_allclose(limits(given)["prior_mean"], [-150, 250, 20, 80])


def test_a_task_can_settle_the_defaults():
    scales = MODEL.resolve(kf.tasks.stationary(mean=30, variance=9, noise_variance=16)).scales
    assert_allclose([scales.center, scales.reward], [30, 5], atol=0.15)


def test_constant_rewards_still_give_a_scale():
    scales = MODEL.resolve(data(0, 7)).scales
    assert (scales.center, scales.reward) == (7, 7)


def test_values_meant_for_other_rewards_are_noticed():
    model = kf.preset("chakroun2020")
    assert not model.off_scale(data(8, 42))
    assert "prior_mean is fixed at 50" in model.off_scale(data(0.1))


def test_defaults_from_other_rewards_are_refused_unless_stated():
    with pytest.raises(ValueError, match=r"were set for rewards .* model\.resolve\(center="):
        kf.fit(MODEL.resolve(data()), data(1000))
    stated = MODEL.resolve(data()).resolve(center=1, scale=2).fix(prior_variance=1).resolve(data())
    assert not stated.off_scale(data(1000))


@pytest.mark.slow
def test_constrain_stays_within_the_bounds_and_unconstrain_undoes_it(x64):
    model = kf.preset("kf-ucb", lapse=True).bound(exploration_bonus=(0, 1)).resolve(data())
    free = model.init(jax.random.key(0), participants=3)
    assert list(free) == model.parameters
    assert len(np.unique(free["lapse"])) == 3
    back = model.unconstrain(model.constrain(free))
    ends = model.constrain(dict.fromkeys(free, np.array([-800, 0, 800.0])))
    for name, (lower, upper, *_) in limits(model).items():
        assert_allclose(back[name], free[name], atol=1e-9)
        assert_allclose(ends[name][::2], [lower, upper], rtol=1e-9, atol=1e-12)
        assert np.isfinite(model.unconstrain(ends)[name]).all()


def test_a_model_without_free_parameters_has_nothing_to_constrain():
    model = kf.preset("random").resolve(data())
    assert model.unconstrain(model.constrain(model.init())) == {}


def test_a_shared_parameter_is_one_number_for_your_own_optimiser():
    model = kf.preset("delta-softmax").fix(prior_mean=0).share("learning_rate").resolve(data())
    start = model.init(jax.random.key(0), participants=3)
    params = model.constrain(start)
    assert jax.tree.map(np.shape, params) == {"learning_rate": (), "inverse_temperature": (3,)}
    repeated = params | {"learning_rate": np.full(3, params["learning_rate"])}
    assert_allclose(
        model.unconstrain(repeated)["learning_rate"], start["learning_rate"], atol=1e-4, strict=True
    )
    with pytest.raises(ValueError, match="learning_rate is shared"):
        model.constrain(start | {"learning_rate": np.arange(3.0)})


def test_a_lapse_that_varies_is_still_fitted():
    assert kf.preset("kf-ucb", lapse=True).vary(lapse="horizon").resolve(kf.tasks.horizon()).fits_lapse


def test_a_users_parameter_with_a_standard_name_can_be_fixed_for_each_arm():
    weight = kf.parameter()

    def weighted(belief, *, value_weight=weight):
        return jax.nn.log_softmax(value_weight * belief.mean)

    assert kf.Model(kf.learners.DeltaRule(), weighted).fix(value_weight=kf.per_arm(1, 2)).n_arms == 2
