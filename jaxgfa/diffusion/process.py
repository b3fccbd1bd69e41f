"""`Diffusion`: the equation with its stencil and scheme."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from jax import Array

from jaxgfa.diffusion import explicit, implicit, stencils, tensors
from jaxgfa.diffusion.conductances import CONDUCTANCES, Conductance
from jaxgfa.diffusion.links import Links
from jaxgfa.diffusion.scene import Scene
from jaxgfa.grid.checks import check_choice, check_length, check_number
from jaxgfa.grid.layout import Grid
from jaxgfa.grid.neighbours import Offset, plus
from jaxgfa.grid.records import assign, record, static
from jaxgfa.grid.smoothing import gaussian_radii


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
            gaussian_radii(self.integration_on(grid), grid.spacing),
        )

    def integration_on(self, grid: Grid) -> float:
        """`integration`, or its default for this grid."""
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
