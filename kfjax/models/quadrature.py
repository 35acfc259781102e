"""The probability that one of several independent normal draws is the largest."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, Scalar

Rivals = Float[Array, " rivals"]


def log_probability_largest(
    mean: Float[Array, " arms"],
    variance: Float[Array, " arms"],
    chosen: Bool[Array, " arms"],
    available: Bool[Array, " arms"] | None = None,
) -> Scalar:
    """Log-probability that the one-hot `chosen` arm has the largest draw among those on offer."""
    if available is None:
        available = jnp.ones_like(chosen)
    gap = jnp.where(available, mean - jnp.sum(jnp.where(chosen, mean, 0)), 0)
    variance = jnp.where(available, variance, 0)
    scale = jax.lax.stop_gradient(jnp.max(variance + gap**2))
    floor = jnp.where(scale > 0, scale, 1) * jnp.finfo(gap.dtype).eps ** 1.25
    sd = jnp.sqrt(jnp.where(variance > floor, variance, floor))
    own_sd = jnp.where(jnp.any(chosen), jnp.sum(jnp.where(chosen, sd, 0)), sd[0])
    rival = available & ~chosen
    log_p = _log_integral(jnp.where(rival, gap / own_sd, -100), jnp.where(rival, own_sd / sd, 1))
    return jnp.where(jnp.any(chosen & ~available), -jnp.inf, jnp.where(log_p > 0, 0, log_p))


def _log_integral(step: Rivals, slope: Rivals) -> Scalar:
    """log ∫ φ(z) ∏ Φ(slope·(z − step)) dz, by the trapezoid rule on a geometric grid."""
    weight = slope**2
    ahead = step[None, :] - step[:, None]
    active = step > jnp.sum(weight[None, :] * jnp.maximum(ahead, 0), axis=1)
    weight = jnp.where(active, weight, 0)
    curvature = 1 + jnp.sum(weight)
    peak = jnp.sum(weight * step) / curvature
    t0 = slope * (jnp.sum(weight[None, :] * ahead, axis=1) - step) / curvature
    below, above = jnp.where(t0 < 0, t0, 0), jnp.where(t0 < 0, 0, t0)
    y, width = _grid(*jax.lax.stop_gradient((below, above, slope, curvature)))
    rise = slope[:, None] * y[None, :]
    t = t0[:, None] + rise
    drop = jnp.where(t < 0, (rise + above[:, None]) ** 2, below[:, None] * (below[:, None] - 2 * t))
    tail = _scaled_tail(jnp.where(t < 0, -t, t))
    log_cdf = jnp.log(jnp.where(t < 0, tail, 1 - tail * jnp.exp(-(t**2) / 2)))
    log_f = jnp.sum(log_cdf - drop / 2, axis=0) - y**2 / 2 + jnp.log(width)
    return logsumexp(log_f) - (peak**2 + jnp.sum(below**2) + jnp.log(2 * jnp.pi)) / 2


def _grid(below: Rivals, above: Rivals, slope: Rivals, curvature: Scalar) -> tuple[Array, Array]:
    def left(reach: float) -> Scalar:
        alone = (above + reach**2 / (jnp.sqrt(below**2 + reach**2) - below)) / slope
        return -jnp.minimum(reach / jnp.sqrt(curvature), jnp.min(jnp.where(below < 0, jnp.inf, alone)))

    def right(passed: Array) -> Scalar:
        a = 1 + jnp.sum(jnp.where(passed, 0, slope**2))
        b = -jnp.sum(jnp.where(passed, slope * below, 0))
        c = 38 + 1.4 * len(slope) + jnp.sum(jnp.where(passed, below**2, 0))
        return c / (b + jnp.sqrt(b**2 + a * c))

    end = right(jnp.ones_like(slope, bool))
    for _ in range(3):
        end = right(below + slope * end >= 0)
    origin, start = left(9.0), left(6.3)
    nodes = 96 if len(slope) <= 4 else 384
    spacing = jnp.log((end - origin) / (start - origin)) / (nodes - 1)
    distance = (start - origin) * jnp.exp(spacing * jnp.arange(nodes, dtype=slope.dtype))
    return origin + distance, spacing * distance


def _scaled_tail(x: Array) -> Array:
    """Φ(−x)·exp(x²/2) for x ≥ 0, as a rational function with relative error 1.2e-9."""
    p = (0.5, 0.5496183555528397, 0.2896425118722112, 0.08844878275799095, 0.01567227547125913)
    q = (1.0, 1.897121209402872, 1.5929697436051278, 0.7652989522887829, 0.22505671206967098)
    top = jnp.asarray((*p, 0.001335754211401462)[::-1], x.dtype)
    bottom = jnp.asarray((*q, 0.03928456698540387, 0.0033482392742563392)[::-1], x.dtype)
    near = jnp.where(x < 1e3, x, 1e3)
    return jnp.polyval(top, near) / jnp.polyval(bottom, near) * (1e3 / jnp.where(x < 1e3, 1e3, x))
