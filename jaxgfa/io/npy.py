"""NumPy's .npy: mapped into memory, and never unpickled."""

from pathlib import Path

import numpy as np

from jaxgfa.io.picture import Picture, default_axes
from jaxgfa.io.values import check_size


def read(path: Path, max_values: int) -> Picture:
    data = np.lib.format.open_memmap(path, mode="r")
    check_size(data.shape, max_values)
    return Picture(data, default_axes(data.shape))


def check(picture: Picture) -> None:
    """Any array fits."""


def write(path: Path, picture: Picture) -> None:
    with path.open("wb") as file:
        np.save(file, picture.join_alpha().data)
