"""Metropolis–Hastings jumps between modes, which NUTS would seldom or never cross between.

Each mode m has a map T_m from N(0, I) to its normal approximation. A jump from mode a to mode b proposes
x′ = T_b(T_a⁻¹(x)), and is accepted with probability

    min(1, π(x′) p(b | x′) w_a |det ∇T_b| / (π(x) p(a | x) w_b |det ∇T_a|)),

where p(m | x) is that of `modes.py`, and w_m is how often m is proposed. So the posterior π stays exact.

`jump` applies this to each participant's own sites. Real likelihoods often have two peaks: a slow learner
who expects little explains the same choices as a fast one who expects much. Given the group, participants
are independent, so one evaluation tries a jump for each. `GroupJumps` moves the group and everyone at once.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kfjax.bayes.mcmc import kernels
from kfjax.bayes.mcmc.conditional import Conditional, Own, white_order
from kfjax.bayes.mcmc.executor import Call
from kfjax.bayes.mcmc.kernels import Probe
from kfjax.bayes.mcmc.modes import Modes, student
from kfjax.bayes.mcmc.reparameterization import Guide, Position, Whitened
from kfjax.bayes.model.hierarchical_model import HierarchicalModel

_TRIES = 4
UNIFORMS = 6  # that one iteration of `GroupJumps` takes for each chain


class _Place(NamedTuple):
    """Everyone's own sites, with their coordinates and log densities under each of their peaks' fits."""

    standard: Any
    white: Any
    log_fits: Any
    log_weight: Any  # the log posterior less the log of the fits' sum


def jump(target: Whitened, inputs: tuple[Position, Any]) -> Position:
    """Carry each participant from the peak that they belong to, to the same place under a random one.

    With p(m | x) in proportion to the peaks' fits q_m, the ratio is that of π / ∑ q_m.
    """
    (position, seed), joint, split = inputs, target.joint, len(target.guide.mean)
    given = Conditional(joint, target.guide.stand_in, *joint.affine(target.group(position)[0]))
    peaks, people = target.guide.peaks, joint.likelihood.count

    def pick(array: Any, peak: Any) -> Any:
        return jnp.take_along_axis(array, peak[(None,) * (array.ndim - 1)], axis=0, mode="clip")[0]

    def place(standard: Own) -> _Place:
        white, log_volume = jax.vmap(lambda peak: given._replace(stand_in=peak).white(standard))(peaks)
        log_fits = student((white**2).sum(axis=1), len(standard)) - log_volume
        log_fits, sites = jnp.where(jnp.isfinite(log_fits), log_fits, -jnp.inf), target.own(standard)
        height = target.log_likelihoods(given.linked(standard))
        height += sum(
            site.log_density(sites[site.name]).reshape(people, -1).sum(1) for site in joint.own_sites
        )
        return _Place(standard, white, log_fits, height - jax.nn.logsumexp(log_fits, axis=0))

    def attempt(index: Any, old: _Place) -> _Place:
        source, destination, threshold = uniform[index]
        source = (jax.nn.softmax(old.log_fits, axis=0).cumsum(axis=0) < source[None]).sum(axis=0)
        stand_in = jax.tree.map(lambda array: pick(array, (destination * len(array)).astype(int)), peaks)
        proposal = given._replace(stand_in=stand_in).standard(pick(old.white, source))[0]
        # The first pass only measures the start, so that the likelihood is compiled once.
        new = place(jnp.where(index == 0, old.standard, proposal))
        ratio = new.log_weight - old.log_weight
        accepted = (index == 0) | (jnp.isfinite(ratio) & (jnp.log(threshold) < ratio))
        return jax.tree.map(lambda a, b: jnp.where(accepted[(None,) * (a.ndim - 1)], a, b), new, old)

    uniform = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), 1 << 20), (_TRIES + 1, 3, people))
    standard, count = given.standard(position[split:].reshape(-1, people))[0], len(peaks.precision)
    start = _Place(
        standard, jnp.zeros((count, *standard.shape)), jnp.zeros((count, people)), jnp.zeros(people)
    )
    standard = jax.lax.fori_loop(0, _TRIES + 1, attempt, start).standard
    return jnp.concatenate([position[:split], given.white(standard)[0].ravel()])


def _whitened(target: Whitened, mixed: Position) -> Position:
    """The position whose group's coordinates, and participants' own sites, are those in `mixed`."""
    joint, split = target.joint, len(target.guide.mean)
    given = Conditional(joint, target.guide.stand_in, *joint.affine(target.group(mixed)[0]))
    own = given.white(mixed[split:].reshape(-1, joint.likelihood.count))[0]
    return jnp.concatenate([mixed[:split], own.ravel()])


class Chains(NamedTuple):
    """Each chain's mode, its position in that mode's coordinates, and the probe there."""

    mode: np.ndarray
    position: np.ndarray
    found: Probe


@dataclasses.dataclass(frozen=True)
class GroupJumps:
    """Moves between the group's modes, for rows of chains."""

    joint: HierarchicalModel
    guides: list[Guide]
    modes: Modes

    @property
    def maps(self) -> tuple[bool, ...]:
        """The values of `rigid` that give different proposals."""
        return (False, True) if self.joint.own_sites else (False,)

    def confined(
        self, mode: np.ndarray, old: np.ndarray, new: np.ndarray, uniform: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions after NUTS's proposals are tested against p(m | x), and p(· | x) at the proposals.

        NUTS is reversible for π, so the ratio of p(m | x) alone makes it so for π(x) p(m | x).
        """
        before, after = (self.modes.log_membership(self._group(mode, each)[0]) for each in (old, new))
        accepted = np.log(uniform[:, 0]) < (after - before)[np.arange(len(mode)), mode]
        return np.where(accepted[:, None], new, old), np.exp(after)

    def moved(self, call: Call, chains: Chains, uniform: np.ndarray) -> Chains:
        """A new label drawn from p(m | x), and then a jump by each of the `maps`."""
        group = self._group(chains.mode, chains.position)[0]
        label = _drawn(np.exp(self.modes.log_membership(group)), uniform[:, 1])
        if (label != chains.mode).any():
            relabelled = self._placed(call, label, group, chains.found.standard, whiten=True)
            chains = _where(label != chains.mode, relabelled, chains)
        for rigid, (choice, threshold) in zip(self.maps, uniform[:, 2:].T.reshape(2, 2, -1), strict=False):
            mode = _drawn(self.modes.weights[None], choice)
            if (mode != chains.mode).any():
                new, log_ratio = self.proposed(call, chains, mode, rigid=rigid)
                log_ratio += np.log(self.modes.weights[chains.mode] / self.modes.weights[mode])
                chains = _where((mode != chains.mode) & (np.log(threshold) < log_ratio), new, chains)
        return chains

    def proposed(
        self, call: Call, old: Chains, mode: np.ndarray, *, rigid: bool
    ) -> tuple[Chains, np.ndarray]:
        """The corresponding points in other modes, and the log ratio of the targets with the Jacobian.

        Participants keep their place within the group if `rigid`, which is exact for a symmetry however many
        they are. Otherwise each keeps their place under their own stand-in, which suits unlike modes.
        """
        modes, order, rows = self.modes, white_order(self.joint), np.arange(len(mode))
        group, log_slope = self._group(old.mode, old.position)
        white = np.linalg.solve(modes.root[old.mode], (group - modes.mean[old.mode])[..., None])
        image = modes.mean[mode] + (modes.root[mode] @ white)[..., 0]
        turn = modes.turn[mode] @ modes.turn[old.mode].mT
        if rigid:
            own = modes.offset[mode, :, None] + turn @ (old.found.standard - modes.offset[old.mode, :, None])
        else:
            own = turn[:, order][:, :, order] @ old.position[:, group.shape[1] :].reshape(
                old.found.standard.shape
            )
        new = self._placed(call, mode, image, own, whiten=rigid)
        with np.errstate(all="ignore"):
            log_volume = np.linalg.slogdet(modes.root)[1]
            log_ratio = old.found.potential - new.found.potential + log_volume[mode] - log_volume[old.mode]
            log_ratio += modes.log_membership(image)[rows, mode] - modes.log_membership(group)[rows, old.mode]
            # A potential includes the Jacobians of its own coordinates, which the map does not act in.
            if rigid:
                log_ratio += old.found.log_jacobian - new.found.log_jacobian
            else:
                log_ratio += log_slope - self._group(mode, new.position)[1]
            usable = np.isfinite(log_ratio + new.found.gradient.sum(axis=1))
        return new, np.where(usable, log_ratio, -np.inf)

    def _group(self, mode: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            rows = [
                self.guides[m].group(self.joint.sigmas, x[None]) for m, x in zip(mode, positions, strict=True)
            ]
        group, log_slope = map(np.concatenate, zip(*rows, strict=True))
        return group, log_slope

    def _placed(
        self, call: Call, mode: np.ndarray, group: np.ndarray, own: np.ndarray, *, whiten: bool
    ) -> Chains:
        """The chains at these values of the group. `own` is whitened already, unless it is to `whiten`."""
        with np.errstate(all="ignore"):
            rows = [
                self.guides[m].coordinates(self.joint.sigmas, g[None])
                for m, g in zip(mode, group, strict=True)
            ]
        position = np.column_stack([np.concatenate(rows), own.reshape(len(mode), -1)])
        if whiten and self.joint.own_sites:
            position = call(_whitened, position, mode)
        return Chains(mode, position, call(kernels.probe, position, mode))


def _drawn(probabilities: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return (probabilities.cumsum(axis=1)[:, :-1] < uniform[:, None]).sum(axis=1)


def _where(chosen: np.ndarray, new: Chains, old: Chains) -> Chains:
    return jax.tree.map(lambda a, b: np.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)
