"""The rows of docs/peers.md, read from the page and run against the peers themselves."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from jaxgfa import Diffusion, ITKThreshold, diffuse
from tests.helpers import blocks, close, noisy, psnr

PAGE = (Path(__file__).parents[2] / "docs" / "peers.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
STEPS = 10


def medpy_names(u):
    return {"anisotropic_diffusion": pytest.importorskip("medpy.filter").anisotropic_diffusion}


def simpleitk_names(u):
    sitk = pytest.importorskip("SimpleITK")
    image, spaced = sitk.GetImageFromArray(u), sitk.GetImageFromArray(u)
    spaced.SetSpacing([2.0] * u.ndim)
    return {"sitk": sitk, "image": image, "spaced": spaced, "to_array": sitk.GetArrayFromImage}


def diplib_names(u):
    dip = pytest.importorskip("diplib")
    y, x = np.indices((128, 128))
    fibres = 0.5 + 0.3 * np.sin(2 * np.pi / 9 * (np.hypot(x + 40, y - 25) + 6 * np.sin(y / 17)))
    return {"dip": dip, "soft": np.array(dip.Gauss(u, 1.5)), "fibres": noisy(fibres, 0.05)}


def opencv_names(u):
    pytest.importorskip("cv2.ximgproc")
    return {"cv2": pytest.importorskip("cv2")}


PEERS = {
    "MedPy": medpy_names,
    "SimpleITK": simpleitk_names,
    "DIPlib": diplib_names,
    "OpenCV": opencv_names,
}


def rows(peer):
    """Each row of a peer's table of calls, as (their call, ours, agreement)."""
    table = SECTIONS[peer].split("| agreement |\n|---|---|---|\n")[1].split("\n\n")[0]
    return [
        re.fullmatch(r"\| `(.+)` \| `(.+)` \| (.+) \|", row).groups() for row in table.split("\n")
    ]


CASES = [
    pytest.param(peer, *row, ndim, id=f"{row[0]}-{ndim}d")
    for peer in PEERS
    for row in rows(peer)
    for ndim in ((2, 3) if row[2].startswith("equal") else (2,))
]


@pytest.mark.parametrize(("peer", "theirs", "ours", "agreement", "ndim"), CASES)
def test_a_row_agrees_as_the_page_says(peer, theirs, ours, agreement, ndim, photo):
    crop = noisy(photo[100:164, 100:164], 0.03)
    u = crop[..., 1].copy() if ndim == 2 else blocks(24, 25, 26)
    names = {
        **{"Diffusion": Diffusion, "ITKThreshold": ITKThreshold, "diffuse": diffuse, "jnp": jnp},
        **{"u": u, "rgb": np.round(255 * crop.clip(0, 1)).astype(np.uint8), "to_array": np.array},
        **{"n": STEPS, "k": 0.05, "dt": 0.1 if ndim == 2 else 0.0625, "c": 1.5, "h": 2.0},
        **PEERS[peer](u),
    }
    scale = 255 if "rgb" in ours else 1
    expected = names["to_array"](eval(theirs, names)) / scale
    result = np.asarray(eval(ours, names)) / scale

    if agreement.endswith(" dB"):
        untouched = names[re.match(r"diffuse\((\w+)", ours)[1]] / scale
        assert (
            psnr(result, expected)
            > float(agreement.removesuffix(" dB"))
            > psnr(untouched, expected)
        )
    else:
        compared = ({"equal": slice(None), "equal inside": slice(STEPS, -STEPS)}[agreement],) * ndim
        assert np.abs(expected - u)[compared].max() > 0.01
        close(result[compared], expected[compared], 1e-4)


def test_curvature_equals_itk_on_a_whole_photo_with_its_flat_areas(grey):
    sitk = pytest.importorskip("SimpleITK")
    image = sitk.GetImageFromArray(grey)
    expected = sitk.CurvatureAnisotropicDiffusion(image, 0.125, 1.0, numberOfIterations=STEPS)
    process = Diffusion("exponential", ITKThreshold(1.0), stencil="curvature")
    close(diffuse(grey, process, STEPS / 8, steps=STEPS), sitk.GetArrayFromImage(expected), 1e-4)
