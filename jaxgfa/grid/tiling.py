"""Running a local filter tile by tile, inside one compiled loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgfa.grid.compiling import stored
from jaxgfa.grid.neighbours import Shape, grown


def tile_shape(shape: Shape, pixels: int, period: int = 1) -> Shape:
    """Tiles of about this many pixels that cover a shape with little to spare."""
    counts = [1] * len(shape)
    while math.prod(sides := [-(-n // c) for n, c in zip(shape, counts, strict=True)]) > pixels:
        counts[int(np.argmax(sides))] += 1
    return tuple(side + -side % period for side in sides)


def in_tiles(
    function: Callable[[Array], Array], padded: Array, margin: Sequence[int], tile: Shape
) -> Array:
    """Apply a function that uses up `margin` to padded planes, one tile at a time."""
    shape = grown(padded.shape[1:], [-m for m in margin])
    spare = [-n % side for n, side in zip(shape, tile, strict=True)]
    padded = jnp.pad(padded, [(0, 0), *((0, n) for n in spare)], constant_values=jnp.nan)
    covered = tuple(np.add(shape, spare))
    if covered == tile:
        return function(padded)[:, *map(slice, shape)]

    def place(result: Array, corner: Array) -> tuple[Array, None]:
        window = lax.dynamic_slice(padded, corner, (len(padded), *grown(tile, margin)))
        return lax.dynamic_update_slice(result, stored(partial(function, window)), corner), None

    counts = (1, *np.floor_divide(covered, tile))
    corners = jnp.asarray(np.indices(counts).reshape(len(counts), -1).T * (1, *tile))
    result, _ = lax.scan(place, jnp.zeros((len(padded), *covered), padded.dtype), corners)
    return result[:, *map(slice, shape)]
