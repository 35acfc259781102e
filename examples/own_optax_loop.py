"""Your own Optax loop through `kf.log_likelihood`, here with a penalty that pulls people together."""

import jax
import numpy as np
import optax
import pandas as pd

import kfjax as kf

PEOPLE, STEPS, PENALTY = 30, 300, 5.0

rng = np.random.default_rng(0)
truth = {"learning_rate": rng.beta(6, 6, PEOPLE), "inverse_temperature": rng.lognormal(-1.8, 0.4, PEOPLE)}
model = kf.preset("delta-softmax").fix(prior_mean=50)
data = kf.simulate(model, truth, kf.tasks.restless())
model = model.resolve(data)  # settles the bounds that `constrain` keeps to
optimizer = optax.adam(optax.cosine_decay_schedule(0.1, STEPS))


def loss(unconstrained: dict[str, jax.Array]) -> jax.Array:
    spread = sum(PEOPLE * values.var() for values in unconstrained.values())
    return PENALTY * spread - kf.log_likelihood(model, model.constrain(unconstrained), data).sum()


@jax.jit
def step(unconstrained: dict[str, jax.Array], state: optax.OptState) -> tuple:
    value, gradient = jax.value_and_grad(loss)(unconstrained)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(unconstrained, updates), state, value


unconstrained = model.init(participants=PEOPLE)
state = optimizer.init(unconstrained)
for index in range(STEPS):
    unconstrained, state, value = step(unconstrained, state)
    if index % 50 == 0:
        print(f"Step {index:3}: loss {value:.1f}")

estimates = pd.DataFrame(jax.device_get(model.constrain(unconstrained)))
print(f"\nCorrelation with the true values:\n{estimates.corrwith(pd.DataFrame(truth)).round(2).to_string()}")
