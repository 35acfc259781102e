"""The claims of Speekenbrink (2019), "Identifiability of Gaussian Bayesian bandit models", one by one."""

import jax
import numpy as np

import kfjax as kf

jax.config.update("jax_enable_x64", True)

ALPHA = 9.0
LEARNER = {"prior_mean": 50, "prior_variance": 100, "innovation_variance": 8, "noise_variance": 16}
SCALED = {name: ALPHA * value if name.endswith("variance") else value for name, value in LEARNER.items()}
SOFTMAX, BONUS = {"inverse_temperature": 0.2}, 1.0
DATA = kf.simulate(kf.preset("kf-softmax"), LEARNER | SOFTMAX, kf.tasks.restless(trials=100), seed=0)


def claim(text: str, holds: object) -> None:
    print(f"\n{text}")
    assert holds


def largest_change(preset: str, before: dict[str, float], after: dict[str, float]) -> float:
    """In any choice's probability."""
    one, other = (kf.filter(kf.preset(preset), params, DATA).log_probability for params in (before, after))
    return float(np.abs(np.exp(one) - np.exp(other)).max())


one, other = (kf.filter(kf.preset("kf-softmax"), each | SOFTMAX, DATA) for each in (LEARNER, SCALED))
claim(
    "1. Multiplying all three variances by α changes no mean, and multiplies each belief's variance by α.",
    np.allclose(one.mean, other.mean) and np.allclose(ALPHA * one.variance, other.variance),
)

change = largest_change("kf-softmax", LEARNER | SOFTMAX, SCALED | SOFTMAX)
claim(
    f"2. So softmax is not identifiable: the largest change in a probability is {change:.1g}.", change < 1e-12
)
print(kf.check_identifiability(kf.preset("kf-softmax")))

before, after = LEARNER | {"exploration_bonus": BONUS}, SCALED | {"exploration_bonus": BONUS / ALPHA**0.5}
change = max(
    largest_change("kf-ucb", before | SOFTMAX, after | SOFTMAX),
    largest_change("kf-ucb-greedy", before, after),
)
claim(f"3. Nor is UCB, noisy or greedy: with the bonus over √α, the change is {change:.1g}.", change < 1e-12)
print(kf.check_identifiability(kf.preset("kf-ucb")))
print(kf.check_identifiability(kf.preset("kf-ucb-greedy")))

change, check = (
    largest_change("kf-thompson", LEARNER, SCALED),
    kf.check_identifiability(kf.preset("kf-thompson")),
)
claim(
    f"4. Thompson sampling is identifiable: the scaling moves a probability by {change:.2f}.",
    check.identifiable,
)
print(check)

check = kf.check_identifiability(kf.preset("kf-ucb").fix(innovation_variance=0))
claim("5. The mean-stable model, with no innovation variance, has the same symmetry.", not check.identifiable)
print(check)

check = kf.check_identifiability(kf.preset("kf-ucb").fix(noise_variance=16))
claim(
    "6. Fixing one variance above 0 removes it, and the others are then relative to that.", check.identifiable
)
print(check)
