"""NumPy's .npy: mapped into memory, and never unpickled."""

from pathlib import Path

import numpy as np

from jaxgfa.io.picture import SPACE, Picture
from jaxgfa.io.values import check_size


def read(path: Path, max_values: int) -> Picture:
    data = np.lib.format.open_memmap(path, mode="r")
    check_size(data.shape, max_values)
    may_be_colour = data.ndim == 3 and {data.shape[0], data.shape[-1]} & {3, 4}
    return Picture(data, "" if may_be_colour or data.ndim > 3 else SPACE[-data.ndim :])


def check(picture: Picture) -> None:
    """Any array fits."""


def write(path: Path, picture: Picture) -> None:
    with path.open("wb") as file:
        np.save(file, picture.join_alpha().data)
