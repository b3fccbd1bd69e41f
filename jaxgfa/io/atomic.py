"""Writing that leaves either the whole new file or the old one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` when the block ends without error.

    The temporary file has the target's own name in a hidden folder beside it, so a library that
    picks the format by suffix works unchanged. A new file gets the usual permissions, a replaced
    one keeps its own, and a symbolic link is written through.
    """
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(prefix=".jaxgfa-", dir=target.parent) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        put_in_place(temporary, target)


def put_in_place(finished: Path, target: Path) -> None:
    """Give a finished file or Zarr folder its name. A replaced folder is moved beside it."""
    if finished.is_file():
        with finished.open("rb+") as file:
            os.fsync(file.fileno())
    elif any((target / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
        target.rename(finished.with_name(finished.name + ".old"))
    if target.exists():
        shutil.copymode(target, finished)
    finished.replace(target)
