"""A choice rule of your own: a bonus in proportion to the variance, where UCB's follows the SD.

The command line takes it too: kfjax fit choices.csv --model examples/own_rule.py:model
"""

import jax

import kfjax as kf


def variance_bonus(
    belief: kf.Belief,
    *,
    inverse_temperature: jax.Array,  # a standard name needs no declaration
    variance_weight: jax.Array = kf.parameter(reward=1, variance=-1),
) -> jax.Array:
    """P(i) ∝ exp(γ(mᵢ + w·vᵢ))."""
    return jax.nn.log_softmax(inverse_temperature * (belief.mean + variance_weight * belief.variance))


unidentified = kf.Model(kf.learners.KalmanFilter(), variance_bonus)
model = unidentified.fix(prior_mean=50, prior_variance=100, noise_variance=16)

if __name__ == "__main__":
    print(kf.check_identifiability(unidentified), end="\n\n")
    truth = {"innovation_variance": 8, "inverse_temperature": 0.2, "variance_weight": 0.05}
    data = kf.simulate(model, truth, kf.tasks.restless(), participants=20)
    print(f"True values: {truth}\n{kf.fit(model, data)}")
