"""Participants playing trial after trial: the scan that the likelihood, latents and simulator share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from kfjax.data.data import Data
from kfjax.data.trials import Trials, level_code
from kfjax.models import gp_blockwise, names
from kfjax.models.batching import vmap_last
from kfjax.models.chunks import Values, chunked_sum
from kfjax.models.fixed_values import Columns
from kfjax.models.learners import AbstractLearner, Belief, Chosen, select
from kfjax.models.model import Model
from kfjax.models.rule_spec import RuleSpec
from kfjax.models.rules import Available, LogProbabilities
from kfjax.models.thompson import INTEGRAL
from kfjax.utils import devices
from kfjax.utils.modules import replace

_FEW_ARMS = 16  # more than this fill a vector register by themselves
_TRIALS_IN_CACHE = 2**16  # lanes × trials
_STATES_IN_MEMORY = 2**22  # lanes × trials × arms


class Decision(NamedTuple):
    """The moment of one choice: what the learner believes, and what the rule makes of it."""

    learner: AbstractLearner
    state: Any
    belief: Belief
    rule: RuleSpec
    seen: Belief  # the belief with perseveration and bias
    values: dict[str, Array]  # of the rule's keyword arguments
    lapse: Scalar | None
    available: Available

    @property
    def first_variance(self) -> Scalar | None:
        """The arms' summed variance on the block's first trial, if the rule needs it."""
        return self.values["first_variance"] if self.rule.needs_first_variance else None

    def log_probabilities(self) -> LogProbabilities:
        log_p = self.rule.log_probabilities(self.seen, self.values, self.available)
        return log_p if self.lapse is None else _with_lapse(log_p, self.lapse, self._guess())

    def log_probability(self, chosen: Chosen, scored: Array) -> Scalar:
        """The log-probability of `chosen`, or 0 with no gradient at all if it is not `scored`."""
        inputs = self.seen, self.values, self.lapse
        seen, values, lapse = select(scored, inputs, jax.lax.stop_gradient(inputs))
        log_p = self.rule.log_probability(seen, values, self.available, chosen)
        if lapse is not None:
            log_p = _with_lapse(log_p, lapse, jnp.max(self._guess()))
        return jnp.where(scored, log_p, 0)

    def choose(self, key: PRNGKeyArray) -> Array:
        """A random arm, or −1 if the probabilities are NaN."""
        rule_key, lapse_key, guess_key = jax.random.split(key, 3)
        arm = self.rule.choose(self.seen, self.values, self.available, rule_key)
        if self.lapse is None:
            return arm
        guess = jax.random.categorical(guess_key, jnp.log(self._guess()))
        lapsed = jnp.where(jax.random.uniform(lapse_key) < self.lapse, guess, arm)
        return jnp.where((arm < 0) | jnp.isnan(self.lapse), -1, lapsed)

    def exploits(self, chosen: Chosen) -> Array:
        """Whether no arm on offer has a higher mean than the chosen one, beyond rounding error."""
        mean = self.belief.mean
        best = jnp.max(mean if self.available is None else jnp.where(self.available, mean, -jnp.inf))
        return jnp.any(chosen & (mean >= best - 16 * jnp.finfo(mean.dtype).eps * jnp.max(jnp.abs(mean))))

    def _guess(self) -> Array:
        offered = jnp.ones_like(self.seen.mean) if self.available is None else self.available
        return offered / jnp.sum(offered, dtype=self.seen.mean.dtype)


def _with_lapse(log_p: Array, lapse: Scalar, guess: Array) -> Array:
    p = (1 - lapse) * jnp.exp(log_p) + lapse * guess
    # Without a lapse `log_p` is exact, while a tiny p would underflow or make the derivatives overflow.
    usable = (lapse * guess > 0) | (p > jnp.finfo(p.dtype).tiny ** 0.25) | jnp.isnan(p)
    return jnp.where(usable, jnp.log(jnp.where(usable, p, 1)), log_p)


def _add(total: Scalar, lost: Scalar, term: Scalar) -> tuple[Scalar, Scalar]:
    """A running sum. In float32 it carries its rounding error forward (Kahan), or long sums would drift."""
    if total.dtype == jnp.float64:
        return total + term, lost
    new = total + (term + lost)
    return new, jax.lax.stop_gradient(jnp.where(jnp.isfinite(new), (term + lost) - (new - total), 0))


# Given a decision, one trial's data and its extra input: the trial as played, its score, and a record.
Respond = Callable[[Decision, Any, Any], tuple[Any, Scalar, Any]]


class Scan(eqx.Module):
    """A model made ready for some data, holding only what its computation needs."""

    model: Model
    n_arms: int = eqx.field(static=True)
    resets: bool = eqx.field(static=True)  # whether any block starts after the first trial
    unroll: int = eqx.field(static=True)
    block: int | None = eqx.field(static=True)  # the length of blocks that can be scored at once

    @classmethod
    def of(cls, model: Model, data: Data, *, specialise: bool = False) -> "Scan":
        """`model` must be placed on `data`. To `specialise` is faster, but compiles for each block layout."""
        first = data.trials().first
        resets, longest, block = True, first.shape[1], None
        if specialise:
            resets, longest = bool(first[:, 1:].any()), _longest_block(data.trials())
            block = gp_blockwise.block_length(model, data.trials())
        unused: dict[str, Any] = {
            n: {} for n in ("bounds", "priors", "group_priors", "ranges", "column_maxima")
        }
        model = replace(model, learner=model.learner.sized(longest), scales=None, shared=(), **unused)
        scan = cls(model, data.n_arms, resets, 1, block)
        # Several trials in one step let a GPU fuse their kernels. On a CPU that only slows compiling.
        return replace(scan, unroll=4) if devices.on_accelerator() and not scan.heavy else scan

    @property
    def heavy(self) -> bool:
        """Whether one participant's trial is already much work, as with quadrature or many arms."""
        return self.n_arms > _FEW_ARMS or (self.model.rule.chosen is not None and self.n_arms > 2)

    def batch_size(self, trials: int) -> int:
        """How many participants of so many trials one core or device should work on at once."""
        states = _STATES_IN_MEMORY
        if devices.on_accelerator():
            widest, states = 4096 if self.heavy else 65_536, 16 * states
        elif self.block:
            widest = 4
        elif self.heavy:
            widest = 16 if self.n_arms > _FEW_ARMS else 32
        else:
            widest = np.clip(_TRIALS_IN_CACHE // trials, 32, 128)
        return int(2 ** np.floor(np.log2(np.clip(states // (trials * self.n_arms), 4, widest))))

    def log_likelihood(self, params: Values, trials: Trials) -> Float[Array, " participants"]:
        if self.block and trials.choice.shape[1] % self.block == 0 and jnp.zeros(()).dtype == jnp.float64:
            blocks = jax.tree.map(lambda a: jnp.reshape(a, (len(a), -1, self.block, *a.shape[2:])), trials)
            blocks = jax.tree.map(lambda array: array.swapaxes(0, 1), blocks)
            return chunked_sum(params, self._score_blocks, eqx.Partial(gp_blockwise.summed, blocks))
        return self.play(params, trials, self._score)[0]

    def pointwise(self, params: Values, trials: Trials) -> tuple[Belief, Float[Array, "participants trials"]]:
        """The belief before each choice, and each scored choice's log-probability."""

        def respond(decision: Decision, trial: Any, _: None) -> tuple[Any, Scalar, Any]:
            log_p = self._score(decision, trial, None)[1]
            return trial, log_p, (decision.belief, log_p)

        return self.play(params, trials, respond)[1]

    def play(self, params: Values, trials: Trials, respond: Respond, extra: Any = None) -> tuple[Array, Any]:
        """Run through everyone's trials. Gives each participant's summed scores, and each trial's record."""

        def begin(params: dict[str, Scalar], trial: Any) -> Any:
            state = names.bound(self.model.learner, self._values(params, trial.columns)).start(self.n_arms)
            first_variance = jnp.zeros(()) if self.model.rule.needs_first_variance else None
            return state, (jnp.int32(-1), first_variance), (jnp.zeros(()), jnp.zeros(()))

        def step(params: dict[str, Scalar], carry: Any, inputs: Any) -> tuple[Any, Any]:
            (state, earlier, (total, lost)), (trial, extra) = carry, inputs
            decision = self._decide(self._values(params, trial.columns), state, trial, *earlier)
            trial, score, record = respond(decision, trial, extra)
            learned = decision.learner.learn(decision.state, self.one_hot(trial.choice), trial.reward)
            state = select(trial.feedback, learned, decision.state)
            earlier = trial.choice, decision.first_variance
            return (state, earlier, _add(total, lost, score)), record

        everyone, axis = (vmap_last, -1) if self.n_arms <= _FEW_ARMS else (jax.vmap, 1)
        params = jax.tree.map(lambda array: jnp.moveaxis(array, 0, min(axis, 0)), params)
        inputs = jax.tree.map(lambda array: jnp.moveaxis(array, 0, axis), (trials, extra))
        start = everyone(begin)(params, jax.tree.map(lambda array: array[0], inputs[0]))
        # Computing a trial again in the backward pass is faster than storing its intermediate values,
        # except for an integral, and for a few operations that are slow on a CPU.
        integrals = jax.checkpoint_policies.save_only_these_names(INTEGRAL)
        stored = integrals if self.heavy or devices.on_accelerator() else slow_on_cpu
        body = jax.checkpoint(functools.partial(everyone(step), params), prevent_cse=False, policy=stored)
        carry, records = jax.lax.scan(body, start, inputs, unroll=self.unroll)
        return carry[2][0], jax.tree.map(lambda array: jnp.moveaxis(array, axis, 0), records)

    def one_hot(self, choice: Array) -> Chosen:
        return jnp.arange(self.n_arms, dtype=jnp.int32) == choice

    def _score(self, decision: Decision, trial: Any, _: None) -> tuple[Any, Scalar, None]:
        return trial, decision.log_probability(self.one_hot(trial.choice), trial.scored), None

    def _score_blocks(self, params: Values, blocks: Trials) -> Float[Array, " participants"]:
        return jax.vmap(self._score_block)(params, blocks)

    def _score_block(self, params: dict[str, Scalar], block: Any) -> Scalar:
        def score(state: Any, previous: Array, trial: Any) -> Scalar:
            decision = within._decide(self._values(params, trial.columns), state, trial, previous)
            return self._score(decision, trial, None)[1]

        within, columns = replace(self, resets=False), {name: each[0] for name, each in block.columns.items()}
        learner: Any = names.bound(self.model.learner, self._values(params, columns))
        states = gp_blockwise.states_before(learner, block.choice, block.reward, block.feedback)
        return jax.vmap(score)(states, jnp.roll(block.choice, 1), block).sum()

    def _decide(
        self,
        values: dict[str, Array],
        state: Any,
        trial: Any,
        previous: Array,
        first_variance: Scalar | None = None,
    ) -> Decision:
        model, learner = self.model, names.bound(self.model.learner, values)
        if self.resets:
            state = select(trial.first, learner.start(self.n_arms), state)
        drifted = learner.drift(state)
        if not model.drift_first:
            drifted = select(trial.first, state, drifted)
        belief = learner.belief(state if model.belief == "posterior" else drifted)
        if model.belief == "outcome":
            belief = belief._replace(variance=belief.variance + values["noise_variance"])
        mean = belief.mean
        if "perseveration" in model.modifiers:
            mean = mean + jnp.where(self.one_hot(previous) & ~trial.first, values["perseveration"], 0)
        if "bias" in model.modifiers:
            mean = mean + values["bias"]
        lapse = values["lapse"] if "lapse" in model.modifiers else None
        own = {name: values[name] for name in model.rule.declared}
        if first_variance is not None:
            own["first_variance"] = jnp.where(trial.first, jnp.sum(belief.variance), first_variance)
        seen = belief._replace(mean=mean)
        return Decision(learner, drifted, belief, model.rule, seen, own, lapse, trial.available)

    def _values(self, params: dict[str, Scalar], columns: dict[str, Scalar]) -> dict[str, Array]:
        """Every declared parameter's value on the trial that has these `columns`."""
        model, values = self.model, {}
        given: dict[str, Any] = model.fixed | params
        varied = dict(model.varied)

        def on_this_trial(stem: str) -> Any:
            if (name := names.base(stem)) not in varied:
                return given[stem]
            value: Any = jnp.nan  # a level that the model has no value for
            for level in names.conditions(model, name):
                present = columns[varied[name]] == level_code(level)
                value = jnp.where(present, given[f"{stem}[{level}]"], value)
            return value

        for name in model.declared:
            if name == "bias" and (arms := names.bias_arms(model)):
                value = jnp.stack([0.0, *(on_this_trial(f"bias[{arm}]") for arm in arms[1:])])
            elif isinstance(value := on_this_trial(name), Columns):
                value = jnp.squeeze(jnp.stack([columns[column] for column in value.names]))
            values[name] = jnp.asarray(value, float)
        return values


def slow_on_cpu(primitive: Any, *_: Any, **__: Any) -> bool:
    return primitive.name in ("exp", "sqrt")


def _longest_block(trials: Trials) -> int:
    """The most rewards that any block holds."""
    block = np.cumsum(trials.first.ravel())
    return max(int(np.bincount(block[trials.feedback.ravel()], minlength=1).max()), 1)
