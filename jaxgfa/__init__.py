"""Edge-preserving smoothing of signals, images and volumes on JAX.

Names load on first use, so that files can be read and `--help` shown without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxgfa.diffusion.driver import diffuse as diffuse

_HOMES = {
    "diffusion.driver": ["diffuse", "scale_space"],
    "diffusion.process": ["Diffusion"],
    "diffusion.thresholds": ["CannyThreshold", "ITKThreshold"],
    "greens.kernels": ["diffusion_kernels"],
    "greens.application": ["apply_kernels"],
    "sure.noise": ["NoiseModel"],
    "sure.estimation": ["estimate_noise"],
    "sure.risk": ["sure_risk"],
    "sure.stopping": ["SureResult", "diffuse_sure"],
    "gfa.filter": ["GFAFilter"],
    "gfa.shipped": ["pretrained"],
    "gfa.training": ["train_gfa", "train_gfa_on_pairs"],
    "auto": ["Denoiser", "denoise", "fit_denoiser"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}

__all__ = ["io", *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "io":
        return importlib.import_module("jaxgfa.io")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxgfa' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxgfa.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
