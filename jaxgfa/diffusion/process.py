"""`Diffusion`: the equation with its stencil and scheme, and one step of it."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgfa.diffusion import explicit, implicit, stencils, tensors
from jaxgfa.diffusion.conductances import CONDUCTANCES, Conductance
from jaxgfa.diffusion.links import Links
from jaxgfa.diffusion.scene import Scene
from jaxgfa.diffusion.thresholds import GradientRule
from jaxgfa.grid.checks import check_choice, check_length, check_number
from jaxgfa.grid.compiling import stored
from jaxgfa.grid.derivatives import local
from jaxgfa.grid.layout import Grid
from jaxgfa.grid.neighbours import Offset, Shape, grown, or_else, plus, view
from jaxgfa.grid.records import assign, record, static
from jaxgfa.grid.smoothing import blur, gaussian_radii


class Stencil(NamedTuple):
    """How links are found, how far that looks, and the schemes that can step with them.

    `weights` bounds the links' conductance, which sets the longest stable step.
    """

    links: Callable[[Scene], Links]
    reach: int = 1
    weights: Callable[[tuple[float, ...]], dict[Offset, float]] = stencils.axial_weights
    is_tensor: bool = False


class Scheme(NamedTuple):
    """How a step is taken, and its usual and longest length, in longest stable explicit steps."""

    advance: Callable[[Array, Array, Links, Array, Grid], Array]
    usual: float
    longest: float

    @property
    def is_implicit(self) -> bool:
        return self.advance is not explicit.advance


STENCILS = {
    "axial": Stencil(stencils.axial),
    "sobel": Stencil(stencils.sobel, reach=2),
    "diagonal": Stencil(stencils.diagonal, weights=stencils.diagonal_weights),
    "gradient": Stencil(stencils.gradient),
    "curvature": Stencil(stencils.curvature),
    "edge-enhancing": Stencil(tensors.edge_enhancing, is_tensor=True),
    "coherence-enhancing": Stencil(tensors.coherence_enhancing, is_tensor=True),
}

SCHEMES = {
    "explicit": Scheme(explicit.advance, 0.5, 1),
    "fed": Scheme(explicit.advance, 10, explicit.cycle_span(explicit.MOST_PASSES)),
    "crank-nicolson": Scheme(implicit.crank_nicolson, 1, math.inf),  # longer steps ring
    "aos": Scheme(implicit.operator_splitting, 4, math.inf),
}


@record
@dataclass(frozen=True)
class Diffusion:
    """The equation u_t = div(c(s²) ∇u) with s = gradient / threshold, and how to discretise it.

    Args:
        conductance: "exponential", "lorentzian", "charbonnier", "tukey", "weickert", "linear",
            or a function of s² with values in 0..1.
        threshold: The gradient that counts as an edge, in data units per unit of `spacing`. May
            be a function of the time and the current image, such as `CannyThreshold()`.
        stencil: "axial", "sobel", "diagonal", "gradient", "curvature", "edge-enhancing" or
            "coherence-enhancing".
        scheme: "explicit", "fed", "crank-nicolson" or "aos".
        presmooth: The sigma of a Gaussian applied before gradients are measured, in the units
            of `spacing`.
        integration: For the two tensor stencils, the sigma over which directions are averaged.
            By default 0 for edges, and four of the finest pixels for coherence.
        guide: A function applied to the values, channels first, before gradients are measured.
            `NoiseModel.stabiliser()` makes the threshold follow the local noise level.

    Example:
        >>> Diffusion("lorentzian", 0.02, presmooth=0.5).stencil
        'axial'
    """

    conductance: str | Conductance
    threshold: Any
    _: KW_ONLY
    stencil: str = "axial"
    scheme: str = "explicit"
    presmooth: float = static(default=0.0)
    integration: float | None = static(default=None)
    guide: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        if not callable(self.conductance):
            check_choice("conductance", self.conductance, CONDUCTANCES)
        if not callable(self.threshold):
            assign(self, threshold=check_number("threshold", self.threshold))
        check_choice("stencil", self.stencil, STENCILS)
        check_choice("scheme", self.scheme, SCHEMES)
        assign(self, presmooth=check_length("presmooth", self.presmooth, zero=True))
        if self.integration is not None:
            assign(self, integration=check_length("integration", self.integration, zero=True))
        if reason := self._conflict():
            raise ValueError(f"stencil={self.stencil!r} {reason}")

    def _conflict(self) -> str | None:
        """Why the options make no sense together, if they do not."""
        is_tensor = STENCILS[self.stencil].is_tensor
        if self.integration is not None and not is_tensor:
            return "has no structure tensor to integrate; leave out integration"
        if self.scheme == "aos" and (is_tensor or self.stencil == "diagonal"):
            return "has diagonal links, which scheme='aos' cannot split by axis; use scheme='fed'"
        if self.scheme == "crank-nicolson" and is_tensor:
            return "has negative links, which Solo's iteration cannot average; use scheme='fed'"
        if self.stencil == "curvature" and self.scheme != "explicit":
            return "has unbounded links, which cannot be frozen; use scheme='explicit'"
        if self.stencil == "curvature" and self.presmooth:
            return "divides by the gradient of the image itself; leave out presmooth"
        if self.stencil == "coherence-enhancing" and self.conductance == "linear":
            return "flows by 1 - c, so conductance='linear' does nothing; use 'lorentzian'"
        return None

    def check_grid(self, grid: Grid) -> None:
        """Refuse a grid that the stencil or the scheme cannot work on."""
        if grid.is_cut and SCHEMES[self.scheme].is_implicit:
            raise ValueError(
                f"a step of scheme={self.scheme!r} reaches everywhere, so it cannot be split in "
                "space over devices; use scheme='explicit' or 'fed', or shard a batch instead"
            )
        if grid.ndim == 1 and STENCILS[self.stencil].is_tensor:
            raise ValueError(
                f"a signal has no directions for stencil={self.stencil!r}; use 'axial'"
            )

    def explicit_limit(self, grid: Grid) -> float:
        """The longest explicit step that is stable."""
        limit = 0.5 / sum(STENCILS[self.stencil].weights(grid.spacing).values())
        return limit / math.sqrt(2 * grid.ndim) if self.stencil == "curvature" else limit

    def margin(self, grid: Grid) -> tuple[int, ...]:
        """How many pixels the links of a pixel depend on, along each axis."""
        return plus(
            [STENCILS[self.stencil].reach] * grid.ndim,
            gaussian_radii(self.presmooth, grid.spacing),
            gaussian_radii(self._integration(grid), grid.spacing),
        )

    def links(self, padded: Array, shape: Shape, threshold: Any, grid: Grid) -> Links:
        """The links of the middle of padded planes, which has this shape."""
        seen, threshold = self._seen(padded, grid), jnp.asarray(threshold, padded.dtype)

        def stencil(seen: Array, part: Shape, threshold: Array) -> Links:
            scene = self._scene(seen, part, threshold, grid)
            return STENCILS[self.stencil].links(scene).within(shape)

        if callable(self.conductance):  # it may close over traced values, which `local` forbids
            return stored(lambda: stencil(seen, shape, threshold))
        return stored(lambda: local(stencil, shape, seen, threshold))

    def explicit_step(self, padded: Array, threshold: Any, length: Array, grid: Grid) -> Array:
        """One explicit step, which uses up the margin."""
        shape = grown(padded.shape[1:], [-m for m in self.margin(grid)])
        if self.stencil != "axial" or len(padded) > 1 or callable(self.conductance):
            links = self.links(padded, shape, threshold, grid)
            return explicit.one_pass(padded, links, length, shape)

        seen = self._seen(padded, grid)
        planes = [padded] if seen is padded else [view(padded, seen.shape[1:]), seen]
        threshold = jnp.asarray(threshold, padded.dtype)
        return local(partial(self._axial_step, grid), shape, planes, threshold, length)

    def step(self, planes: Array, time: Array | float, lengths: Array, grid: Grid) -> Array:
        """Advance from `time` by one step, whose passes have these lengths."""
        threshold, spare = self.threshold_at(planes, time, grid), int(len(lengths) > 1)
        margin, scheme = plus(self.margin(grid), [spare] * grid.ndim), SCHEMES[self.scheme]
        is_plain = (self.stencil, self.scheme, max(margin)) == ("axial", "explicit", 1)
        if is_plain and grid.split and not grid.is_cut:
            # XLA places the exchanges itself: one for each move of planes that are not padded.
            seen = [planes, self._seen(planes, grid)]
            return self._axial_step(grid, seen, planes.shape[1:], threshold, lengths[0])

        def advance(planes: Array, grid: Grid) -> Array:
            padded = grid.pad(planes, margin)
            if not (spare or scheme.is_implicit):
                return self.explicit_step(padded, threshold, lengths[0], grid)
            links = self.links(padded, grown(planes.shape[1:], spare), threshold, grid)
            return scheme.advance(planes, padded, links, lengths, grid)

        return grid.by_shard(advance, planes, margin)

    def threshold_at(self, planes: Array, time: Array | float, grid: Grid) -> Any:
        """The threshold at this time. Where a rule finds no gradient, next to nothing flows."""
        if isinstance(self.threshold, GradientRule):
            threshold = self.threshold.measure(planes, grid)
        elif callable(self.threshold):
            threshold = self.threshold(time, grid.channels_back(planes))
        else:
            return self.threshold
        scale = lax.stop_gradient(jnp.abs(or_else(planes, 0)).max()) / min(grid.spacing)
        return jnp.where(threshold > 0, threshold, jnp.where(scale > 0, 1e-7 * scale, 1))

    def _axial_step(
        self, grid: Grid, planes: list[Array], shape: Shape, threshold: Any, length: Array
    ) -> Array:
        """A step of the first planes, by the gradients of the last, in one loop."""
        links = stencils.axial_in_place(self._scene(planes[-1], shape, threshold, grid))
        return explicit.flowed((planes[0], links), shape, length)

    def _seen(self, padded: Array, grid: Grid) -> Array:
        """The planes on which gradients are measured."""
        blurred, guide = blur(padded, self.presmooth, grid.spacing), self.guide
        if guide is None:
            return blurred
        return stored(lambda: jnp.where(blurred == blurred, guide(or_else(blurred, 0)), jnp.nan))

    def _scene(self, seen: Array, shape: Shape, threshold: Any, grid: Grid) -> Scene:
        c = self.conductance if callable(self.conductance) else CONDUCTANCES[self.conductance]
        threshold = jnp.asarray(threshold, seen.dtype)
        return Scene(seen, shape, grid.spacing, threshold, c, self._integration(grid))

    def _integration(self, grid: Grid) -> float:
        if self.integration is None:
            return 4 * min(grid.spacing) if self.stencil == "coherence-enhancing" else 0.0
        return self.integration


def check_process(process: Any, grid: Grid) -> None:
    """Refuse anything but a `Diffusion` that suits the grid."""
    if not isinstance(process, Diffusion):
        raise TypeError(
            f"process must be a Diffusion, such as Diffusion('lorentzian', 0.05), not {process!r}"
        )
    process.check_grid(grid)
