"""Compiled kernels: evaluations of the posterior, and one transition of NUTS on NumPyro's tree.

A kernel is a pure function of a `ReparameterizedPosterior` and one chain's inputs. `executor.py` compiles it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_tree

from kfjax.bayes.mcmc.integrator import MAX_ENERGY_ERROR, Hamiltonian, PhasePoint, kinetic_energy, macro_step
from kfjax.bayes.mcmc.reparameterization import Position, ReparameterizedPosterior, TransportMap

MAX_TREE_DEPTH = 10
# Until the transport map is tuned, long trajectories cost much and teach little.
_EARLY_TREE_DEPTH = 6


class Evaluation(NamedTuple):
    """The posterior at one position, in the symbols of `reparameterization.py`.

    From the executor, each array has a further first axis, of positions.

    Attributes:
        potential, gradient: U(z) and ∇U(z).
        linked: η, parameters × participants.
        log_likelihood: ∑ᵢ ℓᵢ(ηᵢ).
        likelihood_gradient: ∇ℓᵢ(ηᵢ), in the shape of η. It is NaN where ℓᵢ is not finite.
        noncentered: ε, local × participants.
        loc, scale: η = loc + scaleᵀ ε.
        log_jacobian: The part of −U that comes from the transport map.
        values: Every site and parameter, in natural units.
    """

    potential: Any
    gradient: Any
    linked: Any
    log_likelihood: Any
    likelihood_gradient: Any
    noncentered: Any
    loc: Any
    scale: Any
    log_jacobian: Any
    values: dict[str, Any]


Evaluator = Callable[[TransportMap, np.ndarray], Evaluation]  # `evaluate` for rows of positions


class HMCState(NamedTuple):
    """z, U(z) and ∇U(z)."""

    position: Any
    potential: Any
    gradient: Any


class KernelInputs(NamedTuple):
    """What one transition of NUTS is given."""

    state: HMCState
    seed: Any
    step_size: Any
    inverse_mass: Any  # the diagonal
    early: Any  # whether to stop at the lower tree depth


def evaluate(target: ReparameterizedPosterior, position: Position) -> Evaluation:
    """U and its gradient. The chain rule is split at η, so that one pass also gives each ∇ℓᵢ(ηᵢ)."""

    def up_to_likelihood(position: Position) -> Any:
        point = target.forward(position)
        return (target.log_prior(point), point.linked), point

    (log_prior, linked), position_vjp, point = jax.vjp(up_to_likelihood, position, has_aux=True)
    log_likelihoods, likelihood_vjp = jax.vjp(target.log_likelihoods, linked)
    (likelihood_gradient,) = likelihood_vjp(jnp.ones_like(log_likelihoods))
    (log_density_gradient,) = position_vjp((jnp.ones(()), likelihood_gradient))
    loc, scale = target.joint.affine(point.sites)
    return Evaluation(
        potential=-log_prior - log_likelihoods.sum(),
        gradient=-log_density_gradient,
        linked=linked,
        log_likelihood=log_likelihoods.sum(),
        likelihood_gradient=jnp.where(jnp.isfinite(log_likelihoods)[None], likelihood_gradient, jnp.nan),
        noncentered=point.noncentered,
        loc=loc,
        scale=scale,
        log_jacobian=point.log_jacobian,
        values=target.constrain(point),
    )


def exact_log_likelihood(target: ReparameterizedPosterior, linked: Any) -> Any:
    """∑ᵢ ℓᵢ(ηᵢ), where the other kernels have only an approximation of it."""
    return target.joint.likelihood.exact()(target.joint.from_linked(linked)).sum()


class _TrajectoryEnd(NamedTuple):
    """What NumPyro's tree keeps for each end in place of the gradient, which it only hands to the integrator.

    All but the first two are sums over the macro steps from the trajectory's start to this end.
    """

    potential: Any
    gradient: Any
    n_steps: Any = 0
    n_gradients: Any = 0
    log_ratio: Any = 0.0
    acceptance: Any = 0.0


def nuts_step(target: ReparameterizedPosterior, inputs: KernelInputs) -> tuple[Position, dict[str, Any]]:
    """The next position by NUTS (Hoffman & Gelman 2014) over macro steps, and its statistics.

    They have ArviZ's names, and `n_steps` counts macro steps. In `acceptance_rate`, one that was halved k
    times counts 2⁻ᵏ as much, or else the adaptation could lengthen the step until all were halved.
    """
    hamiltonian, state = Hamiltonian(target.potential, inputs.inverse_mass), inputs.state
    momentum_key, tree_key, step_key = jax.random.split(jax.random.key(inputs.seed), 3)
    momentum = jax.random.normal(momentum_key, state.position.shape) / jnp.sqrt(inputs.inverse_mass)
    first_energy = state.potential + kinetic_energy(inputs.inverse_mass, momentum)

    def extend(step_size: Any, _inverse_mass: Any, leaf: tuple[Any, ...]) -> tuple[Any, ...]:
        position, momentum, _, old = leaf
        start = PhasePoint(position, momentum, old.potential, old.gradient)
        uniform = jax.random.uniform(jax.random.fold_in(step_key, 2 * old.n_steps + (step_size > 0)))
        step = macro_step(hamiltonian, start, step_size, uniform)
        log_ratio = old.log_ratio + step.log_ratio
        weight = jnp.nan_to_num(jnp.exp(first_energy - hamiltonian.energy(step.end) + log_ratio))
        new = _TrajectoryEnd(
            step.end.potential,
            step.end.gradient,
            n_steps=old.n_steps + 1,
            n_gradients=old.n_gradients + step.n_gradients,
            log_ratio=log_ratio,
            acceptance=old.acceptance + jnp.minimum(weight, 1) / (1 << step.halvings),
        )
        # The tree weights a point by exp(−potential − kinetic energy), so the ratio enters as a potential.
        return step.end.position, step.end.momentum, step.end.potential - log_ratio, new

    tree = build_tree(
        extend,
        kinetic_energy,
        (state.position, momentum, state.potential, _TrajectoryEnd(state.potential, state.gradient)),
        inputs.inverse_mass,
        inputs.step_size,
        tree_key,
        max_delta_energy=MAX_ENERGY_ERROR,
        max_tree_depth=(jnp.where(inputs.early, _EARLY_TREE_DEPTH, MAX_TREE_DEPTH), MAX_TREE_DEPTH),
    )
    left, right = tree.z_left_grad, tree.z_right_grad
    statistics = {
        "diverging": tree.diverging,
        "energy": tree.z_proposal_energy + tree.z_proposal_grad.log_ratio,
        "n_steps": tree.num_proposals,
        "n_gradients": left.n_gradients + right.n_gradients,
        "acceptance_rate": (left.acceptance + right.acceptance) / tree.num_proposals,
        "step_size": inputs.step_size,
    }
    return tree.z_proposal, statistics
