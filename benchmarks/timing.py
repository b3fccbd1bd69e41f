"""Timing rivals in turns, and the inputs that they share."""

import importlib
import math
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np


class Time(NamedTuple):
    """Seconds for the first call, which compiles, and for the quickest of the later ones."""

    first: float
    steady: float


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    cpu = names[0].split(": ")[1] if names else platform.processor()
    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"{cpu}, {os.cpu_count()} cores; jax {jax.__version__} on {device}"


def optional(name: str) -> Any:
    """A peer's module, or None with a note."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"({name} is not installed)")
        return None


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def in_turns(rivals: dict[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Time]:
    """Time each rival once, then in turns, so that a busy moment hits them all.

    In a turn a quick one runs for about 50 ms.
    """
    first = {name: seconds(call) for name, call in rivals.items()}
    best = {name: seconds(call) for name, call in rivals.items()}
    for _ in range(rounds - 1):
        for name, call in rivals.items():
            repeats = min(math.ceil(0.05 / best[name]), 50)
            best[name] = min(best[name], *(seconds(call) for _ in range(repeats)))
    return {name: Time(first[name], best[name]) for name in rivals}


def race(title: str, pixels: int, rivals: dict[str, Callable[[], Any]], rounds: int = 5) -> None:
    """Print each rival's time, and how many times faster it is than the first."""
    times = in_turns(rivals, rounds)
    baseline = next(iter(times.values())).steady
    print(title)
    for name, (first, steady) in times.items():
        print(
            f"  {name:<34}{1e3 * steady:10.2f} ms {1e9 * steady / pixels:9.2f} ns/px "
            f"{baseline / steady:8.2f}x   first call {first:.2f} s",
            flush=True,
        )


def scene(*shape: int, sigma: float = 0.03) -> np.ndarray:
    """A noisy float32 image in about 0..1, of waves and steps."""
    places = np.ogrid[tuple(slice(n) for n in shape)]
    waves = sum(np.sin(x / (7.0 + 6 * axis), dtype=np.float32) for axis, x in enumerate(places))
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return (0.3 + 0.3 * (waves > 0.3) + 0.04 * waves + sigma * noise).astype(np.float32)


def psnr(result: Any, truth: Any) -> float:
    error = np.asarray(result, np.float64) - np.asarray(truth)
    return float(-10 * np.log10(np.mean(error**2) + 1e-12))
