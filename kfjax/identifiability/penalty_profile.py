"""Profile a function g(θ) of the parameters, such as a ratio of variances, by a quadratic penalty.

The optimiser takes only bounds, so the constraint g = c becomes a penalty on one more coordinate c:

    F(θ, c) = f(θ) + ½ w (h(θ) − c)²

h is log g if g is positive, and otherwise asinh(g / unit). Fixing c and minimising over θ then approximates
the profile at h = c, and the ordinary machinery can profile c (Nocedal and Wright 2006, section 17.1).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kfjax.identifiability.profile_intervals import ProfileProblem, Quantity
from kfjax.identifiability.symmetries import Symmetry
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import BatchedMinimizer, Progress, Solutions

_RELATIVE_WEIGHT = 100  # w, as a multiple of the profile's own curvature
_N_CORNERS = 1024


class PenalizedObjective(eqx.Module):
    """F(θ, c), with c as the last coordinate and w as the problem's extra argument."""

    objective: Any
    transform: ParameterTransform
    function: Callable[[dict[str, Any]], Array] = eqx.field(static=True)
    unit: Any  # None for a log scale

    def __call__(self, x: Array, rows: Any, weight: Array) -> Array:
        theta, c = x[:, :-1], x[:, -1]
        return self.objective(theta, rows, None) + weight[:, 0] * (self.h(theta) - c) ** 2 / 2

    def g(self, x: Any) -> Array:
        """The function, at a batch of optimiser coordinates."""
        return jax.vmap(lambda each: jnp.reshape(self.function(self.transform.named(each)), ()))(
            self.transform.from_optimizer(x)
        )

    def h(self, x: Any) -> Array:
        return jnp.log(self.g(x)) if self.unit is None else jnp.arcsinh(self.g(x) / self.unit)


def build_penalty_problem(
    minimizer: BatchedMinimizer,
    problem: ProfileProblem,
    name: str,
    function: Callable[..., Any],
    symmetries: list[Symmetry],
    progress: Progress = None,
) -> ProfileProblem:
    """`problem` extended by the coordinate c, with `function` as its one quantity. It needs float64 on."""
    transform, (lower, upper), cold_starts = problem.transform, problem.box, problem.cold_starts
    # Random corners of the box show the function's sign and range, and the rest its typical values.
    corners = np.where(np.random.default_rng(0).random((_N_CORNERS, len(transform))) < 0.5, lower, upper)
    typical = np.vstack([cold_starts, problem.local_optima[:, 0]])
    sample, is_typical = np.vstack([corners, typical]), slice(_N_CORNERS, None)
    objective = PenalizedObjective(minimizer.objective, transform, function, None)
    if not np.all(np.nan_to_num(g := np.asarray(objective.g(sample)), nan=1) > 0):
        unit = np.asarray(np.nanmedian(np.abs(g[is_typical])) or 1.0)
        objective = PenalizedObjective(minimizer.objective, transform, function, unit)
    h = np.asarray(objective.h(sample))
    if not np.isfinite(h[is_typical]).any():
        raise ValueError(f"{name} is not finite at typical values of the parameters.")
    gradient = np.asarray(jax.grad(lambda x: objective.h(x).sum())(typical))
    depends_on = tuple(np.flatnonzero(np.nan_to_num(gradient).any(axis=0)).tolist())
    if not depends_on:
        raise ValueError(f"{name} must change smoothly with a free parameter.")
    # A rough standard error of h at each row's optimum, by the delta method without covariances.
    error = np.linalg.norm(gradient[len(cold_starts) :] * problem.standard_errors, axis=1)
    error = np.clip(np.nan_to_num(error, nan=1), 1e-4, 1)
    weight, penalized = _RELATIVE_WEIGHT / error**2, dataclasses.replace(minimizer, objective=objective)

    def minimize(row: np.ndarray, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Solutions:
        return penalized.minimize(row, start, lower, upper, weight[row][..., None], progress=progress)

    def finite_h(theta: np.ndarray) -> np.ndarray:
        values = np.asarray(objective.h(theta.reshape(-1, len(transform))))
        return np.nan_to_num(values).reshape(theta.shape[:-1])

    def extend(theta: np.ndarray) -> np.ndarray:
        return np.concatenate([theta, finite_h(theta)[..., None]], axis=-1)

    def to_natural(x: np.ndarray) -> np.ndarray:
        # At the solution Δ′(h) = w (c − h), so F = Δ(h) + ½ Δ′(h) (c − h) ≈ Δ at the midpoint of h and c.
        midpoint = (x[..., -1] + finite_h(x[..., :-1])) / 2
        return np.exp(midpoint) if objective.unit is None else objective.unit * np.sinh(midpoint)

    structural = not all(_is_invariant(function, transform, cold_starts[:8], each) for each in symmetries)
    return ProfileProblem(
        minimize=minimize,
        transform=transform,
        box=(np.append(lower, h[np.isfinite(h)].min()), np.append(upper, h[np.isfinite(h)].max())),
        cold_starts=extend(cold_starts),
        local_optima=extend(problem.local_optima),
        standard_errors=np.column_stack([problem.standard_errors, error]),
        quantities=[Quantity(name, len(transform), to_natural, (np.nan, np.nan), structural, depends_on)],
    )


def _is_invariant(
    function: Callable[..., Any], transform: ParameterTransform, x: np.ndarray, symmetry: Symmetry
) -> bool:
    """Whether the function is constant along a scaling or shift, or uses no parameter of another symmetry."""
    params, evaluate = transform.named(transform.from_optimizer(x)), jax.vmap(function)
    if symmetry.has_formula:
        changed = [symmetry.apply(params, symmetry.pivot, 1.1 * params[symmetry.pivot])]
    else:
        changed = [params | {name: 1.01 * params[name]} for name in symmetry.parameters if name in params]
    return all(
        np.allclose(evaluate(each), evaluate(params), rtol=1e-8, atol=0, equal_nan=True) for each in changed
    )
