"""The interface of a learner: how beliefs about the arms start, drift and change with a reward."""

import abc
import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Scalar

from kfjax.data.data import Data
from kfjax.data.trials import Outcome
from kfjax.models.parameters import Parameter

Chosen = Bool[Array, " arms"]

_MOST_ARMS_UNROLLED = 4


class Belief(NamedTuple):
    """What a rule sees of a learner's state.

    Args:
        mean: Each arm's expected payoff.
        variance: The variance of each arm's mean, or None if the learner has none.

    Example:
        >>> kf.Belief(np.zeros(2), np.array([4.0, 0.0])).sd.tolist()
        [2.0, 0.0]
    """

    mean: Float[Array, " arms"]
    variance: Any = None

    @property
    def sd(self) -> Float[Array, " arms"]:
        """√variance, with a finite gradient where the variance is 0."""
        return safe_sqrt(self.variance)


def safe_sqrt(variance: Array) -> Array:
    certain = variance <= 0  # false for NaN, which must stay NaN
    return jnp.where(certain, 0, jnp.sqrt(jnp.where(certain, 1, variance)))


class AbstractLearner(eqx.Module):
    """The interface of a learner. Fields whose default is `kf.parameter(...)` are its parameters.

    Its state is any pytree of arrays. Only `start` and `learn` must be written.

    Example:
        >>> class LastReward(kf.learners.AbstractLearner):
        ...     prior_mean: jax.Array = kf.parameter(location=True)
        ...     def start(self, arms):
        ...         return kf.Belief(jnp.full(arms, self.prior_mean))
        ...     def learn(self, state, chosen, reward):
        ...         return kf.Belief(jnp.where(chosen, reward, state.mean))
        >>> kf.Model(LastReward(), kf.rules.softmax).parameters
        ['prior_mean', 'inverse_temperature']
    """

    failure: ClassVar[str] = "Its state is not valid."  # what messages say where `valid` is false

    def __check_init__(self) -> None:
        fields = {field.name for field in dataclasses.fields(self)}
        for name in dir(type(self)):
            if not isinstance(declared := getattr(type(self), name), Parameter):
                continue
            if name not in fields:
                raise TypeError(
                    f"Annotate {self.name}'s parameter, as in `{name}: jax.Array = kf.parameter()`."
                )
            if name not in vars(self):  # an inherited `__init__` knows nothing of a subclass's parameters
                object.__setattr__(self, name, declared)

    @abc.abstractmethod
    def start(self, arms: int) -> Any:
        """The state at the start of each block."""

    @abc.abstractmethod
    def learn(self, state: Any, chosen: Chosen, reward: Scalar) -> Any:
        """The state after the one-hot `chosen` arm has paid `reward`.

        Under full feedback it is called for each arm that was shown, with that arm as `chosen`.
        """

    def learn_unchosen(self, state: Any, arm: Chosen, reward: Scalar) -> Any:
        """The state after an arm that was not chosen has shown `reward`: by default, as if chosen."""
        return self.learn(state, arm, reward)

    def forget_unseen(self, state: Any, seen: Chosen) -> Any:
        """The state at the end of a trial on which only the arms that were `seen` have learned."""
        return state

    def learn_trial(self, state: Any, chosen: Chosen, outcome: Outcome) -> Any:
        """The state after all that a trial showed. The chosen arm learns first, then the others in order."""
        arms, rewards, shown = len(chosen), outcome.unchosen_reward, outcome.unchosen_feedback
        state = select(outcome.feedback, self.learn(state, chosen, outcome.reward), state)

        def learn(arm: Any, state: Any) -> Any:
            assert rewards is not None and shown is not None
            return select(shown[arm], self.learn_unchosen(state, one_hot(arm, arms), rewards[arm]), state)

        if shown is not None and arms > _MOST_ARMS_UNROLLED:
            state = jax.lax.fori_loop(0, arms, learn, state)
        elif shown is not None:
            for arm in range(arms):
                state = learn(arm, state)
        return self.forget_unseen(state, outcome.seen(chosen))

    def drift(self, state: Any) -> Any:
        """The state after one trial's passage of time."""
        return state

    def belief(self, state: Any) -> Belief:
        """What the rule sees of the state."""
        return state

    def latents(self, state: Any) -> Any:
        """What `kf.latents` reports beside the belief: a pytree whose fields' names become columns."""
        return state

    def valid(self, state: Any) -> Bool[Array, ""] | None:
        """Whether the state still describes a belief, or None if it always does.

        A response made in a state that does not has the likelihood 0. Keep that state's numbers finite.
        """
        return None

    @property
    def needs_binary_rewards(self) -> bool:
        """Whether it can learn only from rewards of 0 and 1, so that others are refused."""
        return False

    @property
    def in_logits(self) -> bool:
        """Whether the belief is about the log-odds of a reward, and so not in the rewards' unit."""
        return False

    @property
    def has_normal_beliefs(self) -> bool:
        """Whether the belief's mean and variance are a normal distribution's, as Thompson sampling needs."""
        return True

    def is_scale_free(self, fixed: Mapping[str, Any]) -> bool:
        """Whether, with these fixed values, multiplying all its variances by one factor changes no mean."""
        return True

    def expected_reward(self, state: Any) -> Float[Array, " arms"]:
        """What a prediction error is measured from."""
        mean = self.belief(state).mean
        return jax.nn.sigmoid(mean) if self.in_logits else mean

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def unchosen_parameters(self) -> tuple[str, ...]:
        """The parameters that act only when an unchosen arm's reward is shown."""
        return ()

    @property
    def separates_losses(self) -> bool:
        """Whether a gain and a loss on one trial teach it anything that their net would not."""
        return False

    def constructor_options(self) -> dict[str, Any]:
        """The arguments that build this learner again, as plain values for a saved file.

        Each is read from the field of its name. One that adds a parameter of that name is True or False.
        """
        values = {name: getattr(self, name) for name in option_defaults(type(self))}
        return {
            name: value is not None if value is None or isinstance(value, Parameter) else value
            for name, value in values.items()
        }

    # The rest is for learners whose arms have a layout, or features.

    def observe(self, state: Any, columns: Mapping[str, Scalar]) -> Any:
        """The state once this trial's values of its `columns` are known, before anything else happens."""
        return state

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that `observe` reads."""
        return ()

    @property
    def n_features(self) -> int:
        """How many features of the arms it needs in a design that is made up for it."""
        return 0

    @property
    def bound_fields(self) -> dict[str, Any]:
        """The fields that `bind_data` sets, for a saved file, unless `constructor_options` has them."""
        return {}

    @property
    def n_arms(self) -> int | None:
        """The number of arms that it needs, if it needs a certain number."""
        return None

    @property
    def spacing(self) -> float:
        """The distance between neighbouring arms, or the size of their features: the unit of distance."""
        return 1.0

    def bind_data(self, data: Data) -> Self:
        """This learner with whatever it must know of the arms in `data`."""
        return self

    def with_random_layout(self, arms: int, rng: np.random.Generator) -> Self:
        """This learner with random stand-ins for whatever it still awaits from `bind_data`."""
        return self

    def with_block_length(self, rewards: int) -> Self:
        """This learner, for blocks that show at most so many rewards."""
        return self


class NoLearning(AbstractLearner):
    """Every arm's mean stays at 0: the learner of the random baseline.

    Example:
        >>> kf.Model(kf.learners.NoLearning(), kf.rules.random).parameters
        []
    """

    def start(self, arms: int) -> Belief:
        return Belief(jnp.zeros(arms))

    def learn(self, state: Belief, chosen: Chosen, reward: Scalar) -> Belief:
        return state


def option_defaults(learner: type[AbstractLearner]) -> dict[str, Any]:
    """A learner's options, which are its constructor's arguments but for parameters, with their defaults."""
    arguments = list(inspect.signature(learner.__init__).parameters.values())[1:]
    return {each.name: each.default for each in arguments if not isinstance(each.default, Parameter)}


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on two states."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def one_hot(arm: Any, arms: int) -> Chosen:
    """True for this arm alone, or for none if it is −1."""
    return jnp.arange(arms, dtype=jnp.int32) == arm
