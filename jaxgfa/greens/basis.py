"""The principal components of a set of kernels: section V.A of Fischl and Schwartz."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgfa.grid.smoothing import gaussian_taps


class Basis(NamedTuple):
    """A mean kernel, and components that are orthonormal, sum to zero and come by variance."""

    mean: np.ndarray  # (*window)
    components: np.ndarray  # (count, *window)
    variances: np.ndarray  # of each component's coefficient
    shares: np.ndarray  # of all the variance

    def coefficients(self, kernels: ArrayLike) -> np.ndarray:
        """Eq. 24: kernels (..., *window) as (..., count)."""
        window = range(-self.mean.ndim, 0)
        return np.tensordot(np.asarray(kernels) - self.mean, self.components, (window, window))

    def kernels(self, coefficients: ArrayLike) -> np.ndarray:
        """Eq. 26: the inverse of `coefficients`, as far as the components reach."""
        return self.mean + np.tensordot(np.asarray(coefficients), self.components, 1)


def principal_components(kernels: ArrayLike, ndim: int, count: int) -> Basis:
    """The first `count` components of kernels whose last `ndim` axes are the window."""
    kernels = np.asarray(kernels, np.float64)
    window = kernels.shape[-ndim:]
    rows = kernels.reshape(-1, np.prod(window))
    variances, vectors = np.linalg.eigh(np.cov(rows, rowvar=False, bias=True))
    variances, vectors = variances[::-1].clip(0), vectors.T[::-1][:count]
    vectors *= np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1))
    shares = variances[:count] / max(variances.sum(), 1e-30)
    return Basis(
        rows.mean(0).reshape(window), vectors.reshape(-1, *window), variances[:count], shares
    )


def smooth_kernels(kernels: ArrayLike, ndim: int) -> np.ndarray:
    """Blur each kernel as the paper does, by 7 taps an axis with a sigma of 2, keeping its sum."""
    kernels = np.asarray(kernels)
    for axis in range(-ndim, 0):
        apart = np.subtract.outer(*[np.arange(kernels.shape[axis])] * 2)
        matrix = np.where(np.abs(apart) <= 3, gaussian_taps(2.0, 3)[(apart + 3).clip(0, 6)], 0)
        kernels = np.moveaxis(
            np.tensordot(kernels, matrix.astype(kernels.dtype), (axis, 0)), -1, axis
        )
    return kernels / kernels.sum(tuple(range(-ndim, 0)), keepdims=True)
