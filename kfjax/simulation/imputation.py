"""Impute the wins and losses that a study did not show, from those that it did.

People choose by what they have seen, so the other rewards are missing at random (Rubin 1976), and a model of
the rewards alone can be fitted without a model of the choices. That model is a hidden Markov model. Its state
is the arms' probabilities of a win, on a grid. On each trial they stay, reverse, take a small step, or are
drawn anew from π, as they are at the start of a block. Two arms share one state, so that one may be good
whenever the other is bad. Of more arms, each has its own.

π and the rates of the four moves are fitted to all blocks by EM (Baum et al. 1970). The rates may depend on
the trial, since many studies reverse on the same trials for everyone. Each block is a sequence of its own,
unless the rewards are likelier if everybody's nth block shares one. The grid is the likelier of two, since
one that lacks the true probability mimics it by jumps, which misleads about the arm that was not seen. Paths
are then drawn from the posterior by forward filtering and backward sampling.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kfjax.data.binary_rewards import ByArm
from kfjax.data.study import Study
from kfjax.simulation.base import trial_in_block
from kfjax.utils.ragged import bucket_by_length

_TENS = (1, 10, 20, 30, 40, 50, 60, 70, 80, 90, 99)  # percentages
_FIVES = (5, 15, 25, 35, 45, 50, 55, 65, 75, 85, 95)
_FIRST_RATES = np.array([0.93, 0.02, 0.04, 0.01])  # of staying, reversing, a step and a new draw
_PRIOR_WEIGHT = 10  # of the overall rates in those of one trial, in sequences
_ITERATIONS = 40
_TOLERANCE = 0.02  # of the log-likelihood
_N_PATHS = 16
_MAX_TRIALS = 30_000  # that are filtered at once, and that the model is fitted to

Counts = Int[np.ndarray, "trials sequences arms 2"]  # of the losses and the wins that were shown
ByState = Float[np.ndarray, "trials sequences states"]


@dataclasses.dataclass(frozen=True, eq=False)
class ImputedWins:
    """The posterior of every arm's outcome on every row of a study.

    Attributes:
        wins: 1 or 0 where the outcome was shown, and NaN elsewhere.
        sequence: The sequence of states that each row belongs to.
        paths: Posterior draws of the probabilities, as percentages.
    """

    wins: ByArm
    sequence: Int[np.ndarray, " rows"]
    paths: Int[np.ndarray, "paths rows arms"]

    @classmethod
    def of(cls, study: Study, wins: ByArm) -> "ImputedWins":
        first, grid, n_participants = study.flat_trials.first, study.grid, len(study.participants)
        trial, number = grid.by_row(trial_in_block(first)), np.cumsum(first)
        nth_block = grid.by_row(number - grid.repeat(number[grid.starts]))
        _, block = np.unique(study.block, return_inverse=True)
        rng, n_arms = np.random.default_rng(0), len(study.arms)
        groups = [[0, 1]] if n_arms == 2 else [[arm] for arm in range(n_arms)]
        # The models are fitted to the same few participants, so that their likelihoods can be compared.
        some = rng.permutation(n_participants)[study.participant] < max(_MAX_TRIALS // grid.lengths.max(), 1)

        def fit(sequence: np.ndarray, percentages: tuple[int, ...]) -> list[tuple[_Chain, float]]:
            counts = (
                _count(wins[some][:, arms], trial[some], sequence[some], trial.max()) for arms in groups
            )
            return [_fit(each, percentages) for each in counts]

        fits = [(each, fit(each, _TENS)) for each in ([block, nth_block] if n_participants > 1 else [block])]
        sequence, fitted = max(fits, key=lambda pair: sum(log_likelihood for _, log_likelihood in pair[1]))
        fitted = [
            max(both, key=lambda each: each[1]) for both in zip(fitted, fit(sequence, _FIVES), strict=True)
        ]
        _, sequence = np.unique(sequence, return_inverse=True)
        paths = np.zeros((_N_PATHS, *wins.shape), np.int8)
        lengths = np.zeros(sequence.max() + 1, int)
        np.maximum.at(lengths, sequence, trial + 1)
        for index, length in bucket_by_length(lengths, _MAX_TRIALS):
            rows = np.flatnonzero(np.isin(sequence, index))
            places, size = (
                (trial[rows], np.searchsorted(index, sequence[rows])),
                max(_MAX_TRIALS // length, 1),
            )
            for arms, (chain, _) in zip(groups, fitted, strict=True):
                counts = _count(wins[rows][:, arms], *places, length - 1)
                parts = np.array_split(counts, -(-len(index) // size), axis=1)
                states = np.concatenate([chain.sample(part, rng) for part in parts], axis=-1)
                paths[:, rows[:, None], arms] = chain.space.points[states[:, *places]]
        return cls(wins, sequence, paths)

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Whether each arm wins on these rows, which may repeat."""
        path = rng.integers(_N_PATHS, size=self.sequence.max() + 1)[self.sequence[rows]]
        probabilities, shown = self.paths[path, rows] / 100, self.wins[rows]
        return np.where(np.isnan(shown), rng.random(shown.shape) < probabilities, shown == 1)


def _count(wins: ByArm, trial: np.ndarray, sequence: np.ndarray, last_trial: int) -> Counts:
    _, sequence = np.unique(sequence, return_inverse=True)
    counts = np.zeros((last_trial + 1, sequence.max() + 1, wins.shape[1], 2), np.int32)
    np.add.at(counts, (trial, sequence), wins[..., None] == np.arange(2))
    return counts


class _StateSpace(NamedTuple):
    points: Int[np.ndarray, "states arms"]  # percentages
    moves: Float[np.ndarray, "3 states states"]  # all but the new draw

    def likelihood(self, counts: Counts) -> tuple[ByState, float]:
        """P(outcomes | state) as a share of each trial's largest, and the sum of the logarithms of those."""
        probability = self.points.T / 100
        logs = np.tensordot(counts, np.log(np.stack([1 - probability, probability], axis=1)))
        largest = logs.max(axis=-1, keepdims=True)
        return np.exp(logs - largest), float(largest.sum())


@functools.cache
def _state_space(n_arms: int, percentages: tuple[int, ...]) -> _StateSpace:
    """For one arm or two. A reversal swaps two arms' probabilities, and turns one arm's p into 1 − p."""
    size = len(percentages)
    places = np.indices((size,) * n_arms).reshape(n_arms, -1).T
    points = np.array(percentages, np.int8)[places]
    step = (np.eye(size, k=-1) + np.eye(size, k=1)) / 3
    step += np.diag(1 - step.sum(axis=1))
    if n_arms == 1:
        return _StateSpace(points, np.array([np.eye(size), np.eye(size)[::-1], step]))
    stay = np.eye(size**2)
    swap = stay[places[:, 1] * size + places[:, 0]]
    return _StateSpace(points, np.array([stay, swap, np.kron(step, step)]))


class _Chain(NamedTuple):
    """The hidden Markov model."""

    space: _StateSpace
    initial: Float[np.ndarray, " states"]  # π
    rates: Float[np.ndarray, "trials 4"]

    def transition(self, trial: int) -> Float[np.ndarray, "states states"]:
        """From the trial before to this one."""
        rates = self.rates[trial]
        return np.tensordot(rates[:-1], self.space.moves, 1) + rates[-1] * self.initial

    def filter(self, likelihood: ByState) -> tuple[ByState, np.ndarray]:
        """P(state | the outcomes so far), and each outcome's probability given those before."""
        filtered, evidence = np.empty_like(likelihood), np.empty(likelihood.shape[:2])
        for trial in range(len(likelihood)):
            predicted = filtered[trial - 1] @ self.transition(trial) if trial else self.initial
            joint = predicted * likelihood[trial]
            evidence[trial] = joint.sum(axis=1)
            filtered[trial] = joint / evidence[trial, :, None]
        return filtered, evidence

    def improve(self, likelihood: ByState) -> tuple["_Chain", float]:
        """The model after one step of EM, and this one's log-likelihood."""
        filtered, evidence = self.filter(likelihood)
        backward = np.ones_like(filtered[0])
        n_moves, n_draws = np.zeros_like(self.rates), np.zeros_like(self.initial)
        for trial in range(len(likelihood) - 1, 0, -1):
            ahead = backward * likelihood[trial] / evidence[trial, :, None]
            pairs = filtered[trial - 1].T @ ahead
            drawn = self.rates[trial, -1] * self.initial * pairs.sum(axis=0)
            n_moves[trial] = *self.rates[trial, :-1] * np.tensordot(self.space.moves, pairs), drawn.sum()
            n_draws += drawn
            backward = ahead @ self.transition(trial).T
        n_draws += (filtered[0] * backward).sum(axis=0)
        overall = _normalise(n_moves.sum(axis=0))
        improved = _Chain(self.space, _normalise(n_draws), _normalise(n_moves + _PRIOR_WEIGHT * overall))
        return improved, float(np.log(evidence).sum())

    def extrapolate(self, other: "_Chain", factor: float) -> "_Chain":
        """So many times as far as `other`, in the logarithms."""
        initial, rates = (
            _normalise(own * (new / own).clip(0.1, 10) ** factor)
            for own, new in [(self.initial, other.initial), (self.rates, other.rates)]
        )
        return _Chain(self.space, initial, rates)

    def sample(self, counts: Counts, rng: np.random.Generator) -> Int[np.ndarray, "paths trials sequences"]:
        filtered, _ = self.filter(self.space.likelihood(counts)[0])
        states = np.zeros((_N_PATHS, *counts.shape[:2]), np.int8)
        for trial in reversed(range(len(counts))):
            last = trial + 1 == len(counts)
            onward = 1.0 if last else self.transition(trial + 1).T[states[:, trial + 1]]
            cumulative = np.cumsum(filtered[trial] * onward, axis=-1)
            drawn = rng.random((_N_PATHS, counts.shape[1], 1)) * cumulative[..., -1:]
            states[:, trial] = (cumulative < drawn).sum(axis=-1)
        return states


def _fit(counts: Counts, percentages: tuple[int, ...]) -> tuple[_Chain, float]:
    """The model and its log-likelihood, by adaptive overrelaxed EM (Salakhutdinov and Roweis 2003).

    The steps grow for as long as they gain. After one that does not, a plain step is taken.
    """
    space = _state_space(counts.shape[2], percentages)
    likelihood, offset = space.likelihood(counts)
    chain = _Chain(space, _normalise(np.ones(len(space.points))), np.tile(_FIRST_RATES, (len(counts), 1)))
    plain, best, factor = chain, -np.inf, 1.0
    for _ in range(_ITERATIONS):
        improved, log_likelihood = chain.improve(likelihood)
        if log_likelihood < best and chain is not plain:
            chain, factor = plain, 1.0
            continue
        if abs(log_likelihood - best) < _TOLERANCE:
            break
        plain, best, factor = improved, log_likelihood, min(1.5 * factor, 20)
        chain = chain.extrapolate(improved, factor)
    return plain, best + offset


def _normalise(weights: np.ndarray) -> np.ndarray:
    """Probabilities along the last axis, of which none is 0."""
    total = np.maximum(weights.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
    weights = weights / total + 1e-12
    return weights / weights.sum(axis=-1, keepdims=True)
