"""From a joint density to draws: a variational start, a warm-up in windows, and NUTS."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from kfjax.inference.sampling import kernels, variational
from kfjax.inference.sampling.crew import Call, Crew
from kfjax.inference.sampling.jumps import jump
from kfjax.inference.sampling.kernels import Move, Probe, State
from kfjax.inference.sampling.peaks import with_peaks
from kfjax.inference.sampling.tuning import StepSize, retuned
from kfjax.inference.sampling.whitening import Guide, Whitened
from kfjax.storage.checkpoint import Checkpoint

# The share of the warm-up at which each window ends. The last window tunes only the step size.
_WINDOWS = (0.12, 0.35, 0.8, 1.0)
REVISION = 1  # raise it when the same seed stops giving the same steps, so that no checkpoint mixes two
_SEGMENT = 25  # iterations between two checkpoints
_FEWEST_TO_TUNE, _MOST_TO_TUNE = 30, 600  # draws of all chains together


class Draws(NamedTuple):
    """Arrays of chain × draw × their own axes."""

    values: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]


class Phase(NamedTuple):
    guide: Guide
    inverse_mass: np.ndarray
    acceptance: float | None  # the rate that the step size adapts to, or None to keep it
    early: bool
    jumps: bool = False


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The same seed gives the same draws, however often the run is interrupted."""

    crew: Crew
    seed: int
    checkpoint: Checkpoint
    tick: Callable[[int], Any]  # is told of each iteration of each chain

    def approximate(self, draws: int) -> Draws:
        """Independent draws from the variational fit."""
        guide = self._guide()
        white = self._rng("draws").standard_normal((draws, Whitened(self.crew.joint, guide).size))
        return Draws({name: value[None] for name, value in self._probes(guide, white).values.items()}, {})

    def nuts(self, warmup: int, draws: int, acceptance: float) -> Draws:
        first, chains = variational.first_guide(self.crew.joint), self.crew.chains
        ones = np.ones(Whitened(self.crew.joint, first).size)
        like = Move(State(ones, ones[0], ones), np.int64(0), ones[0], ones, np.False_)
        compiling = [self.crew.compile_ahead(kernels.transition, first, like)]
        if self.crew.joint.own_sites:
            compiling.append(self.crew.compile_ahead(jump, first, (ones, like.seed)))
        phase = Phase(self._guide(), ones, acceptance, True)
        state, log_step = self._start(phase.guide, len(ones)), np.log(0.5 / len(ones) ** 0.25)
        compiling[0].result()
        seeds = self._rng("transitions").integers(2**62, size=(warmup + draws, chains)).T
        windows = np.split(seeds[:, :warmup], (warmup * np.array(_WINDOWS[:-1])).astype(int), axis=1)
        for index, window in enumerate(windows):
            phase = phase._replace(early=index < len(windows) - 2)
            state, step, visited = self._advance(phase, state, StepSize.around(log_step, chains), window)
            log_step = float(np.mean(step.average))
            if index < len(windows) - 1 and window.size >= _FEWEST_TO_TUNE:
                phase, state = self._retuned(phase, visited["positions"])
            if index == 0 and self.crew.joint.own_sites:  # by now the group is near its place
                phase = phase._replace(guide=self._with_peaks(phase.guide), jumps=True)
                compiling[1].result()
        phase, step = phase._replace(acceptance=None), StepSize.around(log_step, chains)
        kept = self._advance(phase, state, step, seeds[:, warmup:])[2]
        self.checkpoint.write()
        return Draws(kept["values"], kept["statistics"])

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose.encode()])

    def _probes(self, guide: Guide, positions: np.ndarray) -> Probe:
        return self.crew.map(guide, lambda call, rows: call(kernels.probe, rows), positions)

    def _saved(self, compute: Callable[[], Any], like: Any) -> Any:
        """A step of the checkpoint, whose result has the structure of `like`."""
        leaves = self.checkpoint.step(lambda: jax.tree.leaves(compute()))
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def _guide(self) -> Guide:
        joint = self.crew.joint
        fit = functools.partial(variational.approximate, joint, self._probes, self._rng("guide"))
        return self._saved(fit, variational.first_guide(joint))

    def _with_peaks(self, guide: Guide) -> Guide:
        fit = functools.partial(with_peaks, self.crew.joint, guide, self._probes, self._rng("peaks"))
        return self._saved(fit, guide)

    def _start(self, guide: Guide, size: int) -> State:
        """Draws from the guide, with the group's spread doubled so that R-hat can see a failure to mix."""
        white = self._rng("starts").standard_normal((8 * self.crew.chains, size))
        white[:, : len(guide.mean)] *= 2
        found = self._probes(guide, white)
        usable = np.flatnonzero(np.isfinite(found.potential + found.gradient.sum(axis=1)))
        if not len(usable):
            raise ValueError(
                "The likelihood is zero or not finite wherever the sampler tried to start. Check the bounds "
                "and priors, or allow for choices that the rule never makes with `lapse=True`."
            )
        # The worst can be so far up a wall that no step is accepted.
        usable = usable[found.potential[usable] <= np.median(found.potential[usable])]
        chosen = np.resize(usable, self.crew.chains)
        return State(white[chosen], found.potential[chosen], found.gradient[chosen])

    def _retuned(self, phase: Phase, visited: np.ndarray) -> tuple[Phase, State]:
        def compute() -> tuple[Guide, np.ndarray, State]:
            chains, length, size = visited.shape
            newest_first = visited[:, min(length // 4 + 1, length - 1) :][:, ::-1].swapaxes(0, 1)
            draws = newest_first[:: -(-chains * len(newest_first) // _MOST_TO_TUNE)].reshape(-1, size)
            guide, inverse_mass, draws = retuned(self.crew.joint, phase.guide, draws, self._probes)
            found = self._probes(guide, draws[:chains])
            return guide, inverse_mass, State(draws[:chains], found.potential, found.gradient)

        guide, inverse_mass, state = self._saved(compute, (phase.guide, 0, State(0, 0, 0)))
        return phase._replace(guide=guide, inverse_mass=inverse_mass), state

    def _advance(
        self, phase: Phase, state: State, step: StepSize, seeds: np.ndarray
    ) -> tuple[State, StepSize, Any]:
        """One iteration for each column of `seeds`, and what they visited."""
        job, pieces = functools.partial(self._iterate, phase), []
        stride = _SEGMENT if self.checkpoint.path else max(seeds.shape[1], 1)
        for begin in range(0, seeds.shape[1], stride):
            rows = state, step, seeds[:, begin : begin + stride]
            self.tick(rows[2].size * self.checkpoint.replaying)
            *ends, piece = self.checkpoint.step(functools.partial(self.crew.map, phase.guide, job, rows))
            state, step = State(*ends[0]), StepSize(*ends[1])
            pieces.append(piece)
        return state, step, jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *pieces or [None])

    def _iterate(self, phase: Phase, call: Call, rows: tuple[State, StepSize, np.ndarray]) -> Any:
        (state, step, seeds), visited = rows, []
        mass, early = np.tile(phase.inverse_mass, (len(seeds), 1)), np.full(len(seeds), phase.early)
        for seed in seeds.T:
            if self.crew.stopped:
                raise KeyboardInterrupt
            position, statistics = call(
                kernels.transition, Move(state, seed, np.exp(step.current), mass, early)
            )
            position = call(jump, (position, seed)) if phase.jumps else position
            found = call(kernels.probe, position)
            state = State(position, found.potential, found.gradient)
            if phase.acceptance is None:
                visited.append({"values": found.values, "statistics": statistics})
            else:
                step = step.updated(phase.acceptance - statistics["acceptance_rate"])
                visited.append({"positions": state.position})
            self.tick(len(seed))
        return state, step, jax.tree.map(lambda *parts: np.stack(parts, axis=1), *visited)
