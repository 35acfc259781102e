"""A learner of your own: each arm's average reward, in which old rewards count for less and less.

The command line takes it too: kfjax fit choices.csv --model examples/own_learner.py:model
"""

import jax
import jax.numpy as jnp

import kfjax as kf

State = tuple[jax.Array, jax.Array]  # each arm's discounted sum of rewards, and their discounted number


class FadingAverage(kf.learners.AbstractLearner):
    """The prior counts as one reward that never fades."""

    prior_mean: jax.Array = kf.parameter(location=True)
    prior_variance: jax.Array = kf.parameter("positive", variance=1)
    memory: jax.Array = kf.parameter("unit")

    def start(self, arms: int) -> State:
        return jnp.zeros(arms), jnp.zeros(arms)

    def drift(self, state: State) -> State:
        total, count = state
        return self.memory * total, self.memory * count

    def learn(self, state: State, chosen: jax.Array, reward: jax.Array) -> State:
        total, count = state
        return total + chosen * reward, count + chosen

    def belief(self, state: State) -> kf.Belief:
        total, count = state
        return kf.Belief((self.prior_mean + total) / (1 + count), self.prior_variance / (1 + count))


model = kf.Model(FadingAverage(), kf.rules.ucb).fix(prior_mean=50, prior_variance=100)

if __name__ == "__main__":
    truth = {"memory": 0.9, "inverse_temperature": 0.25, "exploration_bonus": 0.8}
    data = kf.simulate(model, truth, kf.tasks.restless(), participants=20)
    fit = kf.fit(model, data)
    print(f"True values: {truth}\n{fit}", end="\n\n")
    print(kf.latents(fit)[["trial", "choice", "reward", "chosen_mean", "gain", "prediction_error"]].head())
