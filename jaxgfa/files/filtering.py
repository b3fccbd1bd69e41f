"""From file to file, whatever the filter."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgfa import io
from jaxgfa.diffusion.process import SCHEMES, Diffusion
from jaxgfa.files.images import channels_of, twin
from jaxgfa.files.outputs import output_for
from jaxgfa.gfa.filter import GFAFilter
from jaxgfa.grid.checks import check_count
from jaxgfa.grid.layout import Grid, Spacing
from jaxgfa.grid.neighbours import Shape
from jaxgfa.grid.tiling import tile_shape
from jaxgfa.scale.boxes import Source
from jaxgfa.scale.sweeps import Sweep, diffusion_sweeps, filter_sweeps
from jaxgfa.scale.tiles import stream

#: Off and on a CPU: the tiles in which images of all sizes share one compilation.
_SHARED_TILES = ((960, 960), (448, 448))


@dataclass(frozen=True)
class Handling:
    """How a file is read and written.

    Attributes:
        axes: A letter for each axis, in place of the file's own; see `io.read`.
        spacing: In place of the file's own.
        as_float: Write floating-point values instead of the input's type.
        force: Replace an output that exists.
        max_values: Refuse a file that claims more values.
        tile: The side of a tile. By default, large data is tiled as memory needs.
    """

    axes: str | None = None
    spacing: Spacing = None
    as_float: bool = False
    force: bool = False
    max_values: int = io.MAX_VALUES
    tile: int | None = None

    def tile_for(self, frame: Source, shared: bool = False) -> Shape:
        """As large as memory comfortably holds, or one shape that is `shared` by all images."""
        on_cpu = jax.default_backend() == "cpu"
        if self.tile is not None:
            return (check_count("tile", self.tile),) * frame.grid.ndim
        if shared and frame.grid.ndim == 2:
            return _SHARED_TILES[on_cpu]
        channels = np.prod(frame.array.shape) // np.prod(frame.shape)
        return tile_shape(frame.shape, (2**23 if on_cpu else 2**26) // channels)


class Plan(NamedTuple):
    """What to do to each frame of a channel, and what was found in deciding that."""

    sweeps: list[Sweep]
    tile: Shape
    finding: Any = None


def filter_file(
    source: Path,
    target: Path,
    planner: Callable[[Sequence[Source], Handling], Plan],
    handling: Handling,
    progress: Callable[[float], None] | None = None,
) -> list[Any]:
    """Filter each image of a file as its channel's plan says, and return the plans' findings."""
    if not handling.force and os.path.lexists(target):
        raise FileExistsError(f"{target} exists; use force to replace it")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {target.parent} does not exist")
    picture = io.read(source, axes=handling.axes, max_values=handling.max_values)
    io.check_writable(target, picture, as_float=handling.as_float)
    channels = channels_of(
        picture, picture.spacing if handling.spacing is None else handling.spacing
    )
    plans = [planner(frames, handling) for frames in channels]
    work = [(plan, frame) for plan, frames in zip(plans, channels, strict=True) for frame in frames]

    job = _fingerprint(source, replace(handling, force=False), plans)
    with output_for(target, picture, handling.as_float, job) as output:
        first, tiles = output.finished()
        for index, (plan, frame) in list(enumerate(work))[first:]:
            shares_shape = plan.tile in _SHARED_TILES and math.prod(frame.shape) > 1024
            for done, count in stream(
                plan.sweeps,
                frame,
                twin(frame, output.array),
                plan.tile,
                output.folder,
                done=tiles if index == first else 0,
                fixed=shares_shape,
                durable=output.journal is not None,
            ):
                output.record(index, done)
                if progress:
                    progress((index + done / count) / len(work))
    return [plan.finding for plan in plans]


def plan_diffusion(
    process: Diffusion, time: float, steps: int | None, frames: Sequence[Source], handling: Handling
) -> Plan:
    """A diffusion. One that cannot be tiled takes the whole frame."""
    frame, tile = frames[0], handling.tile_for(frames[0])
    if handling.tile is None and (
        SCHEMES[process.scheme].is_implicit or callable(process.threshold)
    ):
        tile = frame.shape
    return Plan(diffusion_sweeps(process, time, steps, frame, tile), tile)


def plan_filter(gfa: GFAFilter, frames: Sequence[Source], handling: Handling) -> Plan:
    """A learned filter. One that learned on plain pixels ignores the file's calibration."""
    frame = frames[len(frames) // 2]
    if set(gfa.grid.spacing) == {1} and len(set(np.round(frame.grid.spacing, 6))) == 1:
        frame = replace(frame, grid=replace(frame.grid, spacing=(1.0,) * frame.grid.ndim))
    tile = handling.tile_for(frame, shared=not gfa.network.takes_any_shape())
    return Plan(filter_sweeps(gfa, frame), tile)


def _fingerprint(source: Path, handling: Handling, plans: list[Plan]) -> str:
    """All that a result depends on, so that only the very same job is resumed."""
    files = [source, *source.rglob("*")] if source.is_dir() else [source]
    changed = max(file.stat().st_mtime_ns for file in files)
    leaves, structure = jax.tree.flatten([s.run.args for plan in plans for s in plan.sweeps])
    numbers = [np.asarray(leaf).tobytes() for leaf in leaves if not isinstance(leaf, Grid)]
    settings = (source.resolve(), changed, handling, [plan.tile for plan in plans], structure)
    # A function's address differs from run to run.
    return hashlib.sha256(
        re.sub(" at 0x\\w+", "", ascii(settings)).encode() + b"".join(numbers)
    ).hexdigest()
