"""Draw the README's picture, the peers side by side, and fidelity against time.

From the top of the checkout, on a quiet machine: python -m docs.figures.results
"""

import dataclasses
from functools import partial
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
from medpy.filter.smoothing import anisotropic_diffusion
from PIL import Image
from skimage import restoration

import jaxgfa
from benchmarks.timing import in_turns, optional, psnr
from jaxgfa.gfa.shipped import REFERENCE_PROCESSES

HERE = Path(__file__).parent
CLEAN = jaxgfa.io.example_photo()
NOISE = np.random.default_rng(0).standard_normal(CLEAN.shape, np.float32)


def octets(image):
    return np.uint8(np.round(255 * np.clip(image, 0, 1)))


def before_and_after():
    noisy = CLEAN + 0.1 * NOISE
    pair = np.hstack([noisy, np.ones((320, 8, 3)), jaxgfa.denoise(noisy, channel_axis=-1)])
    Image.fromarray(octets(pair)).save(HERE / "before_after.jpg", quality=93, subsampling=0)


def peers():
    noisy = CLEAN + 0.1 * NOISE
    sigma = np.mean(restoration.estimate_sigma(noisy, channel_axis=-1))
    results = {
        "noisy": noisy,
        "wavelets (scikit-image)": restoration.denoise_wavelet(
            noisy, channel_axis=-1, convert2ycbcr=True
        ),
        "total variation (scikit-image)": restoration.denoise_tv_chambolle(noisy, channel_axis=-1),
        "non-local means (scikit-image)": restoration.denoise_nl_means(
            noisy, 5, 6, 0.6 * sigma, sigma=sigma, channel_axis=-1
        ),
    }
    if bm3d := optional("bm3d"):
        results["colour BM3D"] = bm3d.bm3d_rgb(noisy, sigma)
    results["jaxgfa.denoise"] = jaxgfa.denoise(noisy, channel_axis=-1)
    figure, panels = plt.subplots(2, 3, figsize=(9, 5), layout="constrained")
    for panel, (name, image) in zip(panels.flat, results.items(), strict=False):
        panel.imshow(octets(image)[130:250, 140:300], interpolation="nearest")
        panel.set_title(f"{name}, {psnr(image, CLEAN):.1f} dB", size=10)
        panel.set_axis_off()
    figure.savefig(HERE / "peers.png", dpi=80)


def fidelity():
    grey, process = CLEAN.mean(axis=-1) + 0.03 * NOISE[..., 0], REFERENCE_PROCESSES["perona-malik"]
    large = np.pad(grey, 96, mode="reflect")
    fed = dataclasses.replace(process, scheme="fed")
    curves = {
        "explicit steps": [
            partial(jaxgfa.diffuse, process=process, time=min(n / 4, 12.5), steps=n)
            for n in (5, 10, 20, 35, 50)
        ],
        "FED": [
            partial(jaxgfa.diffuse, process=fed, time=12.5, steps=n) for n in (1, 2, 3, 5, 10, 20)
        ],
    }
    for recipe in ("staged", "single", "paper"):
        curves[recipe] = [jaxgfa.pretrained("perona-malik", 0.05, recipe=recipe)]
    marks = {
        "our 100 steps": partial(jaxgfa.diffuse, large, process, 12.5),
        "MedPy's 100": partial(anisotropic_diffusion, large, 100, 0.05, 0.125),
        "OpenCV's 100, in colour": partial(
            cv2.ximgproc.anisotropicDiffusion, octets(np.dstack([large] * 3)), 0.1, 0.05, 100
        ),
    }
    calls = {(name, i): partial(f, large) for name in curves for i, f in enumerate(curves[name])}
    times, reference = in_turns(calls | marks), marks["our 100 steps"]()

    figure, panel = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for name, filters in curves.items():
        points = [
            (1e3 * times[name, i].steady, psnr(f(large), reference)) for i, f in enumerate(filters)
        ]
        panel.semilogx(*np.transpose(points), "o-" if len(points) > 1 else "D", label=name)
    for name, height in zip(marks, (0.62, 0.62, 0.03), strict=True):
        panel.axvline(
            at := 1e3 * times[name].steady,
            color="grey",
            linestyle=":",
            ymin=height,
            ymax=0.6 if height < 0.5 else 1,
        )
        place = panel.get_xaxis_transform()
        panel.text(at, height, name, rotation=90, ha="right", va="bottom", transform=place)
    panel.set(xlabel="ms for 512 x 512", ylabel="dB against 100 Perona-Malik steps")
    panel.legend(loc="upper left")
    figure.savefig(HERE / "fidelity.png", dpi=90)


if __name__ == "__main__":
    before_and_after()
    peers()
    fidelity()
