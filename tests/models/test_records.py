"""A model comes back from the saved format with every setting, and without running anything."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from examples import own_learner, own_rule
from kfjax.models import records
from kfjax.storage import archive
from tests import studies

NOISE = kf.columns("noise_1", "noise_2", "noise_3")
MODELS = {
    "settings": kf.preset("kf-ucb", decay=0.9, bias=True, lapse=True, drift_first=False, belief="outcome")
    .fix(prior_mean=kf.per_arm(1, 2, 3), noise_variance=NOISE)
    .vary(exploration_bonus="condition")
    .bound(lapse=(None, 0.5))
    .share("inverse_temperature"),
    "positions": kf.preset("gp-ucb", positions=[[0, 1], [1, 1], [3, 0]], kernel="matern32"),
    "delta": kf.preset("delta-softmax"),
    "random": kf.preset("random"),
}


def reloaded(model, folder, /, **options):
    archive.write(folder / "model.kf", model.saved_as, model.to_record())
    return kf.load(folder / "model.kf", **options)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_model_is_the_same_pytree(model, tmp_path):
    model = model.resolve(studies.read(studies.table()))
    found = reloaded(model, tmp_path)
    assert jax.tree.structure(found) == jax.tree.structure(model)
    np.testing.assert_equal(jax.tree.leaves(found), jax.tree.leaves(model))


@pytest.mark.slow
def test_priors_keep_their_density(tmp_path, x64):
    priors = {"prior_mean": dist.StudentT(3, 1, 2), "lapse": dist.Beta(1.5, 9)}
    priors["inverse_temperature"] = dist.TruncatedNormal(0.5, 2, low=0)
    found = reloaded(kf.preset("kf-softmax", lapse=True).prior(**priors), tmp_path).priors
    for name, prior in priors.items():
        assert_allclose(found[name].log_prob(0.3), prior.log_prob(0.3), rtol=1e-12)


def test_a_prior_outside_the_list_must_be_supplied(tmp_path):
    model = kf.preset("kf-softmax").prior(prior_mean=dist.Gumbel(0, 1))
    absent = reloaded(model, tmp_path).priors["prior_mean"]
    assert isinstance(absent, records.AbsentPrior)
    with pytest.raises(ValueError, match="saved with a Gumbel prior"):
        absent.log_prob(0)
    assert reloaded(model, tmp_path, model=model).priors["prior_mean"] is model.priors["prior_mean"]
    for other in dist.Gumbel(0, 2), dist.Normal(0, 1):
        with pytest.raises(ValueError, match="Gumbel prior that differs"):
            reloaded(model, tmp_path, model=model.prior(prior_mean=other))


@pytest.mark.parametrize("model", [own_rule.model, own_learner.model], ids=["rule", "learner"])
def test_own_parts_keep_their_description_and_need_the_right_model(model, tmp_path):
    assert repr(reloaded(model, tmp_path)) == repr(model)
    with pytest.raises(ValueError, match="The saved result needs a model with"):
        reloaded(model, tmp_path, model=kf.preset("kf-ucb"))
