"""Everyone's log-likelihood at once, a batch at a time and spread over devices."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from kfjax.data.dataset import Data
from kfjax.data.trials import Trials
from kfjax.models import names
from kfjax.models.agent import Agent, Values
from kfjax.models.model import Model

_SPLIT = PartitionSpec("batches")


class Likelihood(eqx.Module):
    """Maps each participant's parameters to their log-likelihood. Its gradient needs one batch's memory."""

    agent: Agent
    trials: Trials  # batches × lanes × trials, with repeated participants as padding
    count: int = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True, default=None)

    @classmethod
    def of(cls, model: Model, data: Data, mesh: Mesh | None = None) -> "Likelihood":
        agent, trials = Agent.of(model, data, specialise=True), data.trials(names.columns_read(model))
        (count, length), shares = trials.choice.shape, mesh.size if mesh else 1
        batches = shares * -(-count // (agent.lanes(length) * shares))
        index = np.resize(np.arange(count), (batches, -(-count // batches)))
        return cls(agent, jax.tree.map(lambda array: array[index], trials), count, mesh)

    def __call__(self, params: Values) -> Float[Array, " participants"]:
        return _separable(params, self)

    def with_slopes(self, params: Values) -> tuple[Array, Values]:
        def batch(inputs: tuple[Values, Trials]) -> tuple[Array, Values]:
            value, pull_back = jax.vjp(lambda values: self.agent.log_likelihood(values, inputs[1]), inputs[0])
            return value, pull_back(jnp.ones_like(value))[0]

        return self.each_batch(batch, params)

    def each_batch(self, function: Any, params: Values) -> Any:
        def share(*inputs: Any) -> Any:
            if len(inputs[1].choice) > 1:
                return jax.lax.map(function, inputs)
            return jax.tree.map(lambda a: a[None], function(jax.tree.map(lambda a: a[0], inputs)))

        params = {name: jnp.resize(value, self.trials.choice.shape[:2]) for name, value in params.items()}
        if self.mesh is None:
            results = share(params, self.trials)
        else:
            spread = jax.shard_map(share, mesh=self.mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False)
            whole = NamedSharding(self.mesh, PartitionSpec())
            results = jax.lax.with_sharding_constraint(spread(params, self.trials), whole)
        return jax.tree.map(lambda array: array.reshape(-1)[: self.count], results)


@eqx.filter_custom_jvp
def _separable(params: Values, likelihood: Likelihood) -> Array:
    return likelihood.each_batch(lambda inputs: likelihood.agent.log_likelihood(*inputs), params)


@_separable.def_jvp
def _separable_jvp(primals: tuple[Values, Likelihood], tangents: Any) -> tuple[Array, Array]:
    value, slopes = primals[1].with_slopes(primals[0])
    moved = [slopes[name] * change for name, change in tangents[0].items() if change is not None]
    return value, sum(moved, jnp.zeros_like(value))
