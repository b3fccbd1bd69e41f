"""Weighted quantiles without a sort, which is slow to run and to compile."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def quantile(values: Array, weights: Array, share: Any) -> Array:
    """The least of some values, none negative, that has `share` of the weight at or below it.

    Such floats are ordered as their bits are, so it is found bit by bit. With no weight it is 0.
    """
    weights = lax.stop_gradient(weights).astype(jnp.float32)
    bits = lax.bitcast_convert_type(lax.stop_gradient(values).astype(jnp.float32), jnp.int32)
    wanted = lax.stop_gradient(share * weights.sum())

    def refine(found: Array, bit: Array) -> tuple[Array, None]:
        below = jnp.where(bits < found | bit, weights, 0).sum()
        return jnp.where(below < wanted, found | bit, found), None

    found, _ = lax.scan(refine, jnp.int32(0), 1 << jnp.arange(30, -1, -1, dtype=jnp.int32))
    return jnp.where((bits <= found) & (weights > 0), values, 0).max()
