"""JPEG, through Pillow. Written at high quality, with colour at full resolution."""

from dataclasses import replace
from pathlib import Path

from PIL import Image, JpegImagePlugin

from jaxgfa.io import photo
from jaxgfa.io.picture import Picture
from jaxgfa.io.values import full_scale

_CARRIED = {"APP13": b"\xff\xed", "COM": b"\xff\xfe"}  # IPTC captions, and comments


def read(path: Path, max_values: int) -> Picture:
    with photo.opened(JpegImagePlugin.JpegImageFile, path) as image:
        segments = b"".join(
            _CARRIED[name] + (len(body) + 2).to_bytes(2) + body
            for name, body in image.applist
            if name in _CARRIED
        )
        return replace(photo.decode(image, max_values), native=segments)


def check(picture: Picture) -> None:
    photo.check_plane(picture, "JPEG", ("uint8",), max_side=65_500)
    if picture.alpha is not None and picture.alpha.min() < full_scale(picture.alpha.dtype):
        raise ValueError("JPEG cannot hold transparency; use PNG")


def write(path: Path, picture: Picture) -> None:
    Image.fromarray(photo.to_pixels(replace(picture, alpha=None))).save(
        path,
        "JPEG",
        quality=97,
        subsampling="4:4:4",
        extra=picture.native or b"",
        **photo.save_options(picture),
    )
