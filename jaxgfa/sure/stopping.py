"""Solo's automatic stop: run a diffusion beside its derivative until SURE has passed its least."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgfa.diffusion.driver import replayed
from jaxgfa.diffusion.pace import Pace, pace_of
from jaxgfa.diffusion.process import SCHEMES, Diffusion, check_process
from jaxgfa.grid.checks import check_count, check_key, check_number
from jaxgfa.grid.compiling import compiled
from jaxgfa.grid.layout import Data, Grid, Spacing, admit
from jaxgfa.grid.records import record
from jaxgfa.grid.sampling import sample
from jaxgfa.sure.estimation import noise_of
from jaxgfa.sure.noise import NoiseModel, as_noise
from jaxgfa.sure.probes import choose_probes, draw_probes, nudge_for
from jaxgfa.sure.risk import along_probes, warn_if_overstated

MAX_STEPS = 500

#: The default process by the number of axes: threshold in noise levels a pixel, and presmoothing.
_DEFAULTS = {1: (0.2, 0.8), 2: (0.3, 0.55), 3: (0.35, 0.85)}


@record
@dataclass(frozen=True)
class SureResult:
    """Where a diffusion stopped, and why.

    Attributes:
        image: The image at the least risk.
        process: The diffusion that ran.
        time: When the risk was least; 0 if it is best to do nothing.
        steps: How many steps led there.
        times: The time before the first step and after each, up to `max_steps`.
        risk: The estimated mean squared error at those times; NaN after the search stopped.
        noise: The noise that the risk assumes.
        converged: False if the risk was still falling at `max_steps`.
    """

    image: Array
    process: Diffusion
    time: Array
    steps: Array
    times: Array
    risk: Array
    noise: NoiseModel
    converged: Array

    def flat_range(self, tolerance: float = 0.05) -> tuple[Array, Array]:
        """The first and last time whose risk is within `tolerance` of the least: Solo advises
        trying those too. It ends where the search did, at the latest.
        """
        least = self.risk[self.steps]
        near = self.risk <= least + tolerance * jnp.maximum(least, 0.1 * self.risk[0])
        return jnp.where(near, self.times, jnp.inf).min(), jnp.where(near, self.times, 0).max()


class _Search(NamedTuple):
    steps: Array
    planes: Array
    tangents: Array
    risk: Array
    best: Array
    best_planes: Array


def diffuse_sure(
    image: ArrayLike,
    process: Diffusion | None = None,
    *,
    noise: Any = None,
    probes: int | str | None = None,
    max_steps: int = MAX_STEPS,
    step: Any = None,
    key: Array | None = None,
    channel_axis: int | None = None,
    spacing: Spacing = None,
    mask: ArrayLike | None = None,
) -> SureResult:
    """Diffuse until the estimated error is least.

    The stop is the first local minimum of SURE that holds for half as many steps again, and for
    longer where the risk rises by no more than chance. Under differentiation the stopping time is a constant.

    Args:
        image: The noisy signal, image or volume.
        process: The diffusion. By default one whose threshold follows the local noise level.
        noise: A standard deviation or a `NoiseModel`. By default it is estimated.
        probes: How many random probes carry the Jacobian's trace, or "exact" for the whole
            Jacobian. By default exact up to 512 values, and fewer probes as the size grows.
        max_steps: The search ends here at the latest.
        step: The time of one step. By default that of `diffuse`.
        key: For the probes. With None the result is repeatable.
        channel_axis, spacing, mask: As in `diffuse`.

    Example:
        >>> noise = 0.1 * jax.random.normal(jax.random.key(0), (64, 64))
        >>> clean = jnp.zeros((64, 64)).at[16:48, 16:48].set(1)
        >>> result = diffuse_sure(clean + noise)
        >>> print(jnp.std(result.image - clean) < 0.03)
        True
    """
    data = admit(image, channel_axis, spacing, mask)
    model = noise_of(sample(data)) if noise is None else as_noise(noise, data)
    process = default_process(model, data.grid) if process is None else process
    check_process(process, data.grid)
    pace = search_pace(process, data.grid, step, check_count("max_steps", max_steps))
    key = None if key is None else check_key(key)
    result, least = search(data, process, model, pace, key, choose_probes(probes, data.image.size))
    if noise is not None:
        warn_if_overstated(least, model)
    return result


def default_process(noise: NoiseModel, grid: Grid) -> Diffusion:
    """A diffusion that suits this noise. Only the ratios of the spacing affect its result."""
    levels, presmooth = _DEFAULTS[grid.ndim]
    finest = min(grid.spacing)
    threshold = (levels * noise.sigma + (noise.sigma == 0)) / finest
    return Diffusion(
        "lorentzian", threshold, presmooth=presmooth * finest, guide=noise.stabiliser()
    )


def search_pace(process: Diffusion, grid: Grid, step: Any, max_steps: int) -> Pace:
    """Up to `max_steps` steps of a checked length, or of the usual one."""
    scheme, limit = SCHEMES[process.scheme], process.explicit_limit(grid)
    step = scheme.usual * limit if step is None else check_number("step", step)
    if isinstance(step, float) and step > scheme.longest * limit * (1 + 1e-6):
        raise ValueError(f"step={step:g} is unstable; use {scheme.longest * limit:g} or less")
    return dataclasses.replace(pace_of(process, grid, step, 1), count=max_steps)


@compiled("probes")
def search(
    data: Data, process: Diffusion, noise: NoiseModel, pace: Pace, key: Any, probes: int | str
) -> tuple[SureResult, Array]:
    """`diffuse_sure` with its arguments checked, and the least risk."""
    planes = data.planes()
    key = jax.random.key(0) if key is None else key
    found = _find_least(*lax.stop_gradient((planes, process, noise, pace)), data.grid, key, probes)
    planes = replayed(data.grid, found.best_planes, found.best, planes, process, pace)
    times = jnp.arange(pace.count + 1) * jnp.asarray(pace.lengths, planes.dtype).sum()
    converged = found.best < found.steps
    image, best = data.restore(planes), found.best
    result = SureResult(image, process, times[best], best, times, found.risk, noise, converged)
    return result, found.risk[best]


def _find_least(
    noisy: Array,
    process: Diffusion,
    noise: NoiseModel,
    pace: Pace,
    grid: Grid,
    key: Array,
    count: int | str,
) -> _Search:
    probes = draw_probes(noisy, noise, grid, key, count)
    wiggle = 16 * (probes.variance / probes.count) / probes.count
    # The curvature stencil chatters, and its true derivative explodes while the image does not.
    nudge = nudge_for(probes, noise) if process.stencil == "curvature" else None

    def unfinished(state: _Search) -> Array:
        # With few values the risk wiggles, so a rise that chance explains is followed further.
        is_level = state.risk[state.steps] - state.risk[state.best] < wiggle
        patience = jnp.where(is_level, 30 + 2 * state.best, 4 + state.best // 2)
        return state.steps < jnp.minimum(state.best + patience, pace.count)

    def advance(state: _Search) -> _Search:
        time, lengths = pace.at(state.steps, noisy.dtype)
        step = partial(process.step, time=time, lengths=lengths, grid=grid)
        planes, tangents = along_probes(step, state.planes, state.tangents, nudge)
        risk, steps = probes.risk(noisy, planes, tangents), state.steps + 1
        is_best = (risk < state.risk[state.best]) & (probes.variance > 0)
        best = jnp.where(is_best, steps, state.best)
        best_planes = jnp.where(is_best, planes, state.best_planes)
        return _Search(steps, planes, tangents, state.risk.at[steps].set(risk), best, best_planes)

    risk = jnp.full(pace.count + 1, jnp.nan, noisy.dtype).at[0].set(probes.variance / probes.count)
    zero = jnp.int32(0)
    return lax.while_loop(
        unfinished, advance, _Search(zero, noisy, probes.right, risk, zero, noisy)
    )
