"""The few places where the package steers the compiler."""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgfa.grid.checks import is_traced

P = ParamSpec("P")
T = TypeVar("T")

#: For every product that pixel values pass through. The default is TF32 or bfloat16 off the CPU.
EXACT = lax.Precision.HIGHEST

_constant = jax.jit(lambda: 0)


def compiled(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` with these static arguments, using the widest vectors that the CPU has.

    XLA takes that option only from an outermost `jit`.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        nested = jax.jit(function, static_argnames=static)
        options = {"xla_cpu_prefer_vector_width": 512}
        outermost = jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            inside = is_traced((args, kwargs, _constant()))
            return (nested if inside else outermost)(*args, **kwargs)

        return call

    return decorate


def stored(compute: Callable[[], T]) -> T:
    """The result of `compute()`, which on a CPU is written to memory once.

    XLA would otherwise compute it anew for each neighbour that reads it. A branch that is always
    taken stops that; `optimization_barrier` alone does so only from JAX 0.11.2.
    """
    compute = jax.jit(jax.checkpoint(compute, prevent_cse=False))
    always = lax.platform_dependent(
        cpu=lambda: lax.optimization_barrier(jnp.bool(True)), default=lambda: jnp.bool(True)
    )
    return lax.cond(always, compute, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(compute)))


def repeat(step: Callable[[T, Array], T], state: T, count: int) -> T:
    """Apply `step(state, index)` in blocks, so that a gradient holds about 2 √count states.

    The last block may run past `count`: there `step` must change nothing.
    """
    root = math.isqrt(count)
    size = min(range(max(root, 1), 2 * root + 2), key=lambda size: -count % size)
    once = jax.jit(jax.checkpoint(lambda state, i: (step(state, i), None), prevent_cse=False))

    def block(state: T, indices: Array) -> tuple[T, Any]:
        # On a GPU, a loop that is not unrolled copies its state every step.
        return lax.platform_dependent(
            cpu=lambda: lax.scan(once, state, indices),
            default=lambda: lax.scan(once, state, indices, unroll=2),
        )

    indices = jnp.arange(count + -count % size).reshape(-1, size)
    return lax.scan(jax.checkpoint(block, prevent_cse=False), state, indices)[0]
