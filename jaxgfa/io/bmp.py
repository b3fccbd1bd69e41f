"""BMP. Pillow reads it; imagecodecs writes it, with the header that marks alpha as such."""

from pathlib import Path

import imagecodecs
from PIL import BmpImagePlugin

from jaxgfa.io import photo
from jaxgfa.io.picture import Picture

_METRES_PER_INCH = 0.0254


def read(path: Path, max_values: int) -> Picture:
    with photo.opened(BmpImagePlugin.BmpImageFile, path) as image:
        return photo.decode(image, max_values)


def check(picture: Picture) -> None:
    photo.check_plane(picture, "BMP", ("uint8",), max_side=2**31 - 1)
    if picture.alpha is not None and picture.colours == 1:
        raise ValueError("BMP cannot hold grey with alpha; use PNG")


def write(path: Path, picture: Picture) -> None:
    per_metre = round(picture.dpi[0] / _METRES_PER_INCH) if picture.dpi else None
    path.write_bytes(imagecodecs.bmp_encode(photo.to_pixels(picture), ppm=per_metre))
