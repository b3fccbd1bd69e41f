"""Conductances: functions of s² = (gradient / threshold)² that fall from 1 toward 0."""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Conductance = Callable[[Array], Array]

# The polynomial for 2**x on -1/2..1/2, with the least relative error: 2e-7 in float32.
_POWER_OF_TWO = (0.00132647273, 0.00967151299, 0.0555073395, 0.240222424, 0.693147004, 1.0)
_ROUNDER = np.float32(3 * 2**22 + 127)


@jax.custom_jvp
def exponential(s2: Array) -> Array:
    """exp(-s²): Perona and Malik's first, and eq. 27 of Fischl and Schwartz."""
    if s2.dtype != jnp.float32:
        return jnp.exp(-s2)
    return lax.platform_dependent(s2, cpu=_decay_on_cpu, default=lambda s2: jnp.exp(-s2))


exponential.defjvps(lambda tangent, value, _: -value * tangent)


def _decay_on_cpu(s2: Array) -> Array:
    """Most of a step's work. As s² is never negative, this needs half the work of `jnp.exp`."""
    power = jnp.maximum(s2 * -math.log2(math.e), -120)
    # The sum is rounded to a whole number, whose low bits are the exponent of 2 to that power.
    # The barrier keeps XLA from cancelling it against the difference.
    rounded = power + lax.optimization_barrier(_ROUNDER)
    whole = lax.bitcast_convert_type(lax.bitcast_convert_type(rounded, jnp.int32) << 23, s2.dtype)
    rest = power - (rounded - _ROUNDER)
    return whole * reduce(
        lambda sum_, term: sum_ * rest + term, _POWER_OF_TWO[1:], _POWER_OF_TWO[0]
    )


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
