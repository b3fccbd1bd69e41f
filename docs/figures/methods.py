"""Draws the pictures of docs/choosing.md into this folder: `python docs/figures/methods.py`."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import jaxgfa
from jaxgfa import Diffusion

Panels = dict[str, np.ndarray]

STENCILS = {
    "axial": Diffusion("lorentzian", 0.02, presmooth=0.5),
    "diagonal": Diffusion("lorentzian", 0.02, stencil="diagonal", presmooth=0.5),
    "gradient": Diffusion("lorentzian", 0.02, stencil="gradient", presmooth=0.5),
    "curvature": Diffusion("lorentzian", 0.1, stencil="curvature"),
    "edge-enhancing": Diffusion("lorentzian", 0.02, stencil="edge-enhancing", presmooth=0.5),
    "coherence-enhancing": Diffusion(
        "lorentzian", 0.02, stencil="coherence-enhancing", presmooth=0.5
    ),
}


def photo() -> np.ndarray:
    """The rim of the cup, and the spoon."""
    return jaxgfa.io.example_photo().mean(axis=-1)[130:258, 150:278]


def fibres() -> np.ndarray:
    """Curved stripes, like a fingerprint's."""
    y, x = np.indices((128, 128))
    across = np.hypot(x + 40, y - 50) + 6 * np.sin(y / 17) + 4 * np.sin(x / 23)
    return 0.5 + 0.25 * np.sin(2 * np.pi * across / 7)


def with_noise(clean: np.ndarray, sigma: float) -> np.ndarray:
    return clean + sigma * np.random.default_rng(0).standard_normal(clean.shape)


def stencils(clean: np.ndarray, sigma: float) -> Panels:
    """Each stencil where SURE stops it, with its PSNR."""
    noisy = with_noise(clean, sigma)
    images = {"noisy": noisy} | {
        name: np.asarray(jaxgfa.diffuse_sure(noisy, process, noise=sigma).image)
        for name, process in STENCILS.items()
    }
    return {"clean": clean} | {
        f"{name}, {-10 * np.log10(np.mean((image - clean) ** 2)):.1f} dB": image
        for name, image in images.items()
    }


def conductances() -> Panels:
    """Each conductance at one threshold, run for long enough to show its character."""
    noisy = with_noise(photo(), 0.02)
    names = ["linear", "charbonnier", "lorentzian", "exponential", "tukey", "weickert"]
    return {"clean": photo(), "noisy": noisy} | {
        name: np.asarray(jaxgfa.diffuse(noisy, Diffusion(name, 0.03, presmooth=0.5), 10))
        for name in names
    }


def draw(name: str, panels: Panels) -> None:
    """Two rows of four panels, as a grey PNG."""
    figure = Figure(figsize=(8.4, 4.7), dpi=100, layout="constrained")
    for axes, (title, image) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    figure.savefig(drawn := io.BytesIO())
    Image.open(drawn).convert("L").save(Path(__file__).with_name(f"{name}.png"), optimize=True)


if __name__ == "__main__":
    draw("stencils-photo", stencils(photo(), 0.06))
    draw("stencils-fibres", stencils(fibres(), 0.15))
    draw("conductances", conductances())
