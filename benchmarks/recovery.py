"""A recovery study against a plain fit of as many participants from the same population."""

import jax

import kfjax as kf
from benchmarks.common import Rows, timed

PEOPLE = 1000
RANGES = {"inverse_temperature": (0.05, 0.25), "exploration_bonus": (0, 3), "perseveration": (-5, 10)}


def run() -> Rows:
    model, task, compiled = kf.preset("chakroun2020"), kf.tasks.restless(arms=4, trials=300), []

    def recover(seed: int = 0) -> object:
        return kf.recover_parameters(model, task, params=RANGES, participants=PEOPLE, seed=seed)

    def count(event: str, _: float, fun_name: str = "", **__: object) -> None:
        compiled.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    first, study = timed(recover)
    programs = len(compiled)
    recover(seed=1)
    yield "Programs compiled", f"{programs} for the first study, {len(compiled) - programs} for the next"
    truth = study.estimates.pivot(index="participant", columns="parameter", values="true")
    data = kf.simulate(model, truth, task)
    kf.fit(model, data)
    (seconds, _), (plain, _) = timed(recover, repeats=3), timed(lambda: kf.fit(model, data), repeats=3)
    yield f"Recovery, {PEOPLE:,} people × 300 trials", f"{seconds:.1f} s ({first:.1f} s with compilation)"
    yield "A plain fit", f"{plain:.1f} s: recovery costs {seconds / plain:.2f}×"
