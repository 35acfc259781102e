"""`kf.load` refuses a model that has changed, and a file that was edited."""

import dataclasses
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import kfjax as kf
from kfjax.utils.modules import replace

V1 = Path(__file__).parent / "v1"


def weighted(weight):
    """UCB as a user's own rule, in which a weight of 1 gives the built-in one."""

    def rule(belief, *, inverse_temperature, exploration_bonus):
        bound = belief.mean + weight[0] * exploration_bonus * belief.variance**0.5
        return jax.nn.log_softmax(inverse_temperature * bound)

    return kf.Model(kf.learners.KalmanFilter(), rule)


def with_own_rule(name, own):
    saved = kf.load(V1 / f"{name}.kf")
    return dataclasses.replace(saved, model=replace(saved.model, rule=own.rule))


@pytest.mark.parametrize(
    "name",
    [
        "fit",
        "posterior",
        pytest.param("fit_em", marks=pytest.mark.slow),
        pytest.param("cross_validation", marks=pytest.mark.slow),
        pytest.param("parameter_recovery", marks=pytest.mark.slow),
    ],
)
def test_a_rule_whose_constant_has_changed_is_refused(name, tmp_path):
    weight, path = [1.0], tmp_path / "saved.kf"
    own = weighted(weight)
    with_own_rule(name, own).save(path)
    kf.load(path).save(path)  # a copy that was made without the model can still be checked
    assert kf.load(path, model=own).model.rule == own.rule
    weight[0] = 1.05
    with pytest.raises(ValueError, match=r"not the one.*log-likelihood of -.* where -.* was saved"):
        kf.load(path, model=own)


@pytest.mark.slow
def test_the_right_one_of_several_models_is_taken(tmp_path):
    right, wrong = weighted([1.0]), weighted([2.0])
    with_own_rule("fit", right).save(tmp_path / "fit.kf")
    assert kf.load(tmp_path / "fit.kf", model={"a": wrong, "b": right}).model.rule == right.rule


def test_a_rule_alone_is_not_a_model():
    with pytest.raises(TypeError, match=r"must be a kf\.Model"):
        kf.load(V1 / "fit.kf", model=kf.rules.ucb)


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record.pop("table"),
        lambda record: record.update(table=None),
        lambda record: record.update(model="kf-ucb"),
        lambda record: record.update(data=record["identifiability"]),
        lambda record: record["table"]["data"].pop(),
        lambda record: record["model"]["record"].update(fixed=[1]),
        lambda record: record["model"]["record"]["rule"].update(name="other"),
        lambda record: record["model"].update(kind="other"),
    ],
)
def test_an_edited_file_of_format_1_gives_a_clear_error(edit, tmp_path):
    with zipfile.ZipFile(V1 / "fit.kf") as old, zipfile.ZipFile(tmp_path / "fit.kf", "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        edit(manifest["record"])
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "manifest.json" else old.read(name))
    with pytest.raises(ValueError, match=r"fit.kf is.* damaged"):
        kf.load(tmp_path / "fit.kf")


def test_a_posteriors_medians_follow_their_participants(x64):
    posterior = kf.load(V1 / "posterior.kf")
    backwards = kf.read(
        posterior.data.to_frame().sort_values(["participant"], ascending=False, kind="stable")
    )
    expected = kf.log_likelihood(posterior.model, posterior.params, posterior.data)
    order = [posterior.data.participants.index(label) for label in backwards.participants]
    assert order != sorted(order)
    found = kf.log_likelihood(posterior.model, posterior.params, backwards)
    np.testing.assert_allclose(found, np.asarray(expected)[order])
