"""The one way to apply a network, and to read its kernels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgfa.gfa.network import Network, Setting
from jaxgfa.grid.compiling import compiled
from jaxgfa.grid.layout import Data, Grid
from jaxgfa.grid.neighbours import grown, or_else
from jaxgfa.grid.tiling import in_tiles, tile_shape


@compiled("network")
def filter_data(data: Data, network: Network, params: Any, scale: Any) -> Array:
    """Filter a checked image."""
    return data.restore(filter_planes(data.planes(), network, params, scale, data.grid))


def filter_planes(planes: Array, network: Network, params: Any, scale: Any, grid: Grid) -> Array:
    """Filter planes, in tiles that bound the memory and fit a CPU's cache."""

    def on_tile(padded: Array) -> Array:
        return network.run(params, padded, Setting(grid, scale))

    def tiled(planes: Array, grid: Grid) -> Array:
        pixels = network.working_pixels * (1 if jax.default_backend() == "cpu" else 16)
        pixels = planes.size if grid.split and not grid.is_shard else pixels // min(len(planes), 2)
        tile = tile_shape(planes.shape[1:], pixels, network.period)
        return in_tiles(on_tile, grid.pad(planes, reach), reach, tile)

    reach = network.reach(grid)
    return grid.by_shard(tiled, planes, reach, network.period)


def full_radius(network: Network, grid: Grid) -> int:
    """The radius that holds every pixel's whole kernel."""
    return max(network.reach(grid)) + network.period - 1


@compiled("network", "radius")
def kernels_at(
    data: Data, network: Network, params: Any, scale: Any, pixels: Any, radius: int
) -> Array:
    """The kernels of some pixels: the derivative of each, with the MLPs' answers held fixed."""
    grid, period, reach = data.grid, network.period, np.array(network.reach(data.grid))
    padded, setting = (
        grid.pad(data.planes(), reach + period),
        Setting(grid, scale, lax.stop_gradient),
    )

    def kernel(pixel: Array) -> Array:
        within = pixel % period
        size = (len(padded), *grown((period,) * grid.ndim, reach))
        around = lax.dynamic_slice(padded, jnp.insert(pixel - within + period, 0, 0), size)

        def value(around: Array) -> Array:
            return network.run(params, around, setting)[0, *within]

        weights = jnp.pad(or_else(jax.grad(value)(around)[0], 0), radius)
        weights = lax.dynamic_slice(weights, within + reach, (2 * radius + 1,) * grid.ndim)
        return weights / weights.sum()

    return lax.map(kernel, pixels, batch_size=min(len(pixels), 16))
