"""Likelihoods, gradients, beliefs and default ranges, for each preset and option."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kfjax as kf
from tests.pinned.pins import slow_case
from tests.pinned.studies import UCB, awkward

pytestmark = pytest.mark.usefixtures("x64")


def variance_bonus(belief, *, inverse_temperature, variance_weight=kf.parameter(reward=1, variance=-1)):
    return jax.nn.log_softmax(inverse_temperature * (belief.mean + variance_weight * belief.variance))


class FadingAverage(kf.learners.AbstractLearner):
    prior_mean: jax.Array = kf.parameter(location=True)
    prior_variance: jax.Array = kf.parameter("positive", variance=1)
    memory: jax.Array = kf.parameter("unit")

    def start(self, arms):
        return jnp.zeros(arms), jnp.zeros(arms)

    def drift(self, state):
        return self.memory * state[0], self.memory * state[1]

    def learn(self, state, chosen, reward):
        return state[0] + chosen * reward, state[1] + chosen

    def belief(self, state):
        total, count = state
        return kf.Belief((self.prior_mean + total) / (1 + count), self.prior_variance / (1 + count))


class Saturating(kf.learners.KalmanFilter):
    """A built-in learner's subclass, whose update is not linear in the reward."""

    def learn(self, state, chosen, reward):
        return super().learn(state, chosen, 50 + 10 * jnp.tanh((reward - 50) / 10))


PLACES = np.array([[0.0, 0.0], [1.0, 0.5], [2.5, 0.0]])
NOISE = kf.columns("noise_x", "noise_y", "noise_z")
EVERY_OPTION = {"decay": True, "lapse": True, "perseveration": True, "bias": True}

# Each case is a model and a kind of study.
CASES = {
    "softmax": (lambda: kf.preset("kf-softmax"), "blocks"),
    "ucb, contexts": (lambda: kf.preset("kf-ucb"), "contexts"),
    "ucb, every option": (lambda: kf.preset("kf-ucb", **EVERY_OPTION), "offered"),
    "ucb, outcome": (lambda: kf.preset("kf-ucb", belief="outcome", drift_first=False), "blocks"),
    "thompson": (lambda: kf.preset("kf-thompson"), "offered"),
    "thompson, posterior": (lambda: kf.preset("kf-thompson", belief="posterior", decay=0.9), "two arms"),
    "greedy": (lambda: kf.preset("kf-ucb-greedy", lapse=True), "offered"),
    "hybrid": (lambda: kf.preset("kf-hybrid"), "two arms"),
    "hybrid, certain arms": (
        lambda: kf.preset("kf-hybrid", lapse=0.1).fix(innovation_variance=0, noise_variance=0),
        "two arms",
    ),
    "daw2006": (lambda: kf.preset("daw2006"), "blocks"),
    "chakroun2020": (lambda: kf.preset("chakroun2020"), "contexts"),
    "delta": (lambda: kf.preset("delta-softmax", perseveration=2.0), "blocks"),
    "random": (lambda: kf.preset("random"), "offered"),
    "varied": (
        lambda: (
            kf.preset("kf-ucb", bias=True)
            .vary(bias="condition", exploration_bonus="condition", prior_mean="condition")
            .vary(innovation_variance="block")
            .fix(**{"exploration_bonus[a]": 0})
        ),
        "blocks",
    ),
    "known values": (
        lambda: kf.preset("kf-ucb", bias=kf.per_arm(0, 2, -1)).fix(
            prior_variance=kf.per_arm(100, 10, 0),
            noise_variance=NOISE,
            innovation_variance=kf.columns("drift"),
        ),
        "blocks",
    ),
    "gp, equal blocks": (lambda: kf.preset("gp-ucb", positions=PLACES), "equal blocks"),
    "gp, unequal blocks": (lambda: kf.preset("gp-softmax", positions=PLACES, kernel="matern32"), "blocks"),
    "gp, options": (
        lambda: kf.preset("gp-ucb", positions=PLACES, kernel="matern52", lapse=True, perseveration=True).vary(
            length_scale="condition"
        ),
        "offered",
    ),
    "own rule and learner": (lambda: kf.Model(FadingAverage(), variance_bonus, lapse=True), "offered"),
    "own subclass": (lambda: kf.Model(Saturating(), kf.rules.ucb), "blocks"),
}
QUICK = ["ucb, every option", "varied", "gp, equal blocks"]
TYPICAL = {
    "prior_mean": 45,
    "prior_variance": 80,
    "innovation_variance": 6,
    "noise_variance": 14,
    "decay": 0.8,
    "decay_center": 52,
    "length_scale": 1.2,
    "learning_rate": 0.3,
    "memory": 0.7,
    "inverse_temperature": 0.12,
    "exploration_bonus": 0.7,
    "variance_weight": 0.05,
    "value_weight": 0.04,
    "directed_weight": 0.06,
    "random_weight": 0.0002,
    "lapse": 0.1,
    "perseveration": 3,
    "bias": -2,
}


def values_for(model):
    """Values that differ between people, arms and levels."""
    return {
        name: TYPICAL[name.split("[")[0]] * (1 + sum(name.encode()) % 7 / 100) * np.array([0.9, 1, 1.1])
        for name in model.parameters
    }


@pytest.mark.parametrize("case", [name if name in QUICK else slow_case(name) for name in CASES])
def test_likelihood(pin, case):
    model, data = CASES[case][0](), awkward(CASES[case][1])
    params = values_for(model.resolve(data))

    def total(params):
        each = kf.log_likelihood(model, params, data)
        return each.sum(), each

    gradient, each = jax.jit(jax.grad(total, has_aux=True))(params)
    pin("log_likelihood", each)
    pin("gradient", gradient)
    pin("latents", kf.latents(model, params, data))

    # What the arrays hold beyond a person's last trial is not promised.
    trace = kf.filter(model, params, data)
    lengths = data.to_frame().groupby("participant").size().to_numpy()
    real = np.arange(trace.scored.shape[1]) < lengths[:, None]
    beliefs = {"mean": trace.mean, "variance": trace.variance}
    pin("beliefs", {name: each if each is None else np.asarray(each)[real] for name, each in beliefs.items()})
    pin("trials", {"log_probability": trace.log_probability, "scored": trace.scored})


@pytest.mark.parametrize("case", CASES)
def test_defaults(pin, case):
    model = CASES[case][0]()
    resolved = model.resolve(awkward(CASES[case][1]))
    pin("printed", [str(model), str(resolved)])
    pin("parameters", list(resolved.parameters))
    sides = ["lower", "upper", "typical_lower", "typical_upper"]
    pin("ranges", {name: [getattr(each, side) for side in sides] for name, each in resolved.ranges.items()})


def test_transforms(pin):
    model = kf.preset("kf-ucb", lapse=True).fix(noise_variance=16).bound(exploration_bonus=(0, 5))
    model = model.share("lapse").resolve(center=50, scale=15)
    pin("printed", str(model))
    pin("init", model.init())
    start = model.init(jax.random.key(0), participants=3)
    pin("random init", start)
    pin("constrain", model.constrain(start))
    pin("far out", [model.constrain(dict.fromkeys(model.parameters, x)) for x in (-30.0, 30.0)])
    pin("unconstrain", model.unconstrain({name: float(TYPICAL[name]) for name in model.parameters}))


def test_float32(pin):
    with jax.enable_x64(False):
        each = kf.log_likelihood(UCB, values_for(UCB), awkward())
    assert each.dtype == np.float32
    pin("log_likelihood", each, (1e-5, 0))
