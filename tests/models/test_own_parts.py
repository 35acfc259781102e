"""What a model finds out about a user's own rule or learner, and what it refuses."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

import kfjax as kf
from tests import plain, studies

KALMAN = kf.learners.KalmanFilter()


def by_method(belief, *, inverse_temperature):
    return jax.nn.log_softmax(inverse_temperature * belief.mean / belief.variance.sum())


def pair_only(belief, *, inverse_temperature):
    assert len(belief.mean) == 2
    return jax.nn.log_softmax(inverse_temperature * belief.mean)


def wider_thompson(belief, *, factor=kf.parameter("positive", reward=1, variance=-0.5)):
    return jax.nn.log_softmax(belief.mean / (factor * jnp.sqrt(jnp.sum(belief.variance))))


def best_arm(belief, *, epsilon=kf.parameter("unit")):
    best = belief.mean == belief.mean.max()
    return jnp.log((1 - epsilon) * best / best.sum() + epsilon / len(best))


@pytest.mark.parametrize(
    ("rule", "traits"),
    [
        (by_method, (True, False, True, None)),
        (pair_only, (False, True, True, 2)),
        (wider_thompson, (True, True, True, None)),
        (best_arm, (False, True, False, None)),
    ],
)
def test_traits_are_found_by_trial(rule, traits):
    found = kf.Model(KALMAN, rule).rule
    assert (found.needs_variance, found.scale_free, found.smooth, found.n_arms) == traits


class Bare(kf.learners.AbstractLearner):
    def start(self, arms):
        return jnp.zeros(arms)

    def learn(self, state, chosen, reward):
        return state


class Whole(Bare):
    def start(self, arms):
        return jnp.zeros(arms, int)

    def learn(self, state, chosen, reward):
        return state + chosen * reward


class Forgetful(kf.learners.DeltaRule):
    def drift(self, state):
        return state.mean


class OneVariance(Bare):
    def belief(self, state):
        return kf.Belief(state, 1.0)


@pytest.mark.parametrize(
    ("learner", "rule", "message"),
    [
        (KALMAN, lambda belief: jax.nn.softmax(belief.mean), "must sum to 1"),
        (KALMAN, lambda belief, *, heat: belief.mean, "does not say what its argument 'heat' is"),
        (KALMAN, lambda belief, *, prior_mean: kf.rules.random(belief), "Two parts of the model declare"),
        (KALMAN, "softmax", "A rule is a function"),
        (kf.learners.KalmanFilter, kf.rules.softmax, "with the brackets"),
        ("kalman", kf.rules.softmax, "A learner is an AbstractLearner"),
        (Whole(), kf.rules.softmax, r"Whole.learn must return a state like .* int32\[4\], not float32\[4\]"),
        (Forgetful(), kf.rules.softmax, "Forgetful.drift must return a state like"),
        (OneVariance(), kf.rules.ucb, "one variance if any, for each arm"),
        (Bare(), kf.rules.softmax, "must have a kf.Belief as its state"),
    ],
)
def test_faulty_parts_are_refused(learner, rule, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kf.Model(learner, rule)


def test_a_parameter_without_an_annotation_is_refused():
    class Plain(kf.learners.DeltaRule):
        caution = kf.parameter("unit")

    with pytest.raises(TypeError, match=r"`caution: jax.Array = kf.parameter\(\)`"):
        Plain()


def test_a_subclass_of_a_built_in_learner_can_add_a_parameter():
    class Sensitive(kf.learners.KalmanFilter):
        sensitivity: jax.Array = kf.parameter("positive")

        def learn(self, state, chosen, reward):
            return super().learn(state, chosen, self.sensitivity * reward)

    frame, model = studies.table(), kf.Model(Sensitive(), kf.rules.softmax)
    found = kf.log_likelihood(model, studies.SOFTMAX | {"sensitivity": 2}, studies.read(frame))
    doubled = frame.assign(reward=2 * frame["reward"])
    assert_allclose(
        found, plain.log_likelihood(doubled, 3, plain.Kalman, plain.softmax, studies.SOFTMAX), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": "positiv"}, "Did you mean 'positive'"),
        ({"support": "positive", "bounds": (-1, 1)}, "`bounds` must be finite, rising and within"),
        ({"support": "positive", "typical": (0, 1)}, "strictly within"),
        ({"support": "positive", "location": True}, "either sign"),
        ({"support": "unit", "reward": 1}, "has no units"),
    ],
)
def test_faulty_declarations_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kf.parameter(**options)
