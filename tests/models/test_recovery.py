"""Each learner's and each rule's parameters come back from the choices that they gave."""

import numpy as np
import pytest
from scipy import stats

import kfjax as kf

pytestmark = pytest.mark.slow

PEOPLE = 40
KNOWN = {"prior_mean": 50, "prior_variance": 100, "noise_variance": 16}
STABLE = {"prior_mean": 0, "innovation_variance": 0, "noise_variance": 10}
RESTLESS, GRID = kf.tasks.restless(trials=600), kf.tasks.grid(width=4, height=4, blocks=30, trials=10)
DRIFT, TEMPERATURE = {"innovation_variance": (1, 30)}, {"inverse_temperature": (0.1, 0.4)}
BONUS = {"exploration_bonus": (-1, 2)}

CASES = {  # the model, the task, and the range of each free parameter
    "softmax": (
        kf.preset("kf-softmax").fix(**KNOWN),
        kf.tasks.restless(trials=2000),
        {"innovation_variance": (0.2, 10)} | TEMPERATURE,
    ),
    "ucb with every modifier": (
        kf.preset("kf-ucb", lapse=True, perseveration=True, bias=True).fix(**KNOWN, innovation_variance=8),
        kf.tasks.restless(arms=2, trials=3000),
        {"inverse_temperature": (0.15, 0.6), "exploration_bonus": (-1, 2)}
        | {"perseveration": (-4, 8), "bias[2]": (-5, 5), "lapse": (0.02, 0.3)},
    ),
    "thompson": (kf.preset("kf-thompson").fix(**KNOWN), RESTLESS, DRIFT),
    "epsilon-greedy": (
        kf.preset("kf-ucb-greedy", lapse=True).fix(**KNOWN),
        RESTLESS,
        DRIFT | {"exploration_bonus": (0.2, 2), "lapse": (0.02, 0.4)},
    ),
    "mean-stable hybrid": (
        kf.preset("kf-hybrid").fix(**STABLE, prior_variance=100),
        kf.tasks.stationary(blocks=200),
        {"value_weight": (0, 0.3), "directed_weight": (0, 0.3), "random_weight": (0, 1.5)},
    ),
    "decay": (
        kf.preset("daw2006").fix(prior_mean=50, prior_variance=100, innovation_variance=8),
        RESTLESS,
        {"decay": (0.7, 0.98), "decay_center": (35, 60)} | TEMPERATURE,
    ),
    "gaussian process": (
        kf.preset("gp-ucb", positions=GRID.positions).fix(
            prior_mean=0, prior_variance=1, noise_variance=0.01
        ),
        GRID,
        {"length_scale": (0.7, 3), "inverse_temperature": (2, 8)} | BONUS,
    ),
    "delta": (
        kf.preset("delta-softmax").fix(prior_mean=50),
        RESTLESS,
        {"learning_rate": (0.1, 0.9)} | TEMPERATURE,
    ),
}


@pytest.mark.parametrize(("model", "task", "ranges"), CASES.values(), ids=CASES)
def test_parameters_are_recovered(model, task, ranges, x64):
    rng = np.random.default_rng(0)
    truth = {name: rng.uniform(low, high, PEOPLE) for name, (low, high) in ranges.items()}
    data = kf.simulate(model, truth, task)
    table = kf.fit(model, data).table
    correlations = {name: stats.spearmanr(table[name], values).statistic for name, values in truth.items()}
    print({name: round(float(value), 2) for name, value in correlations.items()})
    for name, values in truth.items():
        assert correlations[name] > 0.75
        assert abs(np.median(table[name] - values)) < 0.25 * values.std()
    gained = 2 * (table["log_likelihood"] - np.asarray(kf.log_likelihood(model, truth, data)))
    assert gained.min() > -1e-3
    if model.rule.smooth:  # Wilks' theorem
        assert stats.kstest(gained, stats.chi2(len(truth)).cdf).pvalue > 0.001
