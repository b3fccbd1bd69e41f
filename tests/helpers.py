"""Small tools that many tests use."""

import numpy as np


def psnr(result, truth):
    return -10 * np.log10(np.mean((np.asarray(result, np.float64) - truth) ** 2) + 1e-20)


def noisy(clean, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal(np.shape(clean))
    return (clean + sigma * noise).astype(np.float32)


def blocks(*shape, sigma=0.03, seed=0):
    """A noisy image of a box on a ramp, in any number of dimensions."""
    places = np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij")
    box = np.all([(x > 0.3) & (x < 0.8) for x in places], axis=0)
    return noisy(0.2 + 0.4 * box + 0.2 * places[0], sigma, seed)


def close(actual, expected, tolerance=1e-6):
    """Compare in NumPy, where NaN must match NaN."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance)
