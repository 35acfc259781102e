"""Apply a compiled function to any number of rows, a batch at a time, on every device and process.

This is the one loop over batches on the host. `utils/workload.py` says how wide a batch should be.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kfjax.utils import distributed, workload


def map_rows(function: Callable[..., Any], rows: Any, batch_size: int) -> Any:
    """`function(rows)` as NumPy arrays, computed for at most `batch_size` rows on each device at a time.

    Args:
        function: A jitted function, or a `functools.partial` of one, whose output has a row for each input
            row and depends on that row alone.
        rows: A pytree of arrays that share their first axis.
        batch_size: The last batch is padded to it, so that other numbers of rows do not compile again.
    """
    n_rows, mesh = len(jax.tree.leaves(rows)[0]), Mesh(np.array(jax.local_devices()), ("rows",))
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    size = workload.narrow(batch_size, n_rows / jax.device_count()) * mesh.size

    def compute(shard: np.ndarray) -> Any:
        results = None
        for begin in range(0, max(len(shard), 1), size):
            index = shard[begin : begin + size]
            batch = jax.tree.map(operator.itemgetter(np.resize(index, size)), rows)
            output = function(jax.device_put(batch, sharding))
            if results is None:
                results = jax.tree.map(lambda a: np.empty((len(shard), *a.shape[1:]), a.dtype), output)
            for result, new in zip(jax.tree.leaves(results), jax.tree.leaves(output), strict=True):
                result[begin : begin + size] = np.asarray(new)[: len(index)]
        return results

    closed_over = function.args if isinstance(function, functools.partial) else ()
    return distributed.across_processes(n_rows, compute, (closed_over, rows))
