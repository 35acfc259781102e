"""`kf.profile`: profile likelihoods of a fit, or of any function."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.engine.curvature import covariances, hessians
from kfjax.engine.multistart import Multistart
from kfjax.engine.pool import Pool, Progress, Solutions
from kfjax.engine.sharing import Shared
from kfjax.errors import unknown
from kfjax.identifiability.functions import Function, check_function
from kfjax.identifiability.intervals import Intervals, Landscape, intervals, parameter_axes
from kfjax.identifiability.profiles import Profile
from kfjax.identifiability.structure import Identifiability
from kfjax.identifiability.tether import tethered
from kfjax.inference.fits import Fit
from kfjax.inference.fitting import shared_mask
from kfjax.inference.objective import pool_for
from kfjax.models import names
from kfjax.models.space import Space
from kfjax.storage.progress import bar
from kfjax.storage.text import count

_ROWS_AT_ONCE = 4096
Functions = Mapping[str, Callable[[dict[str, Any]], Any]]


def profile(
    fit: Fit | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    parameters: str | Iterable[str] | None = None,
    functions: Functions | None = None,
    level: float = 0.95,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    progress: bool | None = None,
) -> Profile:
    """Profile every participant's likelihood over each parameter (Raue et al. 2009).

    An interval holds every value whose log-likelihood, maximised over the other parameters, is within
    χ²₁(level)/2 of the best. A side on which that stays true all the way to a fitting bound is open.

    Args:
        fit: A maximum-likelihood fit, or any JAX function from a dict of parameters to a log-likelihood or to
            pointwise log-probabilities.
        params, bounds: Only for a function: each parameter's typical value or `kf.parameter(...)`, and limits.
        parameters: Those to profile. The default is all, or none if `functions` are given.
        functions: Functions of the parameters to profile, by name, such as
            `{"ratio": lambda p: p["innovation_variance"] / p["prior_variance"]}`.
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
        chosen = _chosen(target.space, parameters, functions)
        result = _profile(target, chosen, functions or {}, level, shown.update)
    if len(result.improved) and isinstance(fit, Fit):
        warnings.warn(
            f"The profiles found a better optimum than the fit for {count(len(result.improved), 'participant')}, and "
            "are taken around it. See `.improved`, and fit with more starts.",
            stacklevel=2,
        )
    return result


@dataclasses.dataclass(frozen=True)
class _Target:
    pool: Pool
    space: Space
    structure: Identifiability
    labels: list[Any]
    peaks: np.ndarray
    errors: np.ndarray
    shared: np.ndarray
    lacking: np.ndarray  # estimates that do not exist


def _of_fit(fit: Fit) -> _Target:
    if fit.method != "ml":
        raise ValueError(f'Profiles are of the likelihood alone. Fit with method="ml", not "{fit.method}".')
    if not fit.model.rule.smooth:
        raise ValueError(
            f"The rule {fit.model.rule.name} moves in steps, so the χ² threshold of a profile does not hold for it. "
            "Judge its precision with kf.recover_parameters."
        )
    if not fit.model.parameters:
        raise ValueError("The model has no free parameter to profile.")
    space, variances = fit.model.space, np.diagonal(fit.covariance, axis1=1, axis2=2)
    errors = np.sqrt(np.where(fit.without_error | (variances <= 0), np.nan, variances))
    pool, lacking = pool_for(fit.model, fit.data), np.isnan(space.stacked(fit.params))
    return _Target(
        pool,
        space,
        fit.identifiability,
        fit.data.participants,
        fit.peaks,
        errors,
        shared_mask(fit.model),
        lacking,
    )


def _of_function(function: Function) -> _Target:
    space, pool = function.space, Pool(function, np.zeros(1), lanes=16)
    optima = Multistart(pool, space.box, space.starts(8 + 8 * len(space), 0)).solve()
    if not np.isfinite(optima.value[0]):
        raise ValueError(
            f"{function.name} or its gradient is not finite at any start. Give better typical values."
        )
    nothing = np.zeros(optima.x.shape, bool)
    covariance, flat = covariances(hessians(pool, np.zeros(1, int), optima.x, space.box), nothing)
    errors = np.sqrt(np.where(flat, np.nan, np.diagonal(covariance, axis1=1, axis2=2)))
    errors = errors * space.search_slope(space.values(optima.x))
    return _Target(pool, space, check_function(function), [1], optima.peaks, errors, nothing[0], nothing)


def _chosen(space: Space, parameters: Any, functions: Functions | None) -> list[str]:
    if parameters is None:
        return [] if functions else list(space.names)
    chosen = []
    for wanted in [parameters] if isinstance(parameters, str) else parameters:
        if not (found := [name for name in space.names if wanted in (name, names.base(name))]):
            raise ValueError(unknown("free parameter", wanted, space.names))
        chosen += found
    if not chosen and not functions:
        raise ValueError("Name at least one parameter to profile.")
    return list(dict.fromkeys(chosen))


def _profile(
    target: _Target, chosen: list[str], functions: Functions, level: float, progress: Progress
) -> Profile:
    space, people = target.space, np.arange(len(target.labels))
    axes = parameter_axes(space, chosen, target.structure)
    solver = functools.partial(target.pool.minimize, progress=progress)
    whole = Landscape.of(
        solver, space, target.peaks, target.errors, [a for a in axes if not target.shared[a.column]]
    )
    # Everyone's own parameters are profiled with the shared ones held at their estimates.
    own = dataclasses.replace(
        whole, box=tuple(np.where(target.shared, target.peaks[0, 0], side) for side in whole.box)
    )
    landscapes = [own] * bool(own.axes)
    landscapes += [
        tethered(target.pool, own, name, each, target.structure) for name, each in functions.items()
    ]
    batches = np.array_split(people, -(-len(people) // _ROWS_AT_ONCE))
    found = [intervals(landscape, level, rows) for landscape in landscapes for rows in batches]
    tables, curves = [each.table for each in found], [each.curves for each in found]
    if common := [axis for axis in axes if target.shared[axis.column]]:
        together = intervals(_together(target, dataclasses.replace(whole, axes=common), progress), level)
        for parts, frame in (tables, together.table), (curves, together.curves):
            parts.append(frame.drop(columns="row").merge(pd.DataFrame({"row": people}), how="cross"))
    table = pd.concat(tables)
    column = (
        table["parameter"].map({name: index for index, name in enumerate(space.names)}).fillna(-1).astype(int)
    )
    table.loc[(target.lacking[table["row"], column] & (column >= 0)).to_numpy(), "estimate"] = np.nan
    order = [*chosen, *functions]
    labelled = (_labelled(frame, target.labels, order) for frame in (table, pd.concat(curves)))
    return Profile(
        target.structure.name, level, *labelled, _improved(target, found), target.structure.scale_note()
    )


def _together(target: _Target, whole: Landscape, progress: Progress) -> Landscape:
    """The whole study as one problem in the shared parameters, with everyone's own at their best."""
    columns = np.flatnonzero(target.shared)
    shared = Shared(Multistart(target.pool, whole.box, whole.cold, progress=progress), columns)

    @functools.cache
    def solve(*problem: tuple[float, ...]) -> list[Any]:
        start, lower, upper = map(np.array, problem)
        optima = shared.descend(start, target.peaks, (lower, upper))
        return [optima.x[0], optima.value.sum(), optima.gradient.sum(axis=0), optima.status.max(), 0]

    def solver(row: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Solutions:
        problems = np.stack(np.broadcast_arrays(np.clip(start, lower, upper), lower, upper), axis=-2)
        shape, size = problems.shape[:-2], problems.shape[-1]
        found = Solutions(*(np.zeros((*shape, *tail)) for tail in [(size,), (), (size,), (), ()]))
        for index in np.ndindex(shape):
            for field, value in zip(found, solve(*map(tuple, problems[index][:, columns])), strict=True):
                field[index] = value
        return found

    box = tuple(np.where(target.shared, side, whole.peaks[0, 0]) for side in whole.box)
    peaks = whole.peaks[:1, [0, 0]]
    return dataclasses.replace(
        whole, solver=solver, box=box, cold=peaks[0], peaks=peaks, scale=whole.scale[:1]
    )


def _labelled(frame: pd.DataFrame, labels: list[Any], order: list[str]) -> pd.DataFrame:
    frame = frame.iloc[np.lexsort([frame["parameter"].map(order.index), frame["row"]])].reset_index(drop=True)
    frame.insert(0, "participant", cells.spread(frame.pop("row").to_numpy(), labels))
    return frame


def _improved(target: _Target, found: list[Intervals]) -> pd.DataFrame:
    gain, optima = np.zeros(len(target.labels)), target.peaks[:, 0].copy()
    for each in found:
        better = each.gain > gain
        gain[better], optima[better] = each.gain[better], each.optima[better, : len(target.space)]
    index = pd.Index(target.labels, name="participant", tupleize_cols=False)
    return pd.DataFrame({"gain": gain} | target.space.named(target.space.values(optima)), index)[gain > 0]
