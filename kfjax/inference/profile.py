"""`kf.profile`: profile likelihoods of a fit, or of any function.

This module turns the request into problems and labels the answers. `identifiability/profile_intervals.py`
traces the profiles, and `shared_profiles.py` has what parameters that are shared need besides.
"""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.errors import unknown
from kfjax.identifiability.penalty_profile import build_penalty_problem
from kfjax.identifiability.profile_intervals import (
    STRUCTURAL,
    Intervals,
    ProfileProblem,
    Quantity,
    compute_intervals,
)
from kfjax.identifiability.profile_result import Profile
from kfjax.identifiability.structural import Identifiability, check_function
from kfjax.identifiability.targets import FunctionTarget, fixed_numbers
from kfjax.inference.empirical_bayes import has_population, maximize_marginal_likelihood
from kfjax.inference.fit_result import Fit
from kfjax.inference.objective import build_minimizer, default_starts, hop_lengths
from kfjax.inference.prepare import checkpoint_identity, open_checkpoint
from kfjax.inference.shared_profiles import build_outer_minimize, free_shared_parameters, marginal_profile
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer, Progress
from kfjax.optimize.hessian import hessians, pseudo_inverse
from kfjax.optimize.multistart import AGREEMENT, Multistart
from kfjax.optimize.nested import NestedMinimizer
from kfjax.storage.checkpoint import VERSION, Checkpoint
from kfjax.utils.progress import bar
from kfjax.utils.text import count

Functions = Mapping[str, Callable[[dict[str, Any]], Any]]

_REVISION = 2  # raise it with any change to a checkpoint's identity, or to the steps that it keeps


def profile(
    fit: Fit | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    parameters: str | Iterable[str] | None = None,
    functions: Functions | None = None,
    level: float = 0.95,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Profile:
    """Profile every participant's likelihood over each parameter (Raue et al. 2009).

    An interval holds every value whose log-likelihood, maximised over the other parameters, is within
    χ²₁(level)/2 of the best. A side on which that stays true all the way to a fitting bound is open.

    Args:
        fit: A maximum-likelihood fit, or any JAX function from a dict of parameters to a log-likelihood or to
            pointwise log-probabilities.
        params, bounds: For a function: each parameter's typical value or `kf.parameter(...)`, and limits.
        parameters: Those to profile. The default is all, or none if `functions` are given.
        functions: Functions to profile, by name, of a dict of the free and the fixed parameters, such as
            `{"ratio": lambda p: p["innovation_variance"] / p["noise_variance"]}`.
        level: The intervals' confidence level.
        progress: Show a bar. By default it shows in a terminal or a notebook.
        checkpoint: A file that keeps the finished work, so that the same call resumes after a kill.

    Returns:
        A `Profile`, whose `table` has an interval and a verdict for each participant and parameter.

    Example:
        >>> intervals = kf.profile(fit, parameters="inverse_temperature").table
        >>> intervals[["estimate", "lower", "upper", "verdict"]].shape
        (8, 4)
    """
    if not 0 < level < 1:
        raise ValueError(f"`level` must be between 0 and 1, such as 0.95, not {level}.")
    with jax.enable_x64(True), bar("Profiling", None, progress, "point") as shown:
        if isinstance(fit, Fit):
            if params is not None or bounds is not None:
                raise TypeError(
                    "A fit has its own parameters and bounds. To choose some, pass `parameters=[...]`."
                )
            target = _Target.of_fit(fit)
        elif callable(fit):
            target = _Target.of_function(FunctionTarget.of(fit, params, bounds))
        else:
            raise TypeError(f"Profile a result of kf.fit, or a function, not a {type(fit).__name__}.")
        names = _select_parameters(target, parameters, functions)
        fixed = () if target.fit is None else tuple(fixed_numbers(target.fit.model).items())
        functions = {name: _WithFixedValues(each, fixed) for name, each in (functions or {}).items()}
        saved = open_checkpoint(checkpoint, functools.partial(_identity, target, names, functions, level))
        result = _profile(target, names, functions, _Settings(level, shown.update, saved))
        saved.write()
    if len(result.improved):
        warnings.warn(
            "The profiles found a better optimum than the fit for "
            f"{count(len(result.improved), 'participant')}, and are taken around it. `.improved` lists these "
            "estimates. Fit again with more `starts` before you report the fit.",
            stacklevel=2,
        )
    return result


@dataclasses.dataclass(frozen=True)
class _Target:
    """What is profiled, with its optima. A function is like a fit of one participant.

    Attributes:
        bases: For each free scalar, the declared parameter that it belongs to.
        local_optima: In optimiser coordinates, as participants × optima × parameters, with the best first.
        standard_errors: In natural units, with NaN where there is none.
    """

    minimizer: BatchedMinimizer
    transform: ParameterTransform
    structure: Identifiability
    bases: list[str]
    shared: np.ndarray
    participants: list[Any]
    local_optima: np.ndarray
    standard_errors: np.ndarray
    fit: Fit | None = None

    @classmethod
    def of_fit(cls, fit: Fit) -> "_Target":
        model = fit.model
        if fit.method != "ml":
            raise ValueError(
                f'Profiles are of the likelihood alone. Fit with method="ml", not "{fit.method}".'
            )
        if not model.smooth:
            raise ValueError(
                f"The rule {model.rule.name} moves in steps, so the χ² threshold of a profile does not "
                "hold for it. Judge its precision with kf.recover_parameters."
            )
        if not model.parameters:
            raise ValueError("The model has no free parameter to profile.")
        transform, variances = model.transform, np.diagonal(fit.covariance, axis1=1, axis2=2)
        return cls(
            minimizer=build_minimizer(model, fit.data),
            transform=transform,
            structure=fit.identifiability,
            bases=[row.base for row in model.table.free],
            shared=model.table.is_shared,
            participants=fit.data.participants,
            local_optima=np.clip(transform.to_optimizer(fit.peaks), *transform.box),
            standard_errors=np.sqrt(np.where(fit.without_error | (variances <= 0), np.nan, variances)),
            fit=fit,
        )

    @classmethod
    def of_function(cls, function: FunctionTarget) -> "_Target":
        """It is maximised first, from twice a model's starts, since its typical values are rougher."""
        transform, minimizer = function.transform, BatchedMinimizer(function, np.zeros(1))
        starts = transform.starts(2 * default_starts(len(transform)), 0)
        optima = Multistart(minimizer, transform.box, starts).solve()
        if not np.isfinite(optima.value).all():
            raise ValueError(
                f"{function.name} or its gradient is not finite at any start. Give better typical values."
            )
        hessian = hessians(minimizer, np.zeros(1, int), optima.x, transform.box)
        covariance, flat = pseudo_inverse(hessian, np.zeros(optima.x.shape, bool))
        errors = np.sqrt(np.where(flat, np.nan, np.diagonal(covariance, axis1=1, axis2=2)))
        return cls(
            minimizer=minimizer,
            transform=transform,
            structure=check_function(function),
            bases=[name for name, shape in function.shapes for _ in np.ndindex(shape)],
            shared=np.zeros(len(transform), bool),
            participants=[1],
            local_optima=optima.local_optima,
            standard_errors=errors * transform.optimizer_jacobian(transform.values(optima.x)),
        )

    @property
    def optimum(self) -> np.ndarray:
        """Each participant's best optimum. Its shared coordinates are the same in every row."""
        return self.local_optima[:, 0]


class _Settings(NamedTuple):
    level: float
    progress: Progress
    checkpoint: Checkpoint


@dataclasses.dataclass(frozen=True)
class _WithFixedValues:
    """A user's function of the free parameters, which is also given the fixed ones."""

    function: Callable[[dict[str, Any]], Any]
    fixed: tuple[tuple[str, float], ...]

    def __call__(self, params: dict[str, Any]) -> Any:
        given = params | dict(self.fixed)
        try:
            return self.function(given)
        except KeyError as error:
            raise ValueError(unknown("parameter", error.args[0], given)) from error


def _select_parameters(target: _Target, parameters: Any, functions: Functions | None) -> list[str]:
    """The names of the scalars to profile. A declared parameter's name stands for all of its own."""
    names = target.transform.names
    if not isinstance(functions or {}, Mapping) or not all(map(callable, (functions or {}).values())):
        raise TypeError(
            '`functions` is a dict of name to function, such as {"ratio": lambda p: p["a"] / p["b"]}.'
        )
    if taken := [name for name in functions or () if name in names]:
        raise ValueError(f"{taken[0]} is a parameter's name. Give the function another.")
    if parameters is None:
        return [] if functions else list(names)
    selected = []
    for wanted in [parameters] if isinstance(parameters, str) else parameters:
        matching = [name for name, base in zip(names, target.bases, strict=True) if wanted in (name, base)]
        if not matching:
            raise ValueError(unknown("free parameter", wanted, names))
        selected += matching
    if not selected and not functions:
        raise ValueError("Name at least one parameter to profile.")
    return list(dict.fromkeys(selected))


def _identity(target: _Target, names: list[str], functions: Functions, level: float) -> dict[str, Any]:
    """What a checkpoint must share with a run. A function is known by its value at one point."""
    point = target.transform.starts(1, 0)
    params = target.transform.named(target.transform.values(point[0]))
    values = [target.minimizer.evaluate(0, point).value, *(each(params) for each in functions.values())]
    identity = {} if target.fit is None else checkpoint_identity(target.fit.model, target.fit.data)
    return identity | {
        "estimates": [target.local_optima, *target.transform.box],
        "request": [names, list(functions), float(level), [f"{np.sum(value):.8g}" for value in values]],
        VERSION: _REVISION,
    }


def _profile(target: _Target, names: list[str], functions: Functions, settings: _Settings) -> Profile:
    """Shared parameters come first, since a better optimum of theirs moves everyone's local ones."""
    structure, optima, parts = target.structure, target.local_optima, []
    quantities = [Quantity.of_parameter(target.transform, name, structure.entangled) for name in names]
    shared = [each for each in quantities if target.shared[each.column]]
    local = [each for each in quantities if not target.shared[each.column]]
    if shared:
        if target.fit is not None and has_population(target.fit.model, len(target.participants)):
            parts.append(_profile_marginal(target, target.fit, shared, settings))
        else:
            parts.append(_profile_joint(target, shared, settings))
        optima = parts[-1].local_optima
    if local or functions:
        updated = dataclasses.replace(target, local_optima=optima)
        parts.append(_profile_local(updated, local, functions, settings))
        optima = parts[-1].local_optima
    table = _blank_estimates(pd.concat([each.table for each in parts], ignore_index=True), target)
    return Profile(
        name=structure.name.replace("The function", "the function"),
        level=settings.level,
        table=_label_rows(table, target, [*names, *functions]),
        curves=_label_rows(pd.concat([each.curves for each in parts]), target, [*names, *functions]),
        improved=_tabulate_improved(target, optima[:, 0]),
        note=structure.scale_note(),
        shared=tuple(each.name for each in shared),
    )


def _profile_local(
    target: _Target, quantities: list[Quantity], functions: Functions, settings: _Settings
) -> Intervals:
    """Everyone's local parameters and functions of them, allowing for the error of the shared ones."""
    transform, minimizer, shared, estimates = (
        target.transform,
        target.minimizer,
        target.shared,
        target.optimum[0],
    )
    covariance = _shared_covariance(target)
    if (freed := np.diagonal(covariance) > 0).any():
        minimizer = free_shared_parameters(minimizer, target.optimum, covariance, freed)
    # Each point has several starts, and the few that crawl on for longer would keep all the others waiting.
    max_steps = max(200, 40 * len(transform))
    minimize = functools.partial(minimizer.minimize, max_steps=max_steps, progress=settings.progress)

    def build_for_parameters(optima: np.ndarray) -> ProfileProblem:
        problem = ProfileProblem.of(minimize, transform, optima, target.standard_errors, quantities)
        lower, upper = (np.where(shared & ~freed, estimates, side) for side in problem.box)
        cold_starts = np.where(shared, estimates, problem.cold_starts)
        return dataclasses.replace(problem, box=(lower, upper), cold_starts=cold_starts)

    def build_for_function(name: str, optima: np.ndarray) -> ProfileProblem:
        symmetries, plain = target.structure.symmetries, build_for_parameters(optima)
        problem = build_penalty_problem(
            minimizer, plain, name, functions[name], symmetries, settings.progress
        )
        (quantity,) = problem.quantities
        if shared[list(quantity.depends_on)].all():
            raise ValueError(
                f"{name} depends only on shared parameters, and a function is profiled for each person. "
                "Profile those parameters themselves, with `parameters=[...]`. For a ratio of entangled "
                "ones, fit model.identified() first."
            )
        return problem

    # Functions come first, so that a faulty one is refused at once.
    builders: list[Any] = [functools.partial(build_for_function, name) for name in functions]
    if quantities:
        builders.append(build_for_parameters)
    intervals = compute_intervals(builders, target.local_optima, settings.level, settings.checkpoint)
    optima = intervals.local_optima
    if freed.any() and len(improved := np.flatnonzero(np.any(optima[:, 0] != target.optimum, axis=1))):
        # A better optimum is reported with the shared parameters back at their estimates.
        lower, upper = (np.where(shared, estimates, side) for side in transform.box)
        optima[improved, 0] = (
            target.minimizer.minimize(improved[:, None], optima[improved], lower, upper).best().x
        )
    return intervals


def _shared_covariance(target: _Target) -> np.ndarray:
    """That of the shared estimates in optimiser coordinates, with 0 for any that has no standard error."""
    transform = target.transform
    if target.fit is None:
        return np.zeros((len(transform), len(transform)))
    row = np.isfinite(target.fit.table["log_likelihood"].to_numpy()).argmax()
    usable = target.shared & ~np.isnan(target.standard_errors[row])
    scale = usable / transform.optimizer_jacobian(transform.values(target.optimum[0]))
    return np.nan_to_num(target.fit.covariance[row]) * np.outer(scale, scale)


def _profile_marginal(
    target: _Target, fit: Fit, quantities: list[Quantity], settings: _Settings
) -> Intervals:
    """The shared parameters, with everyone's local ones integrated out."""
    likelihood, best = maximize_marginal_likelihood(
        fit, checkpoint=settings.checkpoint, progress=settings.progress
    )
    fitted = target.optimum[0]
    refitted = np.where(target.shared, best.mean, fitted)
    # Two searches for one optimum differ by a small part of a standard error. Then the fit's value stands.
    covariance, _ = best.covariance(np.zeros_like(target.shared))
    errors = np.sqrt(np.diagonal(covariance))[: len(fitted)]
    x = np.where(np.abs(refitted - fitted) < errors / 2, fitted, refitted)
    parts = [
        marginal_profile(likelihood, best, target.transform, each, float(each.to_natural(x)), settings.level)
        for each in quantities
    ]
    table, curves = (_repeat_for_everyone(pd.concat(frames), target) for frames in zip(*parts, strict=True))
    return Intervals(table, curves, target.local_optima)


def _profile_joint(target: _Target, quantities: list[Quantity], settings: _Settings) -> Intervals:
    """The shared parameters, with everyone's local ones maximised, where there is no population."""
    transform, columns = target.transform, np.flatnonzero(target.shared)
    starts, hop = transform.starts(default_starts(int(np.sum(~target.shared))), 0), hop_lengths(transform)
    search = Multistart(target.minimizer, transform.box, starts, progress=settings.progress, hop=hop)
    nested, estimates = NestedMinimizer(search, columns), target.optimum[0]
    minimize = build_outer_minimize(nested, target.local_optima)
    lower, upper = (np.where(target.shared, side, estimates) for side in transform.box)

    def build(optima: np.ndarray) -> ProfileProblem:
        problem = ProfileProblem.of(minimize, transform, optima, target.standard_errors[:1], quantities)
        return dataclasses.replace(problem, box=(lower, upper), cold_starts=optima[0])

    before = np.tile(estimates, (1, 2, 1))  # the study is one row, with room for a second optimum
    table, curves, after = compute_intervals([build], before, settings.level, settings.checkpoint)
    table, curves = (_repeat_for_everyone(frame.drop(columns="row"), target) for frame in (table, curves))
    if np.array_equal(after, before):
        return Intervals(table, curves, target.local_optima)
    return Intervals(table, curves, nested.at(after[0, 0, columns], target.local_optima).local_optima)


def _repeat_for_everyone(frame: pd.DataFrame, target: _Target) -> pd.DataFrame:
    return frame.merge(pd.DataFrame({"row": np.arange(len(target.participants))}), how="cross")


def _blank_estimates(table: pd.DataFrame, target: _Target) -> pd.DataFrame:
    """Leave out the estimates that the fit leaves out. A function has one if anything local has."""
    blank = (table["verdict"] == STRUCTURAL).to_numpy(copy=True)
    if target.fit is not None:
        names, rows = list(target.transform.names), table["row"].to_numpy()
        of_parameters = target.fit.table[names].isna().to_numpy()
        of_parameters = np.where(target.shared, of_parameters.all(axis=0), of_parameters)
        local = [*np.compress(~target.shared, names), *target.structure.combinations]
        of_functions = target.fit.table[local].isna().all(axis=1).to_numpy()
        columns = pd.Index(names).get_indexer(table["parameter"])
        blank |= np.where(table["parameter"].isin(names), of_parameters[rows, columns], of_functions[rows])
    return table.assign(estimate=table["estimate"].mask(blank))


def _label_rows(frame: pd.DataFrame, target: _Target, order: list[str]) -> pd.DataFrame:
    """Sort by participant and then in the `order` of parameters, and replace `row` by `participant`."""
    frame = frame.iloc[np.lexsort([frame["parameter"].map(order.index), frame["row"]])].reset_index(drop=True)
    frame.insert(0, "participant", cells.take_labels(frame.pop("row").to_numpy(), target.participants))
    return frame


def _tabulate_improved(target: _Target, optimum: np.ndarray) -> pd.DataFrame:
    """The participants whose new `optimum` beats their fit's, with the gain in log-likelihood."""
    rows = np.flatnonzero(np.any(optimum != target.optimum, axis=1) & (target.fit is not None))
    before, after = (target.minimizer.evaluate(rows, x[rows]).value for x in (target.optimum, optimum))
    index = pd.Index([target.participants[row] for row in rows], name="participant", tupleize_cols=False)
    values = target.transform.named(target.transform.values(optimum[rows]))
    table = pd.DataFrame({"gain": before - after} | values, index)
    return table if table["gain"].sum() > AGREEMENT else table.head(0)
