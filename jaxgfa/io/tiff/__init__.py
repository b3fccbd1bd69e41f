"""TIFF, with ImageJ and OME stacks, through tifffile."""

from jaxgfa.io.tiff.reading import read
from jaxgfa.io.tiff.writing import check, write

__all__ = ["check", "read", "write"]
