"""The metadata of a TIFF file."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from jaxgfa.io.picture import Picture
from jaxgfa.io.tiff import camera, ome

XMP = 700
_CARRIED = (
    *(269, 285, 316, 33723, 34377),  # document, page and host names, IPTC, Photoshop
    *(301, 318, 319),  # transfer function, white point, primaries
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113),  # GeoTIFF, GDAL
    *(50838, 50839),  # ImageJ's labels, look-up tables and regions
)
_UNITS_PER_INCH: dict[int, float] = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54}
_MICRON = ("micron", "microns", "um", "μm")


@dataclass(frozen=True)
class Header:
    """What one TIFF passes to another. `kind` is tifffile's name for the flavour."""

    kind: str = "generic"
    byteorder: Literal["<", ">"] = "<"
    bigtiff: bool = False
    compressed: bool = False
    dtype: np.dtype | None = None
    photometric: int | None = None
    extrasamples: tuple[int, ...] = ()
    colormap: np.ndarray | None = None
    resolution: tuple[Any, Any] | None = None
    resolutionunit: int | None = None
    description: str = ""
    software: str = ""
    shaped: dict[str, Any] = field(default_factory=dict)
    tags: tuple[tuple, ...] = ()


def orientation(tiff: TiffFile, page: TiffPage) -> int:
    """A page's orientation tag, which OME's own axes overrule."""
    return 1 if tiff.is_ome else page.tags.valueof("Orientation", 1)


def described(picture: Picture, tiff: TiffFile, path: Path) -> Picture:
    """The picture with the file's metadata, as it stands before any turning."""
    page, kind = tiff.series[0].keyframe, tiff.series[0].kind
    calibration: dict[str, float] = {}
    unit = dpi = None
    if kind == "ome":
        calibration, unit = ome.calibration(tiff.ome_metadata or "")
    elif kind == "imagej":
        calibration, unit = _imagej_calibration(tiff.imagej_metadata or {}, page)
    if _resolution(page) and page.resolutionunit in _UNITS_PER_INCH:
        across, down = np.multiply(page.resolution, _UNITS_PER_INCH[page.resolutionunit])
        dpi = float(across), float(down)
    xmp = page.tags.valueof(XMP)
    return replace(
        picture,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        calibration=calibration,
        unit=unit,
        dpi=dpi,
        icc=page.iccprofile,
        exif=None if tiff.is_bigtiff else camera.read_exif(path),
        xmp=xmp.encode() if isinstance(xmp, str) else xmp and bytes(xmp),
        native=_header(tiff, page, kind),
    )


def _header(tiff: TiffFile, page: TiffPage, kind: str) -> Header:
    resolution = _resolution(page)
    if resolution and orientation(tiff, page) in (5, 6, 7, 8):
        resolution = resolution[1], resolution[0]
    # A description of the layout holds only if the file was read by it, and is written by it.
    is_layout = page.is_shaped or page.is_ome or page.is_imagej
    keep_description = kind in ("ome", "imagej") or not is_layout
    is_tinted = kind in ("ome", "imagej") and page.photometric == PHOTOMETRIC.PALETTE
    shaped = (tiff.shaped_metadata or [{}])[0]
    return Header(
        kind=kind,
        byteorder=tiff.byteorder,
        bigtiff=tiff.is_bigtiff,
        compressed=page.compression != 1,
        dtype=page.dtype,
        photometric=page.photometric,
        extrasamples=page.extrasamples,
        colormap=page.colormap if is_tinted else None,
        resolution=resolution,
        resolutionunit=page.resolutionunit if resolution else None,
        description=page.description if keep_description else "",
        software=page.software,
        shaped={key: shaped[key] for key in shaped if key not in ("shape", "axes", "truncated")},
        tags=tuple(tag.astuple() for tag in page.tags if tag.code in _CARRIED),
    )


def _resolution(page: TiffPage) -> tuple[Any, Any] | None:
    """Pixels per unit across and down, as the stored fractions."""
    across, down = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")
    return (across, down) if across and down and np.all(across) and np.all(down) else None


def _imagej_calibration(
    metadata: dict[str, Any], page: TiffPage
) -> tuple[dict[str, float], str | None]:
    """ImageJ leaves out a step of 1, and the unit of an axis that has the same as X."""
    if not {"unit", "spacing"} & metadata.keys() and page.resolution == (1, 1):
        return {}, None
    across, down = page.resolution if _resolution(page) else (1, 1)
    steps = {"X": 1 / across, "Y": 1 / down, "Z": abs(float(metadata.get("spacing", 1)))}
    unit = _imagej_unit(metadata.get("unit", ""))
    for axis in "YZ":
        own = _imagej_unit(metadata.get(f"{axis.lower()}unit", ""))
        if {own, unit} <= ome.METRES.keys():
            steps[axis] *= ome.METRES[own] / ome.METRES[unit]
    return steps, unit or None


def _imagej_unit(stored: object) -> str:
    unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(stored))
    return "µm" if unit in _MICRON else unit
