"""The cores, devices and processes that work can be spread over."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
import numpy as np

# Unless asked, XLA on a CPU keeps to 256-bit vectors, and copies a loop's state more often than it must.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_copy_insertion_use_region_analysis": True}
# They are XLA's internals, and a release that has dropped one would refuse to compile anything.
_TESTED_JAXLIB = ("0.10.", "0.11.", "0.12.")


def compiler_options() -> dict[str, Any]:
    """The options that make loops faster, on a CPU and with a jaxlib that is known to take them."""
    return (
        dict(_CPU_OPTIONS) if jaxlib.__version__.startswith(_TESTED_JAXLIB) and not on_accelerator() else {}
    )


def tuned(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """The decorator `jit`, with `options` and the `compiler_options`."""
    return functools.partial(_Tuned, functools.partial(jit, **options))


class _Tuned:
    """A function that is jitted on first use: asking for the device on import would break jax.distributed."""

    def __init__(self, jit: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._jitted = functools.cache(lambda: jit(function, compiler_options=compiler_options()))

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted()(*arguments)

    def lower(self, *arguments: Any) -> Any:
        return self._jitted().lower(*arguments)


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> list[Any]:
    """A device for each thread of work: every local device, or a lone CPU device once for each core."""
    devices = jax.local_devices()
    return devices * cores() if len(devices) == 1 and not on_accelerator() else devices


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def describe() -> str:
    """The hardware in words, such as `2 CPU cores` or `4 × NVIDIA H100`."""
    local = f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"
    local = local if on_accelerator() else f"{cores()} CPU core{'s' * (cores() > 1)}"
    return local if jax.process_count() == 1 else f"{jax.process_count()} processes, each with {local}"


def worker_count() -> int:
    """The number of `workers` in all processes together, which is the same in each of them."""
    return int(_gathered(np.asarray(len(workers()))).sum())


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
    everyone = _gathered(np.asarray(numbers, float))
    if not np.allclose(everyone, everyone[:1], rtol=1e-10, atol=1e-7):
        raise ValueError(f"The processes of jax.distributed are not doing the same work. {remedy}")


def across_processes(count: int, compute: Callable[[np.ndarray], Any], inputs: Any = ()) -> Any:
    """`compute(arange(count))`, with each process of `jax.distributed` doing a share and getting the whole.

    Shares of different `inputs` would make a plausible but meaningless whole, so those are compared first.
    """
    processes = jax.process_count()
    if processes == 1:
        return compute(np.arange(count))
    require_same([count, *checksum(inputs)], "Give each of them the same call, whole data set and seed.")

    def gather(share: np.ndarray) -> np.ndarray:
        padded = np.zeros((max(-(-count // processes), 1), *share.shape[1:]), share.dtype)
        padded[: len(share)] = share
        return _gathered(padded).swapaxes(0, 1).reshape(processes * len(padded), *share.shape[1:])[:count]

    return jax.tree.map(gather, compute(np.arange(jax.process_index(), count, processes)))


def _gathered(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, along a new first axis."""
    if jax.process_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    # Every shape is compiled anew, so only a few are used.
    padded = np.pad(array.ravel(), (0, 2 ** max(array.size.bit_length(), 10) - array.size))
    with jax.enable_x64(True):
        everyone = np.asarray(multihost_utils.process_allgather(padded))
    return everyone[:, : array.size].reshape(len(everyone), *array.shape)


def map_rows(function: Callable[..., Any], rows: Any, batch: int) -> Any:
    """Apply a jitted `function` to all `rows`, a pytree of arrays, `batch` of them on each device at a time.

    The last batch is padded, so any number of rows takes one compilation. The results are NumPy arrays.
    """
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), ("rows",))
    sharding, size = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")), batch * mesh.size

    def compute(own: np.ndarray) -> Any:
        results = None
        for begin in range(0, max(len(own), 1), size):
            part = own[begin : begin + size]
            index = np.resize(part, size)
            result = function(jax.device_put(jax.tree.map(operator.itemgetter(index), rows), sharding))
            results = results or jax.tree.map(lambda a: np.empty((len(own), *a.shape[1:]), a.dtype), [result])
            for whole, new in zip(jax.tree.leaves(results), jax.tree.leaves(result), strict=True):
                whole[begin : begin + size] = np.asarray(new)[: len(part)]
        return results and results[0]

    closed_over = function.args if isinstance(function, functools.partial) else ()
    return across_processes(len(jax.tree.leaves(rows)[0]), compute, (closed_over, rows))
