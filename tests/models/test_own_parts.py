"""What a model finds out about a user's own rule or learner, and what it refuses."""

import jax
import jax.numpy as jnp
import pytest

import kfjax as kf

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


@pytest.mark.parametrize(
    ("learner", "rule", "message"),
    [
        (KALMAN, lambda belief: jax.nn.softmax(belief.mean), "must sum to 1"),
        (KALMAN, lambda belief, *, heat: belief.mean, "does not say what its argument 'heat' is"),
        (KALMAN, lambda belief, *, prior_mean: kf.rules.random(belief), "Two parts of the model declare"),
        (KALMAN, "softmax", "A rule is a function"),
        (kf.learners.KalmanFilter, kf.rules.softmax, "with the brackets"),
        ("kalman", kf.rules.softmax, "A learner is an AbstractLearner"),
        (Bare(), kf.rules.softmax, "must have a kf.Belief as its state"),
    ],
)
def test_faulty_parts_are_refused(learner, rule, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kf.Model(learner, rule)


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
