"""The command line's peak memory on large files, less mapped file pages. Linux only."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import photo
from benchmarks.timing import scene


def watch(title: str, source: Path) -> None:
    command = [sys.executable, "-m", "jaxgfa", "denoise", source, "-o", source.with_stem("out")]
    start, peak, process = time.perf_counter(), 0, subprocess.Popen(command)
    while process.poll() is None:
        own = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(own[1]) if own else 0)
        time.sleep(0.02)
    assert process.returncode == 0
    print(
        f"{title}: {peak * 1024 / 1e9:.2f} GB at peak, {time.perf_counter() - start:.0f} s",
        flush=True,
    )


def large_photo() -> None:
    with tempfile.TemporaryDirectory() as folder:
        photo(4000, 6000).save(Path(folder, "in.jpg"), quality=95)
        watch("24-megapixel colour photo", Path(folder, "in.jpg"))


def large_volume() -> None:
    with tempfile.TemporaryDirectory() as folder:
        volume = np.lib.format.open_memmap(Path(folder, "in.npy"), "w+", np.float32, (1000,) * 3)
        volume.reshape(10, 100, 1000, 1000)[:] = scene(100, 1000, 1000, sigma=0.1)
        del volume
        watch("4 GB float32 volume", Path(folder, "in.npy"))


CASES = [large_photo, large_volume]
