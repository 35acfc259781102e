"""Share work among the processes of `jax.distributed`. With one process, all of this costs nothing.

Every process holds the whole input, computes its shard, and receives the whole result.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kfjax.utils import devices


def worker_count() -> int:
    """The number of `workers` in all processes together, which is the same in each of them."""
    return int(_all_gather(np.asarray(len(devices.workers()))).sum())


def checksum(tree: Any) -> np.ndarray:
    """Two numbers that change with any array in `tree` or with its order, but hardly with rounding error."""
    total = np.zeros(2)
    for place, leaf in enumerate(jax.tree.leaves(tree) if jax.process_count() > 1 else ()):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if isinstance(leaf, jax.Array | np.ndarray):
            values = np.nan_to_num(np.arcsinh(np.ravel(leaf), dtype=float), posinf=0, neginf=0)
            total += values.size, values @ np.cos(place + np.arange(values.size))
    return total


def require_same(numbers: Any, remedy: str) -> None:
    """Raise a `ValueError` in every process unless all of them have the same `numbers`."""
    everyone = _all_gather(np.asarray(numbers, float))
    if not np.allclose(everyone, everyone[:1], rtol=1e-10, atol=1e-7):
        raise ValueError(f"The processes of jax.distributed are not doing the same work. {remedy}")


def across_processes(count: int, compute: Callable[[np.ndarray], Any], inputs: Any = ()) -> Any:
    """`compute(arange(count))`, with each process of `jax.distributed` doing a shard and getting the whole.

    Shards of different `inputs` would make a plausible but meaningless whole, so those are compared first.
    """
    processes = jax.process_count()
    if processes == 1:
        return compute(np.arange(count))
    require_same([count, *checksum(inputs)], "Give each of them the same call, whole data set and seed.")

    def gather(shard: np.ndarray) -> np.ndarray:
        padded = np.zeros((max(-(-count // processes), 1), *shard.shape[1:]), shard.dtype)
        padded[: len(shard)] = shard
        return _all_gather(padded).swapaxes(0, 1).reshape(processes * len(padded), *shard.shape[1:])[:count]

    return jax.tree.map(gather, compute(np.arange(jax.process_index(), count, processes)))


def _all_gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, along a new first axis."""
    if jax.process_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    # Every shape is compiled anew, so only a few are used.
    padded = np.pad(array.ravel(), (0, 2 ** max(array.size.bit_length(), 10) - array.size))
    with jax.enable_x64(True):
        everyone = np.asarray(multihost_utils.process_allgather(padded))
    return everyone[:, : array.size].reshape(len(everyone), *array.shape)
