"""Conductances: functions of s² = (gradient / threshold)² that fall from 1 toward 0."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

Conductance = Callable[[Array], Array]

# 2**x on -1/2..1/2, fitted for the least relative error, which is 2e-7 in float32.
_POWER_OF_TWO = (0.693147004, 0.240222424, 0.0555073395, 0.00967151299, 0.00132647273)


@jax.custom_jvp
def exponential(s2: Array) -> Array:
    """exp(-s²): Perona and Malik's first, and eq. 27 of Fischl and Schwartz."""
    if s2.dtype != jnp.float32:
        return jnp.exp(-s2)
    return lax.platform_dependent(s2, cpu=_decay_on_cpu, default=lambda s2: jnp.exp(-s2))


exponential.defjvps(lambda tangent, value, _: -value * tangent)


def _decay_on_cpu(s2: Array) -> Array:
    """Most of a step's work. As s² is never negative, this needs half the work of `jnp.exp`."""
    power = jnp.where(s2 < 80, s2, 80) * -math.log2(math.e)
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    x, (c1, c2, c3, c4, c5) = power - whole, _POWER_OF_TWO
    mantissa = (1 + c1 * x) + x * x * ((c2 + c3 * x) + x * x * (c4 + c5 * x))
    bits = lax.bitcast_convert_type(mantissa, jnp.int32) + (whole.astype(jnp.int32) << 23)
    return lax.bitcast_convert_type(bits, jnp.float32)


def lorentzian(s2: Array) -> Array:
    """1 / (1 + s²): Perona and Malik's second."""
    return 1 / (1 + s2)


def charbonnier(s2: Array) -> Array:
    """1 / sqrt(1 + s²): smoothed total variation, as in Solo and in Fischl's eq. 28."""
    return lax.rsqrt(1 + s2)


def tukey(s2: Array) -> Array:
    """(1 - s²)² below 1, and 0 beyond: edges stop the flow altogether."""
    return jnp.maximum(1 - s2, 0) ** 2


def weickert(s2: Array) -> Array:
    """1 - exp(-3.31488 / s⁸), whose flux peaks at the threshold."""
    return 1 - exponential(3.31488 / jnp.clip(s2, 0.25, 1e4) ** 4)


def linear(s2: Array) -> Array:
    """1: the heat equation, which is Gaussian smoothing."""
    return jnp.ones_like(s2)


CONDUCTANCES: dict[str, Conductance] = {
    "exponential": exponential,
    "lorentzian": lorentzian,
    "charbonnier": charbonnier,
    "tukey": tukey,
    "weickert": weickert,
    "linear": linear,
}
