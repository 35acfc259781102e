"""The likelihood of the hierarchical model: ∑ₜ log p(responseₜ | θₙ, earlier trials) for every participant n.

Participants of similar length are scored a batch at a time, and the batches are sharded over devices.
"""

import dataclasses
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
from kfjax.models.scan import Scan
from kfjax.utils.ragged import Ragged

_SPLIT = PartitionSpec("batches")


class Likelihood(eqx.Module):
    """Maps each participant's parameters to their log-likelihood. Its gradient needs one batch's memory.

    Attributes:
        trials: For each bucket of lengths, as batches × participants × trials, with repeated participants as
            padding.
        members: For each bucket, the participants' indices as batches × participants. None if there is only
            one, which then has everybody in order.
        places: Where each participant is among all `members` end to end, or None with them.
        n_participants: Their number without the padding.
        exact_scan: The model's own scan, if this is only an `approximation`.
    """

    scan: Scan
    trials: tuple[Trials, ...]
    members: tuple[np.ndarray, ...] | None
    places: np.ndarray | None
    n_participants: int = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True, default=None)
    exact_scan: Scan | None = None

    @classmethod
    def of(cls, model: Model, data: Data, mesh: Mesh | None = None) -> "Likelihood":
        scan, shards = Scan.of(model, data, specialise=True), mesh.size if mesh else 1
        everybody, members, trials = scan.ragged(model, data), [], []
        for index, length in everybody.buckets():
            batches = shards * -(-len(index) // (scan.batch_size(length) * shards))
            width = scan.workload.padded_width(-(-len(index) // batches))
            members.append(np.resize(index, (batches, width)))
            each = [everybody.take(batch, length) for batch in members[-1]]
            trials.append(jax.tree.map(lambda *arrays: np.stack(arrays), *each))
        if len(members) == 1:
            return cls(scan, tuple(trials), None, None, len(everybody), mesh)
        _, places = np.unique(np.concatenate(members, axis=None), return_index=True)
        return cls(scan, tuple(trials), tuple(members), places, len(everybody), mesh)

    def __call__(self, params: Values) -> Float[Array, " participants"]:
        if not self.is_approximate:
            return chunked_sum(params, self.scan.log_likelihood, self._each_bucket)
        narrow = _to_32_bits(self)
        return chunked_sum(params, narrow.scan.log_likelihood, narrow._each_bucket_in_float32)

    @property
    def is_approximate(self) -> bool:
        return self.exact_scan is not None

    def approximation(self) -> "Likelihood":
        """The agent's own approximation, in float32. Scoring whole blocks needs float64, and is faster."""
        if self.scan.block or self.is_approximate:
            return self
        return dataclasses.replace(self, scan=self.scan.approximation(), exact_scan=self.scan)

    def exact(self) -> "Likelihood":
        return dataclasses.replace(self, scan=self.exact_scan or self.scan, exact_scan=None)

    def ragged(self) -> Ragged:
        """Everybody's trials in order, each as long as their bucket."""
        rows = Ragged(
            jax.tree.map(
                lambda *arrays: np.concatenate([a.reshape(-1, *a.shape[3:]) for a in arrays]), *self.trials
            ),
            np.concatenate(
                [np.full(each.choice.shape[:2], each.choice.shape[2]) for each in self.trials], axis=None
            ),
            Trials.with_missed_padding,
            self.scan.block or 1,
        )
        return rows.select(np.arange(self.n_participants) if self.places is None else self.places)

    def _each_bucket_in_float32(self, score: Score, params: Values) -> Any:
        """The scan takes its precision from JAX's setting. Its derivative is traced within `score`."""
        params = _to_32_bits(params)
        with jax.enable_x64(False):
            results = self._each_bucket(score, params)
        return jax.tree.map(lambda array: array.astype(float), results)

    def _each_bucket(self, score: Score, params: Values) -> Any:
        if self.members is None:
            (trials,) = self.trials
            params = {name: jnp.resize(value, trials.choice.shape[:2]) for name, value in params.items()}
            results = self._each_batch(score, params, trials)
            return jax.tree.map(lambda array: array.reshape(-1)[: self.n_participants], results)
        results = [
            self._each_batch(
                score, {name: jnp.asarray(value)[index] for name, value in params.items()}, trials
            )
            for index, trials in zip(self.members, self.trials, strict=True)
        ]
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=None)[self.places], *results)

    def _each_batch(self, score: Score, params: Values, trials: Trials) -> Any:
        def score_shard(params: Values, trials: Trials) -> Any:
            if len(trials.choice) > 1:
                return jax.lax.map(lambda batch: score(*batch), (params, trials))
            return jax.tree.map(lambda a: a[None], score(*jax.tree.map(lambda a: a[0], (params, trials))))

        if self.mesh is None:
            return score_shard(params, trials)
        sharded = jax.shard_map(
            score_shard, mesh=self.mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False
        )
        replicated = NamedSharding(self.mesh, PartitionSpec())
        return jax.lax.with_sharding_constraint(sharded(params, trials), replicated)


def _to_32_bits(tree: Any) -> Any:
    def narrow(leaf: Any) -> Any:
        is_wide = eqx.is_array(leaf) and leaf.dtype.itemsize == 8
        return leaf.astype(f"{leaf.dtype.kind}4") if is_wide else leaf

    return jax.tree.map(narrow, tree)
