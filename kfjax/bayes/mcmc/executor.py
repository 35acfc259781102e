"""Where the chains run: apart, on a core or a device each, or together, over all devices and processes."""

import dataclasses
import functools
import operator
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kfjax.bayes.mcmc.kernels import Probe, probe
from kfjax.bayes.mcmc.reparameterization import Guide, Whitened
from kfjax.bayes.model.hierarchical_model import HierarchicalModel
from kfjax.utils import devices
from kfjax.utils.text import count


class Call(Protocol):
    """Gives a kernel's results for some rows of inputs, both with the rows on their first axis."""

    def __call__(self, kernel: Callable[..., Any], rows: Any, mode: Any = 0) -> Any:
        """`mode` says under which of the guides each row runs."""


def is_vectorized(chains: int) -> bool:
    """Whether chains advance in step, which fills an accelerator and lets them share devices."""
    return devices.on_accelerator() or jax.process_count() > 1 or jax.device_count() > chains


def mesh_for(chains: int) -> Mesh | None:
    """The devices that the participants are split among, if there are several."""
    shared = is_vectorized(chains) and jax.device_count() > 1
    return Mesh(np.array(jax.devices()), ("batches",)) if shared else None


class ChainExecutor:
    """Runs compiled kernels of one joint density on batches of rows, such as chains. Use it with `with`."""

    def __init__(self, joint: HierarchicalModel, chains: int) -> None:
        self.joint, self.chains, self.together = joint, chains, is_vectorized(chains)
        self.width = chains if self.together else 1
        self.workers = [None] if self.together else devices.workers()
        self._threads, self._compiler = ThreadPoolExecutor(len(self.workers)), ThreadPoolExecutor(1)
        self._placed = {device: self._place(device) for device in self.workers}
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for device in self.workers:
            self._idle.put(device)
        self.stopped = False

    def __enter__(self) -> "ChainExecutor":
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped = True
        self._threads.shutdown(cancel_futures=True)
        self._compiler.shutdown(cancel_futures=True)

    def __str__(self) -> str:
        chains, hardware = count(self.chains, "chain"), devices.describe()
        if self.together:
            split = f", with the participants split among {jax.device_count()} devices"
            return f"{chains} ran in step on {hardware}{split if jax.device_count() > 1 else ''}."
        if self.chains < len(self.workers):
            return f"{chains} could use only {self.chains} of {hardware}. More chains would use the rest."
        order = ", one after another" if len(self.workers) == 1 < self.chains else ""
        return f"{chains} ran on {hardware}{order}."

    def map(self, guides: list[Guide], job: Callable[[Call, Any], Any], rows: Any) -> Any:
        """`job(call, some rows)` for all `rows`, joined. `call` runs a kernel under one of `guides`."""
        total = len(jax.tree.leaves(rows)[0])
        indices = np.resize(np.arange(total), (-(-total // self.width), self.width))
        targets = {device: [self._target(guide, device) for guide in guides] for device in self._placed}

        def work(index: np.ndarray) -> Any:
            device = self._idle.get()
            try:
                with jax.enable_x64(True):
                    call = functools.partial(self._call, targets[device])
                    return job(call, jax.tree.map(operator.itemgetter(index), rows))
            finally:
                self._idle.put(device)

        parts = list(self._threads.map(work, indices))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:total], *parts)

    def probes(self, guide: Guide, positions: np.ndarray) -> Probe:
        return self.map([guide], lambda call, rows: call(probe, rows), positions)

    def compile_ahead(self, kernel: Callable[..., Any], guide: Guide, row: Any) -> "Future[Any]":
        """Compile `kernel` for inputs like `row` on another core, while other work goes on."""

        def work() -> None:
            with jax.enable_x64(True):
                rows = jax.tree.map(lambda leaf: np.stack([leaf] * self.width), row)
                _run.lower(kernel, self.together, *self._target(guide, self.workers[0]), rows).compile()

        return self._compiler.submit(work)

    def _call(self, targets: list[Any], kernel: Callable[..., Any], rows: Any, mode: Any = 0) -> Any:
        present = sorted(set(np.ravel(mode).tolist()))
        if len(present) == 1:
            return jax.tree.map(np.asarray, _run(kernel, self.together, *targets[present[0]], rows))
        # Rows in step share a guide, so each mode takes a turn, with its rows copied over the others.
        turns = [np.where(mode == each, np.arange(len(mode)), np.argmax(mode == each)) for each in present]
        results = [
            self._call(targets, kernel, jax.tree.map(operator.itemgetter(turn), rows), each)
            for each, turn in zip(present, turns, strict=True)
        ]
        picked = np.searchsorted(present, mode), np.arange(len(mode))
        return jax.tree.map(lambda *arrays: np.stack(arrays)[picked], *results)

    def _target(self, guide: Guide, device: Any) -> tuple["_Static", list[Any]]:
        guide = guide if self.joint.likelihood.mesh else jax.device_put(guide, device)
        leaves, structure = jax.tree.flatten(Whitened(self._placed[device], guide))
        arrays, others = eqx.partition(leaves, eqx.is_array)
        return _Static(structure, tuple(others)), arrays

    def _place(self, device: Any) -> HierarchicalModel:
        arrays, others = eqx.partition(self.joint, eqx.is_array)
        if (mesh := self.joint.likelihood.mesh) is None:
            return eqx.combine(jax.device_put(arrays, device), others)
        trials = jax.device_put(self.joint.likelihood.trials, NamedSharding(mesh, PartitionSpec("batches")))
        return eqx.tree_at(lambda joint: joint.likelihood.trials, self.joint, trials)


@dataclasses.dataclass(frozen=True)
class _Static:
    structure: Any
    others: tuple[Any, ...]


@devices.tuned(jax.jit, static_argnums=(0, 1, 2))
def _run(
    kernel: Callable[..., Any], together: bool, static: _Static, arrays: Sequence[Any], rows: Any
) -> Any:
    target = jax.tree.unflatten(static.structure, eqx.combine(arrays, list(static.others)))
    if together:
        return jax.vmap(functools.partial(kernel, target))(rows)
    return jax.tree.map(lambda array: array[None], kernel(target, jax.tree.map(operator.itemgetter(0), rows)))
