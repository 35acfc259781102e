"""What can be read from any learner on one trial: its prediction, its gain, and its own state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from kfjax.models.delta_rule import DeltaRule
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.kalman_filter import KalmanFilter
from kfjax.models.learners import AbstractLearner, Chosen, NoLearning
from kfjax.models.linear_kalman_filter import LinearKalmanFilter

OWN = "state."  # starts the key of each of a learner's own latents, so that none can replace another

_LINEAR = (KalmanFilter, LinearKalmanFilter, GaussianProcess, DeltaRule, NoLearning)


def chosen_mean(learner: AbstractLearner, state: Any, chosen: Chosen) -> Scalar:
    return jnp.sum(jnp.where(chosen, learner.belief(state).mean, 0))


def prediction(learner: AbstractLearner, state: Any, chosen: Chosen) -> Scalar:
    return jnp.sum(jnp.where(chosen, learner.expected_reward(state), 0))


def gain(learner: AbstractLearner, state: Any, chosen: Chosen, reward: Scalar) -> Scalar:
    """How far the chosen arm's mean moves for each unit of prediction error: Δm/(reward − prediction).

    An update that is linear in the reward has this gain even where the error is 0, and its derivative gives
    it. For any other update it is NaN there.
    """

    def updated(reward: Scalar) -> Scalar:
        return chosen_mean(learner, learner.learn(state, chosen, reward), chosen)

    after, derivative = jax.jvp(updated, (reward,), (jnp.ones_like(reward),))
    if type(learner) in _LINEAR:
        return derivative
    before, expected = chosen_mean(learner, state, chosen), prediction(learner, state, chosen)
    error, rounding = reward - expected, 1e-12 * (jnp.abs(reward) + jnp.abs(before) + jnp.abs(after))
    # A derivative of 0 may be the flat part of a step, as when a learner counts wins.
    far = 1 + jnp.abs(reward)
    unmoved = (after == before) & (updated(reward - far) == before) & (updated(reward + far) == before)
    linear = (jnp.abs(after - updated(expected) - derivative * error) <= rounding) & (
        (derivative != 0) | unmoved
    )
    ratio = jnp.where(jnp.abs(error) > rounding, (after - before) / error, jnp.nan)
    return jnp.where(linear, derivative, ratio)


def own_state(learner: AbstractLearner, state: Any, arms: int) -> dict[str, Array]:
    """The arrays of `learner.latents(state)` that are one number or one for each arm, named by their path.

    One that is already reported, as the belief's own mean or variance, is left out, and so is anything but
    real numbers and booleans. Of two whose paths spell one name, the deeper gets the prefix `state_`.
    """
    belief, found = learner.belief(state), {}
    leaves = jax.tree.leaves_with_path(learner.latents(state))
    for path, leaf in sorted(leaves, key=lambda pair: len(pair[0])):
        name = jax.tree_util.keystr(path, simple=True, separator="_")
        fields = [field for field, each in belief._asdict().items() if each is leaf]
        reported = name in fields or (fields and not name.isidentifier())
        if _is_real(leaf) and jnp.shape(leaf) in ((), (arms,)) and not reported:
            while OWN + name in found:
                name = add_prefix(name)
            found[OWN + name] = jnp.asarray(leaf, float)
    return found


def add_prefix(name: str) -> str:
    """The name for a field whose own is taken, or does not start with a letter."""
    return f"state_{name.lstrip('_')}".rstrip("_")


def _is_real(leaf: Any) -> bool:
    """Whether it holds real numbers or booleans, as text and a random key do not."""
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return isinstance(leaf, int | float)
    return any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_))
