"""`kf.profile`: profile likelihoods of a fit, or of any function."""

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
from kfjax.identifiability.functions import Function, check_function
from kfjax.identifiability.penalty_profile import tethered
from kfjax.identifiability.profile_intervals import (
    STRUCTURAL,
    Axis,
    Intervals,
    ProfileProblem,
    intervals,
    parameter_axes,
)
from kfjax.identifiability.profile_path import Solver
from kfjax.identifiability.profile_result import Profile
from kfjax.identifiability.structure import Identifiability
from kfjax.inference.empirical_bayes import estimate_from, has_population
from kfjax.inference.fit import hop_lengths, run_identity
from kfjax.inference.fit_result import Fit
from kfjax.inference.objective import build_minimizer
from kfjax.inference.shared_profiles import marginal_profile, with_shared_free
from kfjax.models import names
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer, Progress, Solutions
from kfjax.optimize.hessian import covariances, hessians
from kfjax.optimize.multistart import AGREEMENT, Multistart
from kfjax.optimize.nested import NestedMinimizer, total_value
from kfjax.optimize.solver import CONVERGED
from kfjax.storage.checkpoint import VERSION, Checkpoint
from kfjax.utils import devices
from kfjax.utils.progress import bar
from kfjax.utils.text import count

Functions = Mapping[str, Callable[[dict[str, Any]], Any]]

_REVISION = 1  # raise it with any change to the steps that a checkpoint keeps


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
        checkpoint: A file that keeps the finished work, so that the same call resumes after a kill.
    """
    if not 0 < level < 1:
        raise ValueError(f"`level` must be between 0 and 1, such as 0.95, not {level}.")
    with jax.enable_x64(True), bar("Profiling", None, progress, "point") as shown:
        if isinstance(fit, Fit):
            if params is not None or bounds is not None:
                raise TypeError(
                    "A fit has its own parameters and bounds. To choose some, pass `parameters=[...]`."
                )
            target = _of_fit(fit)
        elif callable(fit):
            target = _of_function(Function.of(fit, params, bounds))
        else:
            raise TypeError(f"Profile a result of kf.fit, or a function, not a {type(fit).__name__}.")
        chosen = _chosen(target.transform, parameters, functions)
        known = {name: _Informed(each, target.known) for name, each in (functions or {}).items()}
        identity = functools.partial(_identity, target, chosen, known, level)
        saved = Checkpoint(checkpoint, identity, writes=jax.process_index() == 0)
        devices.require_same(
            [checkpoint is None, len(saved.steps)], "Put the checkpoint where all can read it."
        )
        result = _profile(target, chosen, known, _Work(level, shown.update, saved))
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
class _Informed:
    """A user's function of the free parameters, which is also given the fixed ones."""

    function: Callable[[dict[str, Any]], Any]
    known: tuple[tuple[str, float], ...]

    def __call__(self, params: dict[str, Any]) -> Any:
        given = params | dict(self.known)
        try:
            return self.function(given)
        except KeyError as error:
            raise ValueError(unknown("parameter", error.args[0], given)) from error


@dataclasses.dataclass(frozen=True)
class _Target:
    minimizer: BatchedMinimizer
    transform: ParameterTransform
    structure: Identifiability
    labels: list[Any]
    peaks: np.ndarray
    errors: np.ndarray
    shared: np.ndarray
    lacking: np.ndarray  # estimates that do not exist, with a last column for functions
    known: tuple[tuple[str, float], ...]  # the fixed values
    fit: Fit | None = None

    @property
    def name(self) -> str:
        return self.structure.name.replace("The function", "the function")


class _Work(NamedTuple):
    level: float
    progress: Progress
    checkpoint: Checkpoint


def _identity(target: _Target, chosen: list[str], functions: Functions, level: float) -> dict[str, Any]:
    """What a checkpoint must share with a run. A function is known by its value at one point."""
    point = target.transform.starts(1, 0)
    params = target.transform.named(target.transform.values(point[0]))
    values = [target.minimizer.evaluate(0, point).value, *(each(params) for each in functions.values())]
    request = [chosen, list(functions), float(level), [f"{np.sum(value):.8g}" for value in values]]
    found = {} if target.fit is None else run_identity(target.fit.model, target.fit.data)
    return found | {
        "estimates": [target.peaks, *target.transform.box],
        "request": request,
        VERSION: _REVISION,
    }


def _of_fit(fit: Fit) -> _Target:
    if fit.method != "ml":
        raise ValueError(f'Profiles are of the likelihood alone. Fit with method="ml", not "{fit.method}".')
    if not fit.model.rule.smooth:
        raise ValueError(
            f"The rule {fit.model.rule.name} moves in steps, so the χ² threshold of a profile does not "
            "hold for it. Judge its precision with kf.recover_parameters."
        )
    if not fit.model.parameters:
        raise ValueError("The model has no free parameter to profile.")
    transform, variances = fit.model.transform, np.diagonal(fit.covariance, axis1=1, axis2=2)
    errors = np.sqrt(np.where(fit.without_error | (variances <= 0), np.nan, variances))
    minimizer, lacking = (
        build_minimizer(fit.model, fit.data),
        fit.table[list(transform.names)].isna().to_numpy(),
    )
    lacking = np.where(shared := fit.model.table.is_shared, lacking.all(axis=0), lacking)
    # A function has an estimate if any own parameter or combination has.
    own = [*np.compress(~shared, transform.names), *fit.identifiability.combinations]
    lacking = np.column_stack([lacking, fit.table[own].isna().all(axis=1)])
    return _Target(
        minimizer,
        transform,
        fit.identifiability,
        fit.data.participants,
        np.clip(transform.to_optimizer(fit.peaks), *transform.box),
        errors,
        shared,
        lacking,
        tuple(
            (name, float(v))
            for name, v in fit.model.fixed.items()
            if isinstance(v, np.ndarray) and not v.ndim
        ),
        fit,
    )


def _of_function(function: Function) -> _Target:
    transform, minimizer = function.transform, BatchedMinimizer(function, np.zeros(1), lanes=16)
    optima = Multistart(minimizer, transform.box, transform.starts(8 + 8 * len(transform), 0)).solve()
    if not np.isfinite(optima.value[0]):
        raise ValueError(
            f"{function.name} or its gradient is not finite at any start. Give better typical values."
        )
    nothing = np.zeros(optima.x.shape, bool)
    covariance, flat = covariances(hessians(minimizer, np.zeros(1, int), optima.x, transform.box), nothing)
    errors = np.sqrt(np.where(flat, np.nan, np.diagonal(covariance, axis1=1, axis2=2)))
    errors = errors * transform.optimizer_jacobian(transform.values(optima.x))
    lacking = np.pad(nothing, ((0, 0), (0, 1)))
    return _Target(
        minimizer, transform, check_function(function), [1], optima.peaks, errors, nothing[0], lacking, ()
    )


def _chosen(transform: ParameterTransform, parameters: Any, functions: Functions | None) -> list[str]:
    if not isinstance(functions or {}, Mapping) or not all(map(callable, (functions or {}).values())):
        raise TypeError(
            '`functions` is a dict of name to function, such as {"ratio": lambda p: p["a"] / p["b"]}.'
        )
    if taken := [name for name in functions or () if name in transform.names]:
        raise ValueError(f"{taken[0]} is a parameter's name. Give the function another.")
    if parameters is None:
        return [] if functions else list(transform.names)
    chosen = []
    for wanted in [parameters] if isinstance(parameters, str) else parameters:
        if not (found := [name for name in transform.names if wanted in (name, names.base(name))]):
            raise ValueError(unknown("free parameter", wanted, transform.names))
        chosen += found
    if not chosen and not functions:
        raise ValueError("Name at least one parameter to profile.")
    return list(dict.fromkeys(chosen))


def _profile(target: _Target, chosen: list[str], functions: Functions, work: _Work) -> Profile:
    axes, peaks, found = parameter_axes(target.transform, chosen, target.structure), target.peaks, []
    if common := [axis for axis in axes if target.shared[axis.column]]:
        integrated = target.fit is not None and has_population(target.fit.model, len(target.labels))
        found.append((_of_marginal if integrated else _of_joint)(target, common, work))
        peaks = found[-1].peaks
    own = [axis for axis in axes if axis not in common]
    if own or functions:
        found.append(_of_own(dataclasses.replace(target, peaks=peaks), own, functions, work))
        peaks = found[-1].peaks
    table, curves = (
        _labelled(pd.concat(frames), target, [*chosen, *functions])
        for frames in ([each.table for each in found], [each.curves for each in found])
    )
    improved = _improved(target, peaks[:, 0])
    shared = tuple(axis.name for axis in common)
    return Profile(target.name, work.level, table, curves, improved, target.structure.scale_note(), shared)


def _of_own(target: _Target, axes: list[Axis], functions: Functions, work: _Work) -> Intervals:
    """Everyone's own parameters and functions of them, allowing for the error of the shared ones."""
    transform, minimizer, common = target.transform, target.minimizer, target.peaks[0, 0]
    covariance = _shared_covariance(target)
    if (moving := np.diagonal(covariance) > 0).any():
        minimizer = with_shared_free(minimizer, target.peaks[:, 0], covariance, moving)
    # Each point has several starts, and the few that crawl on for longer would keep all the others waiting.
    solver = functools.partial(
        minimizer.minimize, max_steps=max(200, 40 * len(transform)), progress=work.progress
    )

    def landscape(peaks: np.ndarray) -> ProfileProblem:
        whole = ProfileProblem.of(solver, transform, peaks, target.errors, axes)
        lower, upper = (np.where(target.shared & ~moving, common, side) for side in whole.box)
        return dataclasses.replace(
            whole, box=(lower, upper), cold=np.where(target.shared, common, whole.cold)
        )

    def of_function(name: str, peaks: np.ndarray) -> ProfileProblem:
        found = tethered(minimizer, landscape(peaks), name, functions[name], target.structure, work.progress)
        if target.shared[list(found.axes[0].made_of)].all():
            raise ValueError(
                f"{name} depends only on shared parameters, and a function is profiled for each person. "
                "Profile those parameters themselves, with `parameters=[...]`. For a ratio of entangled "
                "ones, fit model.identified() first."
            )
        return found

    # Functions come first, so that a faulty one is refused at once.
    landscapes: list[Any] = [functools.partial(of_function, name) for name in functions]
    found = intervals(landscapes + [landscape] * bool(axes), target.peaks, work.level, work.checkpoint)
    if moving.any() and (beaten := np.any(found.peaks[:, 0] != target.peaks[:, 0], axis=1)).any():
        box = (np.where(target.shared, common, side) for side in transform.box)
        starts = found.peaks[beaten]
        found.peaks[beaten, 0] = (
            target.minimizer.minimize(np.flatnonzero(beaten)[:, None], starts, *box).best().x
        )
    return found


def _shared_covariance(target: _Target) -> np.ndarray:
    """That of the shared estimates in search coordinates, with 0 for any that has no standard error."""
    if target.fit is None:
        return np.zeros((len(target.transform), len(target.transform)))
    person = np.isfinite(target.fit.table["log_likelihood"].to_numpy()).argmax()
    usable = target.shared & ~np.isnan(target.errors[person])
    scale = usable / target.transform.optimizer_jacobian(target.transform.values(target.peaks[0, 0]))
    return np.nan_to_num(target.fit.covariance[person]) * np.outer(scale, scale)


def _of_marginal(target: _Target, axes: list[Axis], work: _Work) -> Intervals:
    """The shared parameters, with everyone's own integrated out."""
    assert target.fit is not None
    likelihood, best = estimate_from(target.fit, checkpoint=work.checkpoint, progress=work.progress)
    fitted, found = target.peaks[0, 0], np.where(target.shared, best.mean, target.peaks[0, 0])
    # Two searches for one optimum differ by a small part of a standard error. Then the fit's value stands.
    errors = np.sqrt(np.diagonal(best.covariance(np.zeros_like(target.shared))[0]))[: len(fitted)]
    estimates = np.where(np.abs(found - fitted) < errors / 2, fitted, found)
    parts = [
        marginal_profile(likelihood, best, axis, float(axis.natural(estimates)), work.level) for axis in axes
    ]
    table, curves = (_for_everyone(pd.concat(frames), target) for frames in zip(*parts, strict=True))
    return Intervals(table, curves, target.peaks)


def _of_joint(target: _Target, axes: list[Axis], work: _Work) -> Intervals:
    """The whole study as one problem in the shared parameters, where there is no population to integrate."""
    transform, columns = target.transform, np.flatnonzero(target.shared)
    starts = transform.starts(4 + 4 * int(np.sum(~target.shared)), 0)
    search = Multistart(
        target.minimizer, transform.box, starts, progress=work.progress, hop=hop_lengths(transform)
    )
    shared = NestedMinimizer(search, columns)
    solver, first = _outer_solver(shared, target.peaks), target.peaks[:1, [0, 0]]
    lower, upper = (np.where(target.shared, side, first[0, 0]) for side in transform.box)

    def landscape(peaks: np.ndarray) -> ProfileProblem:
        whole = ProfileProblem.of(solver, transform, peaks, target.errors[:1], axes)
        return dataclasses.replace(whole, box=(lower, upper), cold=peaks[0])

    *frames, best = intervals([landscape], first, work.level, work.checkpoint)
    table, curves = (_for_everyone(frame.drop(columns="row"), target) for frame in frames)
    moved = not np.array_equal(best, first)
    return Intervals(
        table, curves, shared.at(best[0, 0, columns], target.peaks).peaks if moved else target.peaks
    )


def _for_everyone(frame: pd.DataFrame, target: _Target) -> pd.DataFrame:
    return frame.merge(pd.DataFrame({"row": np.arange(len(target.labels))}), how="cross")


def _outer_solver(shared: NestedMinimizer, warm: np.ndarray) -> Solver:
    """Solves problems in the shared coordinates one at a time. The others stay as they start."""
    columns = shared.columns

    @functools.cache
    def solve(*problem: tuple[float, ...]) -> tuple[np.ndarray, float, np.ndarray]:
        start, lower, upper = map(np.array, problem)
        # Away from the optimum, someone's own parameters may be best on a peak that the fit never saw.
        fresh = shared.search.pinned(columns, np.clip(start, lower, upper)).solve(warm=warm)
        optima = shared.descend(start, fresh.peaks, (lower, upper))
        return optima.x[0, columns], total_value(optima), optima.gradient[:, columns].sum(axis=0)

    def solver(row: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Solutions:
        problems = np.stack(np.broadcast_arrays(np.clip(start, lower, upper), lower, upper), axis=-2)
        x, value = problems[..., 0, :].copy(), np.zeros(problems.shape[:-2])
        gradient = np.zeros_like(x)
        for index in np.ndindex(value.shape):
            problem = map(tuple, problems[index][:, columns])
            x[index][columns], value[index], gradient[index][columns] = solve(*problem)
        return Solutions(x, value, gradient, np.full(value.shape, CONVERGED), np.zeros(value.shape, int))

    return solver


def _labelled(frame: pd.DataFrame, target: _Target, order: list[str]) -> pd.DataFrame:
    frame = frame.iloc[np.lexsort([frame["parameter"].map(order.index), frame["row"]])].reset_index(drop=True)
    rows = frame.pop("row").to_numpy()
    if "estimate" in frame:
        columns = pd.Index(target.transform.names).get_indexer(frame["parameter"])
        frame.loc[target.lacking[rows, columns], "estimate"] = np.nan
        frame.loc[frame["verdict"] == STRUCTURAL, "estimate"] = np.nan
    frame.insert(0, "participant", cells.spread(rows, target.labels))
    return frame


def _improved(target: _Target, optima: np.ndarray) -> pd.DataFrame:
    rows = np.flatnonzero(np.any(optima != target.peaks[:, 0], axis=1) & (target.fit is not None))
    before, after = (target.minimizer.evaluate(rows, x[rows]).value for x in (target.peaks[:, 0], optima))
    if (before - after).sum() <= AGREEMENT:
        rows, before, after = rows[:0], before[:0], after[:0]
    index = pd.Index([target.labels[row] for row in rows], name="participant", tupleize_cols=False)
    return pd.DataFrame(
        {"gain": before - after} | target.transform.named(target.transform.values(optima[rows])), index
    )
