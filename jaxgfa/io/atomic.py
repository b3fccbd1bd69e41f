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
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
