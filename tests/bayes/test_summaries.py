"""What a posterior's tables show, and what they leave blank."""

import dataclasses
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import kfjax as kf
from kfjax.bayes import quantities
from kfjax.bayes.posterior import Posterior
from kfjax.identifiability.symmetries import Symmetry
from kfjax.inference.diagnosis.convergence import check_convergence

TESTS = Path(__file__).parents[1]
KNOWN = {"prior_mean": 50, "prior_variance": 100, "innovation_variance": 8, "noise_variance": 16}
MODEL = kf.preset("kf-ucb").fix(**KNOWN, inverse_temperature=0.15)


@pytest.fixture(scope="module")
def saved():
    """Nine people in the groups a, b and c, each of whom met the conditions x, y and z."""
    return kf.load(TESTS / "saved/earlier/three_levels.kf")


def invented(saved, model, structure=None, **options):
    """A posterior of this model whose draws are random numbers, which is all that its tables need."""
    hierarchy, rng = kf.numpyro_model(model, saved.data, **options), np.random.default_rng(0)
    joint = hierarchy.joint
    sites = {site.name: rng.uniform(0.1, 1, (2, 20, *site.shape)) for site in joint.group_sites}
    own = {name: rng.uniform(0.1, 1, (2, 20, 9)) for name in joint.names if name not in sites}
    values = quantities.add_derived(joint, hierarchy.model.table, sites | own)
    group = quantities.describe_group(joint, hierarchy.model.table, hierarchy.effects)
    checks = check_convergence(quantities.group_draws(values, group) | {"_": values[joint.names[0]][..., 0]})
    each = check_convergence({f"{n}[{i}]": values[n][..., i] for n in joint.names for i in range(9)}).table
    setting = hierarchy.model, saved.data, hierarchy.pooling, hierarchy.effects
    return Posterior(
        *setting, structure or saved.identifiability, "nuts", 0, 0, values, group, {}, checks, each, ""
    )


def test_a_shift_among_three_levels_is_what_its_row_says(saved):
    table, (x, y, z) = saved.summary(), (saved.values[f"group_exploration_bonus[{each}]"] for each in "xyz")
    second, third = (table.loc[f"mu_exploration_bonus_shift[{each}]"] for each in "yz")
    assert second["meaning"] == "shift in exploration_bonus: y - x"
    assert second["mean"] == pytest.approx(np.mean(y - x))
    assert third["meaning"].endswith("1.15 * (z - the average of x and y)")
    assert third["mean"] == pytest.approx(1.15 * np.mean(z - (x + y) / 2), rel=0.005)
    printed = [line for line in str(saved).splitlines() if "mu_exploration_bonus_shift" in line]
    assert [line.split()[-1] for line in printed] == ["shift", "shift"]


def test_a_contrast_has_a_row_for_each_fixed_level(saved):
    model = MODEL.vary(exploration_bonus="third").fix(**{"exploration_bonus[x]": 0.25})
    posterior = invented(saved, model, effects={"exploration_bonus": "~ group"})
    within = posterior.contrast("exploration_bonus", "third").loc["exploration_bonus"]
    assert within.index.tolist() == ["y − x", "z − x", "z − y"]
    assert within["mean"].iloc[0] == pytest.approx(
        posterior.values["group_exploration_bonus[y]"].mean() - 0.25
    )
    between = posterior.contrast("exploration_bonus", "group")
    fixed = between.loc["exploration_bonus[x]"]
    assert len(between) == 9 and (fixed["mean"] == 0).all() and fixed["meaning"].str.contains("fixed").all()


def test_a_bias_that_varies_is_contrasted_arm_by_arm(saved):
    frame = saved.data.to_frame()
    three = dataclasses.replace(saved, data=kf.read(frame.assign(choice=frame["trial"] // 2 % 3)))
    model = kf.preset("kf-softmax", bias=True).fix(**KNOWN, inverse_temperature=0.15).vary(bias="third")
    posterior = invented(three, model)
    table, values = posterior.contrast("bias"), posterior.values
    assert table.index.get_level_values("parameter").tolist() == ["bias[1]"] * 3 + ["bias[2]"] * 3
    expected = values["group_bias[2][z]"] - values["group_bias[2][x]"]
    assert table.loc[("bias[2]", "z − x"), "mean"] == pytest.approx(expected.mean())
    assert "sigma_bias[2][z]" in str(posterior)


def test_a_contrast_that_a_symmetry_moves_is_blank(saved):
    model = MODEL.vary(exploration_bonus="third")
    idle = Symmetry("no_effect", (name := "exploration_bonus[z]",), name, 0.0, (name,))
    structure = dataclasses.replace(saved.identifiability, symmetries=[idle])
    posterior = invented(saved, model, structure, effects={"exploration_bonus": "~ group"})
    assert posterior.contrast("exploration_bonus", "third")["mean"].isna().tolist() == [False, True, True]
    between = posterior.contrast("exploration_bonus", "group")["probability_positive"]
    assert between.isna().tolist() == [False] * 6 + [True] * 3


@pytest.mark.parametrize("pooling", ["partial", "none", "complete"])
def test_entangled_parameters_are_blank_and_their_combinations_are_shown(saved, pooling):
    """Under softmax, multiplying all three variances by one number changes no probability."""
    structure = kf.load(TESTS / "saved/v1/identifiability.kf")
    variances = ["prior_variance", "innovation_variance", "noise_variance"]
    scaling = dataclasses.replace(
        structure.symmetries[0], parameters=tuple(variances), exponents=dict.fromkeys(variances, 1.0)
    )
    model = kf.preset("kf-softmax").fix(prior_mean=50)
    structure = dataclasses.replace(structure, parameters=model.parameters, symmetries=[scaling])
    posterior = invented(saved, model, structure, pooling=pooling)
    table, ratio = posterior.summary(participants=True), "innovation_variance / noise_variance"
    rows = table.index.get_level_values("parameter")
    tangled = rows.str.contains("variance") & ~rows.str.contains("/")
    assert table.loc[tangled, ["mean", "sd", "median", "lower", "upper"]].isna().all(axis=None)
    assert table.loc[~tangled, ["mean", "r_hat"]].notna().all(axis=None)
    expected = posterior.values["innovation_variance"] / posterior.values["noise_variance"]
    assert table.loc[(ratio, 3), "mean"] == pytest.approx(expected[..., 2].mean())
    if pooling != "none":
        assert table.loc[(ratio, ""), "mean"] == pytest.approx(np.median(expected, axis=-1).mean())
    assert any(line.strip().startswith(f"{ratio}  ") for line in str(posterior).splitlines())
    figure = posterior.plot()
    assert sum(axes.get_visible() for axes in figure.axes) == 3
    plt.close(figure)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::kfjax.ConvergenceWarning")
def test_numbered_groups_are_compared_as_groups_or_as_a_slope():
    """Only group 2 has a higher bonus, by 2."""
    data = kf.read(TESTS / "cases/groups.csv", participant=["group", "id"])

    def contrast(formula):
        effects = {"exploration_bonus": formula}
        posterior = kf.sample(MODEL, data, effects=effects, chains=2, warmup=200, draws=400)
        return posterior.contrast("exploration_bonus").loc["exploration_bonus"]

    with pytest.raises(kf.DataError, match=r"C\(group\).*scale\(group\)"):
        contrast("~ group")
    table = contrast("~ C(group)")
    assert (table["lower"] < [2, 0, -2]).all() and (table["upper"] > [2, 0, -2]).all()
    assert table.loc["2 − 1", "lower"] > 0 and table.loc["2 − 1", "mean"] == pytest.approx(2, abs=0.25)
    assert contrast("~ scale(group)").index.tolist() == ["slope per SD"]
