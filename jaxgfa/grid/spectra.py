"""The cosine transform of small blocks."""

import numpy as np


def cosine_basis(size: int) -> np.ndarray:
    """The orthonormal DCT-II matrix. Row k has k / 2 periods."""
    rows = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
