"""Every function through every interface, at odd sizes. Times are in ns a value."""

import math
from functools import partial

import jax
import jax.numpy as jnp

import jaxgfa
from benchmarks.timing import in_turns, scene

EDGES = jaxgfa.Diffusion("lorentzian", 0.05)

#: Shapes, with their channel axis.
INPUTS = {
    "signal": ((100_003,), None),
    "tiny": ((64, 64), None),
    "grey": ((601, 743), None),
    "colour": ((601, 743, 3), -1),
    "volume": ((61, 83, 97), None),
    "large": ((4096, 4096), None),
    "large volume": ((256, 256, 256), None),
}


def survey(name: str, function: object, kinds: tuple[str, ...] = tuple(INPUTS)) -> None:
    print(f"{name}: first call s | plain, jit, vmap, grad ns | images held under jit")
    for kind in kinds:
        shape, axis = INPUTS[kind]
        image, call = jnp.asarray(scene(*shape)), partial(function, channel_axis=axis)
        jitted = jax.jit(call)
        rivals = {"plain": partial(call, image), "jit": partial(jitted, image)}
        if kind == "grey":
            rivals["vmap"] = partial(jax.jit(jax.vmap(call)), jnp.stack([image, image[::-1]]))
            rivals["grad"] = partial(jax.jit(jax.grad(lambda x, f=call: (f(x) ** 2).sum())), image)
        times = in_turns(rivals, 2)
        each = {k: 1e9 * t.steady / image.size / (1 + (k == "vmap")) for k, t in times.items()}
        held = jitted.lower(image).compile().memory_analysis().temp_size_in_bytes / image.nbytes
        cells = " ".join(f"{each.get(k, math.nan):9.1f}" for k in ("plain", "jit", "vmap", "grad"))
        print(f"  {kind:<14}{times['plain'].first:5.1f} |{cells} | {held:5.1f}", flush=True)


SMALL, PLANAR = ("signal", "tiny", "grey", "colour", "volume"), ("tiny", "grey", "colour", "large")


def diffuse() -> None:
    survey("diffuse, 24 steps", partial(jaxgfa.diffuse, process=EDGES, time=2.0, steps=24))
    survey("scale_space", partial(jaxgfa.scale_space, process=EDGES, times=[1, 3]), SMALL)


def kernels() -> None:
    def filtered(image: jax.Array, channel_axis: int | None) -> jax.Array:
        found = jaxgfa.diffusion_kernels(image, EDGES, 1.0, radius=2, channel_axis=channel_axis)
        return jaxgfa.apply_kernels(image, found, channel_axis=channel_axis)

    survey("diffusion_kernels and apply_kernels, radius 2", filtered, SMALL)


def sure() -> None:
    def risk(image: jax.Array, **grid: int | None) -> jax.Array:
        smooth = partial(jaxgfa.diffuse, process=EDGES, time=1.0, **grid)
        return jaxgfa.sure_risk(smooth, image, 0.03, key=jax.random.key(0), **grid)

    survey("estimate_noise", lambda x, **grid: jaxgfa.estimate_noise(x, **grid).sigma)
    survey("sure_risk", risk, SMALL)
    survey("diffuse_sure", lambda x, **grid: jaxgfa.diffuse_sure(x, **grid).image, SMALL)


def filters() -> None:
    for recipe in ("staged", "single"):
        survey(recipe, jaxgfa.pretrained("perona-malik", 0.05, recipe=recipe), PLANAR)


def denoise() -> None:
    survey("denoise", jaxgfa.denoise)


CASES = [diffuse, kernels, sure, filters, denoise]
