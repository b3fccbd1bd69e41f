"""Reading every page of a TIFF file into one array."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from tifffile import TiffFile, TiffPage, TiffPageSeries

from jaxgfa.io.orientation import upright
from jaxgfa.io.picture import SPACE, Picture
from jaxgfa.io.tiff.header import described, orientation
from jaxgfa.io.tiff.samples import alpha_index, shown
from jaxgfa.io.values import check_size

Part = TiffPage | TiffPageSeries

_FIRST_PRIVATE_TAG = 32768


def read(path: Path, max_values: int) -> Picture:
    # Micro-Manager's stacks are OME too, and are read as that so that their XML can be kept.
    with _refusing_damage(), TiffFile(path, is_mmstack=False) as tiff:
        parts = _parts(tiff)
        check_size([sum(part.size for part in parts)], max_values)
        for part in parts:
            _check_whole(part)
        described_file = described(Picture(np.empty(0), "X"), tiff, path)
        return _stacked([_decode(part, tiff, described_file) for part in parts])


def _parts(tiff: TiffFile) -> list[Part]:
    """The stacks that the metadata describes, or else the pages but for their thumbnails."""
    series = tiff.series
    if not series:
        raise ValueError("it holds no image")
    if series[0].kind == "ome" or (len(series) == 1 and series[0].kind != "generic"):
        return list(series)
    pages = [page.aspage() for page in tiff.pages]
    return [page for page in pages if not page.is_reduced] or list(pages)


def _check_whole(part: Part) -> None:
    """Refuse pixels that are absent, which tifffile or a decoder would fill in."""
    if isinstance(part, TiffPageSeries) and part.dataoffset is not None:
        return  # one block, whose reading fails if it is short
    for page in part.pages if isinstance(part, TiffPageSeries) else [part]:
        if page is None:
            raise ValueError("some planes that its metadata lists are missing")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > page.parent.filehandle.size:
            raise ValueError("the file is truncated")


def _decode(part: Part, tiff: TiffFile, metadata: Picture) -> Picture:
    page = part.keyframe
    is_one_block = isinstance(part, TiffPageSeries) and part.dataoffset is not None
    mappable = is_one_block and page.is_memmappable and part.parent is tiff
    data = part.asarray(out="memmap" if mappable else None)
    axes = part.axes.upper()
    if page.axes.endswith("S") and "S" not in axes and axes[-1] not in SPACE:
        axes = axes[:-1] + "S"  # interleaved samples under a name of the author's
    picture = replace(metadata, data=data, axes=axes)
    picture = shown(picture, page, measured=metadata.native.kind in ("imagej", "ome"))
    picture = upright(picture, orientation(tiff, page))
    index = alpha_index(page.extrasamples)
    return picture if index is None or "S" not in axes else picture.split_alpha(index)


def _stacked(pictures: list[Picture]) -> Picture:
    first = pictures[0]
    if len(pictures) == 1:
        return first
    if len({(p.data.shape, p.data.dtype, p.axes, p.alpha is None) for p in pictures}) > 1:
        raise ValueError(
            f"its {len(pictures)} images differ in size or type; save them as separate files"
        )
    alphas = [picture.alpha for picture in pictures if picture.alpha is not None]
    return replace(
        first,
        data=np.stack([picture.data for picture in pictures]),
        axes="I" + first.axes,
        alpha=np.stack(alphas) if alphas else None,
    )


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Raise the errors that tifffile only logs before it goes on with the pages it has found."""
    thread, errors = threading.get_ident(), []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread and _is_damage(record):
            errors.append(record.getMessage())
        return record.thread != thread

    tifffile.logger().addFilter(keep)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(keep)
    if errors:
        raise ValueError(f"the file is damaged or truncated ({errors[0]})")


def _is_damage(record: logging.LogRecord) -> bool:
    """Any error but an unreadable private tag, which says nothing about the pixels."""
    tag = re.search(r"TiffTag (\d+)", record.getMessage())
    return record.levelno >= logging.ERROR and not (tag and int(tag[1]) >= _FIRST_PRIVATE_TAG)
