"""`denoise_file`."""

import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxgfa.auto import Denoiser, fit_denoiser
from jaxgfa.files.filtering import Handling, Plan, filter_file
from jaxgfa.gfa.denoising import slicing_axis
from jaxgfa.gfa.shipped import pretrained
from jaxgfa.grid.sampling import SAMPLE, sample
from jaxgfa.scale.boxes import Source, extended
from jaxgfa.scale.sweeps import denoiser_sweeps
from jaxgfa.sure.noise import NoiseModel

#: A channel's fit sees at most this many of its frames.
_FRAMES = 4

#: A tile of a volume for the learned filter, which looks far within a slice only.
_SLICES, _SIDE = 28, 704

_fitting = threading.Lock()  # so that two files never compile the same fit at once


def denoise_file(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    noise: Any = None,
    *,
    method: str = "auto",
    strength: float = 1.0,
    hot_pixels: bool = False,
    progress: Callable[[float], None] | None = None,
    **handling: Any,
) -> list[Denoiser]:
    """Denoise a file as the command line does, keeping its type, axes, alpha and metadata.

    Each fluorescence channel gets one fit, which serves all its time points and tiles.

    Args:
        source, target: The files. Their suffixes name their formats.
        noise, method, strength, hot_pixels: As in `denoise`.
        progress: Called after each tile with the share that is done.
        **handling: `axes`, `spacing`, `as_float`, `force`, `max_values` and `tile`.

    Returns:
        What was fitted, for each channel.
    """
    options = {"method": method, "strength": strength, "hot_pixels": hot_pixels}
    planner = partial(_plan, noise, options)
    return filter_file(Path(source), Path(target), planner, Handling(**handling), progress)


def _plan(
    noise: Any, options: dict[str, Any], frames: Sequence[Source], handling: Handling
) -> Plan:
    first, count = frames[0], min(len(frames), _FRAMES)
    parts = [frames[(2 * i + 1) * len(frames) // (2 * count)].sample() for i in range(count)]
    if count > 1:  # side by side, with a missing row between
        rows = [extended(part, (part.shape[0] + 1, *part.shape[1:])).image for part in parts]
        parts = [sample(dataclasses.replace(parts[0], image=np.concatenate(rows, axis=1)))]
    part = parts[0]
    if part.grid.ndim == 2 and min(part.shape) >= 32:
        part = extended(part, (SAMPLE[1][0],) * 2)  # one compilation for all sizes

    offset = first.array.offset
    with _fitting:
        fitted = fit_denoiser(
            part.image, _moved(noise, -offset), channel_axis=0, spacing=part.grid.spacing, **options
        )
    compiles = fitted.hot_pixels or not pretrained("denoise").network.takes_any_shape()
    tile = handling.tile_for(first, shared=bool(fitted.uses_gfa) and compiles)
    if fitted.uses_gfa and first.grid.ndim == 3 and handling.tile is None:
        tile = tuple(_SLICES if axis == slicing_axis(first.grid) else _SIDE for axis in range(3))
    grid = dataclasses.replace(fitted.grid, channel_axis=first.grid.channel_axis)
    finding = dataclasses.replace(fitted, noise=_moved(fitted.noise, offset), grid=grid)
    return Plan(denoiser_sweeps(fitted, first, tile), tile, finding)


def _moved(noise: Any, offset: float) -> Any:
    """The same noise on data with an offset added."""
    if not offset or not isinstance(noise, NoiseModel):
        return noise
    return dataclasses.replace(noise, level=np.float32(np.float64(noise.level) + offset))
