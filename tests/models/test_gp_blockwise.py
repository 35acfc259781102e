"""A Gaussian process scores whole blocks as it does trial by trial."""

import jax
import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from kfjax.models.likelihood import prepare

POSITIONS = np.arange(7.0)
MODEL = kf.preset("gp-ucb", positions=POSITIONS, lapse=True, perseveration=True)
VALUES = {"prior_mean": 0.3, "prior_variance": 2.0, "noise_variance": 0.2, "length_scale": 1.2}
VALUES |= {"inverse_temperature": 2.0, "exploration_bonus": 0.6, "lapse": 0.1, "perseveration": 0.4}


def study(lengths=(18, 12, 15), block=6):
    rng = np.random.default_rng(0)
    rows = [(who, trial // block, trial % 2) for who, length in enumerate(lengths) for trial in range(length)]
    frame = pd.DataFrame(rows, columns=["participant", "block", "side"])
    frame = frame.assign(choice=rng.integers(1, 8, len(frame)) * 1.0, reward=rng.normal(size=len(frame)))
    frame.loc[[2, 6], ["choice", "reward"]] = np.nan
    frame.loc[[8, 19], "reward"] = np.nan
    return kf.read(frame, block="block", arms=range(1, 8), forced=1)


def prepared(model, data):
    params = {name: VALUES[name.split("[")[0]] for name in model.resolve(data).parameters}
    scan, values, trials = prepare(model, params, data, specialise=True)
    return scan, values, trials.padded()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "model",
    [
        MODEL.vary(exploration_bonus="side"),
        MODEL.fix(noise_variance=kf.per_arm(*POSITIONS / 5), prior_variance=kf.per_arm(*POSITIONS + 1)),
    ],
    ids=["free", "known for each arm, with an arm that has no noise"],
)
def test_values_and_derivatives_match_the_scan(model):
    scan, params, trials = prepared(model, study())
    assert scan.block == 6

    def derivatives(function):
        both = jax.value_and_grad(lambda values: function(values).sum())
        return jax.jit(lambda values: jax.jvp(both, (values,), (values,)))(params)

    found = derivatives(lambda values: scan.log_likelihood(values, trials))
    wanted = derivatives(lambda values: scan.pointwise(values, trials))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def test_other_layouts_and_changing_priors_go_trial_by_trial():
    assert prepared(MODEL, study(block=5))[0].block is None
    assert prepared(MODEL.vary(noise_variance="side"), study())[0].block is None
