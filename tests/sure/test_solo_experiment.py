"""Solo's experiment on 200 draws of the noise: SURE is unbiased, and stops near the best time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgfa import Diffusion, diffuse, diffuse_sure

N, GAMMA, SNR, SEEDS = 128, 1e-4, 64, 200

#: The paper gives no step. This is the longest that divides both of its times, .00065 and .00090.
DELTA, STEPS = 5e-5, 40

#: Nor does it list its signal, which has a narrow block and a larger one.
X = np.arange(1, N + 1) / N
CLEAN = sum(
    height * ((left < X) & (right >= X))
    for left, right, height in [(0.15, 0.2, 1.0), (0.4, 0.85, 0.5), (0.55, 0.7, 0.5)]
)
SIGMA = np.sqrt(np.mean(CLEAN**2) / SNR)

#: His time h is h / γ in this process.
PROCESS = Diffusion("charbonnier", GAMMA, scheme="crank-nicolson")


class Trials(NamedTuple):
    """One row for each seed. Curves have an entry before the first step and after each."""

    sure: np.ndarray  # by the paper's formula
    error: np.ndarray
    reported_risk: np.ndarray
    stop: np.ndarray
    error_at_stop: np.ndarray
    converged: np.ndarray


@jax.jit
def trial(noisy):
    def advance(signal):
        return diffuse(signal, PROCESS, DELTA / GAMMA, steps=1, spacing=1 / N)

    def step(state, _):
        signal, jacobian = state
        sure = jnp.mean((signal - noisy) ** 2) + SIGMA**2 * (2 * jnp.trace(jacobian) / N - 1)
        following, derivative = jax.linearize(advance, signal)
        return (following, jax.vmap(derivative)(jacobian)), (sure, jnp.mean((signal - CLEAN) ** 2))

    _, (sure, error) = jax.lax.scan(step, (noisy, jnp.eye(N)), length=STEPS + 1)
    found = diffuse_sure(
        noisy, PROCESS, noise=SIGMA, step=DELTA / GAMMA, probes="exact", spacing=1 / N
    )
    at_stop = jnp.mean((found.image - CLEAN) ** 2)
    return sure, error, found.risk[: STEPS + 1], found.steps, at_stop, found.converged


@pytest.fixture(scope="module")
def trials():
    draws = (CLEAN + SIGMA * np.random.default_rng(seed).normal(size=N) for seed in range(SEEDS))
    with jax.enable_x64(True):
        rows = [jax.device_get(trial(noisy)) for noisy in draws]
    return Trials(*map(np.stack, zip(*rows, strict=True)))


def test_the_reported_risk_is_the_papers_formula(trials):
    searched = np.isfinite(trials.reported_risk)
    assert (searched.sum(axis=1) > trials.stop).all()
    np.testing.assert_allclose(
        trials.reported_risk[searched], trials.sure[searched], rtol=0, atol=1e-6 * SIGMA**2
    )


def test_mean_sure_is_within_three_standard_errors_of_the_risk_up_to_its_minimum(trials):
    least = trials.error.mean(axis=0).argmin()
    assert 0 < least < STEPS
    gaps = (trials.sure - trials.error)[:, : least + 1]
    standard_errors = gaps.std(axis=0, ddof=1) / np.sqrt(SEEDS)
    assert (np.abs(gaps.mean(axis=0)) < 3 * standard_errors).all()


def test_the_stop_loses_at_most_half_a_decibel_on_average(trials):
    assert trials.converged.all()
    assert trials.error.argmin(axis=1).max() < STEPS  # so the curves hold each seed's best time
    losses = 10 * np.log10(trials.error_at_stop / trials.error.min(axis=1))
    assert 0 <= losses.mean() <= 0.5


def test_the_papers_time_is_among_the_usual_stops(trials):
    low, high = np.percentile(trials.stop * DELTA, [5, 95])
    assert low < 0.00065 < high
