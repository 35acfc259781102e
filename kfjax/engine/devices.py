"""The cores, devices and processes that work can be spread over."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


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


def across_processes(count: int, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`compute(arange(count))`, with each process of `jax.distributed` doing a share and getting the whole."""
    processes = jax.process_count()
    own = compute(np.arange(jax.process_index(), count, processes))
    if processes == 1:
        return own
    from jax.experimental import multihost_utils

    padded = np.zeros((-(-count // processes), *own.shape[1:]), own.dtype)
    padded[: len(own)] = own
    with jax.enable_x64(True):
        shares = np.asarray(multihost_utils.process_allgather(padded))
    return shares.swapaxes(0, 1).reshape(-1, *own.shape[1:])[:count]
