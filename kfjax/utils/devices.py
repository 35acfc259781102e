"""The cores and devices of this process."""

import os
from typing import Any

import jax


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
    local = local if on_accelerator() else ("1 CPU core" if cores() == 1 else f"{cores()} CPU cores")
    return local if jax.process_count() == 1 else f"{jax.process_count()} processes, each with {local}"
