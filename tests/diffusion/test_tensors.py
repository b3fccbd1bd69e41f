"""Edge-enhancing and coherence-enhancing diffusion: their tensors, stability and isotropy."""

from dataclasses import replace

import numpy as np
import pytest

from jaxgfa import Diffusion, diffuse, diffusion_kernels
from tests.helpers import blocks, close, noisy, psnr

EDGES = Diffusion("exponential", 0.02, stencil="edge-enhancing", presmooth=0.5, integration=1.5)
FIBRES = Diffusion("lorentzian", 0.02, stencil="coherence-enhancing", presmooth=0.5, integration=2)

both = pytest.mark.parametrize("process", [EDGES, FIBRES], ids=["edges", "fibres"])

SHAPES = {2: (64, 64), 3: (24, 24, 24)}
TURNS = [(np.cos(angle), np.sin(angle)) for angle in np.radians([0, 22.5, 45])]
NORMALS = {2: TURNS, 3: [*[(*turn, 0) for turn in TURNS], (1, 1, 1), (10, 5, 3)]}


def smooth(image, process):
    """The default steps, up to a time that all tests share so as to compile once."""
    return np.asarray(diffuse(image, process, 4.0))


def wave(direction, period):
    unit = direction / np.linalg.norm(direction)
    distance = np.tensordot(unit, np.indices(SHAPES[len(unit)]), 1)
    return np.sin(2 * np.pi * distance / period + 0.4).astype(np.float32)


def stripes(normal):
    return 0.5 + 0.3 * wave(normal, 8)


def middle(image):
    return image[(slice(7, -7),) * image.ndim]


def edge_tensor(structure):
    s2 = np.trace(structure)
    return np.eye(len(structure)) - (1 - np.exp(-s2)) * structure / s2


def fibre_tensor(structure):
    values, vectors = np.linalg.eigh(structure)
    gap = np.sqrt((np.subtract.outer(values, values) ** 2).sum() / 2)
    along = np.outer(vectors[:, 0], vectors[:, 0])
    return 0.001 * np.eye(len(structure)) + 0.999 * gap / (1 + gap) * along


@pytest.mark.parametrize("spacing", [(1.0, 1.5), (2.0, 0.8, 1.0)])
@pytest.mark.parametrize(("process", "tensor"), [(EDGES, edge_tensor), (FIBRES, fibre_tensor)])
def test_on_ramps_an_impulse_spreads_by_twice_the_time_times_the_tensor(
    process, tensor, spacing, rng
):
    ndim = len(spacing)
    slopes = np.linalg.qr(rng.standard_normal((ndim, ndim)))[0] * [0.2, 1.5, 2.0][:ndim]
    ramps = (np.moveaxis(np.indices((5,) * ndim), 0, -1) * spacing) @ slopes
    local = replace(process, threshold=1.0, presmooth=0, integration=0)
    kernels = diffusion_kernels(
        ramps, local, 0.1, radius=1, steps=1, spacing=spacing, channel_axis=-1
    )
    places = (np.indices((3,) * ndim).reshape(ndim, -1).T - 1) * spacing
    covariance = places.T * np.ravel(kernels[(2,) * ndim]) @ places
    close(covariance / (2 * 0.1), tensor(slopes @ slopes.T / ndim), 1e-3)


@both
@pytest.mark.parametrize("ndim", [2, 3])
def test_stripes_of_any_direction_are_kept_and_ripples_along_them_fade_alike(process, ndim):
    fading = []
    for normal in NORMALS[ndim]:
        clean, ripple = stripes(normal), 0.01 * wave((-normal[1], normal[0], 0)[:ndim], 12)
        kept = smooth(clean, process)
        assert psnr(middle(kept), middle(clean)) > 50
        left = smooth(clean + ripple, process) - kept
        fading.append(middle(left).std() / middle(ripple).std())
    assert max(fading) < 0.7
    assert np.ptp(fading) < 0.05


@both
@pytest.mark.parametrize("ndim", [2, 3])
def test_stripes_of_any_direction_lose_about_as_much_noise(process, ndim):
    gains = []
    for normal in NORMALS[ndim]:
        clean = stripes(normal)
        results = [middle(smooth(noisy(clean, 0.05, seed), process)) for seed in range(4)]
        gains.append(psnr(results, middle(clean)) + 20 * np.log10(0.05))
    assert min(gains) > 7 * (ndim - 1)
    # A diagonal stripe has √ndim times fewer pixels to average over than an upright one.
    assert np.ptp(gains) < 10 * np.log10(np.sqrt(ndim)) + 0.5


@both
@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("threshold", [1e-4, 0.1, 10.0])
def test_the_default_step_keeps_the_mean_and_never_raises_the_variance(
    process, ndim, threshold, rng
):
    board = np.indices(SHAPES[ndim]).sum(axis=0) % 2
    image = noisy(board * stripes(NORMALS[ndim][1]), 0.3)
    image[rng.random(image.shape) < 0.02] = np.nan
    states = [image]
    for _ in range(3):
        states.append(smooth(states[-1], replace(process, threshold=threshold)))
    close([np.nanmean(state - image) for state in states], np.zeros(4), 1e-6)
    assert (np.diff([np.nanvar(state) for state in states]) < 0).all()


@both
def test_a_volume_may_be_turned_any_way(process):
    volume = blocks(*SHAPES[3])
    volume[8, 6:9, 12] = np.nan
    result = smooth(volume, process)
    for order in [(1, 0, 2), (1, 2, 0)]:
        close(smooth(volume.transpose(order)[::-1], process), result.transpose(order)[::-1], 1e-5)


def test_fed_cycles_come_close_to_explicit_steps():
    image = noisy(stripes(TURNS[1]), 0.05)
    assert psnr(smooth(image, replace(EDGES, scheme="fed")), smooth(image, EDGES)) > 38


def test_coherence_closes_a_gap_in_a_fibre_and_leaves_a_flat_area_alone():
    image = noisy(np.zeros(SHAPES[2]), 0.002)
    image[20, :31] = image[20, 33:] = 1
    result = smooth(image, FIBRES)
    assert result[20, 31:33].min() > 0.5
    assert result[40:].std() > 0.9 * image[40:].std()


@both
def test_a_signal_is_refused(process):
    with pytest.raises(ValueError, match="no directions"):
        diffuse(np.zeros(16), process, 1.0)
