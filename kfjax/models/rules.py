"""Choice rules: pure functions from one trial's belief to the log-probability of each arm.

A rule's keyword arguments are its parameters. One called `available` gets the arms on offer, or None if all
are; a rule without it has its probabilities renormalised over those arms.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from kfjax.models.learners import Belief, Chosen
from kfjax.models.special import log_cdf
from kfjax.models.thompson import log_probability_largest

LogProbabilities = Float[Array, " arms"]
Available = Bool[Array, " arms"] | None

_FLOOR = 1e-4
_ROUNDING = 1e-15  # an update can leave this share of a variance where the exact result is 0


def softmax(belief: Belief, *, inverse_temperature: Scalar) -> LogProbabilities:
    """P(i) ∝ exp(γ mᵢ)."""
    return jax.nn.log_softmax(inverse_temperature * belief.mean)


def ucb(belief: Belief, *, inverse_temperature: Scalar, exploration_bonus: Scalar) -> LogProbabilities:
    """Softmax over each arm's upper confidence bound: P(i) ∝ exp(γ(mᵢ + β√vᵢ))."""
    return jax.nn.log_softmax(inverse_temperature * (belief.mean + exploration_bonus * belief.sd))


def greedy_ucb(belief: Belief, *, exploration_bonus: Scalar, available: Available = None) -> LogProbabilities:
    """The largest mᵢ + β√vᵢ, shared equally among ties. With a lapse, this is ε-greedy UCB."""
    bonus = exploration_bonus * belief.sd
    bound = _on_offer(belief.mean + bonus, available)
    rounding = 16 * jnp.finfo(bound.dtype).eps * jnp.max(jnp.abs(belief.mean) + jnp.abs(bonus))
    best = bound >= jnp.max(bound) - rounding
    log_p = jnp.where(best, -jnp.log(jnp.sum(best, dtype=bound.dtype)), -jnp.inf)
    return jnp.where(jnp.isnan(bound).any(), jnp.nan, log_p)


def thompson(belief: Belief, *, available: Available = None) -> LogProbabilities:
    """P(i) is the probability that arm i has the largest of independent draws from N(mⱼ, vⱼ)."""
    arms = jnp.eye(len(belief.mean), dtype=bool)
    return jax.lax.map(lambda arm: thompson_chosen(belief, arm, available=available), arms, batch_size=4)


def thompson_chosen(belief: Belief, chosen: Chosen, *, available: Available = None) -> Scalar:
    """One arm's entry of `thompson`, which is all that the likelihood needs."""
    return log_probability_largest(belief.mean, belief.variance, chosen, available)


def thompson_draw(belief: Belief, key: PRNGKeyArray, *, available: Available = None) -> Array:
    """An arm chosen by Thompson sampling itself."""
    draw_key, tie_key = jax.random.split(key)
    draws = _on_offer(belief.mean + belief.sd * jax.random.normal(draw_key, belief.mean.shape), available)
    return jax.random.categorical(tie_key, jnp.where(draws == jnp.max(draws), 0.0, -jnp.inf))


def hybrid(
    belief: Belief,
    *,
    value_weight: Scalar,
    directed_weight: Scalar,
    random_weight: Scalar,
    first_variance: Scalar | float = 1.0,
) -> LogProbabilities:
    """P(first of two arms) = Φ(w₁V + w₂RU + w₃V/TU) (Gershman 2018).

    V = m₁ − m₂, RU = √v₁ − √v₂, and TU is `total_uncertainty`. A model supplies `first_variance`.
    """
    value = belief.mean[0] - belief.mean[1]
    relative = belief.sd[0] - belief.sd[1]
    total = total_uncertainty(jnp.sum(belief.variance), first_variance)
    preference = value_weight * value + directed_weight * relative + random_weight * value / total
    return log_cdf(jnp.stack([preference, -preference]))


def total_uncertainty(variance: Scalar, first_variance: Scalar | float) -> Scalar:
    """TU = √(v₁ + v₂), from that sum now and on the block's first trial.

    Where both arms are certain V/TU would be infinite, so TU is 10⁻⁴ of what it was on the first trial, or
    10⁻⁴ if that was 0 too. Being relative, this floor follows the variances' unit and keeps their symmetry.
    """
    floor = _FLOOR**2 * jnp.where(first_variance == 0, 1, first_variance)
    return jnp.sqrt(jnp.where(variance <= _ROUNDING * first_variance, floor, variance))


def random(belief: Belief) -> LogProbabilities:
    """Every arm on offer is equally likely."""
    return jax.nn.log_softmax(jnp.zeros_like(belief.mean))


def _on_offer(values: Float[Array, " arms"], available: Available) -> Float[Array, " arms"]:
    return values if available is None else jnp.where(available, values, -jnp.inf)
