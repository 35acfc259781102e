"""Whether a long session levels off in memory and memory mappings: many shapes of study, and many models."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import kfjax as kf
from benchmarks.common import Rows, apart, memory

SMALL = kf.preset("kf-ucb").fix(noise_variance=16, prior_mean=50, prior_variance=100, innovation_variance=8)


def random_study(participants: int, trials: int, arms: int = 4) -> kf.Data:
    rng, size = np.random.default_rng([participants, trials]), participants * trials
    columns = {"choice": rng.integers(arms, size=size) + 1, "reward": rng.normal(50, 10, size)}
    table = pd.DataFrame({"participant": np.arange(size) // trials, **columns})
    return kf.read(table, arms=range(1, arms + 1))


def shapes() -> Iterator[tuple[kf.Model, kf.Data]]:
    """2 to 13 people of 21 to 320 trials. No two studies have the same length."""
    for number, trials in enumerate(np.random.default_rng(0).permutation(300) + 21):
        yield SMALL, random_study(2 + number % 12, int(trials))


def models() -> Iterator[tuple[kf.Model, kf.Data]]:
    """Each needs programs of its own."""
    for arms, lapse, perseveration in itertools.product(range(2, 12), (False, True), (False, True)):
        model = kf.preset("kf-ucb", lapse=lapse, perseveration=perseveration).fix(**SMALL.fixed)
        yield model, random_study(2, 20, arms)


def measure(kind: str, every: int) -> list[tuple[str, str]]:
    fits: Iterable[tuple[kf.Model, kf.Data]] = {"shapes": shapes, "models": models}[kind]()
    rows, events = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    warnings.simplefilter("ignore")
    for number, (model, data) in enumerate(fits, 1):
        kf.latents(kf.fit(model, data, starts=1))
        if number == 1 or number % every == 0:
            compiled = sum(event.endswith("backend_compile_duration") for event in events)
            mappings = len(Path("/proc/self/maps").read_text().splitlines())
            figure = f"{memory('VmRSS'):.0f} MiB, {mappings:,} mappings, {compiled} programs compiled"
            rows.append((f"After {number} of the {kind}", figure))
    return rows


def run() -> Rows:
    yield from apart(measure, "shapes", 50)
    yield from apart(measure, "models", 10)
