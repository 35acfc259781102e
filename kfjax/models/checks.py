"""Refuse models and settings that make no sense, before anything is traced, and say why."""

import inspect
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kfjax.data.data import Data
from kfjax.errors import DataError, unknown
from kfjax.models import names
from kfjax.models.fixed_values import Columns, Known, check_support, describe
from kfjax.models.learners import AbstractLearner, Belief
from kfjax.models.parameters import LIMITS, Parameter, parameter
from kfjax.models.ranges import reward_scale
from kfjax.utils.text import listing

if TYPE_CHECKING:
    from kfjax.models.model import Model

_FAR_LOCATION = 8  # SDs from the rewards' mean
_FAR_SCALE = 50  # times the rewards' SD
_ONE_FOR_ALL_ARMS = ("lapse", "length_scale", "value_weight", "directed_weight", "random_weight")


def as_learner(learner: Any) -> AbstractLearner:
    if isinstance(learner, type) and issubclass(learner, AbstractLearner):
        raise TypeError(f"Pass an instance of the learner: {learner.__name__}(), with the brackets.")
    if not isinstance(learner, AbstractLearner):
        raise TypeError(
            f"A learner is an AbstractLearner such as kf.learners.KalmanFilter(), not {learner!r}."
        )
    return learner


def as_task(task: Any) -> Any:
    if isinstance(task, type) or inspect.isfunction(task):
        raise TypeError("Call the task to make one, as in kf.tasks.restless(), with the brackets.")
    if not hasattr(task, "example"):
        raise TypeError(f"Expected data from kf.read or a task from kf.tasks, not a {type(task).__name__}.")
    return task


def as_data(data: Any) -> Data:
    if not isinstance(data, Data):
        raise TypeError(f"`data` must come from kf.read, not be a {type(data).__name__}. Call kf.read on it.")
    return data


def parts_fit(model: "Model") -> None:
    """Check that the learner offers what the rule and the options need."""
    learner, rule = model.learner.name, model.rule.name
    every = [*names.declared_in(model.learner), *model.rule.declared, *model.modifiers]
    if twice := [name for name in every if every.count(name) > 1]:
        raise ValueError(f"Two parts of the model declare {twice[0]!r}. Rename one, or leave out the option.")
    for name, value in model.fixed.items():
        may_be_fixed(model, name, value)
    if None not in (needs := (model.learner.n_arms, model.rule.n_arms)) and needs[0] != needs[1]:
        raise ValueError(f"The rule {rule} needs {needs[1]} arms, but {learner} has {needs[0]}.")
    belief = _first_belief(model)
    if belief.variance is None and model.rule.needs_variance:
        raise ValueError(f"The rule {rule} needs a variance, and {learner} has none. Use softmax with it.")
    if model.belief == "outcome" and (belief.variance is None or "noise_variance" not in every):
        raise ValueError(
            f'belief="outcome" needs a variance and a noise_variance to add to it. {learner} lacks them.'
        )
    if rule == "random" and (idle := [name for name in model.modifiers if name != "lapse"]):
        raise ValueError(f"The rule random ignores the arms' means, so {idle[0]} would have no effect.")


def _first_belief(model: "Model") -> Belief:
    """The shapes of the learner's belief, once it is known to keep to the interface."""
    name, arms = model.learner.name, arms_needed(model) or 4

    def one_trial() -> Any:
        learner = names.bound(model.learner, dict.fromkeys(model.declared, jnp.ones((), float)))
        state = learner.start(arms)
        if not isinstance(getattr(learner, "positions", None), Columns):
            _same_layout(f"{name}.drift", state, learner.drift(state))
            _same_layout(
                f"{name}.learn", state, learner.learn(state, jnp.arange(arms) == 0, jnp.ones((), float))
            )
        return learner.belief(state)

    belief = jax.eval_shape(one_trial)
    if not isinstance(belief, Belief):
        raise TypeError(f"{name} must have a kf.Belief as its state, or a method `belief` that gives one.")
    if any(each.shape != (arms,) for each in jax.tree.leaves(belief)):
        raise TypeError(f"The belief of {name} must have one mean, and one variance if any, for each arm.")
    return belief


def _same_layout(method: str, before: Any, after: Any) -> None:
    def kept(old: Any, new: Any) -> bool:
        old, new = jax.typeof(old), jax.typeof(new)
        return old.shape == new.shape and (old.weak_type or jnp.result_type(old, new) == old.dtype)

    structures = {jax.tree.structure(before), jax.tree.structure(after)}
    if len(structures) > 1 or not jax.tree.all(jax.tree.map(kept, before, after)):
        old, new = (jax.tree.map(lambda leaf: jax.typeof(leaf).str_short(), each) for each in (before, after))
        raise TypeError(f"{method} must return a state like the one from `start`, {old}, not {new}.")


def arm_counts(model: "Model") -> dict[str, int]:
    """The number of arms that each part of the model needs, where it needs one."""
    counts = {f"The rule {model.rule.name}": model.rule.n_arms, "`positions`": model.learner.n_arms}
    for name, value in model.fixed.items():
        size = len(value.names) if isinstance(value, Columns) else np.size(value)
        counts[f"The fixed {name}"] = size if size > 1 else None
    counts["The bias"] = len(names.bias_arms(model))
    return {part: count for part, count in counts.items() if count}


def arms_needed(model: "Model") -> int | None:
    return next(iter(arm_counts(model).values()), None)


def suits_data(model: "Model", data: Data) -> None:
    """Check the number of arms, the names of levels, and the columns that hold known values."""
    for part, count in arm_counts(model).items():
        if count != data.n_arms:
            raise DataError(f"{part} is for {count} arms, but the data have {data.n_arms}.")
    for name in [*model.fixed, *model.bounds, *model.priors, *model.shared]:
        if names.base(name) not in model.fixed:
            names.checked_base(model, name)
    for name, value in model.fixed.items():
        for column in value.names if isinstance(value, Columns) and not data.traced else ():
            data.require_numbers(column)
            try:
                check_support(name, data.trials([column]).columns[column], model.declared[names.base(name)])
            except ValueError as error:
                raise DataError(f"{error} It is read from column {column!r}.") from None


def off_scale(model: "Model", data: Data) -> str:
    """A warning if the fixed values suit quite different rewards, or else "". Defaults that do are refused.

    A fit under odd fixed values is still the right fit of that model. One under odd defaults is not, since
    their bounds and priors hold the estimates back.
    """
    rewards = data.trials().reward[data.trials().feedback]
    if not rewards.size:
        return "No choice has a reward, so there is nothing to learn from. Check the `reward` column."
    center, scale = reward_scale(rewards)
    _check_defaults(model, center, scale, spread_known=np.ptp(rewards) > 0 and len(data.participants) > 1)
    odd = [
        f"{name} is fixed at {describe(value)}"
        for name, value in model.fixed.items()
        if not isinstance(value, Columns) and _far(model, name, value, center, scale)
    ]
    if not odd:
        return ""
    return (
        f"The model seems meant for other rewards: {listing(odd)}, but these rewards have a mean of "
        f"{center:.3g} and an SD of {scale:.3g}. Rescale the rewards, or change those values with "
        "model.fix(...) or model.free(...)."
    )


def _far(model: "Model", name: str, value: np.ndarray, center: float, scale: float) -> bool:
    declared = model.declared[names.base(name)]
    if not np.any(value) or (declared.variance and model.rule.scale_free):
        return False
    if declared.location:
        return bool(np.min(np.abs(value - center)) > _FAR_LOCATION * scale)
    power = declared.reward + 2 * declared.variance
    return power != 0 and not 1e-5 < np.max(np.abs(value)) / scale**power < 1e4


def _check_defaults(model: "Model", center: float, scale: float, *, spread_known: bool) -> None:
    """Refuse defaults that were taken from quite different rewards."""
    if model.scales is None or model.scales.stated:
        return
    free = [model.declared[names.base(name)] for name in model.parameters]
    own_center, own_scale = float(model.scales.center), float(model.scales.reward)
    shifted = abs(own_center - center) > _FAR_LOCATION * max(scale, own_scale)
    rescaled = spread_known and not 1 / _FAR_SCALE < own_scale / scale < _FAR_SCALE
    if any((shifted and each.location) or (rescaled and (each.reward or each.variance)) for each in free):
        raise ValueError(
            f"This model's default bounds, starts and priors were set for rewards with a mean of "
            f"{own_center:.3g} and an SD of {own_scale:.3g}, but these have {center:.3g} and {scale:.3g}. "
            f"Set them for these rewards with model.resolve(center={center:.6g}, scale={scale:.6g}), or keep "
            f"them with model.resolve(center={own_center:.6g}, scale={own_scale:.6g})."
        )


def may_be_fixed(model: "Model", name: str, value: Known) -> None:
    single = not isinstance(value, Columns) and np.ndim(value) == 0
    if name != names.base(name) and not single:
        raise ValueError(f"One level of a parameter, such as {name}, can only be fixed at a number.")
    if (
        name in _ONE_FOR_ALL_ARMS
        and not single
        and not (isinstance(value, Columns) and len(value.names) == 1)
    ):
        raise ValueError(f"{name} has one value for all arms.")
    same_for_all = len(value.names) == 1 if isinstance(value, Columns) else single and _nonzero(value)
    if name == "bias" and name in model.modifiers and same_for_all:
        raise ValueError(
            "The same bias on every arm has no effect. Give one for each, as in kf.per_arm(0, 2)."
        )


def _nonzero(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) or bool(value)


def may_be_freed(model: "Model", name: str) -> None:
    if name != (whole := names.base(name)) and whole in model.fixed:
        raise ValueError(
            f"{whole} is fixed as a whole. Free {whole!r}, and then fix the levels that are known."
        )


def is_free(model: "Model", name: str, wanted: str) -> None:
    if names.setting(model.fixed, name) is not None:
        raise ValueError(f"{name} is fixed, so it cannot be {wanted}. Call model.free({name!r}) first.")


def may_vary(model: "Model", name: str, column: Any) -> None:
    is_free(model, name, "varied")
    if name != (whole := names.base(name)):
        raise ValueError(f"{name} is only a part of {whole}. Vary the whole, as in vary({whole}={column!r}).")
    if not isinstance(column, str):
        raise ValueError(f'Name one column, as in vary({name}="condition"), not {column!r}.')


def as_bounds(name: str, pair: Any, declared: Parameter) -> np.ndarray:
    """A user's limits as an array, with NaN for a side that keeps its default."""
    try:
        bounds = np.array([np.nan if side is None else side for side in pair], dtype=float).reshape(2)
    except (TypeError, ValueError):
        raise ValueError(f"Bound {name} with a pair, as in {name}=(low, high), not {pair!r}.") from None
    if np.isinf(bounds).any():
        raise ValueError(f"The bounds of {name} must be finite. Use a wide one, or None for the default.")
    check_support(name, bounds[[side is not None for side in pair]], declared)
    if bounds[0] >= bounds[1]:
        raise ValueError(f"The lower bound of {name} must be below the upper. To set one value, use `fix`.")
    return bounds


def prior_suits(name: str, distribution: Any, declared: Parameter) -> None:
    """Check that a prior is for one number, and keeps to values that the parameter can take."""
    if not hasattr(distribution, "log_prob") or distribution.shape() != () or distribution.is_discrete:
        raise ValueError(f"The prior of {name} must be a NumPyro distribution of one continuous number.")
    low, high = LIMITS[declared.support]
    lowest, highest = prior_limits(distribution)
    if lowest < low or highest > high:
        example = "LogNormal or HalfNormal" if declared.support == "positive" else "Beta"
        raise ValueError(
            f"{name} lies from {low:g} to {high:g}, but its prior runs from {lowest:g} to {highest:g}. "
            f"Use one such as {example}, or truncate it."
        )


def group_prior_suits(model: "Model", site: str, distribution: Any) -> None:
    parameters = dict.fromkeys([*model.declared, *names.expanded(model)])
    parameters |= dict.fromkeys(f"{name}_shift" for name, _ in model.varied)
    sites = [f"{role}_{name}" for role in ("mu", "sigma", "effect") for name in parameters]
    if site not in sites:
        raise ValueError(unknown("group-level prior", site, sites))
    prior_suits(site, distribution, parameter("positive" if site.startswith("sigma_") else "real"))


def prior_limits(distribution: Any) -> tuple[float, float]:
    support = getattr(distribution.support, "base_constraint", distribution.support)
    return float(getattr(support, "lower_bound", -np.inf)), float(getattr(support, "upper_bound", np.inf))
