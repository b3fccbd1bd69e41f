"""WebP, through Pillow. Written without loss, since lossy WebP halves the colour resolution."""

from pathlib import Path

from PIL import Image, WebPImagePlugin

from jaxgfa.io import photo
from jaxgfa.io.picture import Picture


def read(path: Path, max_values: int) -> Picture:
    with WebPImagePlugin.WebPImageFile(path) as image:
        return photo.decode(image, max_values)


def check(picture: Picture) -> None:
    photo.check_plane(picture, "WebP", ("uint8",), max_side=16_383)


def write(path: Path, picture: Picture) -> None:
    image = Image.fromarray(photo.to_pixels(picture))
    image.save(path, "WEBP", lossless=True, exact=True, **photo.save_options(picture))
