"""The one training loop."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rich.console import Console
from rich.progress import track

from jaxgfa.grid.compiling import compiled


def descend(
    loss: Callable[[Any, Any], Array],
    params: Any,
    next_batch: Callable[[], Any],
    *,
    updates: int,
    rate: float,
    method: Callable[[optax.Schedule], optax.GradientTransformation],
    title: str | None,
) -> Any:
    """The weights after minimising `loss(params, batch)`.

    The rate warms up, holds, and falls to zero. With a `title`, a terminal or a notebook shows a
    progress bar.
    """
    warm, hold = max(updates // 40, 1), updates // 4
    schedule = optax.join_schedules(
        [optax.linear_schedule(0, rate, warm), optax.linear_schedule(rate, 0, updates - hold)],
        [max(hold, warm)],
    )
    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), method(schedule))

    @compiled()
    def update(params: Any, state: Any, batch: Any) -> tuple[Any, Any]:
        change, state = optimiser.update(jax.grad(loss)(params, batch), state, params)
        return optax.apply_updates(params, change), state

    console = Console(stderr=True)
    hidden = title is None or not (console.is_terminal or console.is_jupyter)
    state = optimiser.init(params)
    for _ in track(range(updates), title or "", console=console, transient=True, disable=hidden):
        batch = _shared_out(next_batch())
        params, state = update(jax.block_until_ready(params), state, batch)
    return jax.device_put(jax.device_get(params))


def _shared_out(batch: Any) -> Any:
    """The batch split evenly over as many of this host's devices as divide it."""
    count = math.gcd(jax.local_device_count(), *map(len, jax.tree.leaves(batch)))
    if count == 1:
        return batch
    mesh = Mesh(np.array(jax.local_devices()[:count]), "batch")
    return jax.device_put(batch, NamedSharding(mesh, PartitionSpec("batch")))
