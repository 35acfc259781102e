"""Everyone's log-likelihood at once, a batch at a time and spread over devices."""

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
    """Maps each participant's parameters to their log-likelihood. Its gradient needs one batch's memory."""

    scan: Scan
    trials: Trials  # batches × lanes × trials, with repeated participants as padding
    count: int = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True, default=None)

    @classmethod
    def of(cls, model: Model, data: Data, mesh: Mesh | None = None) -> "Likelihood":
        scan, trials = Scan.of(model, data, specialise=True), trials_for(model, data)
        (count, length), shares = trials.choice.shape, mesh.size if mesh else 1
        batches = shares * -(-count // (scan.batch_size(length) * shares))
        index = np.resize(np.arange(count), (batches, -(-count // batches)))
        return cls(scan, jax.tree.map(lambda array: array[index], trials), count, mesh)

    def __call__(self, params: Values) -> Float[Array, " participants"]:
        return chunked_sum(params, self.scan.log_likelihood, self._each_batch)

    def _each_batch(self, score: Score, params: Values) -> Any:
        def share(*inputs: Any) -> Any:
            if len(inputs[1].choice) > 1:
                return jax.lax.map(lambda batch: score(*batch), inputs)
            return jax.tree.map(lambda a: a[None], score(*jax.tree.map(lambda a: a[0], inputs)))

        params = {name: jnp.resize(value, self.trials.choice.shape[:2]) for name, value in params.items()}
        if self.mesh is None:
            results = share(params, self.trials)
        else:
            spread = jax.shard_map(share, mesh=self.mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False)
            whole = NamedSharding(self.mesh, PartitionSpec())
            results = jax.lax.with_sharding_constraint(spread(params, self.trials), whole)
        return jax.tree.map(lambda array: array.reshape(-1)[: self.count], results)
