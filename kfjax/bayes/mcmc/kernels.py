"""What sampling compiles: a look at one position, and one transition of NUTS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from kfjax.bayes.mcmc.reparameterization import Guide, Position, Whitened

MAX_TREE_DEPTH = 10
# Until the coordinates are tuned, long trajectories cost much and teach little.
_EARLY_TREE_DEPTH = 6


class Probe(NamedTuple):
    potential: Any
    gradient: Any
    linked: Any
    slopes: Any  # of each participant's log-likelihood, by their linked values
    standard: Any
    center: Any
    stretch: Any
    log_jacobian: Any
    values: dict[str, Any]


Probes = Callable[[Guide, np.ndarray], Probe]  # `probe` at each of many positions


class State(NamedTuple):
    position: Any
    potential: Any
    gradient: Any


class Move(NamedTuple):
    """What one transition is given."""

    state: State
    seed: Any
    step_size: Any
    inverse_mass: Any
    early: Any


def probe(target: Whitened, position: Position) -> Probe:
    def prior(position: Position) -> Any:
        point = target.point(position)
        return (target.log_prior(point), point.linked), point

    (log_prior, linked), pull_back, point = jax.vjp(prior, position, has_aux=True)
    each, by_linked = jax.vjp(target.log_likelihoods, linked)
    slopes = by_linked(jnp.ones_like(each))[0]
    gradient = pull_back((jnp.ones(()), slopes))[0]
    slopes = jnp.where(jnp.isfinite(each)[None], slopes, jnp.nan)
    center, stretch = target.joint.affine(point.sites)
    potential = -log_prior - each.sum()
    values = target.values(point)
    return Probe(
        potential, -gradient, linked, slopes, point.standard, center, stretch, point.log_jacobian, values
    )


def transition(target: Whitened, move: Move) -> tuple[Position, dict[str, Any]]:
    """The next position, and the transition's statistics under ArviZ's names."""
    begin, advance = hmc(target.potential, algo="NUTS")
    state = begin(
        ParamInfo(*move.state),
        num_warmup=1,
        step_size=move.step_size,
        inverse_mass_matrix=move.inverse_mass,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=(_EARLY_TREE_DEPTH, MAX_TREE_DEPTH),
        rng_key=jax.random.key(move.seed),
    )
    state = advance(state._replace(i=jnp.where(move.early, 0, 1)))
    statistics = {
        "diverging": state.diverging,
        "energy": state.energy,
        "n_steps": state.num_steps,
        "acceptance_rate": state.accept_prob,
        "step_size": move.step_size,
    }
    return state.z, statistics
