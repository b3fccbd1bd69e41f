"""Writing a TIFF file, in the flavour of the one that was read if there was one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from jaxgfa.io.picture import Picture
from jaxgfa.io.tiff import camera, ome
from jaxgfa.io.tiff.header import XMP, Header
from jaxgfa.io.tiff.samples import alpha_index, inverted

_CLASSIC_BYTES = 2**32 - 2**26  # what 32-bit offsets reach, less room for tags


def check(picture: Picture) -> None:
    if len(picture.axes.replace("S", "")) < 2:
        raise ValueError("TIFF holds images, not signals of one axis; use .npy")


def write(path: Path, picture: Picture) -> None:
    header = picture.native or _new_header(picture)
    picture = picture.join_alpha(alpha_index(header.extrasamples) or -1)
    if picture.native is None or "S" in picture.axes[:-3]:
        picture = _in_page_order(picture)
    data, photometric = picture.data, _photometric(picture, header)
    if photometric == PHOTOMETRIC.MINISWHITE:
        data = inverted(data, 8 * data.itemsize)
    bigtiff = header.bigtiff or data.nbytes > _CLASSIC_BYTES
    exif = None if bigtiff else picture.exif
    xmp = [(XMP, "B", len(picture.xmp), picture.xmp, True)] if picture.xmp else []
    planarconfig = "contig" if picture.axes.endswith("S") else "separate"
    tifffile.imwrite(
        path,
        data,
        byteorder=header.byteorder,
        bigtiff=bigtiff,
        photometric=photometric,
        planarconfig=planarconfig if picture.colours > 1 else None,
        extrasamples=header.extrasamples if picture.colours > 1 else None,
        colormap=header.colormap if photometric == PHOTOMETRIC.PALETTE else None,
        compression="zlib" if header.compressed else None,
        resolution=header.resolution,
        resolutionunit=header.resolutionunit,
        software=header.software.encode() or False,
        iccprofile=picture.icc,
        extratags=[*header.tags, *xmp, *camera.page_tags(exif)],
        **_layout(path, picture, header),
    )
    camera.append_directories(path, exif)


def _new_header(picture: Picture) -> Header:
    extra = (EXTRASAMPLE.UNSPECIFIED,) * (picture.colours - (3 if picture.colours >= 3 else 1))
    alpha = () if picture.alpha is None else (EXTRASAMPLE.UNASSALPHA,)
    return Header(
        photometric=PHOTOMETRIC.RGB if picture.colours >= 3 else PHOTOMETRIC.MINISBLACK,
        extrasamples=extra + alpha,
        resolution=picture.dpi,
        resolutionunit=RESUNIT.INCH if picture.dpi else None,
    )


def _in_page_order(picture: Picture) -> Picture:
    """Move Y, X and colour to the end, with the other axes before them as ImageJ has them."""
    order = sorted(range(picture.data.ndim), key=lambda i: "TZCYXS".find(picture.axes[i]))
    axes = "".join(picture.axes[i] for i in order)
    return replace(picture, data=picture.data.transpose(order), axes=axes)


def _photometric(picture: Picture, header: Header) -> PHOTOMETRIC:
    """RGB for colour. Grey keeps its inversion or tint for as long as it keeps its type."""
    if picture.colours > 1:
        is_rgb = picture.colours - len(header.extrasamples) == 3
        return PHOTOMETRIC.RGB if is_rgb else PHOTOMETRIC.MINISBLACK
    if picture.data.dtype == header.dtype:
        if header.photometric == PHOTOMETRIC.MINISWHITE:
            return PHOTOMETRIC.MINISWHITE
        if header.colormap is not None:
            return PHOTOMETRIC.PALETTE
    return PHOTOMETRIC.MINISBLACK


def _layout(path: Path, picture: Picture, header: Header) -> dict[str, Any]:
    """tifffile's keywords for the description, which names the axes and their calibration."""
    description = header.description.encode() or None
    if header.kind == "ome":
        description = ome.rewritten(header.description, picture.data.dtype, picture.colours)
    elif _suits_ome(picture) and (
        ".ome." in path.name.lower() or (picture.calibration and header.kind != "imagej")
    ):
        return {"ome": True, "metadata": {"axes": picture.axes, **_physical_sizes(picture)}}
    if header.kind in ("ome", "imagej") or (_is_plain(picture) and not header.shaped):
        return {"ome": False, "description": description, "metadata": None}
    metadata = {**header.shaped, "axes": picture.axes}
    return {"ome": False, "description": description, "metadata": metadata}


def _is_plain(picture: Picture) -> bool:
    """Whether pages alone tell the shape. They do not tell of an axis of length 1."""
    lengths = [picture.length(axis) for axis in "IS" if axis in picture.axes]
    return picture.axes.removeprefix("I") in ("YX", "YXS", "SYX") and 1 not in lengths


def _suits_ome(picture: Picture) -> bool:
    has_plane = picture.axes.removesuffix("S").endswith("YX")
    return has_plane and set(picture.axes) <= set("TZCYXS") and picture.data.dtype.name in ome.TYPES


def _physical_sizes(picture: Picture) -> dict[str, Any]:
    unit = picture.unit if picture.unit in ome.METRES else "reference frame"
    steps = picture.calibration
    sizes = {f"PhysicalSize{axis}": steps[axis] for axis in steps}
    return sizes | {f"PhysicalSize{axis}Unit": unit for axis in steps}
