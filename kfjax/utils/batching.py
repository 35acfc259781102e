"""Apply a compiled function to any number of rows, a batch at a time, on every device and process.

This is the one loop over batches on the host. `utils/workload.py` says how wide a batch should be.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kfjax.utils import distributed, ragged, workload

BatchSize = int | Callable[[int], int]

_LONG = 10_000  # entries in a row, from which the repeats that fill a batch cost more than a narrower one


def map_rows(function: Callable[..., Any], rows: Any, batch_size: BatchSize, *, local: bool = False) -> Any:
    """`function(rows)` as NumPy arrays, computed for at most `batch_size` rows on each device at a time.

    Args:
        function: A jitted function, or a `functools.partial` of one, whose output has a row for each input
            row and depends on that row alone.
        rows: A pytree of arrays that share their first axis, and of `Ragged` rows, which are passed padded.
        batch_size: A number, or a function of the padded length. The last batch is padded to it, so that
            other numbers of rows do not compile again.
        local: Compute everything on this process's default device.
    """
    buckets = ragged.split_rows(rows)
    outputs = [_map_bucket(function, rows, bucket, batch_size, local) for bucket in buckets]
    return ragged.merge_rows(buckets, outputs)


def map_ragged(function: Callable[..., Any], rows: Any, batch_size: BatchSize) -> Any:
    """`map_rows` for a function that gives rows × padded length. The rows come back end to end, unpadded."""
    buckets, table = ragged.split_rows(rows), ragged.find_ragged(rows)
    assert table is not None
    outputs = [_map_bucket(function, rows, bucket, batch_size, local=False) for bucket in buckets]
    return jax.tree.map(lambda *padded: table.merge_entries(buckets, padded), *outputs)


def _map_bucket(
    function: Callable[..., Any], rows: Any, bucket: ragged.Bucket, batch_size: BatchSize, local: bool
) -> Any:
    n_rows, mesh = len(bucket.index), Mesh(np.array(jax.local_devices()), ("rows",))
    each = n_rows if local else -(-n_rows // jax.device_count())
    size = workload.narrow(batch_size(bucket.length) if callable(batch_size) else batch_size, each)
    if bucket.length >= _LONG:
        size = min(size, ragged.round_up(each))
    size, sharding = (size, None) if local else (size * mesh.size, NamedSharding(mesh, PartitionSpec("rows")))

    def compute(shard: np.ndarray) -> Any:
        results = None
        for begin in range(0, max(len(shard), 1), size):
            index = shard[begin : begin + size]
            batch = ragged.take_rows(rows, bucket.index[np.resize(index, size)], bucket.length)
            output = function(batch if local else jax.device_put(batch, sharding))
            if results is None:
                results = jax.tree.map(lambda a: np.empty((len(shard), *a.shape[1:]), a.dtype), output)
            for result, new in zip(jax.tree.leaves(results), jax.tree.leaves(output), strict=True):
                result[begin : begin + size] = np.asarray(new)[: len(index)]
        return results

    if local:
        return compute(np.arange(n_rows))
    closed_over = function.args if isinstance(function, functools.partial) else ()
    return distributed.across_processes(n_rows, compute, (closed_over, rows))
