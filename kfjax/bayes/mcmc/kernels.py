"""Two compiled kernels: an evaluation of the posterior, and one transition of NumPyro's NUTS.

A kernel is a pure function of a `ReparameterizedPosterior` and one chain's inputs. `executor.py` compiles it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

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
        likelihood_gradient: ∇ℓᵢ(ηᵢ), in the same shape. It is NaN where ℓᵢ is not finite.
        noncentered: ε, local × participants.
        loc, scale: η = loc + scaleᵀ ε.
        log_jacobian: The part of −U that comes from the transport map.
        values: Every site and parameter, in natural units.
    """

    potential: Any
    gradient: Any
    linked: Any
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
        likelihood_gradient=jnp.where(jnp.isfinite(log_likelihoods)[None], likelihood_gradient, jnp.nan),
        noncentered=point.noncentered,
        loc=loc,
        scale=scale,
        log_jacobian=point.log_jacobian,
        values=target.constrain(point),
    )


def nuts_step(target: ReparameterizedPosterior, inputs: KernelInputs) -> tuple[Position, dict[str, Any]]:
    """The next position by NUTS (Hoffman & Gelman 2014), and its statistics under ArviZ's names."""
    init_kernel, sample_kernel = hmc(target.potential, algo="NUTS")
    state = init_kernel(
        ParamInfo(*inputs.state),
        num_warmup=1,
        step_size=inputs.step_size,
        inverse_mass_matrix=inputs.inverse_mass,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=(_EARLY_TREE_DEPTH, MAX_TREE_DEPTH),
        rng_key=jax.random.key(inputs.seed),
    )
    # NumPyro uses the first depth while i < num_warmup. So setting i picks a depth without compiling twice.
    state = sample_kernel(state._replace(i=jnp.where(inputs.early, 0, 1)))
    statistics = {
        "diverging": state.diverging,
        "energy": state.energy,
        "n_steps": state.num_steps,
        "acceptance_rate": state.accept_prob,
        "step_size": inputs.step_size,
    }
    return state.z, statistics
