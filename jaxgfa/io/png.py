"""PNG. imagecodecs codes the pixels, as it keeps 16-bit colour; Pillow codes the metadata."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import imagecodecs
from PIL import Image, PngImagePlugin

from jaxgfa.io import photo
from jaxgfa.io.picture import Picture

_SIGNATURE_END, _HEADER_END = 8, 33
_CARRIED = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt", b"iTXt")
_XMP = "XML:com.adobe.xmp"


def read(path: Path, max_values: int) -> Picture:
    with photo.opened(PngImagePlugin.PngImageFile, path) as image:
        photo.check_header(image, max_values)
        info = dict(image.info)
        image.verify()
    encoded = path.read_bytes()
    carried = []
    for kind, body in _chunks(encoded):
        if kind == b"eXIf":  # may follow the pixels, where Pillow has not looked
            info["exif"] = body
        elif kind in _CARRIED and not ("xmp" in info and body.startswith(_XMP.encode())):
            carried.append((kind, body))
    return replace(photo.from_pixels(imagecodecs.png_decode(encoded), info), native=carried)


def check(picture: Picture) -> None:
    photo.check_plane(picture, "PNG", ("uint8", "uint16"), max_side=1_000_000)


def write(path: Path, picture: Picture) -> None:
    encoded = imagecodecs.png_encode(photo.to_pixels(picture))
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for kind, body in _metadata_chunks(picture):
            PngImagePlugin.putchunk(file, kind, body)
        file.write(encoded[_HEADER_END:])


def _metadata_chunks(picture: Picture) -> list[tuple[bytes, bytes]]:
    """The chunks that Pillow writes for this metadata, taken from a file of one pixel."""
    carried = PngImagePlugin.PngInfo()
    for kind, body in picture.native or ():
        carried.add(kind, body)
    if picture.xmp:
        carried.add(b"iTXt", _XMP.encode() + bytes(5) + picture.xmp)
    stub = io.BytesIO()
    Image.new("L", (1, 1)).save(stub, "PNG", pnginfo=carried, **photo.save_options(picture))
    return [(kind, body) for kind, body in _chunks(stub.getvalue()) if kind[:1].islower()]


def _chunks(encoded: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and body of each chunk before the closing one."""
    file = io.BytesIO(encoded)
    file.seek(_SIGNATURE_END)
    for kind, start, length in iter(PngImagePlugin.ChunkStream(file).read, None):
        if kind == b"IEND":
            return
        yield kind, encoded[start : start + length]
        file.seek(start + length + 4)  # past the checksum
