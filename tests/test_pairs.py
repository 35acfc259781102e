"""Every sensible pair of learner and rule goes through every basic verb, and the others are refused."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from examples.own_learner import FadingAverage
from examples.own_rule import variance_bonus
from kfjax.cli.main import main
from tests import plain

POSITIONS = np.array([[0, 0], [1, 0], [1.5, 2]])


class PlainFadingAverage:
    """Weighs the whole history afresh on each trial."""

    def __init__(self, arms, p):
        self.arms, self.now, self.history = arms, 0, []
        self.update(p)

    def update(self, p):
        total, count = np.full(self.arms, p["prior_mean"], float), np.ones(self.arms)
        for time, arm, reward in self.history:
            total[arm] += p["memory"] ** (self.now - time) * reward
            count[arm] += p["memory"] ** (self.now - time)
        self.mean, self.variance = total / count, p["prior_variance"] / count

    def drift(self, p):
        self.now += 1
        self.update(p)

    def learn(self, arm, reward, p):
        self.history.append((self.now, arm, reward))
        self.update(p)
        return self.variance[arm] / p["prior_variance"]


def plain_variance_bonus(mean, variance, p):
    return plain.softmax(mean + p["variance_weight"] * variance, None, p)


def learners(arms):
    """Each learner, its plain twin, its free parameters' values, and the values that are fixed."""
    prior, positions = {"prior_mean": 0, "prior_variance": 4}, POSITIONS[:arms]
    return {
        "kalman": (
            kf.learners.KalmanFilter(decay=True),
            plain.Kalman,
            {"innovation_variance": 0.5},
            prior | {"noise_variance": 1, "decay": 0.9, "decay_center": 0},
        ),
        "gaussian process": (
            kf.learners.GaussianProcess(positions),
            functools.partial(plain.GaussianProcess, positions=positions),
            {"length_scale": 1.0},
            prior | {"noise_variance": 1},
        ),
        "own learner": (FadingAverage(), PlainFadingAverage, {"memory": 0.8}, prior),
        "delta": (kf.learners.DeltaRule(), plain.Delta, {"learning_rate": 0.3}, {"prior_mean": 0}),
        "none": (kf.learners.NoLearning(), PlainNoLearning, {}, {}),
    }


class PlainNoLearning(plain.Delta):
    def __init__(self, arms, p):
        self.mean = np.zeros(arms)

    def learn(self, arm, reward, p):
        return 0


RULES = {
    "softmax": (kf.rules.softmax, plain.softmax, {"inverse_temperature": 1.0}),
    "ucb": (kf.rules.ucb, plain.ucb, {"inverse_temperature": 1.0, "exploration_bonus": 0.7}),
    "greedy": (kf.rules.greedy_ucb, plain.greedy_ucb, {"exploration_bonus": 0.7, "lapse": 0.3}),
    "thompson": (kf.rules.thompson, plain.thompson, {}),
    "hybrid": (
        kf.rules.hybrid,
        plain.hybrid,
        {"value_weight": 0.3, "directed_weight": 0.3, "random_weight": 0.3},
    ),
    "random": (kf.rules.random, plain.random, {}),
    "own rule": (variance_bonus, plain_variance_bonus, {"inverse_temperature": 1.0, "variance_weight": 0.3}),
}
EVERY = [(learner, rule) for learner in learners(3) for rule in RULES]
REFUSED = [pair for pair in EVERY if pair[0] in ("delta", "none") and pair[1] not in ("softmax", "random")]
FAST = [("own learner", "own rule")]


class Pair:
    def __init__(self, learner, rule):
        self.arms = 2 if rule == "hybrid" else 3
        part, self.plain_learner, free, self.fixed = learners(self.arms)[learner]
        function, self.plain_rule, own = RULES[rule]
        self.truth = free | own
        self.model = kf.Model(part, function, lapse="lapse" in own).fix(**self.fixed)
        self.idle = [*self.truth] if learner == "none" or rule == "random" else []

    def steps(self, frame, params):
        """Each participant's trials by the plain loop, under their row of the table `params`."""
        model = self.arms, self.plain_learner, self.plain_rule
        return [
            list(plain.steps(rows, *model, self.fixed | dict(params.loc[person])))
            for person, rows in frame.groupby("participant")
        ]


def totals(people):
    return np.array([sum(step.score for step in person) for person in people])


@pytest.mark.parametrize(
    ("learner", "rule"),
    [
        pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in FAST))
        for pair in EVERY
        if pair not in REFUSED
    ],
)
def test_a_sensible_pair_works_with_every_verb(learner, rule, tmp_path, x64):
    pair = Pair(learner, rule)
    model, task = pair.model, kf.tasks.stationary(arms=pair.arms, blocks=5, variance=4, noise_variance=1)
    data = kf.simulate(model, pair.truth, task, participants=3)
    frame = data.to_frame()

    expected = pair.steps(frame, pd.DataFrame(pair.truth, index=data.participants))
    assert_allclose(kf.log_likelihood(model, pair.truth, data), totals(expected), rtol=1e-7)
    latents, steps = kf.latents(model, pair.truth, data), [step for person in expected for step in person]
    assert_allclose(latents.filter(regex="^mean_"), [step.mean for step in steps], atol=1e-10)
    assert_allclose(latents["gain"], [step.gain for step in steps], atol=1e-10)
    assert_allclose(
        latents.filter(regex="^probability_"), np.exp([s.log_probabilities for s in steps]), atol=1e-6
    )

    structure = kf.check_identifiability(model, data)
    assert structure.entangled == pair.idle
    model = model.fix(**structure.remedy)
    pair.fixed |= structure.remedy

    fit = kf.fit(model, data)
    assert (fit.table["log_likelihood"] >= totals(expected) - 1e-6).all()
    if rule != "thompson":  # on a bound, the plain loop's fixed grid is too coarse
        estimates = pd.DataFrame(dict(fit.params), fit.table.index)  # the table leaves a flat one blank
        assert_allclose(fit.table["log_likelihood"], totals(pair.steps(frame, estimates)), rtol=1e-7)
    assert_allclose(fit.table["log_likelihood"], kf.log_likelihood(model, fit.params, data), rtol=1e-9)

    fit.save(tmp_path / "fit.kfjax")
    own = "own" in learner + rule
    pd.testing.assert_frame_equal(kf.load(tmp_path / "fit.kfjax").table, fit.table)
    pd.testing.assert_frame_equal(
        kf.latents(kf.load(tmp_path / "fit.kfjax", model=model if own else None)), kf.latents(fit)
    )
    if own:
        with pytest.raises(ValueError, match="model=your_model"):
            kf.latents(kf.load(tmp_path / "fit.kfjax"))

    table = by_command_line(f"Pair({learner!r}, {rule!r}).model.fix(**{structure.remedy})", frame, tmp_path)
    assert_allclose(table["log_likelihood"], fit.table["log_likelihood"], rtol=1e-6)


def by_command_line(model, frame, folder):
    frame.to_csv(folder / "choices.csv", index=False)
    (folder / "mine.py").write_text(f"from {__name__} import Pair\n\nmodel = {model}\n")
    options = ["--block", "block", "--model", f"{folder / 'mine.py'}:model", "--out", str(folder / "fit.csv")]
    assert main(["fit", str(folder / "choices.csv"), *options, "--quiet"]) == 0
    return pd.read_csv(folder / "fit.csv")


@pytest.mark.parametrize(("learner", "rule"), REFUSED)
def test_a_rule_that_needs_a_variance_refuses_a_learner_without_one(learner, rule):
    with pytest.raises(ValueError, match=r"needs a variance, and \w+ has none"):
        Pair(learner, rule)


def test_the_hybrid_refuses_more_than_two_arms():
    with pytest.raises(ValueError, match="hybrid needs 2 arms, but GaussianProcess has 3"):
        kf.Model(kf.learners.GaussianProcess(POSITIONS), kf.rules.hybrid)
    with pytest.raises(kf.DataError, match="hybrid is for 2 arms, but the data have 4"):
        kf.fit(kf.preset("kf-hybrid"), kf.tasks.restless().draw(1, 0))


@pytest.mark.parametrize(
    ("preset", "option", "reason"),
    [
        ("delta-softmax", {"belief": "outcome"}, "DeltaRule lacks them"),
        ("random", {"perseveration": True}, "ignores the arms' means"),
        ("random", {"bias": True}, "ignores the arms' means"),
    ],
)
def test_an_option_that_makes_no_sense_is_refused(preset, option, reason):
    with pytest.raises(ValueError, match=reason):
        kf.preset(preset, **option)


@pytest.mark.slow
def test_own_parts_work_with_the_further_verbs():
    pair = Pair("own learner", "own rule")
    model, truth = pair.model, pair.truth
    task = kf.tasks.stationary(arms=3, blocks=20, variance=4, noise_variance=1)
    data = kf.simulate(model, truth, task, participants=6)
    fit = kf.fit(model, data)

    intervals = kf.profile(fit, parameters=["inverse_temperature"]).table
    assert ((intervals["lower"] < 1) & ~(intervals["upper"] < 1)).sum() >= 5
    assert kf.compare({"own": fit, "random": kf.fit(kf.preset("random"), data)}).table["n_best"]["own"] == 6
    assert (kf.cross_validate(fit).table.eval("held_out > chance")).all()
    assert_allclose(kf.fit(model, data, method="em").table[[*truth]].median(), [*truth.values()], atol=0.25)
    posterior = kf.sample(model, data, pooling="complete", chains=2, warmup=200, draws=500).tree.posterior
    for name, value in truth.items():
        assert abs(posterior[name].mean() - value) < 4 * posterior[name].std()
    assert "FadingAverage + variance_bonus" in str(kf.predictive_check(fit, simulations=40))
    assert "variance_weight" in str(kf.recover_parameters(fit, participants=6))
    assert "variance_weight" in str(kf.design(model, truth, task))
