"""The standard normal distribution, in forms that are fast on a CPU and safe to differentiate twice."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

SQRT_2PI = math.sqrt(2 * math.pi)

# A minimax rational approximation of the normal hazard, φ(x)/Φ(−x) = x + P(x)/Q(x) for x ≥ 0, lowest power
# first. It was fitted to mpmath's values in relative error, by Lawson's iteratively reweighted least squares.
_P = (0.797884562002266, 0.5239023449597817, 0.1771205392308017, 0.03276001779833951, 0.002841602605769849)
_Q = (
    1.0,
    1.1120439130668816,
    0.5918241074754261,
    0.18264628455848472,
    0.032765632096695745,
    0.002841524612640554,
)
# P/Q ≈ 1/x is a millionth of x by here. Holding it constant beyond keeps Q from overflowing float32.
_RATIONAL_LIMIT = 1e3

_EXP_TAYLOR = tuple(1 / math.factorial(power) for power in range(10))
_EXP_UNDERFLOW = -700.0
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023


def saturation(t: Array) -> float:
    """From here on Φ(t) rounds to 1, in the precision of `t`: Φ(8.5) = 1 − 1e-17, and Φ(5.5) = 1 − 2e-8."""
    return 8.5 if t.dtype == jnp.float64 else 5.5


def reversed_hazard(t: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The inverse Mills ratio φ(t)/Φ(t), which is the derivative of log Φ(t). Constant above `saturation`.

    It grows like −t on the left, where φ and Φ both underflow. The right side follows from the left by
    Φ(t) = 1 − Φ(−t). The relative error is under 2e-9 down to t = −1000, and under 3e-7 beyond.
    """
    left = t < 0
    x = jnp.where(left, -t, jnp.where(t > saturation(t), saturation(t), t))
    near = jnp.where(x > _RATIONAL_LIMIT, _RATIONAL_LIMIT, x)
    q = _polynomial(_Q, near)
    numerator = x * q + _polynomial(_P, near)
    inverse_density = SQRT_2PI * fast_exp(jnp.where(left, 0, x * x / 2))
    # XLA recomputes cheap results for each of their users, but stores one that ends in a division.
    return numerator / jnp.where(left, q, inverse_density * numerator - q)


@jax.custom_jvp
def log_cdf(t: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log Φ(t). Unlike `log_ndtr` alone, it has a usable second derivative in the float32 tail."""
    return log_ndtr(t)


@log_cdf.defjvp
def _log_cdf_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (t,), (t_dot,) = primals, tangents
    return log_cdf(t), jnp.where(t < saturation(t), reversed_hazard(t), 0) * t_dot


@jax.custom_jvp
def fast_exp(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """exp(x) for x < 700, to a relative 1e-11, in less time than XLA's float64 exp takes on a CPU.

    Range reduction gives exp(x) = 2ⁿ·exp(r) with |r| ≤ log(2)/2, and exp(r) is a Taylor polynomial.
    """
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    x = jnp.where(x < _EXP_UNDERFLOW, _EXP_UNDERFLOW, x)
    n = jnp.floor(x * math.log2(math.e) + 0.5)
    # Adding 2⁵² leaves an integer in a float's lowest bits, and the shift moves it into the exponent.
    bits = jax.lax.bitcast_convert_type(n + (2.0**_MANTISSA_BITS + _EXPONENT_BIAS), jnp.int64)
    power_of_two = jax.lax.bitcast_convert_type(bits << _MANTISSA_BITS, jnp.float64)
    return power_of_two * _polynomial(_EXP_TAYLOR, x - n * math.log(2))


fast_exp.defjvps(lambda x_dot, value, _: value * x_dot)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, lowest power first, unrolled so that it fuses with its neighbours."""
    value = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value = value * x + coefficient
    return value
