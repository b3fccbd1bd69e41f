import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from medpy.filter.smoothing import anisotropic_diffusion
from scipy import ndimage

from jaxgfa import CannyThreshold, Diffusion, diffuse, scale_space
from jaxgfa.diffusion.conductances import CONDUCTANCES
from tests.diffusion.oracles import fischl_step
from tests.helpers import blocks, close, counting_compilations, directional_check

EDGES = Diffusion("lorentzian", 0.05)


@pytest.mark.parametrize("shape", [(40,), (120, 110), (9, 12, 10)])
def test_axial_equals_medpy(shape):
    image = blocks(*shape)
    expected = anisotropic_diffusion(image, niter=13, kappa=0.1, gamma=0.1, option=1)
    close(diffuse(image, Diffusion("exponential", 0.1), 1.3, steps=13), expected, 1e-5)


def test_sobel_equals_equation_12():
    expected = image = blocks(24, 31)
    for _ in range(20):
        expected = fischl_step(expected.astype(float), lambda g: np.exp(-((g / 0.05) ** 2)))
    close(diffuse(image, Diffusion("exponential", 0.05, stencil="sobel"), 2.5), expected, 1e-5)


@pytest.mark.parametrize(
    ("name", "formula"),
    {
        "exponential": lambda s: np.exp(-(s**2)),
        "lorentzian": lambda s: 1 / (1 + s**2),
        "charbonnier": lambda s: 1 / np.sqrt(1 + s**2),
        "tukey": lambda s: (s < 1) * (1 - s**2) ** 2,
        "weickert": lambda s: 1 - np.exp(-3.31488 / s**8),
        "linear": np.ones_like,
    }.items(),
)
def test_conductances_follow_their_formulas(name, formula):
    s = np.geomspace(1e-3, 1e6, 2000)
    close(CONDUCTANCES[name](jnp.float32(s**2)), formula(s), 5e-7)


@pytest.mark.parametrize("scheme", ["explicit", "fed", "crank-nicolson", "aos"])
def test_an_impulse_reaches_variance_twice_the_time(scheme):
    spacing, impulse = (0.03, 0.01), np.zeros((21, 61))
    impulse[10, 30] = 1
    spread = np.asarray(
        diffuse(impulse, Diffusion("linear", 1, scheme=scheme), 8e-4, spacing=spacing)
    )
    for places, h in zip(np.indices(impulse.shape), spacing, strict=True):
        assert (spread * ((places - places.mean()) * h) ** 2).sum() == pytest.approx(
            16e-4, rel=1e-3
        )


def test_long_fed_cycles_survive_float32():
    image = blocks(40, 40, sigma=0.2)
    fed = diffuse(image, Diffusion("linear", 1, scheme="fed"), 264.0, steps=3)
    with jax.enable_x64():
        close(
            fed, diffuse(image.astype(float), Diffusion("linear", 1, scheme="fed"), 264.0, steps=3)
        )
    close(fed, ndimage.gaussian_filter(image, 528**0.5, truncate=8), 0.01)


def test_presmoothing_is_a_gaussian_before_the_gradient():
    signal = blocks(50).astype(float)
    seen = ndimage.gaussian_filter1d(signal, 1.1, mode="constant", radius=3)
    seen /= ndimage.gaussian_filter1d(np.ones(50), 1.1, mode="constant", radius=3)
    flux = np.pad(np.diff(signal) / (1 + (np.diff(seen) / 0.05) ** 2), 1)
    close(
        diffuse(signal, Diffusion("lorentzian", 0.05, presmooth=1.1), 0.25),
        signal + np.diff(flux) / 4,
    )


def test_channels_share_one_conductance():
    image = blocks(20, 24)
    close(diffuse(np.stack([image] * 3), EDGES, 1.0, channel_axis=0)[1], diffuse(image, EDGES, 1.0))
    edge = np.repeat([0.0, 1.0], 8)
    both = np.stack([edge, edge / 100], axis=-1)
    close(diffuse(both, Diffusion("tukey", 0.1), 5.0, channel_axis=-1), both)


@pytest.mark.parametrize("stencil", ["axial", "sobel"])
@pytest.mark.parametrize("scheme", ["explicit", "fed"])
def test_masks_nan_and_the_border_are_one_thing(stencil, scheme):
    process = Diffusion("lorentzian", 0.05, stencil=stencil, scheme=scheme, presmooth=0.6)
    image = blocks(20, 24)
    holed = np.pad(image, [(2, 3), (1, 0)], constant_values=np.nan)
    expected = np.pad(diffuse(image, process, 1.0), [(2, 3), (1, 0)], constant_values=np.nan)
    close(diffuse(holed, process, 1.0), expected)
    masked = diffuse(np.nan_to_num(holed, nan=7), process, 1.0, mask=~np.isnan(holed))
    close(masked, np.nan_to_num(expected, nan=7))


@given(st.integers(0, 1000), st.floats(0.01, 1), st.floats(-9, 9), st.floats(-100, 100))
def test_invariants(seed, threshold, power, offset):
    rng, scale = np.random.default_rng(seed), 10**power
    image = np.where(rng.random((14, 14)) < 0.1, np.nan, rng.random((14, 14))).astype("f")

    def run(image, scale=1):
        return np.asarray(
            diffuse(image, Diffusion("charbonnier", threshold * scale, presmooth=0.5), 1.0)
        )

    result = run(image)
    assert np.nanmean(result) == pytest.approx(np.nanmean(image), abs=1e-6)
    assert np.nanmin(image) <= np.nanmin(result) <= np.nanmax(result) <= np.nanmax(image)
    close(run(image.T).T, result)
    close(run(image[::-1])[::-1], result)
    close(run(scale * (image + offset), scale) / scale - offset, result, 1e-4)


def test_scale_space_passes_through_each_time():
    image = blocks(20, 24)
    stack = scale_space(image, EDGES, [0, 0.5, 2.0])
    close(stack, np.stack([image, diffuse(image, EDGES, 0.5), diffuse(image, EDGES, 2.0)]))


def test_a_schedule_sees_the_time_and_the_image():
    def schedule(time, image):
        return jnp.where(time < 0.49, 0.1, 0.02) + 0 * image[0, 0]

    image = blocks(20, 24)
    expected = diffuse(
        diffuse(image, Diffusion("lorentzian", 0.1), 0.5), Diffusion("lorentzian", 0.02), 0.5
    )
    close(diffuse(image, Diffusion("lorentzian", schedule), 1.0), expected)


def test_cannys_rule_is_a_quantile_of_the_slopes():
    image = blocks(20, 24)
    slopes = np.abs(np.concatenate([np.diff(image, axis=axis).ravel() for axis in (0, 1)]))
    assert CannyThreshold(0.9)(0, image) == pytest.approx(
        np.quantile(slopes, 0.9, method="inverted_cdf")
    )
    close(diffuse(np.ones((20, 24)), Diffusion("tukey", CannyThreshold()), 1.0), np.ones((20, 24)))


@pytest.mark.parametrize("scheme", ["explicit", "fed", "crank-nicolson"])
def test_derivatives_reach_image_threshold_conductance_and_time(scheme):
    def loss(image, threshold, power, time):
        conductance = Partial(lambda power, s2: (1 + s2) ** -power, power)
        process = Diffusion(conductance, threshold, scheme=scheme)
        return jnp.nansum(jnp.sin(9 * jnp.nan_to_num(diffuse(image, process, time, steps=5))))

    image = blocks(6, 7).astype(float)
    image[2, 2] = np.nan
    directional_check(loss, image, 0.1, 0.8, 1.0)


@pytest.mark.parametrize("stencil", ["axial", "sobel"])
def test_derivatives_are_finite_on_a_flat_image(stencil):
    def loss(image, threshold):
        return (diffuse(image, Diffusion("weickert", threshold, stencil=stencil), 0.5) ** 2).sum()

    by_image, by_threshold = jax.grad(loss, (0, 1))(jnp.ones((6, 7)), 0.1)
    assert np.isfinite(by_image).all()
    assert by_threshold == 0


def test_vmap_and_a_traced_time_equal_plain_calls():
    images, times = np.stack([blocks(20, 24, seed=seed) for seed in (0, 1)]), np.array([1.0, 6.0])
    process = Diffusion("lorentzian", 0.05, scheme="fed")
    batched = jax.jit(jax.vmap(lambda x, t: diffuse(x, process, t, steps=2)))(images, times)
    close(batched, [diffuse(x, process, t, steps=2) for x, t in zip(images, times, strict=True)])


def test_a_new_threshold_or_time_compiles_nothing():
    image = blocks(20, 24)
    diffuse(image, EDGES, 1.0)
    with counting_compilations() as compilations:
        diffuse(image, Diffusion("lorentzian", 3), 0.95)
    assert not compilations


def test_memory_does_not_grow_with_the_steps():
    def images_held(function):
        compiled = jax.jit(function).lower(jnp.zeros((256, 256))).compile()
        return compiled.memory_analysis().temp_size_in_bytes / (4 * 256**2)

    assert images_held(lambda x: diffuse(x, EDGES, 500.0)) <= 16
    assert images_held(jax.grad(lambda x: (diffuse(x, EDGES, 50.0, steps=400) ** 2).sum())) <= 100
