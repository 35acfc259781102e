"""On which trials a parameter's value can reach a scored choice."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kfjax.data.trials import Trials
from kfjax.models.learners import AbstractLearner

METHODS = ("start", "drift", "learn", "belief")


def reaching(trials: Trials, methods: set[str]) -> np.ndarray:
    """The trials on which what these methods of a learner compute bears on a scored choice of their block."""
    block = np.cumsum(trials.first).reshape(trials.first.shape)
    position = np.arange(block.size).reshape(block.shape)
    last_scored = np.full(block.max() + 1, -1)
    np.maximum.at(last_scored, block[trials.scored], position[trials.scored])
    ahead = last_scored[block] - position
    by_method = {
        "start": trials.first & (ahead >= 0),
        "drift": ahead >= 0,
        "learn": trials.feedback & (ahead > 0),
        "belief": trials.scored,
    }
    return functools.reduce(np.logical_or, (by_method[each] for each in methods), np.zeros(block.shape, bool))


def methods_reading(learner_with: Callable[[Any], AbstractLearner], arms: int) -> set[str]:
    """The methods that read a parameter, given the learner as a function of that parameter's value."""
    state = jax.eval_shape(lambda value: learner_with(value).start(arms), 1.0)
    calls = {
        "start": lambda value, _: learner_with(value).start(arms),
        "drift": lambda value, state: learner_with(value).drift(state),
        "learn": lambda value, state: learner_with(value).learn(state, jnp.arange(arms) == 0, jnp.ones(())),
        "belief": lambda value, state: learner_with(value).belief(state),
    }
    return {method for method, call in calls.items() if _reads_first(jax.make_jaxpr(call)(1.0, state).jaxpr)}


def _reads_first(jaxpr: Any) -> bool:
    used = [*jaxpr.outvars, *(each for equation in jaxpr.eqns for each in equation.invars)]
    return any(each is jaxpr.invars[0] for each in used)
