"""From a joint density to draws: a search for modes, a warm-up of each in windows, and NUTS with jumps."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from kfjax.bayes.mcmc import kernels, matching, variational
from kfjax.bayes.mcmc.adaptation import StepSize, retuned
from kfjax.bayes.mcmc.coverage import Coverage
from kfjax.bayes.mcmc.executor import Call, ChainExecutor
from kfjax.bayes.mcmc.find_modes import with_peaks
from kfjax.bayes.mcmc.kernels import Move, State
from kfjax.bayes.mcmc.mode_jump import UNIFORMS, Chains, GroupJumps, jump
from kfjax.bayes.mcmc.modes import Modes, separate
from kfjax.bayes.mcmc.reparameterization import Guide, Whitened
from kfjax.bayes.mcmc.search import Found, find_modes
from kfjax.storage.checkpoint import Checkpoint

# The share of the warm-up at which each window ends. The last window tunes only the step size.
_WINDOWS = (0.12, 0.35, 0.8, 1.0)
REVISION = 2  # raise it when the same seed stops giving the same steps, so that no checkpoint mixes two
_SEGMENT = 25  # iterations between two checkpoints
_FEWEST_TO_TUNE, _MOST_TO_TUNE = 30, 600  # draws of all chains together


class Draws(NamedTuple):
    """Arrays of chain × draw × their own axes."""

    values: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    coverage: Coverage = Coverage()


class Tuned(NamedTuple):
    """The sampler of one mode. `draws` are its latest, starting with the place of each of its chains."""

    guide: Guide
    inverse_mass: np.ndarray
    log_step: np.ndarray
    draws: np.ndarray
    crowded: np.ndarray


class Phase(NamedTuple):
    tuned: list[Tuned]
    modes: Modes
    acceptance: float | None  # the rate that the step size adapts to, or None after the warm-up
    early: bool = False
    jumps: bool = False

    @property
    def guides(self) -> list[Guide]:
        return [each.guide for each in self.tuned]


class Rows(NamedTuple):
    """What each chain carries from one iteration to the next."""

    state: State
    step: StepSize
    mode: np.ndarray


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The same seed gives the same draws, however often the run is interrupted."""

    executor: ChainExecutor
    seed: int
    checkpoint: Checkpoint
    tick: Callable[[int], Any]  # is told of each iteration of each chain

    def approximate(self, draws: int) -> Draws:
        """Independent draws from the variational fits, each as often as its mode's mass suggests."""
        found, rng = self._modes(), self._rng("draws")
        white = rng.standard_normal((draws, Whitened(self.executor.joint, found.guides[0]).size))
        mode = rng.choice(len(found.guides), draws, p=special.softmax(found.log_masses))
        values = self.executor.map(found.guides, _probe, (white, mode)).values
        statistics = {"mode": mode[None]} if len(found.guides) > 1 else {}
        return Draws({name: value[None] for name, value in values.items()}, statistics)

    def nuts(self, warmup: int, draws: int, acceptance: float) -> Draws:
        first, chains = variational.first_guide(self.executor.joint), self.executor.chains
        ones = np.ones(Whitened(self.executor.joint, first).size)
        like = Move(State(ones, ones[0], ones), np.int64(0), ones[0], ones, np.False_)
        compiling = [self.executor.compile_ahead(kernels.transition, first, like)]
        if self.executor.joint.own_sites:
            compiling.append(self.executor.compile_ahead(jump, first, (ones, like.seed)))
        found = self._modes()
        phase = Phase(
            [self._start(guide) for guide in found.guides], Modes.of_guides(found.guides), acceptance
        )
        compiling[0].result()
        seeds = self._rng("transitions").integers(2**62, size=(warmup + draws, chains)).T
        windows = np.split(seeds[:, :warmup], (warmup * np.array(_WINDOWS[:-1])).astype(int), axis=1)
        for index, window in enumerate(windows):
            phase = phase._replace(early=index < len(windows) - 2)
            phase = self._warmed(phase, window, last=index == len(windows) - 1)
            if index == 0 and self.executor.joint.own_sites:  # by now the group is near its place
                phase = phase._replace(tuned=[self._with_peaks(each) for each in phase.tuned], jumps=True)
                compiling[1].result()
        run = self._drawn(phase._replace(acceptance=None), seeds[:, warmup:])
        self.checkpoint.write()
        return run._replace(coverage=run.coverage._replace(complete=found.complete))

    def _rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose.encode()])

    def _saved(self, compute: Callable[[], Any], like: Any) -> Any:
        """A step of the checkpoint, whose result has the structure of `like`."""
        leaves = self.checkpoint.step(lambda: jax.tree.leaves(compute()))
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def _modes(self) -> Found:
        joint, first = self.executor.joint, variational.first_guide(self.executor.joint)

        def compute() -> tuple[Guide, np.ndarray, np.ndarray]:
            usual = variational.approximate(joint, self.executor.probes, self._rng("guide"))
            guides, log_masses, complete = find_modes(self.executor, usual, self._rng("modes"))
            return jax.tree.map(lambda *each: np.stack(each), *guides), log_masses, np.asarray(complete)

        stacked, log_masses, complete = self._saved(compute, (first, 0, 0))
        guides = [jax.tree.map(operator.itemgetter(mode), stacked) for mode in range(len(log_masses))]
        return Found(guides, log_masses, bool(complete))

    def _with_peaks(self, tuned: Tuned) -> Tuned:
        fit = functools.partial(
            with_peaks, self.executor.joint, tuned.guide, self.executor.probes, self._rng("peaks")
        )
        guide, crowded = self._saved(fit, (tuned.guide, 0))
        return tuned._replace(guide=guide, crowded=np.flatnonzero(crowded))

    def _start(self, guide: Guide) -> Tuned:
        """Draws from the guide, with the group's spread doubled so that R-hat can see a failure to mix."""
        size = Whitened(self.executor.joint, guide).size
        white = self._rng("starts").standard_normal((8 * self.executor.chains, size))
        white[:, : len(guide.mean)] *= 2
        found = self.executor.probes(guide, white)
        usable = np.flatnonzero(np.isfinite(found.potential + found.gradient.sum(axis=1)))
        if not len(usable):
            raise ValueError(
                "The likelihood is zero or not finite wherever the sampler tried to start. Check the bounds "
                "and priors, or allow for choices that the rule never makes with `lapse=True`."
            )
        # The worst can be so far up a wall that no step is accepted.
        usable = usable[found.potential[usable] <= np.median(found.potential[usable])]
        chosen = white[np.resize(usable, self.executor.chains)]
        return Tuned(guide, np.ones(size), np.log(0.5 / size**0.25), chosen, np.zeros(0, int))

    def _warmed(self, phase: Phase, seeds: np.ndarray, *, last: bool) -> Phase:
        """After one window, in which each mode has all the chains to itself."""
        if not seeds.size:
            return phase
        count, chains = len(phase.tuned), self.executor.chains
        mode = np.repeat(np.arange(count), chains)
        rows, visited = self._advance(phase, mode, np.tile(seeds, (count, 1)) + mode[:, None])
        kept, tuned, enough = list(range(count)), [], seeds.size >= _FEWEST_TO_TUNE
        if count > 1 and enough and not last:
            overlap = visited["membership"].reshape(count, -1, count).mean(axis=1)
            kept = separate(overlap, np.argsort(np.diag(overlap), kind="stable"))
        for index in kept:
            log_step = np.mean(rows.step.average[mode == index])
            new = phase.tuned[index]._replace(
                log_step=log_step, draws=_latest(visited["positions"][mode == index])
            )
            if last:  # the coordinates are those of the window before, whose draws therefore still count
                new = new._replace(draws=np.concatenate([new.draws, phase.tuned[index].draws]))
            tuned.append(self._retuned(new) if enough and not last else new)
        phase = phase._replace(tuned=tuned)
        if count == 1:
            return phase
        return phase._replace(
            modes=matching.normals(self.executor.joint, phase.guides, [t.draws for t in tuned])
        )

    def _retuned(self, tuned: Tuned) -> Tuned:
        fit = functools.partial(retuned, self.executor.joint, tuned.guide, tuned.draws, self.executor.probes)
        guide, inverse_mass, draws = self._saved(fit, (tuned.guide, 0, 0))
        return tuned._replace(guide=guide, inverse_mass=inverse_mass, draws=draws)

    def _drawn(self, phase: Phase, seeds: np.ndarray) -> Draws:
        """The kept iterations, with the chains spread over the modes so that R-hat can see failed jumps."""
        crowded = tuple(np.unique(np.concatenate([each.crowded for each in phase.tuned])).tolist())
        coverage, mode = Coverage(len(phase.tuned), crowded=crowded), np.zeros(len(seeds), int)
        if coverage.modes > 1:
            fit = functools.partial(
                matching.matched, self.executor, phase.guides, [t.draws for t in phase.tuned]
            )
            modes, shares, gap = self._saved(fit, matching.Matched(phase.modes, np.zeros(0), np.zeros(0)))
            phase, coverage = (
                phase._replace(modes=modes),
                coverage._replace(crossings=float(gap) * seeds.size),
            )
            mode = np.searchsorted(shares.cumsum(), (np.arange(len(seeds)) + 0.5) / len(seeds))
        kept = self._advance(phase, mode, seeds)[1]
        return Draws(kept["values"], kept["statistics"], coverage)

    def _advance(self, phase: Phase, mode: np.ndarray, seeds: np.ndarray) -> tuple[Rows, Any]:
        """One iteration for each column of `seeds` by chains that start in `mode`, and what they visited."""
        position = np.array([phase.tuned[m].draws[row % self.executor.chains] for row, m in enumerate(mode)])
        found = self.executor.map(phase.guides, _probe, (position, mode))
        step = StepSize.around(np.array([phase.tuned[m].log_step for m in mode]))
        rows = Rows(State(position, found.potential, found.gradient), step, mode)
        job, pieces = functools.partial(self._iterate, phase), []
        stride = _SEGMENT if self.checkpoint.path else seeds.shape[1]
        for begin in range(0, seeds.shape[1], stride):
            segment = seeds[:, begin : begin + stride]
            self.tick(self.executor.chains * segment.shape[1] * self.checkpoint.replaying)
            run = functools.partial(self.executor.map, phase.guides, job, (rows, segment))
            (state, step, mode), piece = self.checkpoint.step(run)
            rows = Rows(State(*state), StepSize(*step), mode)
            pieces.append(piece)
        return rows, jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *pieces)

    def _iterate(self, phase: Phase, call: Call, inputs: tuple[Rows, np.ndarray]) -> tuple[Rows, Any]:
        (rows, seeds), visited = inputs, []
        for seed in seeds.T:
            if self.executor.stopped:
                raise KeyboardInterrupt
            rows, record = self._iteration(phase, call, rows, seed)
            visited.append(record)
            self.tick(len(seed) if phase.acceptance is None else int(np.sum(rows.mode == 0)))
        return rows, jax.tree.map(lambda *parts: np.stack(parts, axis=1), *visited)

    def _iteration(self, phase: Phase, call: Call, rows: Rows, seed: np.ndarray) -> tuple[Rows, Any]:
        (state, step, mode), several, record = rows, len(phase.tuned) > 1, {}
        mass, early = np.array([phase.tuned[m].inverse_mass for m in mode]), np.full(len(seed), phase.early)
        position, statistics = call(
            kernels.transition, Move(state, seed, np.exp(step.current), mass, early), mode
        )
        if several:
            jumps = GroupJumps(self.executor.joint, phase.guides, phase.modes)
            uniform = np.array([np.random.default_rng(each).random(UNIFORMS) for each in seed])
            position, record["membership"] = jumps.confined(mode, state.position, position, uniform)
        if phase.jumps:
            position = call(jump, (position, seed), mode)
        found = call(kernels.probe, position, mode)
        if phase.acceptance is not None:
            step = step.updated(phase.acceptance - statistics["acceptance_rate"])
            return Rows(State(position, found.potential, found.gradient), step, mode), record | {
                "positions": position
            }
        if several:
            # Each mode's potential lacks a constant of its own, which E-BFMI would take for slow mixing.
            constant = np.linalg.slogdet(np.array([phase.guides[m].root for m in mode]))[1]
            mode, position, found = jumps.moved(call, Chains(mode, position, found), uniform)
            step = StepSize.around(np.array([phase.tuned[m].log_step for m in mode]))
            statistics |= {"energy": statistics["energy"] - constant, "mode": mode}
        record = {"values": found.values, "statistics": statistics}
        return Rows(State(position, found.potential, found.gradient), step, mode), record


def _probe(call: Call, rows: tuple[np.ndarray, np.ndarray]) -> kernels.Probe:
    return call(kernels.probe, *rows)


def _latest(visited: np.ndarray) -> np.ndarray:
    """Draws from the later part of a window, starting with each chain's last."""
    chains, length, size = visited.shape
    newest_first = visited[:, min(length // 4 + 1, length - 1) :][:, ::-1].swapaxes(0, 1)
    return newest_first[:: -(-chains * len(newest_first) // _MOST_TO_TUNE)].reshape(-1, size)
