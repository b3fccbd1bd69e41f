"""The XML of an OME-TIFF: its calibration, and a copy that describes a rewritten file."""

import uuid
from xml.etree import ElementTree

import numpy as np

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
TYPES = {"float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)
}


def calibration(xml: str) -> tuple[dict[str, float], str | None]:
    """The steps of the first image, all in the unit of its first calibrated axis."""
    pixels = next(ElementTree.fromstring(xml).iterfind(".//{*}Pixels")).attrib
    sizes = {
        axis: (float(pixels[f"PhysicalSize{axis}"]), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "XYZ"
        if f"PhysicalSize{axis}" in pixels
    }
    common = next((unit for _, unit in sizes.values()), None)
    return {
        axis: size if unit == common else size * METRES[unit] / METRES[common]
        for axis, (size, unit) in sizes.items()
        if common and (unit == common or {unit, common} <= METRES.keys())
    }, common


def rewritten(xml: str, dtype: np.dtype, samples: int) -> bytes:
    """The same XML for a single file that holds every plane in order, as `dtype`."""
    root = ElementTree.fromstring(xml)
    root.set("UUID", uuid.uuid4().urn)
    namespace = root.tag.removesuffix("OME")
    first = 0
    for pixels in root.iter(f"{namespace}Pixels"):
        if pixels.get("Type") != TYPES[dtype.name]:
            pixels.set("Type", TYPES[dtype.name])
            pixels.attrib.pop("SignificantBits", None)
        planes = int(np.prod([int(pixels.attrib[f"Size{axis}"]) for axis in "ZCT"])) // samples
        for old in pixels.findall(f"{namespace}TiffData"):
            pixels.remove(old)
        new = ElementTree.Element(f"{namespace}TiffData", IFD=str(first), PlaneCount=str(planes))
        pixels.insert(len(pixels.findall(f"{namespace}Channel")), new)
        first += planes
    # Readers know OME by its unprefixed root.
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    if namespace:
        root.set("xmlns", namespace.strip("{}"))
    return ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True)
