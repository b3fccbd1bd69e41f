"""EXIF blocks, through Pillow."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

Tags = dict[int, Any]

_SUBDIRECTORIES = {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop}
_HEADER = b"Exif\0\0"


def decode(block: bytes | None) -> Image.Exif:
    """Parse a block, which has no tags if it is absent or is not EXIF."""
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):
        exif.load(block or b"")
    return exif


def nested(exif: Image.Exif, tags: Mapping[int, Any]) -> Tags:
    """These tags of `exif`, with each pointer to a directory replaced by the directory."""
    return {
        code: nested(exif, exif.get_ifd(code)) if code in _SUBDIRECTORIES else _verbatim(value)
        for code, value in tags.items()
    }


def encode(tags: Tags) -> bytes:
    """The block that holds these nested tags."""
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes()


def take_orientation(block: bytes | None) -> tuple[int, bytes | None]:
    """The orientation in a block, and the block for the picture once it is upright."""
    exif = decode(block)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    if orientation == 1:
        return 1, block and _HEADER + block.removeprefix(_HEADER)
    return orientation, encode(nested(exif, exif) | {ExifTags.Base.Orientation: 1})


def _verbatim(value: Any) -> Any:
    """Pillow reads text as Latin-1 and writes it as ASCII, but writes bytes as they are."""
    return value.encode("latin-1") if isinstance(value, str) and not value.isascii() else value
