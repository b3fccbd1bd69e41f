"""Dividing a time into steps."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgfa.diffusion.explicit import MOST_PASSES, cycle_shares, cycle_span
from jaxgfa.diffusion.implicit import warn_if_unsolved
from jaxgfa.diffusion.process import SCHEMES, Diffusion
from jaxgfa.grid.checks import check_count, check_number, is_traced
from jaxgfa.grid.layout import Grid
from jaxgfa.grid.records import record, static

#: A time that needs more steps than this is taken for a mistake in units, unless `steps` is given.
MOST_STEPS = 100_000

_SLACK = 1 - 1e-6  # so that rounding never asks for one more step


@record
@dataclass(frozen=True)
class Pace:
    """`count` equal steps, each made of passes with these `lengths`: one, except under FED.

    They begin at the time `start`. If `taken` is given, which may be traced, only so many are.
    """

    lengths: Any
    count: int = static()
    taken: Any = None
    start: Any = 0.0

    def at(self, index: Array, dtype: Any) -> tuple[Array, Array]:
        """When a step starts, and its passes; those of a step past the last have no length."""
        lengths, last = jnp.asarray(self.lengths, dtype), self.taken
        is_due = index < (self.count if last is None else last)
        return jnp.asarray(self.start, dtype) + index * lengths.sum(), jnp.where(is_due, lengths, 0)


def pace_of(process: Diffusion, grid: Grid, time: Any, steps: int | None) -> Pace:
    """Check a time and a step count, or choose a count that is stable and accurate."""
    time = check_number("time", time, zero=True)
    scheme, limit = SCHEMES[process.scheme], process.explicit_limit(grid)
    if steps is None:
        if is_traced(time):
            raise TypeError("time is traced, so it cannot set the step count; pass steps too")
        steps = max(_whole(time / (scheme.usual * limit)), 1)
        if steps > MOST_STEPS:
            raise ValueError(
                f"time={time:g} at spacing {grid.spacing} takes {steps:,} steps; time is in the "
                "squared units of spacing, so check those, or pass steps to insist"
            )
    steps = check_count("steps", steps)
    if not is_traced(time) and steps < (least := _whole(time / scheme.longest / limit)):
        raise ValueError(
            f"steps={steps} is unstable for time={time:g} under scheme={process.scheme!r}; "
            f"use at least {least} steps, or leave steps out"
        )
    if process.scheme == "crank-nicolson" and not is_traced(time):
        warn_if_unsolved(time / steps / limit, grid)
    return Pace(pass_lengths(process, grid, time / steps), steps)


def _whole(count: float) -> int:
    return math.ceil(max(_SLACK * count, count - 0.01))


def pass_lengths(process: Diffusion, grid: Grid, length: Any) -> Any:
    """The passes of one step: under FED, those of the shortest cycle that is stable."""
    if process.scheme != "fed":
        return jnp.reshape(length, 1) if is_traced(length) else np.array([length])
    counts = range(1, MOST_PASSES + 1)
    spans = np.array([cycle_span(n) for n in counts[:-1]]) * process.explicit_limit(grid)
    too_short = (_SLACK * length > spans).sum()
    if not is_traced(length):
        return length * cycle_shares(counts[too_short])
    table = np.stack([np.pad(cycle_shares(n), (0, MOST_PASSES - n)) for n in counts])
    return length * jnp.asarray(table)[too_short]
