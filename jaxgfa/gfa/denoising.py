"""The learned denoiser on any data: grey, colour, unrelated channels, or a volume.

The network knows grey and RGB images. A volume goes through it three slices at a time, as if they
were the colours of one image, so what they share is denoised together.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgfa.gfa.network import Network
from jaxgfa.gfa.running import filter_planes
from jaxgfa.grid.compiling import compiled
from jaxgfa.grid.layout import Data, Grid
from jaxgfa.grid.neighbours import Shape, or_else, safe_sqrt, total, view
from jaxgfa.sure.noise import NoiseModel

_PLANE = Grid((1.0, 1.0))

OnImage = Callable[[Array, NoiseModel], Array]


@compiled("network")
def denoise_data(data: Data, network: Network, params: Any, noise: NoiseModel) -> Array:
    """Denoise a checked image or volume."""
    planes, grid = data.planes(), data.grid

    def on_image(planes: Array, noise: NoiseModel) -> Array:
        return filter_planes(planes, network, params, noise, grid if grid.ndim == 2 else _PLANE)

    on_grid = on_image if grid.ndim == 2 else partial(_on_volume, on_image, network, grid)
    if len(planes) == 1 or (len(planes) == 3 and grid.ndim == 2):
        return data.restore(on_grid(planes, noise))
    alone = (planes[:, None], _by_channel(noise, len(planes)))
    return data.restore(lax.map(lambda channel: on_grid(*channel)[0], alone))


def slicing_axis(grid: Grid) -> int:
    """The axis across a volume's slices: the first of the coarsest."""
    return int(np.argmax(grid.spacing))


def reach_and_period(network: Network, grid: Grid) -> tuple[Shape, Shape]:
    """How far the denoiser looks along each axis, and on which multiples a tile must start."""
    reach, period = list(network.reach(_PLANE)), [network.period] * 2
    if grid.ndim == 3:
        reach.insert(slicing_axis(grid), 2)
        period.insert(slicing_axis(grid), 1)
    return tuple(reach), tuple(period)


def _on_volume(
    on_image: OnImage, network: Network, grid: Grid, planes: Array, noise: NoiseModel
) -> Array:
    axis, (reach, period) = slicing_axis(grid), reach_and_period(network, grid)

    def on_shard(planes: Array, grid: Grid) -> Array:
        names = grid.split.names if grid.split and grid.is_shard else (None,) * 3
        margin = [r * (name is not None) for r, name in zip(reach, names, strict=True)]
        slices = jnp.moveaxis(grid.pad(planes, margin)[0], axis, 0)
        result = _by_triples(lambda triple: on_image(triple, _across_slices(noise, axis)), slices)
        return view(jnp.moveaxis(result, 0, axis)[None], planes.shape[1:])

    return grid.by_shard(on_shard, planes, reach, period)


def _by_triples(on_triple: Callable[[Array], Array], slices: Array) -> Array:
    """Each slice is the mean of its results in the three triples that it belongs to."""
    padded = jnp.pad(slices, [(1, 1), (0, 0), (0, 0)], constant_values=jnp.nan)

    @jax.checkpoint
    def votes(index: Array) -> Array:
        # A missing neighbour repeats the middle slice. Such a triple counts only if no other does.
        triple = lax.dynamic_slice_in_dim(padded, index, 3)
        filled = jnp.where(triple[1] == triple[1], or_else(triple, triple[1]), jnp.nan)
        weight = jnp.where(total(triple) == total(triple), 1, 0.01) * (filled == triple)
        return jnp.stack([weight * or_else(on_triple(filled) - triple, 0), weight], axis=1)

    def step(pending: Array, index: Array) -> tuple[Array, Array]:
        sums = jnp.pad(pending, [(0, 1), (0, 0), (0, 0), (0, 0)]) + votes(index).astype(
            slices.dtype
        )
        return sums[1:], mean(sums[0])

    def mean(sums: Array) -> Array:
        return sums[0] / jnp.maximum(sums[1], 1e-3)

    start = jnp.zeros((2, 2, *slices.shape[1:]), slices.dtype)
    pending, changes = lax.scan(step, start, jnp.arange(len(slices)))
    return slices + jnp.concatenate([changes[1:], mean(pending[0])[None]])


def _across_slices(noise: NoiseModel, axis: int) -> NoiseModel:
    """A volume's noise as that of three channels, taking its kernel to be separable."""
    gain, level = (jnp.reshape(part, ()) for part in (noise.gain, noise.level))
    if noise.kernel is None:
        return NoiseModel(noise.sigma, gain=gain, level=level)
    kernel = jnp.moveaxis(jnp.asarray(noise.kernel), axis, 0)
    longer = jnp.pad(kernel, [(0, 2), (0, 0), (0, 0)])
    lags = jnp.stack([(kernel * longer[lag : lag + len(kernel)]).sum() for lag in range(3)])
    strongest = kernel[(kernel**2).sum(axis=(1, 2)).argmax()]
    channels = lags[np.abs(np.subtract.outer(range(3), range(3)))]
    return NoiseModel(noise.sigma, gain=gain, level=level, kernel=strongest, channels=channels)


def _by_channel(noise: NoiseModel, count: int) -> NoiseModel:
    """The noise of each channel alone, stacked."""
    shares = jnp.ones(count) if noise.channels is None else jnp.diag(noise.channels)
    gain, level = (jnp.broadcast_to(part, count) for part in (noise.gain, noise.level))
    grey = dataclasses.replace(noise, colour_kernel=None, channels=None)
    return jax.vmap(lambda s, g, b: dataclasses.replace(grey, sigma=s, gain=g, level=b))(
        noise.sigma * safe_sqrt(shares), gain, level
    )
