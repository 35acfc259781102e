"""Metropolis jumps between each participant's peaks, which NUTS would seldom or never cross between.

Real likelihoods often have two: a slow learner who expects little explains the same choices as a fast one who
expects much. Given the group, participants are independent, so one evaluation tries a jump for all of them.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from kfjax.inference.sampling.conditional import Conditional, Each, Own
from kfjax.inference.sampling.whitening import Position, Whitened

_TRIES = 8


def jump(target: Whitened, inputs: tuple[Position, Any]) -> Position:
    """Carry each participant from their place under one random peak's normal to that place under another's.

    The opposite pair of peaks is as likely and undoes the move, so the ratio needs only its Jacobian.
    """
    (position, seed), joint, split = inputs, target.joint, len(target.guide.mean)
    given = Conditional(joint, target.guide.stand_in, *joint.affine(target.group(position)[0]))
    peaks, people = target.guide.peaks, joint.likelihood.count

    def near(peak: Any) -> Conditional:
        pick = functools.partial(jnp.take_along_axis, axis=0, mode="clip")
        return given._replace(
            stand_in=jax.tree.map(lambda a: pick(a, peak[(None,) * (a.ndim - 1)])[0], peaks)
        )

    def attempt(index: Any, carry: tuple[Own, Each]) -> tuple[Own, Each]:
        standard, height = carry
        white, before = near(pairs[index, 0]).white(standard)
        proposal, after = near(pairs[index, 1]).standard(white)
        # The first pass only measures the start, so that the likelihood is compiled once.
        proposal = jnp.where(index == 0, standard, proposal)
        sites = target.own(proposal)
        new = target.log_likelihoods(given.linked(proposal))
        new += sum(site.log_density(sites[site.name]).reshape(people, -1).sum(1) for site in joint.own_sites)
        ratio = new + after - height - before
        accepted = (index == 0) | (jnp.isfinite(ratio) & (thresholds[index] < ratio))
        return jnp.where(accepted[None], proposal, standard), jnp.where(accepted, new, height)

    uniform = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), 1 << 20), (_TRIES + 1, 3, people))
    pairs, thresholds = (uniform[:, :2] * len(peaks.precision)).astype(int), jnp.log(uniform[:, 2])
    start = given.standard(position[split:].reshape(-1, people))[0], jnp.zeros(people)
    standard, _ = jax.lax.fori_loop(0, _TRIES + 1, attempt, start)
    return jnp.concatenate([position[:split], given.white(standard)[0].ravel()])
