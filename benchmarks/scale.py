"""What tiles and batches cost beside one whole image."""

from functools import partial

import numpy as np

from benchmarks.timing import race, scene
from jaxgfa import Diffusion, diffuse, fit_denoiser, map_batch, map_tiles, pretrained

EDGES = Diffusion("lorentzian", 0.05)


def tiles() -> None:
    volume = scene(320, 320, 320)
    tiled = partial(map_tiles, EDGES, tile=160, time=1.25)
    rivals = {"whole": partial(diffuse, volume, EDGES, 1.25), "tiled": partial(tiled, volume)}
    race("15 steps, 320³", volume.size, rivals, 2)
    larger = np.tile(volume, (5, 2, 1))
    race("the same at ten times the size", larger.size, {"tiled": partial(tiled, larger)}, 1)

    volume = scene(60, 512, 1024, sigma=0.1)
    fitted = fit_denoiser(volume)
    rivals = {
        "whole": partial(fitted, volume),
        "tiled": partial(map_tiles, fitted, volume, tile=(30, 512, 512)),
    }
    race(f"denoising by {fitted.method}, {volume.shape}", volume.size, rivals, 1)


def batches() -> None:
    image = scene(2048, 2048)
    batch = image.reshape(16, 128, 16, 128).swapaxes(1, 2).reshape(256, 128, 128)
    functions = {
        "100 steps": partial(diffuse, process=EDGES, time=12.5),
        "staged": pretrained("perona-malik", 0.05),
    }
    for name, function in functions.items():
        rivals = {
            "256 of 128², by map_batch": partial(map_batch, function, batch),
            "one of 2048²": partial(function, image),
        }
        race(name, image.size, rivals, 3)


CASES = [tiles, batches]
