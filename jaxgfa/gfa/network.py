"""What the networks of all recipes have in common."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxgfa.grid.layout import Grid
from jaxgfa.grid.neighbours import grown


def unchanged(planes: Array) -> Array:
    return planes


class Setting(NamedTuple):
    """What a network is told besides the planes.

    Attributes:
        grid: The grid of the planes.
        scale: The threshold, or for the denoiser a `NoiseModel`.
        see: Applied to all that features are taken from. With `lax.stop_gradient`, the filter's
            derivative is its kernel.
    """

    grid: Grid
    scale: Any
    see: Callable[[Array], Array] = unchanged


class Network(nn.Module):
    """A sequence of factors, each of which weighs a kernel basis by an MLP of local features.

    With those weights held fixed a factor is linear in the image, so the whole is one kernel a
    pixel: the approximate Green's function.
    """

    #: Moving the input by a multiple of this many pixels moves the output likewise.
    period: ClassVar[int] = 1

    #: How many pixels are worked on at once on a CPU, to stay in the cache and bound memory.
    working_pixels: ClassVar[int] = 2**18

    #: Whether a plain call on a CPU gives each core its own tiles, which suits matrix products.
    tile_to_core: ClassVar[bool] = True

    def reach(self, grid: Grid) -> tuple[int, ...]:
        """The margin that the network needs along each axis."""
        raise NotImplementedError

    def __call__(self, padded: Array, setting: Setting) -> Array:
        """The filtered planes within that margin. Their lengths are multiples of the period."""
        raise NotImplementedError

    @nn.nowrap
    def takes_any_shape(self) -> bool:
        """Whether a plain call on a new shape reuses a compiled tile."""
        return self.tile_to_core and jax.default_backend() == "cpu"

    @nn.nowrap
    def run(self, params: Any, padded: Array, setting: Setting) -> Array:
        """The network with these weights."""
        return cast(Array, self.apply({"params": params}, padded, setting))

    @nn.nowrap
    def example(self) -> tuple[int, Any]:
        """A number of channels and a scale with which every weight is used."""
        return 1, 1.0

    @nn.nowrap
    def start(self, key: Array, grid: Grid) -> Any:
        """Weights to start training from."""
        channels, scale = self.example()
        shape = (channels, *grown((self.period,) * grid.ndim, self.reach(grid)))
        start = jax.jit(lambda key: self.init(key, jnp.zeros(shape), Setting(grid, scale)))(key)
        return jax.tree.map(jnp.float32, start["params"])
