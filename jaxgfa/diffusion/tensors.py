"""Weickert's tensor diffusion, u_t = div(D ∇u), which smooths along edges and fibres.

D lives on the cells between 2 x 2 (x 2) pixels. The links are the derivative of an energy that
sums ∇uᵀ D ∇u over the cells, so they are symmetric, keep the mean, and are stable at the axial
stencil's step. Some are negative: the result may leave the input's range slightly.
"""

import itertools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxgfa.diffusion.links import Links, symmetric
from jaxgfa.diffusion.scene import Scene
from jaxgfa.grid.compiling import stored
from jaxgfa.grid.neighbours import (
    Offset,
    Shape,
    channel_mean,
    grown,
    is_forward,
    or_else,
    plus,
    rise,
    safe_divide,
    safe_sqrt,
    total,
    view,
    window,
)
from jaxgfa.grid.smoothing import blur, gaussian_radii

#: A field of symmetric matrices, by the entries on and above the diagonal.
Tensor = dict[tuple[int, int], Array]

#: Coherence-enhancing diffusion conducts this much in every direction.
LEAST_CONDUCTANCE = 0.001


def edge_enhancing(scene: Scene) -> Links:
    """Conducts freely along edges, and by the conductance across them."""

    def diffusion_tensor() -> Tensor:
        s2 = _trace(structure)
        blocked = (1 - scene.conductance(s2)) / (s2 + 1e-12)
        return {(a, b): (a == b) - blocked * entry for (a, b), entry in structure.items()}

    structure = _structure_tensor(scene)
    return _links(scene, stored(diffusion_tensor))


def coherence_enhancing(scene: Scene) -> Links:
    """Conducts only along the directions of least change, and only where those are clear.

    s² is the gap between the structure tensor's eigenvalues, and the flow is 1 - c(s²).
    """

    def diffusion_tensor() -> Tensor:
        size = _trace(structure)
        shares = {pair: entry / (size + 1e-12) for pair, entry in structure.items()}
        gap = size * safe_sqrt(scene.ndim * _trace(_square(shares)) - _trace(shares) ** 2)
        # A high power of (1 - shares) keeps the least eigenvectors, with no eigendecomposition.
        along = {(a, b): (a == b) - share for (a, b), share in shares.items()}
        for _ in range(4):
            along = _square(along)
        largest = jnp.sqrt(jnp.sqrt(_trace(_square(_square(_scaled(along, 1 / _trace(along)))))))
        flow = (1 - LEAST_CONDUCTANCE) * (1 - scene.conductance(gap)) / (largest * _trace(along))
        return {(a, b): LEAST_CONDUCTANCE * (a == b) + flow * e for (a, b), e in along.items()}

    structure = _structure_tensor(scene)
    return _links(scene, stored(diffusion_tensor))


def _corners(ndim: int) -> list[Offset]:
    return list(itertools.product((0, 1), repeat=ndim))


def _present(scene: Scene, cells: Shape, corner: Offset) -> Array:
    return ~jnp.isnan(view(scene.padded[0], cells, corner))


def _structure_tensor(scene: Scene) -> Tensor:
    """∇u ∇uᵀ on the cells, in units of the threshold, averaged over the integration scale."""
    radii = gaussian_radii(scene.integration, scene.spacing)
    cells = grown(scene.between((1,) * scene.ndim), radii)
    pairs = list(itertools.combinations_with_replacement(range(scene.ndim), 2))

    def slope(axis: int, step: Offset) -> Array:
        edges = [(plus(c, step), c) for c in _corners(scene.ndim) if not c[axis]]
        whole = (_present(scene, cells, a) & _present(scene, cells, b) for a, b in edges)
        count = total(edge.astype(scene.padded.dtype) for edge in whole)
        mean = total(rise(scene.padded, cells, *edge) for edge in edges) / jnp.maximum(count, 1)
        return scene.slope(mean, step)

    slopes = stored(lambda: [slope(axis, step) for axis, step in enumerate(scene.axes)])
    products = [channel_mean(slopes[a] * slopes[b]) for a, b in pairs]
    if any(radii):
        inside = total(_present(scene, cells, corner) for corner in _corners(scene.ndim))
        marked = stored(lambda: jnp.stack([jnp.where(inside, p, jnp.nan) for p in products]))
        products = list(or_else(blur(marked, scene.integration, scene.spacing), 0))
    return dict(zip(pairs, products, strict=True))


def _links(scene: Scene, tensor: Tensor) -> Links:
    """The links of the cell energy.

    A cell's gradient is the mean of its parallel differences, which leaks nothing across upright
    or diagonal stripes but cannot see a checkerboard. So as far as D has no oblique part, each
    difference is counted on its own instead; with D = I that gives the axial stencil.
    """
    ndim, h = scene.ndim, scene.spacing
    cells = scene.between((1,) * ndim)
    oblique = list(itertools.combinations(range(ndim), 2))

    def blend() -> Array:
        lacking = total(~_present(scene, cells, corner) for corner in _corners(ndim))
        share = total(
            safe_divide(tensor[a, b] ** 2, tensor[a, a] * tensor[b, b] + 1e-3) for a, b in oblique
        )
        return jnp.where(lacking, -1, jnp.minimum(share, 1))

    marked = stored(blend)
    whole, by_mean = marked >= 0, jnp.maximum(marked, 0)

    def in_cell(offset: Offset, place: Offset) -> Array:
        """The conductance of the link toward `offset` that lies at `place` in each cell."""
        sign = [step or 2 * side - 1 for step, side in zip(offset, place, strict=True)]
        terms = []
        for (a, b), entry in tensor.items():
            weight = (1 if offset[a] else -1) * sign[a] * sign[b] / (4 ** (ndim - 1) * h[a] * h[b])
            if a == b:
                terms.append(weight * by_mean * entry)
                if offset[a] and sum(map(abs, offset)) == 1:
                    terms.append((1 - by_mean) * entry / (2 ** (ndim - 1) * h[a] ** 2))
            elif bool(offset[a]) == bool(offset[b]):
                terms.append(2 * weight * lax.select(whole, entry, jnp.zeros_like(entry)))
        return total(terms)

    def field(offset: Offset) -> Array:
        places = [c for c in _corners(ndim) if not any(map(math.prod, zip(c, offset, strict=True)))]
        shape = scene.between(offset)
        cell = [[0 if o else 1 - p for o, p in zip(offset, c, strict=True)] for c in places]
        return total(
            view(in_cell(offset, place), shape, tuple(at))
            for place, at in zip(places, cell, strict=True)
        )

    offsets = [offset for offset in window(1, ndim) if is_forward(offset)]
    return symmetric({o: field(o) for o in offsets}, dict.fromkeys(offsets, 1.0), scene.shape)


def _trace(tensor: Tensor) -> Array:
    return total(entry for (a, b), entry in tensor.items() if a == b)


def _scaled(tensor: Tensor, factor: Array) -> Tensor:
    return {pair: factor * entry for pair, entry in tensor.items()}


def _square(tensor: Tensor) -> Tensor:
    full = tensor | {(b, a): entry for (a, b), entry in tensor.items()}
    axes = sorted({a for a, _ in tensor})
    return {(a, b): total(full[a, k] * full[k, b] for k in axes) for a, b in tensor}
