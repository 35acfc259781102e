"""A response of your own: people choose faster the more that they favour the arm they take."""

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import LogNormal

import kfjax as kf


def timed(
    belief: kf.Belief,
    chosen: Array,
    *,
    log_probabilities: Array,
    log_time: Array = kf.parameter(typical=(-1.5, 1)),
    speedup: Array = kf.parameter(typical=(-1, 1)),
) -> dict[str, LogNormal]:
    """The column `rt` is log-normal, about a median that falls with the chosen arm's probability."""
    return {"rt": LogNormal(log_time - speedup * jnp.sum(chosen * jnp.exp(log_probabilities)), 0.3)}


model = kf.Model(kf.learners.DeltaRule(), kf.rules.softmax, response=timed).fix(prior_mean=50)

if __name__ == "__main__":
    truth = {
        "learning_rate": [0.3, 0.7, 0.5, 0.8, 0.4, 0.6, 0.35, 0.65],
        "inverse_temperature": [0.1, 0.2, 0.15, 0.12, 0.25, 0.08, 0.18, 0.14],
        "log_time": [-0.4, 0.3, 0.1, -0.2, 0.0, 0.5, 0.2, -0.1],
        "speedup": [0.9, 0.5, 0.2, 0.7, 0.4, 1.1, 0.6, 0.3],
    }
    task = kf.tasks.restless(trials=100)
    data = kf.simulate(model, truth, task)  # it has the column `rt`
    fit = kf.fit(model, data)
    print(fit)
    print(kf.sample(model, data, chains=2))
    print(kf.recover_parameters(fit, task=task, participants=40))
