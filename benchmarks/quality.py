"""Mean PSNR on evaluation images in 0..1, with added noise unclipped."""

import dataclasses
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import optional, psnr, race
from jaxgfa import (
    Diffusion,
    apply_kernels,
    denoise,
    diffuse,
    diffuse_sure,
    diffusion_kernels,
    io,
    pretrained,
    scale_space,
    train_gfa,
)
from jaxgfa.gfa.shipped import REFERENCE_PROCESSES

TEXTURES = ("grass", "gravel", "brick", "sand", "waves", "sumac", "flowers", "mies")


def load(folder: Path, pattern: str = "*.png") -> dict[str, np.ndarray]:
    return {
        path.stem: io.read(path).data / np.float32(255) for path in sorted(folder.glob(pattern))
    }


def noisy(image: np.ndarray, sigma: float) -> np.ndarray:
    seed = int(image.sum())
    return image + sigma * np.random.default_rng(seed).standard_normal(image.shape, np.float32)


def automatic(image: np.ndarray, **options: str) -> np.ndarray:
    return np.asarray(denoise(image, channel_axis=-1 if image.ndim == 3 else None, **options))


def denoising(data: Path) -> None:
    sets = {}
    for name in ("microscopy", "camera"):
        images = load(data / name)
        sets[name] = [
            (images[n], images[n.replace("noisy", "clean")]) for n in images if "noisy" in n
        ]
    for name, sigma in (("set12", 15), ("set12", 25), ("set12", 50), ("kodak", 25)):
        sets[f"{name} + {sigma}"] = [(noisy(x, sigma / 255), x) for x in load(data / name).values()]
    methods = {
        "input": np.asarray,
        "denoise": automatic,
        "by diffusion": partial(automatic, method="diffusion"),
    }
    for name, pairs in sets.items():
        means = {k: np.mean([psnr(f(y), x) for y, x in pairs]) for k, f in methods.items()}
        print(
            f"{name:<12}", ", ".join(f"{k} {value:.2f}" for k, value in means.items()), flush=True
        )


def no_harm(data: Path) -> None:
    textures = {n: x for n, x in load(data / "train").items() if n.endswith(TEXTURES)}
    images = load(data / "set12") | load(data / "kodak") | textures
    gains = {n: psnr(automatic(y := noisy(x, 5 / 255)), x) - psnr(y, x) for n, x in images.items()}
    kept = {n: psnr(automatic(x), x) for n, x in images.items()}
    for title, values in (("gain at noise 5/255", gains), ("clean, against the input", kept)):
        worst = ", ".join(f"{n} {values[n]:.2f}" for n in sorted(values, key=values.get)[:3])
        print(f"{title}: median {np.median(list(values.values())):.2f}; least {worst}", flush=True)


def volumes(data: Path) -> None:
    restoration = optional("skimage.restoration")
    for path in sorted((data / "volumes").iterdir()):
        picture = io.read(path)
        clean, spacing = (
            np.float32(picture.split()[0, 0] / picture.split()[0, 0].max()),
            picture.spacing,
        )
        image, axis = noisy(clean, 25 / 255), int(np.argmax(spacing))
        slices = np.stack(
            [automatic(s, method="diffusion") for s in np.moveaxis(image, axis, 0)], axis
        )
        scores = {
            "denoise": psnr(denoise(image, spacing=spacing), clean),
            "by slices": psnr(slices, clean),
        }
        if restoration:
            weights = (0.04, 0.06, 0.08, 0.12, 0.16)
            scores["best TV"] = max(
                psnr(restoration.denoise_tv_chambolle(image, w), clean) for w in weights
            )
        print(f"{path.name:<38}", ", ".join(f"{k} {v:.2f}" for k, v in scores.items()), flush=True)


def stopping(data: Path) -> None:
    for sigma in (15, 25, 50):
        losses = []
        for clean in load(data / "set12").values():
            result = diffuse_sure(image := noisy(clean, sigma / 255))
            stack = np.asarray(scale_space(image, result.process, np.asarray(result.times[:128])))
            losses.append(max(psnr(each, clean) for each in stack) - psnr(result.image, clean))
        print(f"SURE's stop at noise {sigma}/255 loses {np.mean(losses):.3f} dB", flush=True)


def kernels(data: Path) -> None:
    images = [noisy(x, 0.03) for x in load(data / "set12").values()]
    for name, process in REFERENCE_PROCESSES.items():
        applied = (apply_kernels(x, diffusion_kernels(x, process, 12.5, radius=10)) for x in images)
        scores = [psnr(y, diffuse(x, process, 12.5)) for x, y in zip(images, applied, strict=True)]
        print(f"{name}, kernels of radius 10: mean {np.mean(scores):.1f}, least {min(scores):.1f}")


def fidelity(data: Path) -> None:
    for name, process in REFERENCE_PROCESSES.items():
        fed = partial(diffuse, process=dataclasses.replace(process, scheme="fed"), time=12.5)
        rivals = {"input": np.asarray} | {f"FED {n}": partial(fed, steps=n) for n in (2, 3, 5)}
        rivals |= {
            r: pretrained(name, process.threshold, recipe=r) for r in ("staged", "single", "paper")
        }
        for sigma in (0.03, 0, 0.1):
            images = [noisy(x, sigma) for x in load(data / "set12").values()]
            pairs = [(x, diffuse(x, process, 12.5)) for x in images]
            means = {k: np.mean([psnr(f(x), y) for x, y in pairs]) for k, f in rivals.items()}
            print(
                f"{name}, noise {sigma}:",
                ", ".join(f"{k} {v:.1f}" for k, v in means.items()),
                flush=True,
            )


def training(data: Path) -> None:
    photos = list(load(data / "train", "gb82*.png").values())[:16:2]
    images = [noisy(photo[128:384, 128:384].mean(axis=-1), 0.03) for photo in photos]
    tests = [noisy(x, 0.03) for x in load(data / "set12").values()]
    edges = Diffusion("charbonnier", 0.02, stencil="edge-enhancing", presmooth=1.0)
    for name, process in {
        "perona-malik": REFERENCE_PROCESSES["perona-malik"],
        "edge-enhancing": edges,
    }.items():
        start = time.perf_counter()
        gfa = train_gfa(images, process, 12.5)
        took, score = (
            time.perf_counter() - start,
            np.mean([psnr(gfa(x), diffuse(x, process, 12.5)) for x in tests]),
        )
        rivals = {
            "100 steps": partial(diffuse, tests[-1], process, 12.5),
            "the filter": partial(gfa, tests[-1]),
        }
        race(
            f"{name}, trained on 8 images of 256² in {took:.0f} s: {score:.1f} dB",
            tests[-1].size,
            rivals,
        )


CASES = [denoising, no_harm, volumes, stopping, kernels, fidelity, training]
