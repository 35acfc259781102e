"""The likelihood of the hierarchical model: ∑ₜ log p(responseₜ | θₙ, earlier trials) for every participant n.

Participants are scored a batch at a time, and the batches are sharded over devices.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from kfjax.data.data import Data
from kfjax.data.trials import Trials
from kfjax.models.chunks import Score, Values, chunked_sum
from kfjax.models.model import Model
from kfjax.models.scan import Scan, trials_for

_SPLIT = PartitionSpec("batches")


class Likelihood(eqx.Module):
    """Maps each participant's parameters to their log-likelihood. Its gradient needs one batch's memory.

    Attributes:
        trials: As batches × participants × trials, with repeated participants as padding.
        n_participants: Their number without that padding.
    """

    scan: Scan
    trials: Trials
    n_participants: int = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True, default=None)

    @classmethod
    def of(cls, model: Model, data: Data, mesh: Mesh | None = None) -> "Likelihood":
        scan, trials = Scan.of(model, data, specialise=True), trials_for(model, data)
        (count, length), shards = trials.choice.shape, mesh.size if mesh else 1
        batches = shards * -(-count // (scan.batch_size(length) * shards))
        index = np.resize(np.arange(count), (batches, -(-count // batches)))
        return cls(scan, jax.tree.map(lambda array: array[index], trials), count, mesh)

    def __call__(self, params: Values) -> Float[Array, " participants"]:
        return chunked_sum(params, self.scan.log_likelihood, self._each_batch)

    def _each_batch(self, score: Score, params: Values) -> Any:
        def score_shard(params: Values, trials: Trials) -> Any:
            if len(trials.choice) > 1:
                return jax.lax.map(lambda batch: score(*batch), (params, trials))
            return jax.tree.map(lambda a: a[None], score(*jax.tree.map(lambda a: a[0], (params, trials))))

        batches, width, _ = self.trials.choice.shape
        params = {name: jnp.resize(value, (batches, width)) for name, value in params.items()}
        if self.mesh is None:
            results = score_shard(params, self.trials)
        else:
            sharded = jax.shard_map(
                score_shard, mesh=self.mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False
            )
            replicated = NamedSharding(self.mesh, PartitionSpec())
            results = jax.lax.with_sharding_constraint(sharded(params, self.trials), replicated)
        return jax.tree.map(lambda array: array.reshape(-1)[: self.n_participants], results)
