"""Turning a picture the way its orientation tag asks."""

import re
from dataclasses import replace

import numpy as np

from jaxgfa.io.picture import Picture

# For each value of the tag: whether rows and columns swap, and which axes are then reversed.
_TURNS = {
    2: (False, "X"),
    3: (False, "YX"),
    4: (False, "Y"),
    5: (True, ""),
    6: (True, "X"),
    7: (True, "YX"),
    8: (True, "Y"),
}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[2-8]""")


def upright(picture: Picture, orientation: int) -> Picture:
    """Apply a TIFF or EXIF orientation to a picture whose alpha is still one of its samples."""
    if orientation not in _TURNS:
        return picture
    swap, reverse = _TURNS[orientation]
    data, dpi, calibration = picture.data, picture.dpi, picture.calibration
    if swap:
        data = data.swapaxes(picture.axes.index("Y"), picture.axes.index("X"))
        dpi = dpi and (dpi[1], dpi[0])
        swapped = str.maketrans("XY", "YX")
        calibration = {axis.translate(swapped): step for axis, step in calibration.items()}
    return replace(
        picture,
        data=np.flip(data, tuple(map(picture.axes.index, reverse))),
        dpi=dpi,
        calibration=calibration,
        xmp=picture.xmp and _XMP_ORIENTATION.sub(rb"\g<1>1", picture.xmp),
    )
